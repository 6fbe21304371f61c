"""One recording of a guest that is already running."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from guestprof.arch import cpu_named
from guestprof.binary.image import Image, is_elf
from guestprof.capture.messages import Attach, Attached, Batch, Ended, Finish, Reason, Run, Tally
from guestprof.capture.sampler_process import RemoteSampler
from guestprof.errors import GuestprofError, StrippedFileError
from guestprof.guest.target import Target
from guestprof.host.scheduling import on_cores
from guestprof.locate.catalog import Catalog
from guestprof.locate.given import GivenFile, check_machines, joined_with, open_given
from guestprof.locate.placement import Placement
from guestprof.locate.sysroot import SysrootIndex
from guestprof.notices import KERNEL_FILE_STRIPPED, Notice
from guestprof.profile.model import Circumstances, Phase
from guestprof.profile.writer import RecordingWriter, check_destination
from guestprof.record.collector import Collector
from guestprof.record.counting import Counting
from guestprof.record.settings import Observer, Settings

_FLUSH_EVERY_S = 0.5
# The sampler gives up on a silent QEMU well before this.
_FINISH_TIMEOUT_S = 45.0


class Recorder:
    """Call `attach`, then `pump` until `ended`, then `let_go` and `complete`.

    `run` and `finish` may be called from any thread, once `attach` has been.
    """

    def __init__(
        self, settings: Settings, observer: Observer, sysroot: SysrootIndex | None = None
    ) -> None:
        self._settings, self._observer, self._sysroot = settings, observer, sysroot
        self._catalog: Catalog | None = None
        if settings.writer is None:
            check_destination(settings.output)
        self._files = open_given(settings.files, settings.symbol_lists)
        self._writer = settings.writer or RecordingWriter(settings.output)
        self._sampler = settings.source or RemoteSampler()
        self._collector: Collector | None = None
        self._counting: Counting | None = None
        self._is_wanted, self._origin_ns = False, 0
        self._next_flush = 0.0
        self._cores: set[int] = set()
        self._finish_by = float("inf")
        self._guest_is_paused = False
        self.circumstances = Circumstances()
        self.attached: Attached | None = None
        self.ended: Ended | None = None

    @property
    def samples(self) -> int:
        return self._writer.samples

    def attach(self, target: Target) -> None:
        wanted = self._settings
        self._sampler.order(
            Attach(target, wanted.engine, wanted.rate, wanted.stacks, wanted.duration)
        )

    def run(self, sampling: bool = True) -> None:
        self._sampler.order(Run(sampling))
        self._is_wanted |= sampling
        if self._counting and sampling:
            self._counting.start()

    def finish(self, reason: Reason) -> None:
        self._finish_by = min(self._finish_by, time.monotonic() + _FINISH_TIMEOUT_S)
        self._sampler.order(Finish(reason))

    def pump(self, timeout: float = 0.05) -> None:
        """Deal with the sampler's next message."""
        with on_cores(self._cores):
            message = self._sampler.receive(timeout)
            if isinstance(message, Batch):
                self._take(message)
                return
        if isinstance(message, Attached):
            self._prepare(message)
        elif isinstance(message, Ended):
            self.ended = message
        elif time.monotonic() > self._finish_by:
            self.ended = Ended("error", GuestprofError("QEMU has stopped answering."))

    def _prepare(self, attached: Attached) -> None:
        self.attached = attached
        cpu = cpu_named(attached.cpu)
        if not self._files and attached.kernel and is_elf(attached.kernel):
            try:
                self._files = [GivenFile(Image(attached.kernel))]
            except GuestprofError as error:
                code = (
                    KERNEL_FILE_STRIPPED
                    if isinstance(error, StrippedFileError)
                    else "kernel-file-unusable"
                )
                self.circumstances.notices.append(Notice(code, error.cause, error.remedy))
                self._observer.note(str(error))
        if attached.kernel:
            self._files = [joined_with(attached.kernel, each) for each in self._files]
        check_machines(self._files, cpu)
        images = [image for image, _ in self._files]
        self._catalog = Catalog(images, self._sysroot, cpu.elf_machines)
        self._collector = Collector(
            cpu, self._files, self._catalog, self._sampler, self._writer, self._placed
        )
        # Later, this would compete with the guest for the host's cores.
        for image in images if self._writer.wants_lines else ():
            note = f"Indexing the lines of {image.path.name}, once for this build."
            self._collector.locations.namer(image).prepare(partial(self._observer.note, note))
        if self._settings.counters and isinstance(self._sampler, RemoteSampler):
            self._counting = Counting(self._settings, self._sampler, attached)
            if self._is_wanted:
                self._counting.start()
        about = self.circumstances
        about.engine, about.rate, about.stacks = attached.engine, attached.rate, attached.stacks
        about.cpu, about.vcpus, about.accelerator = cpu.name, attached.vcpus, attached.accelerator
        about.biased = attached.accelerator == "tcg" and attached.engine in ("stop", "monitor")
        about.qemu_version = attached.qemu_version
        about.started = datetime.now(UTC).isoformat(timespec="seconds")

    def _placed(self, placement: Placement) -> None:
        name, bias = placement.image.path.name, placement.bias
        if placement.section is not None:
            start = placement.section.start + bias
            self._observer.note(f"Found {len(placement.section):,} bytes of {name} at {start:#x}.")
        elif placement.page is not None:
            self._observer.note(f"Found a page of {name} at {placement.page:#x} (bias {bias:#x}).")
        else:
            self._observer.note(
                f"Found {name} " + (f"at bias {bias:#x}." if bias else "at its link address.")
            )

    def _take(self, batch: Batch) -> None:
        assert self._collector
        self._cores = batch.cores
        self._collector.add(batch.snapshots())
        self._count(batch.tally)
        if batch.guest_is_paused != self._guest_is_paused:
            self._guest_is_paused = batch.guest_is_paused
            self._observer.note(
                "The guest is paused, and is left so. Sampling goes on when it is resumed."
                if batch.guest_is_paused
                else "The guest is running."
            )
        self._observer.progress(self.samples, batch.tally)
        if self.samples and time.monotonic() >= self._next_flush:
            self._next_flush = time.monotonic() + _FLUSH_EVERY_S
            self._flush()
            self._observer.doubts([str(each) for each in self._collector.notices()])

    def _flush(self) -> None:
        if self._counting and (readings := self._counting.take(self._origin_ns)):
            self._writer.add_counters(readings)
        self._writer.flush(self.circumstances)

    def _count(self, tally: Tally) -> None:
        self._origin_ns = tally.origin_ns
        about = self.circumstances
        about.ticks, about.late, about.missed = tally.ticks, tally.late, tally.missed
        about.failed = tally.failed
        about.duration, about.paused = tally.sampling_ns / 1e9, tally.paused_ns / 1e9
        about.held = tally.held_ns / 1e9

    def add_phases(self, phases: Sequence[Phase]) -> None:
        """Their times are on the host's monotonic clock."""
        origin = self._origin_ns
        self._writer.add_phases([Phase(name, a - origin, b - origin) for name, a, b in phases])

    def let_go(self) -> None:
        if self._counting:
            self._counting.finish()
        self._sampler.close()

    def complete(self, warnings: Sequence[str] = ()) -> None:
        """Write the last samples, and how it ended."""
        if self._collector and self.ended and self.samples:
            texts = [*warnings, *(self._counting.warnings() if self._counting else ())]
            self.circumstances.notices += self._collector.notices()
            self.circumstances.notices += [Notice("recording", text) for text in texts]
            self.circumstances.ended_by = self.ended.reason
            self._flush()

    def close(self) -> None:
        self.let_go()
        self._writer.close()
        if self._counting:
            self._counting.close()
        if self._catalog:
            self._catalog.close()
        for image, _ in self._files:
            image.close()
