"""The source of samples for a dump, which needs a few complete stacks and not many quick ones.

The recorder learns what a stack lacked only once the guest has been let go. The guest is then
stopped again and everything is read afresh, so that no stack is put together from two moments.
"""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from guestprof.capture.policy import FIRST_DEPTH, GREATEST_DEPTH, CapturePolicy
from guestprof.capture.snapshot import GuestSnapshot, SnapshotTaker
from guestprof.capture.source import (
    Attached,
    Batch,
    Ended,
    Event,
    Qualities,
    Reason,
    SampleSource,
    SamplingTotals,
)
from guestprof.capture.threads.stopped import StoppedThreads
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.moment import Moment
from guestprof.guest.protocol import Guest
from guestprof.guest.target import Target
from guestprof.vmm.opening import open_guest

_log = logging.getLogger(__name__)

# Each take can reach one more stack of a vCPU.
_MOST_TAKES = 6


class DumpSource(SampleSource):
    """Takes `repeat` moments of a guest, about `interval` seconds apart, within `receive`.

    The first is taken `delay` seconds after sampling is turned on, or as soon as the guest panics
    or shuts down. `moments` says which of the recorded samples are the final ones.
    """

    def __init__(self, repeat: int, interval: float, delay: float) -> None:
        self._repeat, self._interval, self._delay = repeat, interval, delay
        self._resources = ExitStack()
        self._events: Iterator[Event | None] = iter(())
        self._policy = CapturePolicy()
        self._started: float | None = None
        self._finish_reason: Reason | None = None
        self._samples = 0
        self.moments: list[Moment] = []
        # Those of the last moment, whose sleepers are the last waits that were recorded.
        self.threads: StoppedThreads | None = None
        # It is called when the time for the first moment has come, and may change the policy.
        self.before_first: Callable[[], None] = lambda: None

    def attach(self, target: Target, policy: CapturePolicy) -> None:
        self._policy, self._events = policy, self._generate_events(target)

    def set_sampling(self, is_on: bool) -> None:
        self._started = time.monotonic() if is_on else None

    def set_policy(self, policy: CapturePolicy) -> None:
        # One take of the deepest stack costs less than several of ever deeper ones.
        self._policy = policy.with_depth(GREATEST_DEPTH) if policy.depth > FIRST_DEPTH else policy

    def finish(self, reason: Reason) -> None:
        self._finish_reason = reason

    def receive(self, timeout: float) -> Event | None:
        try:
            event = next(self._events, None)
        except GuestGoneError as error:
            cause = f"{error.cause} The dump is not complete."
            remedy = "With `-no-reboot -no-shutdown`, QEMU stays when its guest crashes."
            return Ended("error", GuestprofError(cause, remedy))
        except GuestprofError as error:
            return Ended("error", error)
        if event is None:
            time.sleep(timeout)
        return event

    @property
    def guest(self) -> Guest:
        return self._guest

    def close(self) -> None:
        self._resources.close()

    def _generate_events(self, target: Target) -> Iterator[Event | None]:
        """Yield each event, or None while waiting.

        The recorder has dealt with an event, and changed the policy, before this goes on.
        """
        self._guest: Guest = self._resources.enter_context(closing(open_guest(target)))
        taker = SnapshotTaker(self._guest, self._policy)
        yield Attached(
            guest=self._guest.info,
            engine="dump",
            summary="it stops the guest and copies every stack whole",
            # A dump tells where the guest is, and makes no claim about where its time goes.
            qualities=Qualities(is_biased=False, is_exact=True),
            rate=0,
            stacks=True,
        )
        while not (self._finish_reason or self._is_time_to_start()):
            yield None
        if not self._finish_reason:
            self.before_first()
        origin, due = time.monotonic_ns(), 0.0
        while len(self.moments) < self._repeat and not self._finish_reason:
            if time.monotonic() < due:
                yield None
                continue
            yield from self._take_moment(taker, time.monotonic_ns() - origin)
            # Even gaps could fall in step with the guest's timer, and make it seem to stand still.
            due = time.monotonic() + self._interval * random.uniform(0.5, 1.5)
        if not self.moments:
            raise GuestprofError("Interrupted before the guest had been read.")
        yield Ended(self._finish_reason or "duration")

    def _is_time_to_start(self) -> bool:
        if self._started is not None and time.monotonic() >= self._started + self._delay:
            return True
        self._guest.take_events()
        try:
            self._guest.is_running()
        except GuestGoneError:
            return True  # It has panicked or shut down, so there is nothing more to wait for.
        return False

    def _take_moment(self, taker: SnapshotTaker, time_ns: int) -> Iterator[Batch]:
        for _ in range(_MOST_TAKES):
            policy = self._policy
            snapshot = taker.take(time_ns, policy)
            yield self._batch(snapshot)
            if self._policy == policy:
                break
            _log.debug("A stack lacked something, so the guest is stopped and read again.")
        states = [vcpu.state for vcpu in snapshot.vcpus]
        self.moments.append(Moment(snapshot.run_state, states, self._samples))
        self.threads = snapshot.threads
        # Once more, since a file that was found through a later frame may name an earlier one.
        yield self._batch(snapshot)

    def _batch(self, snapshot: GuestSnapshot) -> Batch:
        self._samples += len(snapshot.vcpus)
        sleepers = snapshot.threads.sleepers if snapshot.threads else ()
        return Batch(snapshot.vcpus, SamplingTotals(), sleepers=sleepers)
