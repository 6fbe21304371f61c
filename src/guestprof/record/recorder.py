"""One recording of a guest that is already running: from a source's events to a sink."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from guestprof.analysis.quality import sampling_notes
from guestprof.binary.image import Image
from guestprof.capture.policy import FIRST_POLICY, CapturePolicy
from guestprof.capture.source import Attached, Batch, Ended, Reason, SampleSource, SamplingTotals
from guestprof.errors import GuestprofError
from guestprof.files import GivenPath
from guestprof.guest.protocol import GuestInfo
from guestprof.guest.target import Target
from guestprof.host.scheduling import on_cores
from guestprof.locate.catalog import Catalog
from guestprof.locate.given import GivenFile, close_given, open_given
from guestprof.locate.kernel_files import KernelFiles
from guestprof.locate.placement import Placement
from guestprof.locate.sysroot import open_sysroot
from guestprof.notices import Notice, info
from guestprof.profile.model import Circumstances, Phase
from guestprof.profile.sink import Sink
from guestprof.record.collector import Collector
from guestprof.record.counting import Counting, CountingPlan
from guestprof.record.coverage import VcpuCoverage
from guestprof.record.feedback import PolicyFeedback
from guestprof.record.observer import ENGINE_NOT_USED, Observer, Progress
from guestprof.record.thread_following import ThreadFollowing

_FLUSH_EVERY_S = 0.5
# The sampler gives up on a silent guest well before this.
_FINISH_TIMEOUT_S = 45.0


@dataclass(frozen=True, kw_only=True)
class NamingFiles:
    """The files that name a guest's code. Those that it was booted from are added."""

    elves: Sequence[GivenPath] = ()
    symbols: Sequence[GivenPath] = ()
    # A copy of the guest's files, in which its programs, libraries and modules are found.
    sysroot: Path | None = None
    # The names of functions at which a stack is whole, even if no more of it can be walked.
    root_functions: Sequence[str] = ()
    # The description of the kernel's threads: a shipped one's name, "none", or a TOML file that has
    # one. With None, a shipped one is chosen by the kernel's symbols.
    description: str | Path | None = None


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
        policy: CapturePolicy = FIRST_POLICY,
        counting: CountingPlan | None = None,
        opens_files_late: bool = False,
        on_indexed: Callable[[int, int], None] | None = None,
    ) -> None:
        self._source, self._sink, self._observer = source, sink, observer
        self._paths, self._counting_plan = files, counting
        self._sysroot = None
        if files.sysroot:
            self._sysroot = open_sysroot(files.sysroot, on_indexed or observer.indexed)
        self._files = [] if opens_files_late else self._open_given()
        self._feedback = PolicyFeedback(policy, source.set_policy)
        self.threads = ThreadFollowing(files.description, self._feedback, observer.notify)
        # These four are made once the source has attached.
        self._kernel_files: KernelFiles | None = None
        self._catalog: Catalog | None = None
        self._collector: Collector | None = None
        self._counting: Counting | None = None
        self._has_started, self._origin_ns = False, 0
        self._next_flush, self._finish_by = 0.0, float("inf")
        self._spare_cores: set[int] = set()
        self._guest_is_paused = False
        self._coverage = VcpuCoverage()
        # The files that were given, or that the user has been told are in use.
        self._announced: set[Image] = set()
        self._hint: Notice | None = None
        self.circumstances = Circumstances()
        self.attached: Attached | None = None
        self.ended: Ended | None = None

    @property
    def count(self) -> int:
        return self._sink.samples

    @property
    def policy(self) -> CapturePolicy:
        """What the source has last been asked to copy."""
        return self._feedback.policy

    @property
    def introduction(self) -> list[Notice] | None:
        if not (attached := self.attached):
            return None
        passed_over = [
            info(ENGINE_NOT_USED, f"Not using engine {engine}: {cause}", remedy)
            for engine, cause, remedy in attached.obstacles
        ]
        period = self.policy.instruction_period
        pace = f"a period of {period:,}" if period else f"{attached.rate:,g} Hz"
        text = f"Using engine {attached.engine} at {pace}: {attached.summary}."
        return [*passed_over, info("engine-chosen", text), *filter(None, [self._hint])]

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
        booted_from = attached.guest
        self._files = self._files or self._open_given()
        files = KernelFiles(self._files, guest.cpu, booted_from.boot_files, booted_from.folder)
        self._kernel_files, self._hint = files, files.hint()
        for notice in (*attached.notices, *files.notices):
            self.circumstances.notices.append(notice)
            notify(info(notice.code, notice.text, notice.remedy))
        images = [image for image, _ in files.files]
        self._announced.update(i for i in images if i not in files.booted)
        self._announced.update(i for i in files.booted if i.path == booted_from.kernel)
        self._catalog = Catalog(images, self._sysroot, guest.cpu.elf_machines)
        self._collector = Collector(
            guest,
            files.files,
            self._catalog,
            self._feedback,
            self._sink,
            self._tell_placement,
            booted=files.booted,
            nearby=files.nearby,
            root_functions=self._paths.root_functions,
        )
        self.threads.prepare(guest, files.files)
        # Later, this would compete with the guest for the host's cores.
        for image in images:
            self._index_lines(image)
        if self._counting_plan:
            self._counting = Counting(self._counting_plan, self._paths.elves, guest)
            if self._has_started:
                self._counting.start()
        about = self.circumstances
        about.engine, about.rate, about.stacks = attached.engine, attached.rate, attached.stacks
        if period := self.policy.instruction_period:
            about.period, about.rate = period, 0.0
        about.locks = self._sink.wants_locks
        about.biased = attached.qualities.is_biased
        note_guest(about, attached.guest)

    def _open_given(self) -> list[GivenFile]:
        return open_given(self._paths.elves, self._paths.symbols, needs_symbols=False)

    def _index_lines(self, image: Image) -> None:
        if self._collector and self._sink.wants_lines:
            text = f"Indexing the lines of {image.path.name}, once for this build."
            on_wait = partial(self._observer.notify, info("indexing", text))
            self._collector.locations.namer(image).prepare(on_wait)

    def _tell_placement(self, placement: Placement) -> None:
        image, name, bias = placement.image, placement.image.path.name, placement.bias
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
        self.threads.note_placement(placement)
        if image not in self._announced and image.is_linked:
            self._announced.add(image)
            text = f"Using {image.path}, which was not given but has the guest's code."
            self._observer.notify(info("file-chosen", text))
            self._index_lines(image)

    def _take(self, batch: Batch) -> None:
        assert self._collector
        self._spare_cores = set(batch.spare_cores)
        self._coverage.add(batch, self.circumstances.vcpus)
        self.circumstances.vcpus = self._coverage.count
        self._collector.add(batch.snapshots)
        self._collector.add_sleepers(batch.sleepers)
        if batch.counters:
            self._collector.counts.add(batch.counters)
        self.threads.tend()
        self._note_totals(batch.totals)
        if (aside := batch.standing_aside) and aside not in self.circumstances.notices:
            self.circumstances.notices.append(aside)
            self._observer.notify(info(aside.code, aside.text, aside.remedy))
        if batch.guest_is_paused and not self._guest_is_paused:
            text = "The guest is paused, and is left so. Sampling goes on when it is resumed."
            remedy = self.attached.guest.how_to_resume if self.attached and not self.count else ""
            self._observer.notify(info("guest-paused", text, remedy))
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
        about.held, about.queued = totals.held_ns / 1e9, totals.queued_ns / 1e9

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
        about.notices += (
            self._collector.counts.notices
            if about.period
            else self._coverage.notices(is_final=True)
        )
        about.notices += [*self._collector.notices(), *self._source.notices(), *notices]
        about.notices += self.threads.notices()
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
        if self._kernel_files:
            self._kernel_files.close()
        close_given(self._files)
