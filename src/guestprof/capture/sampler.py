"""Driving an engine: starting and stopping it with the guest, and batching what it gives."""

import select
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from time import monotonic_ns
from typing import Protocol

from guestprof.capture.choose import choose_engine
from guestprof.capture.engine import Tick
from guestprof.capture.engines import AUTO
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.source import Attached, Batch, Ended, SamplingTotals
from guestprof.capture.threads.waiting import WaitingSampler
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.protocol import Guest, HasFileno
from guestprof.host.scheduling import QueueingTime
from guestprof.machine import Snapshot
from guestprof.recipes.threads import Sleeper

CHORES_EVERY_NS = 25_000_000
# Small batches keep the recorder's turns short, when it shares a core with us. A snapshot counts
# for the second figure plus its stacks.
_BATCH_BYTES, _SNAPSHOT_BYTES = 128 * 1024, 2048
# If the recorder falls this many bytes behind, further samples count as failed.
_LARGEST_BACKLOG = 256 << 20
# Beyond this many, the recorder may share the guest's cores to catch up.
_SMALL_BACKLOG = 4 << 20


@dataclass(frozen=True, kw_only=True)
class SamplingRequest:
    """Which engine to sample with, how often and for how long."""

    engine: str = AUTO
    # Samples a second for each vCPU. None leaves it to the engine.
    rate: float | None = None
    # Seconds from the first start of sampling. None is until told to finish.
    duration: float | None = None


class Outlet(Protocol):
    """Where a sampler puts its events."""

    @property
    def backlog(self) -> int:
        """The bytes that have been posted and not yet taken."""

    def post(self, event: Batch | Ended) -> None:
        """Hand an event over without blocking."""


class Sampler:
    """Runs one engine on one guest. Its owner calls `step` until `ending` is set.

    Making one chooses the engine, which `attached` describes. It has no thread, so nothing can
    come between a hold and its release.
    """

    def __init__(
        self, guest: Guest, request: SamplingRequest, policy: CapturePolicy, outlet: Outlet
    ) -> None:
        name, engine, obstacles = choose_engine(guest, request.engine, policy, request.rate)
        if policy.waiting_rate and engine.memory.is_slow:
            engine.close()
            raise GuestprofError(
                "--waiting reads the guest's memory while it runs, which a gdb stub cannot.",
                "Record on QEMU's own host, with --qmp and permission to read its process.",
            )
        self.guest, self.engine, self._outlet = guest, engine, outlet
        self.attached = Attached(
            guest=guest.info,
            engine=name,
            summary=engine.summary,
            qualities=engine.qualities,
            rate=engine.rate,
            stacks=engine.copier is not None,
            obstacles=obstacles,
            notices=engine.notices,
        )
        self._waiting = WaitingSampler(engine, policy) if policy.waiting_rate else None
        self._sleepers: list[Sleeper] = []
        self._duration_ns = None if request.duration is None else int(request.duration * 1e9)
        self._totals = SamplingTotals()
        self._queueing = QueueingTime(guest.info.pid, guest.info.vcpu_threads)
        self._known_vcpus = frozenset(guest.vcpu_numbers)
        self._batch: list[Snapshot] = []
        self._batch_bytes = 0
        # The recorder wants samples, and they are being taken unless the guest is paused.
        self._is_wanted = self._is_sampling = self._is_paused = False
        self._vmm_is_suspended = False
        self._accounted_until = self._next_chores = monotonic_ns()
        self._event_sources = guest.event_sources()
        self.ending: Ended | None = None

    def set_sampling(self, is_on: bool) -> None:
        self.flush()
        self._is_wanted = is_on
        if is_on and not self._totals.origin_ns:
            self._totals.origin_ns = monotonic_ns()
        with self._ending_on_error():
            self.guest.take_events()
            self._follow_guest()
        if self._batch:
            self.flush()

    def set_policy(self, policy: CapturePolicy) -> None:
        self.engine.set_policy(policy)
        if self._waiting:
            self._waiting.set_policy(policy)

    def end(self, ending: Ended) -> None:
        """Have sampling end, unless it has already. Safe in a signal handler."""
        self.ending = self.ending or ending

    def step(self, inputs: Sequence[HasFileno] = (), outputs: Sequence[HasFileno] = ()) -> bool:
        """Wait until something is due, and do it. Return whether one of `inputs` is readable.

        The wait also ends when one of `inputs` is readable or one of `outputs` writable.
        """
        wake = self._next_chores
        if self._is_sampling:
            wake = min(wake, self.engine.due_ns, self._waiting.due_ns if self._waiting else wake)
        wait_s = max(wake - monotonic_ns(), 0) / 1e9
        ready, _, _ = select.select([*inputs, *self._event_sources], outputs, [], wait_s)
        with self._ending_on_error():
            if ready:
                self.guest.take_events()
                self._follow_guest()
            now = monotonic_ns()
            if self._is_sampling and now >= self.engine.due_ns and not self.ending:
                self._collect(now)
            if self._is_sampling and self._waiting and now >= self._waiting.due_ns:
                self._collect_waiting(self._waiting, now)
            if now >= self._next_chores:
                self._do_chores(now)
        return bool(ready) and any(each in ready for each in inputs)

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except GuestGoneError as error:
            if reason := self.engine.ending():
                self.end(Ended(reason))
            elif not self._only_a_vcpu_has_gone():
                self.end(Ended.by(error))
        except GuestprofError as error:
            self.ending = Ended.by(error)

    def _follow_vcpus(self, *, at_once: bool = False) -> bool:
        """Have the engine sample the vCPUs that there are now. Return whether they changed."""
        if has_changed := self.guest.refresh_vcpus(at_once=at_once):
            self._known_vcpus |= set(self.guest.vcpu_numbers)
            self.engine.follow_vcpus()
        return has_changed

    def _only_a_vcpu_has_gone(self) -> bool:
        """Return whether sampling can go on, since what seemed the guest's end was one vCPU's."""
        with suppress(GuestprofError):
            return self._is_sampling and self._follow_vcpus(at_once=True)
        return False

    def _collect(self, now: int) -> None:
        # A QEMU that is waiting for us before it exits may not answer a question.
        if reason := self.engine.ending():
            self.end(Ended(reason))
            return
        self._follow_vcpus()
        totals, vcpus = self._totals, len(self.guest.vcpu_numbers)
        if self._outlet.backlog > _LARGEST_BACKLOG:
            totals.failed += vcpus * self.engine.skip(now)
            return
        ticks = self.engine.collect(now, totals.origin_ns)
        if not all(ticks):
            # An empty tick is no failure if the guest has just been paused.
            self._add(list(filter(None, ticks)))
            self._do_chores(now)
            ticks = [each for each in ticks if not each and self._is_sampling]
        self._add(ticks)

    def _collect_waiting(self, waiting: WaitingSampler, now: int) -> None:
        if self._outlet.backlog > _LARGEST_BACKLOG:
            waiting.restart(now)
        else:
            self._sleepers += waiting.collect(now, self._totals.origin_ns)

    def _add(self, ticks: list[Tick]) -> None:
        totals, vcpus = self._totals, len(self.guest.vcpu_numbers)
        for snapshots in ticks:
            totals.ticks += bool(snapshots) and not snapshots[0].block
            if not self.engine.counts_instructions:
                totals.failed += max(vcpus - len(snapshots), 0)
            self._batch += snapshots
            if self._waiting:
                self._waiting.note(snapshots)
            for snapshot in snapshots:
                self._batch_bytes += _SNAPSHOT_BYTES
                for _, data in snapshot.stack or ():
                    self._batch_bytes += len(data)
        if self._batch_bytes > _BATCH_BYTES:
            self.flush()

    def _do_chores(self, now: int) -> None:
        self._next_chores = now + CHORES_EVERY_NS
        self.engine.tend()
        self._vmm_is_suspended = self.guest.is_suspended()
        self._follow_guest()
        if self._totals.origin_ns and self._duration_ns is not None:
            end = self._totals.origin_ns + self._duration_ns
            self._next_chores = min(self._next_chores, end)
            if now >= end:
                self.end(Ended("duration"))
        if self._is_wanted:
            self.flush()

    def _follow_guest(self) -> None:
        """Start or stop sampling, as the recorder wishes and the guest allows."""
        self._account()
        # A suspended VMM would not answer if it were asked.
        self._is_paused = self._vmm_is_suspended or not self.guest.is_running()
        if self._is_paused and not (self._vmm_is_suspended or self.guest.reports_resuming):
            self.end(Ended("guest paused"))
        should_sample = self._is_wanted and not (self._is_paused or self.engine.standing_aside)
        if should_sample and not self._is_sampling:
            self.engine.restart(self._accounted_until)
            if self._waiting:
                self._waiting.restart(self._accounted_until)
        if should_sample != self._is_sampling:
            self._queueing.set_counting(should_sample)
        was_sampling, self._is_sampling = self._is_sampling, should_sample
        if was_sampling and not should_sample:
            self._add(self.engine.suspend(self._totals.origin_ns))

    def _account(self) -> None:
        """Count the time since the last call as time spent sampling, or paused, or neither."""
        now = monotonic_ns()
        if self._is_sampling:
            self._totals.sampling_ns += now - self._accounted_until
        elif self._is_wanted:
            self._totals.paused_ns += now - self._accounted_until
        self._accounted_until = now

    def flush(self, counters: bytes | None = None) -> None:
        """Post the snapshots that have been taken since the last batch."""
        self._account()
        engine = self.engine
        totals = replace(
            self._totals,
            late=engine.late,
            missed=engine.missed,
            held_ns=engine.held_ns,
            queued_ns=self._queueing.total_ns,
            vcpus=self._known_vcpus,
        )
        is_behind = self._outlet.backlog > _SMALL_BACKLOG
        cores = set() if is_behind else engine.spare_cores()
        is_paused = self._is_paused and self._is_wanted
        aside = engine.standing_aside
        batch = Batch(self._batch, totals, is_paused, cores, aside, self._sleepers, counters)
        self._outlet.post(batch)
        self._batch, self._batch_bytes, self._sleepers = [], 0, []

    def post_ending(self) -> None:
        """Post the last batch, and then `ending`."""
        assert self.ending
        self._account()
        if self._is_sampling:
            self._is_sampling = self._is_wanted = False
            self._queueing.set_counting(False)
            with suppress(GuestprofError):
                self._add(self.engine.suspend(self._totals.origin_ns))
        counters = None
        with suppress(GuestprofError):
            ticks, counters = self.engine.finish(self._totals.origin_ns or monotonic_ns())
            self._add(ticks)
        self.flush(counters)
        self._outlet.post(self.ending)

    def close(self) -> None:
        self.engine.close()
