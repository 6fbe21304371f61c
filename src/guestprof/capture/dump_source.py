"""Takes the sampler's place for a dump, which needs a few complete stacks and not many quick ones.

The unwinder tells what it lacked only once the guest has been let go. The guest is then held again
and everything is read afresh, so that no stack is ever put together from two moments.
"""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

from guestprof.analysis.dump_model import Moment
from guestprof.capture.messages import (
    Attach,
    Attached,
    Batch,
    Deepen,
    Ended,
    Finish,
    FollowLink,
    FollowUserLink,
    Run,
    SurveySpaces,
    Tally,
    flatten,
)
from guestprof.capture.snapshot import Still, StillCamera, ctrl_z_put_off
from guestprof.capture.stack_copier import GREATEST_DEPTH
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.machine import Paging
from guestprof.vmm.qemu.vm import Vm

# Each take can reach one more stack of a vCPU.
_MOST_TAKES = 6


class Dumper:
    def __init__(self, repeat: int, interval: float, delay: float) -> None:
        self._repeat, self._interval, self._delay = repeat, interval, delay
        self._resources = ExitStack()
        self._messages = self._work()
        self._started: float | None = None
        self._finish: Finish | None = None
        self._links: set[int] = set()
        self._is_deepest = self._lacked_stack = False
        self._samples = 0
        self.moments: list[Moment] = []

    def order(self, message: object) -> None:
        match message:
            case Attach():
                self._target = message.target
            case Run():
                self._started = time.monotonic()
            case Finish():
                self._finish = message
            case Deepen() if not self._is_deepest:
                self._camera.copier.deepen(GREATEST_DEPTH)
                self._is_deepest = self._lacked_stack = True
            case FollowLink(address) if address not in self._links:
                self._camera.copier.add_link(address)
                self._links.add(address)
                self._lacked_stack = True
            case FollowUserLink(offset):
                self._camera.copier.add_user_link(offset)
                self._lacked_stack = True
            case SurveySpaces(witness):
                self._camera.surveyor.turn_on(witness)
                self._lacked_stack = True

    def receive(self, timeout: float) -> Attached | Batch | Ended | None:
        try:
            message = next(self._messages)
        except GuestGoneError:
            cause = "QEMU exited before the dump was complete."
            remedy = "With `-no-reboot -no-shutdown`, it stays when its guest crashes."
            return Ended("error", GuestprofError(cause, remedy))
        except GuestprofError as error:
            return Ended("error", error)
        if message is None:
            time.sleep(timeout)
        return message

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        with suppress(GuestprofError):
            return self._camera.read(space, address, size)
        return b""

    def close(self) -> None:
        self._resources.close()

    def _work(self) -> Iterator[Attached | Batch | Ended | None]:
        """The recorder has dealt with each message, and given its orders, before this goes on."""
        with ctrl_z_put_off():  # Connecting to a stub is a hold too.
            vm = self._resources.enter_context(Vm(self._target))
            self._camera = self._resources.enter_context(closing(StillCamera(vm)))
        yield _attached(vm)
        while not (self._finish or self._is_time_to_start(vm)):
            yield None
        origin, due = time.monotonic_ns(), 0.0
        while len(self.moments) < self._repeat and not self._finish:
            if time.monotonic() < due:
                yield None
                continue
            yield from self._take_moment(time.monotonic_ns() - origin)
            # Even gaps could fall in step with the guest's timer, and make it seem to stand still.
            due = time.monotonic() + self._interval * random.uniform(0.5, 1.5)
        if not self.moments:
            raise GuestprofError("Interrupted before the guest had been read.")
        yield Ended(self._finish.reason if self._finish else "duration")

    def _is_time_to_start(self, vm: Vm) -> bool:
        if self._started is not None and time.monotonic() >= self._started + self._delay:
            return True
        vm.drain()
        try:
            vm.is_running()
        except GuestGoneError:
            return True  # It has panicked or shut down, so there is nothing more to wait for.
        return False

    def _take_moment(self, time_ns: int) -> Iterator[Batch]:
        for _ in range(_MOST_TAKES):
            self._lacked_stack = False
            still = self._camera.take(time_ns)
            yield self._batch(still)
            if not self._lacked_stack:
                break
        states = [snapshot.state for snapshot in still.snapshots]
        self.moments.append(Moment(still.run_state, states, self._samples))
        # Once more, since a file that was found through a later frame may name an earlier one.
        yield self._batch(still)

    def _batch(self, still: Still) -> Batch:
        self._samples += len(still.snapshots)
        return Batch(
            list(map(flatten, still.snapshots)), Tally(), guest_is_paused=False, cores=set()
        )


def _attached(vm: Vm) -> Attached:
    return Attached(
        engine="dump",
        summary="it holds the guest and asks the monitor",
        obstacles=[],
        rate=0,
        stacks=True,
        cpu=vm.cpu.name,
        vcpus=len(vm.threads),
        accelerator=vm.accelerator,
        qemu_version=".".join(map(str, vm.version)),
        pid=vm.local.pid if vm.local else None,
        kernel=vm.local.arguments.kernel if vm.local else None,
    )
