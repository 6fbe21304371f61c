"""One recording of a guest that is already running: from a source's events to a sink."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from guestprof.analysis.quality import sampling_notes
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.source import Attached, Batch, Ended, Reason, SampleSource, SamplingTotals
from guestprof.errors import GuestprofError, StrippedFileError
from guestprof.files import GivenPath
from guestprof.guest.protocol import GuestInfo
from guestprof.guest.target import Target
from guestprof.host.scheduling import on_cores
from guestprof.locate.catalog import Catalog
from guestprof.locate.given import check_machines, close_given, open_given, with_kernel
from guestprof.locate.placement import Placement
from guestprof.locate.sysroot import open_sysroot
from guestprof.notices import KERNEL_FILE_STRIPPED, Notice, info
from guestprof.profile.model import Circumstances, Phase
from guestprof.profile.sink import Sink
from guestprof.record.collector import Collector
from guestprof.record.counting import Counting, CountingPlan
from guestprof.record.coverage import VcpuCoverage
from guestprof.record.feedback import PolicyFeedback
from guestprof.record.observer import ENGINE_NOT_USED, Observer, Progress

_FLUSH_EVERY_S = 0.5
# The sampler gives up on a silent guest well before this.
_FINISH_TIMEOUT_S = 45.0


@dataclass(frozen=True, kw_only=True)
class NamingFiles:
    """The files that name a guest's code. With none, the kernel that it was booted from is used."""

    elves: Sequence[GivenPath] = ()
    symbols: Sequence[GivenPath] = ()
    # A copy of the guest's files, in which its programs, libraries and modules are found.
    sysroot: Path | None = None


def note_guest(circumstances: Circumstances, guest: GuestInfo) -> None:
    """Put in `circumstances` which guest is being recorded, and that this starts now."""
    circumstances.cpu, circumstances.vcpus = guest.cpu, guest.vcpus
    circumstances.accelerator, circumstances.qemu_version = guest.accelerator, guest.vmm_version
    circumstances.started = datetime.now(UTC).isoformat(timespec="seconds")


class Recorder:
    """Takes snapshots from a source, has them unwound and named, and adds them to a sink.

    It is the `Job` of a sampling session, and is called in the order that that describes. The
    source and the sink stay the caller's to close. `on_indexed` stands in for `observer.indexed`.
    With `opens_files_late`, the files are opened only once the guest is there, since the command
    that starts it may be building them.
    """

    def __init__(
        self,
        source: SampleSource,
        sink: Sink,
        files: NamingFiles,
        observer: Observer,
        *,
        stacks: bool = True,
        counting: CountingPlan | None = None,
        opens_files_late: bool = False,
        on_indexed: Callable[[int, int], None] | None = None,
    ) -> None:
        self._source, self._sink, self._observer = source, sink, observer
        self._paths, self._counting_plan = files, counting
        self._sysroot = None
        if files.sysroot:
            self._sysroot = open_sysroot(files.sysroot, on_indexed or observer.indexed)
        self._files = [] if opens_files_late else open_given(files.elves, files.symbols)
        self._feedback = PolicyFeedback(CapturePolicy(stacks=stacks), source.set_policy)
        # These three are made once the source has attached.
        self._catalog: Catalog | None = None
        self._collector: Collector | None = None
        self._counting: Counting | None = None
        self._has_started, self._origin_ns = False, 0
        self._next_flush, self._finish_by = 0.0, float("inf")
        self._spare_cores: set[int] = set()
        self._guest_is_paused = False
        self._coverage = VcpuCoverage()
        self.circumstances = Circumstances()
        self.attached: Attached | None = None
        self.ended: Ended | None = None

    @property
    def count(self) -> int:
        return self._sink.samples

    @property
    def introduction(self) -> list[Notice] | None:
        if not (attached := self.attached):
            return None
        passed_over = [
            info(ENGINE_NOT_USED, f"Not using engine {engine}: {cause}", remedy)
            for engine, cause, remedy in attached.obstacles
        ]
        text = f"Using engine {attached.engine} at {attached.rate:,g} Hz: {attached.summary}."
        return [*passed_over, info("engine-chosen", text)]

    def attach(self, target: Target) -> None:
        self._source.attach(target, self._feedback.policy)

    def start(self) -> None:
        self._source.set_sampling(True)
        self._has_started = True
        if self._counting:
            self._counting.start()

    def finish(self, reason: Reason) -> None:
        self._finish_by = min(self._finish_by, time.monotonic() + _FINISH_TIMEOUT_S)
        self._source.finish(reason)

    def pump(self, timeout: float = 0.05) -> None:
        with on_cores(self._spare_cores):
            event = self._source.receive(timeout)
            if isinstance(event, Batch):
                self._take(event)
                return
        if isinstance(event, Attached):
            self._prepare(event)
        elif isinstance(event, Ended):
            self.ended = event
        elif time.monotonic() > self._finish_by:
            self.ended = Ended("error", GuestprofError("QEMU has stopped answering."))

    def _prepare(self, attached: Attached) -> None:
        self.attached, guest, notify = attached, self._source.guest, self._observer.notify
        self._files = self._files or open_given(self._paths.elves, self._paths.symbols)
        self._add_kernel(attached.guest.kernel)
        check_machines(self._files, guest.cpu)
        images = [image for image, _ in self._files]
        self._catalog = Catalog(images, self._sysroot, guest.cpu.elf_machines)
        self._collector = Collector(
            guest, self._files, self._catalog, self._feedback, self._sink, self._tell_placement
        )
        # Later, this would compete with the guest for the host's cores.
        for image in images if self._sink.wants_lines else ():
            text = f"Indexing the lines of {image.path.name}, once for this build."
            self._collector.locations.namer(image).prepare(partial(notify, info("indexing", text)))
        if self._counting_plan:
            self._counting = Counting(self._counting_plan, self._paths.elves, guest)
            if self._has_started:
                self._counting.start()
        about = self.circumstances
        about.engine, about.rate, about.stacks = attached.engine, attached.rate, attached.stacks
        about.biased = attached.qualities.is_biased
        note_guest(about, attached.guest)

    def _add_kernel(self, kernel: Path | None) -> None:
        """Use the file that the guest was booted from. If it is unusable, record without it."""
        try:
            self._files = with_kernel(self._files, kernel)
        except GuestprofError as error:
            is_stripped = isinstance(error, StrippedFileError)
            code = KERNEL_FILE_STRIPPED if is_stripped else "kernel-file-unusable"
            self.circumstances.notices.append(Notice(code, error.cause, error.remedy))
            self._observer.notify(info(code, error.cause, error.remedy))

    def _tell_placement(self, placement: Placement) -> None:
        name, bias = placement.image.path.name, placement.bias
        if placement.section is not None:
            start = placement.section.start + bias
            text = f"Found {len(placement.section):,} bytes of {name} at {start:#x}."
        elif placement.page is not None:
            text = f"Found a page of {name} at {placement.page:#x} (bias {bias:#x})."
        elif bias:
            text = f"Found {name} at bias {bias:#x}."
        else:
            text = f"Found {name} at its link address."
        self._observer.notify(info("file-found", text))

    def _take(self, batch: Batch) -> None:
        assert self._collector
        self._spare_cores = set(batch.spare_cores)
        self._coverage.add(batch, self.circumstances.vcpus)
        self.circumstances.vcpus = self._coverage.count
        self._collector.add(batch.snapshots)
        self._note_totals(batch.totals)
        if (aside := batch.standing_aside) and aside not in self.circumstances.notices:
            self.circumstances.notices.append(aside)
            self._observer.notify(info(aside.code, aside.text, aside.remedy))
        if batch.guest_is_paused and not self._guest_is_paused:
            text = "The guest is paused, and is left so. Sampling goes on when it is resumed."
            self._observer.notify(info("guest-paused", text))
        elif self._guest_is_paused and not batch.guest_is_paused:
            self._observer.notify(info("guest-resumed", "The guest is running."))
        self._guest_is_paused, about = batch.guest_is_paused, self.circumstances
        seconds = about.duration + about.paused
        self._observer.progress(Progress(self.count, seconds, batch.guest_is_paused))
        if self.count and time.monotonic() >= self._next_flush:
            self._next_flush = time.monotonic() + _FLUSH_EVERY_S
            self._flush()
            unsampled = self._coverage.notices(is_final=False)
            self._observer.doubts([*unsampled, *self._collector.notices(), *sampling_notes(about)])

    def _flush(self) -> None:
        if self._counting and (readings := self._counting.take(self._origin_ns)):
            self._sink.add_counters(readings)
        self._sink.flush(self.circumstances)

    def _note_totals(self, totals: SamplingTotals) -> None:
        self._origin_ns = totals.origin_ns
        about = self.circumstances
        about.ticks, about.late, about.missed = totals.ticks, totals.late, totals.missed
        about.failed = totals.failed
        about.duration, about.paused = totals.sampling_ns / 1e9, totals.paused_ns / 1e9
        about.held = totals.held_ns / 1e9

    def add_phases(self, phases: Sequence[Phase]) -> None:
        """Store named stretches of the recording, whose times are on the host's monotonic clock."""
        origin = self._origin_ns
        self._sink.add_phases([Phase(name, a - origin, b - origin) for name, a, b in phases])

    def let_go(self) -> None:
        if self._counting:
            self._counting.finish()
        self._source.close()

    def complete(self, notices: Sequence[Notice] = ()) -> None:
        if not (self._collector and self.ended and self.count):
            return
        about = self.circumstances
        about.notices += self._coverage.notices(is_final=True)
        about.notices += [*self._collector.notices(), *self._source.notices(), *notices]
        if self._counting:
            about.notices += self._counting.notices()
        about.ended_by = self.ended.reason
        self._flush()

    def close(self) -> None:
        self.let_go()
        if self._counting:
            self._counting.close()
        if self._catalog:
            self._catalog.close()
        close_given(self._files)
