"""The sampler's own process: the only one that ever holds the guest.

It has one thread and does nothing slow, so nothing can come between a hold and its release. It runs
in a session of its own, out of reach of Ctrl-C and Ctrl-Z, and lets go when the recorder goes.
"""

import gc
import select
import signal
import socket
import sys
from contextlib import closing, suppress
from time import monotonic_ns

from guestprof.capture.choose import choose_engine
from guestprof.capture.clock import Clock
from guestprof.capture.engine import Engine
from guestprof.capture.messages import (
    AskQemu,
    AskStates,
    Attach,
    Attached,
    Batch,
    Channel,
    Deepen,
    Ended,
    Finish,
    FollowLink,
    FollowUserLink,
    ReadMemory,
    Run,
    SurveySpaces,
    Tally,
    flatten,
)
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.host.scheduling import be_prompt
from guestprof.vmm.qemu.link import Link, is_suspended
from guestprof.vmm.qemu.metrics import QemuMetrics
from guestprof.vmm.qemu.vm import Vm

_CHORES_EVERY_NS = 25_000_000
# Small batches keep the recorder's turns short, when it shares a core with us.
_BATCH_BYTES, _SNAPSHOT_BYTES = 128 * 1024, 2048
# If the recorder falls this far behind, further samples count as failed.
_LARGEST_BACKLOG = 256 << 20
# Beyond this, the recorder may share the guest's cores to catch up.
_SMALL_BACKLOG = 4 << 20


class Sampler:
    def __init__(
        self, engine: Engine, rate: float, duration: float | None, orders: Channel, results: Channel
    ) -> None:
        self._engine, self._vm = engine, engine.vm
        self._orders, self._results = orders, results
        self._clock = Clock(rate)
        self._duration_ns = None if duration is None else int(duration * 1e9)
        self._tally = Tally()
        self._batch: list[tuple[object, ...]] = []
        self._batch_bytes = 0
        self._origin: int | None = None
        self._is_wanted = self._is_sampling = self._is_paused = self._is_suspended = False
        self._accounted = self._next_chores = monotonic_ns()
        self.ending: Ended | None = None

    def run(self) -> None:
        try:
            self._sample_until_ended()
        except GuestGoneError as error:
            self.ending = self.ending or Ended("guest exit", error)
        except GuestprofError as error:
            self.ending = Ended("error", error)
        self._flush()
        self._results.post(self.ending)

    def _sample_until_ended(self) -> None:
        clock = self._clock
        sources: list[Channel | Link] = [self._orders, *self._vm.links()]
        self._review()
        while not self.ending:
            wake = min(clock.due, self._next_chores) if self._is_sampling else self._next_chores
            sinks = [self._results] if self._results.backlog else []
            ready, room, _ = select.select(sources, sinks, [], max(wake - monotonic_ns(), 0) / 1e9)
            if room:
                self._results.push()
            if ready:
                self._vm.drain()
                if self._orders in ready:
                    self._obey(self._orders.receive())
                self._review()
            now = monotonic_ns()
            if self._is_sampling and now >= clock.due and not self.ending:
                self._take_sample(now)
            if now >= self._next_chores:
                self._do_chores(now)

    def _take_sample(self, now: int) -> None:
        assert self._origin is not None
        self._clock.tick(now)
        vcpus = len(self._vm.threads)
        if self._results.backlog > _LARGEST_BACKLOG:
            self._tally.failed += vcpus
            return
        snapshots = self._engine.sample(now - self._origin)
        if not snapshots:
            self._do_chores(now)
            if not self._is_sampling:
                return
        self._tally.ticks += bool(snapshots)
        self._tally.failed += max(vcpus - len(snapshots), 0)
        self._batch += map(flatten, snapshots)
        for snapshot in snapshots:
            self._batch_bytes += _SNAPSHOT_BYTES
            for _, data in snapshot.stack or ():
                self._batch_bytes += len(data)
        if self._batch_bytes > _BATCH_BYTES:
            self._flush()

    def _do_chores(self, now: int) -> None:
        self._next_chores = now + _CHORES_EVERY_NS
        self._engine.tend()
        self._is_suspended = is_suspended(self._vm.local.process if self._vm.local else None)
        self._review()
        if self._origin is not None and self._duration_ns is not None:
            end = self._origin + self._duration_ns
            self._next_chores = min(self._next_chores, end)
            if now >= end:
                self.ending = self.ending or Ended("duration")
        if self._is_wanted:
            self._flush()

    def _review(self) -> None:
        """Start or stop sampling, as the recorder wishes and the guest allows."""
        self._account()
        is_running = self._is_suspended or self._vm.is_running()
        self._is_paused = self._is_suspended or not is_running
        if not is_running and not self._vm.qmp:
            # A stub does not say when the guest is resumed, and asking it would stop the guest.
            self.ending = self.ending or Ended("guest paused")
        should_sample = self._is_wanted and not self._is_paused
        if should_sample and not self._is_sampling:
            self._clock.restart(self._accounted)
        self._is_sampling = should_sample

    def _account(self) -> None:
        now = monotonic_ns()
        if self._is_sampling:
            self._tally.sampling_ns += now - self._accounted
        elif self._is_wanted:
            self._tally.paused_ns += now - self._accounted
        self._accounted = now

    def _flush(self) -> None:
        self._account()
        tally = self._tally
        tally.late, tally.missed = self._clock.late, self._clock.missed
        tally.held_ns = self._engine.held_ns
        is_behind = self._results.backlog > _SMALL_BACKLOG
        cores = set() if is_behind else self._engine.spare_cores()
        self._results.post(Batch(self._batch, tally, self._is_paused, cores))
        self._batch, self._batch_bytes = [], 0

    def _obey(self, order: object) -> None:
        copier = self._engine.copier
        match order:
            case Run(sampling):
                self._flush()
                self._is_wanted = sampling
                if sampling and self._origin is None:
                    self._origin = self._tally.origin_ns = monotonic_ns()
            case Finish(reason):
                self.ending = self.ending or Ended(reason)
            case Deepen(depth) if copier:
                copier.deepen(depth)
            case FollowLink(address) if copier:
                copier.add_link(address)
            case FollowUserLink(offset) if copier:
                copier.add_user_link(offset)
            case SurveySpaces(witness):
                self._engine.surveyor.turn_on(witness)
            case ReadMemory(space, address, size):
                data = b""
                with suppress(GuestprofError):
                    data = self._engine.read(space, address, size)
                self._orders.send(data)
            case AskQemu() | AskStates():
                try:
                    answer = self._answer(order)
                except GuestprofError as error:
                    answer = error
                self._orders.send(answer)

    def _answer(self, question: AskQemu | AskStates) -> object:
        if isinstance(question, AskStates):
            return self._engine.states()
        return QemuMetrics(self._vm).table(question.family)

    def serve_reads(self) -> None:
        """The recorder may still need code for its last samples. It hangs up when it is done."""
        while True:
            sinks = [self._results] if self._results.backlog else []
            ready, room, _ = select.select([self._orders], sinks, [], _CHORES_EVERY_NS / 1e9)
            with suppress(GuestprofError):
                self._engine.tend()
                self._vm.drain()
            if room:
                self._results.push()
            if ready and isinstance(
                order := self._orders.receive(), ReadMemory | AskQemu | AskStates
            ):
                self._obey(order)


def _serve(orders: Channel, results: Channel) -> None:
    stopping: list[Sampler] = []

    def end_early(*_: object) -> None:
        if not stopping:
            raise EOFError
        stopping[0].ending = stopping[0].ending or Ended("interrupt")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, end_early)
    request: Attach = orders.receive()
    with Vm(request.target) as vm:
        engine, obstacles = choose_engine(vm, request.engine, request.stacks)
        with closing(engine):
            rate = request.rate or engine.default_rate
            results.post(
                Attached(
                    engine.name,
                    engine.summary,
                    obstacles,
                    rate,
                    engine.copier is not None,
                    vm.cpu.name,
                    len(vm.threads),
                    vm.accelerator,
                    ".".join(map(str, vm.version)),
                    vm.local.pid if vm.local else None,
                    vm.local.arguments.kernel if vm.local else None,
                    tuple(vm.threads),
                    vm.qmp is not None,
                    engine.memory.is_slow,
                )
            )
            sampler = Sampler(engine, rate, request.duration, orders, results)
            stopping.append(sampler)
            sampler.run()
            sampler.serve_reads()


def main() -> None:
    orders, results = (Channel(socket.socket(fileno=int(number))) for number in sys.argv[1:3])
    # A collection could fall inside a hold, and the loop makes no cycles.
    gc.disable()
    be_prompt()
    with suppress(EOFError):
        try:
            _serve(orders, results)
        except GuestprofError as error:
            results.send(
                Ended("guest exit" if isinstance(error, GuestGoneError) else "error", error)
            )


if __name__ == "__main__":
    main()
