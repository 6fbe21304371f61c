"""Sampling the threads that are not running, while the guest runs on.

A round reads every thread once. It is done in short slices, so that it delays no vCPU's sample.
"""

import random
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic_ns, thread_time_ns
from typing import Any

from guestprof.capture.engine import Engine
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.threads.reader import Listed, ThreadReader
from guestprof.capture.threads.saved_stack import SavedStacks
from guestprof.machine import CpuState, Privilege, Snapshot, StackCopy
from guestprof.recipes.steps import RecipeError
from guestprof.recipes.threads import Sleeper

_SLICE_NS = 250_000
# Rounds are spaced out so that they take at most this share of one of the host's cores. Only CPU
# time counts: a wait for a core would make for a long gap, and so one round of great weight.
_GREATEST_SHARE = 0.25
# How often lists are read that turn out to be torn, and stacks whose threads turn out to have run.
_MOST_TRIES = 3
# The top of a stack is compared as far as this, since beyond its end may lie anything.
_COMPARED = 512

# What shows that a thread has not run: its saved registers and the top of its stack.
_Signature = tuple[dict[int, int], bytes]


class WaitingSampler:
    """Takes a round of samples `policy.waiting_rate` times a second, at random gaps."""

    def __init__(self, engine: Engine[Any], policy: CapturePolicy) -> None:
        self._engine, self._round = engine, iter(list[Sleeper | None]())
        # A vCPU as it last was in the kernel, which gives the address space and the mode.
        self._in_kernel: CpuState | None = None
        self._is_in_round = False
        self._began_ns = self._spent_ns = self.due_ns = 0
        for bits in 32, 64:
            # The first call loads a disassembler, which would hold the first round up.
            engine.guest.cpu.instruction_set(bits, 0)
        self.set_policy(policy)

    def set_policy(self, policy: CapturePolicy) -> None:
        self._policy, engine = policy, self._engine
        self._stacks = SavedStacks(engine.guest.cpu, policy, engine.surveyor.of_stopped)
        # Each thread's last sample that had a stack. The recorder remembers the same.
        self._last: dict[int, tuple[_Signature, StackCopy | None]] = {}

    def note(self, snapshots: list[Snapshot]) -> None:
        """Take note of the vCPUs' latest samples."""
        for each in snapshots:
            if each.state.privilege is Privilege.KERNEL:
                self._in_kernel = each.state

    def restart(self, now_ns: int) -> None:
        """Note that sampling starts, or goes on after a pause."""
        self._is_in_round, self._began_ns, self._spent_ns = False, now_ns, 0
        self._plan_round()

    def _plan_round(self) -> None:
        period = max(1e9 / self._policy.waiting_rate, self._spent_ns / _GREATEST_SHARE)
        self.due_ns = self._began_ns + round(period * random.uniform(0.5, 1.5))

    def collect(self, now_ns: int, origin_ns: int) -> list[Sleeper]:
        """Do the next slice of a round, and return its samples."""
        if not self._is_in_round:
            self._round = self._one_round(now_ns - origin_ns, now_ns - self._began_ns)
            self._is_in_round, self._began_ns, self._spent_ns = True, now_ns, 0
        start, used_ns, sleepers = monotonic_ns(), thread_time_ns(), []
        for sleeper in self._round:
            sleepers += [sleeper] if sleeper else []
            if monotonic_ns() > start + _SLICE_NS:
                break
        else:
            self._is_in_round = False
        self._spent_ns += thread_time_ns() - used_ns
        if not self._is_in_round:
            self._plan_round()
        return sleepers

    def _one_round(self, time_ns: int, weight_ns: int) -> Iterator[Sleeper | None]:
        """Yield a sample of each waiting thread, and None wherever the slice may end."""
        recipes, vcpu = self._policy.threads, self._in_kernel
        if not (recipes and vcpu):
            return
        for _ in range(_MOST_TRIES):
            reader, threads = ThreadReader(recipes, self._engine.memory, vcpu.paging), []
            if not reader.sees_kernel():
                # Those page tables were a program's that has ended.
                vcpu = self._in_kernel or vcpu
                continue
            for listed in reader.threads(self._running(reader)):
                threads += [listed] if listed else []
                yield None
            if not reader.faults:
                break
        # One look at every thread decides which are waiting, before any stack is read. If when a
        # thread is looked at depended on what the others are doing, its time would be biased.
        running, waiting = self._running(reader), []
        for listed in threads:
            with suppress(RecipeError):
                if (is_ready := self._look(reader, listed, running)) is not None:
                    waiting.append((listed.address, is_ready))
            yield None
        for thread, is_ready in waiting:
            sample = None
            with suppress(RecipeError):
                sample = self._sample(reader, thread, vcpu, is_ready=is_ready)
            yield sample and sample._replace(time_ns=time_ns, weight_ns=weight_ns)
        present = {each.address for each in threads}
        self._last = {key: each for key, each in self._last.items() if key in present}

    def _running(self, reader: ThreadReader) -> dict[int, int]:
        """Return the vCPU of each current thread, unless threads say themselves if they run."""
        running = {}
        for cpu in () if reader.recipes.running else self._engine.guest.vcpu_numbers:
            with suppress(RecipeError):
                running[reader.current(cpu, {})] = cpu
        return running

    def _look(self, reader: ThreadReader, listed: Listed, running: dict[int, int]) -> bool | None:
        """Return whether a thread is ready rather than blocked, or None if it is running."""
        thread, on, number = listed
        was_ready = reader.value(on.ready, thread, number)
        if reader.is_running(thread, running):
            return None
        # One that has started to run since `running` was read is no longer marked as ready.
        has_started = not was_ready and thread in self._running(reader)
        return bool(was_ready or has_started or reader.value(on.ready, thread, number))

    def _sample(
        self, reader: ThreadReader, thread: int, vcpu: CpuState, *, is_ready: bool
    ) -> Sleeper:
        """Return the sample of a thread that was waiting a moment ago."""
        sample = Sleeper(0, 0, reader.label(thread), is_ready, None)
        if reader.is_running(thread, self._running(reader)):
            return sample._replace(has_raced=True)
        if not (before := self._signature(reader, thread)):
            return sample
        last_signature, last_stack = self._last.get(thread, (None, None))
        snapshot = self._stacks.snapshot(reader, thread, before[0], vcpu)
        if snapshot and (last_signature, last_stack) == (before, snapshot.stack):
            return sample._replace(is_unchanged=True)
        has_run = reader.is_running(thread, self._running(reader))
        if has_run or self._signature(reader, thread) != before or not reader.sees_kernel():
            return sample._replace(has_raced=True)
        if snapshot:
            self._last[thread] = before, snapshot.stack
        return sample._replace(snapshot=snapshot)

    def _signature(self, reader: ThreadReader, thread: int) -> _Signature | None:
        saved = reader.saved(thread)
        isa = self._engine.guest.cpu.instruction_set(reader.recipes.bits, 0)
        if not (saved and isa):
            return None
        return saved, reader.memory.read(reader.space, saved[isa.sp], _COMPARED)
