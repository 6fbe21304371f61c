"""The source of samples for a live guest: a sampler in a process of its own."""

import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, cast

from guestprof.arch import cpu_named
from guestprof.capture.channel import Channel
from guestprof.capture.messages import (
    Answer,
    Attach,
    Connected,
    Finish,
    FlatBatch,
    LogLine,
    Order,
    Question,
    ReadMemory,
    ReadMetrics,
    ReadStates,
    Report,
    SetSampling,
)
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.sampler import SamplingRequest
from guestprof.capture.source import Ended, Event, Reason, SampleSource
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.metrics import Table, VmmFamily
from guestprof.guest.protocol import GuestView
from guestprof.guest.target import Target
from guestprof.machine import CpuState, Paging
from guestprof.notices import Notice

_log = logging.getLogger(__name__)

ANSWER_TIMEOUT_S = 10.0
_EXIT_TIMEOUT_S = 5.0
_REPORT_BUFFER_BYTES = 4 << 20


class SamplerProcess(SampleSource):
    """Runs a `Sampler` where no other thread, garbage collection or Ctrl-Z can fall in a hold.

    The process starts at once, so that it loads while the guest is being launched. Every method
    but `receive` is safe from any thread.
    """

    def __init__(self, request: SamplingRequest) -> None:
        self._request = request
        orders, their_orders = socket.socketpair()
        reports, their_reports = socket.socketpair()
        their_reports.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _REPORT_BUFFER_BYTES)
        with their_orders, their_reports:
            shared = their_orders.fileno(), their_reports.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "guestprof.capture.sampler_main", *map(str, shared)],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=shared,
                start_new_session=True,
            )
        self._orders = Channel[Order, Answer](orders)
        self._reports = Channel[NoReturn, Report](reports)
        self._sending, self._asking = threading.Lock(), threading.Lock()
        self._view: GuestView | None = None
        self._is_closed = False
        # Whether an answer that we gave up on has yet to come, and whether that has ever been so.
        self._answer_is_overdue = self._was_slow = False

    @property
    def pid(self) -> int:
        return self._process.pid

    def attach(self, target: Target, policy: CapturePolicy) -> None:
        self._send(Attach(target, self._request, policy, _log.isEnabledFor(logging.DEBUG)))

    def set_sampling(self, is_on: bool) -> None:
        self._send(SetSampling(is_on))

    def set_policy(self, policy: CapturePolicy) -> None:
        self._send(policy)

    def finish(self, reason: Reason) -> None:
        self._send(Finish(reason))

    def _send(self, order: Order) -> None:
        # If the sampler has gone, `receive` says so.
        with self._sending, suppress(EOFError):
            self._orders.send(order)

    def receive(self, timeout: float) -> Event | None:
        if not self._reports.is_readable(timeout):
            return None
        try:
            report = self._reports.receive()
        except EOFError:
            cause = "The sampler process ended without warning."
            return Ended("error", GuestprofError(cause, "The guest has been let go. Record again."))
        match report:
            case FlatBatch():
                return report.restored()
            case Connected():
                self._view = _SampledGuest(report, self._ask)
                return report.attached
            case LogLine(logger, text):
                logging.getLogger(logger).debug("%s", text)
                return None
            case Ended():
                return report

    @property
    def guest(self) -> GuestView:
        assert self._view
        return self._view

    def _ask(self, question: Question) -> Answer:
        """Return the sampler's answer, or raise the error that it gave or that it gave none."""
        with self._asking, suppress(EOFError):
            if not self._is_closed and self._has_caught_up():
                self._send(question)
                if self._orders.is_readable(ANSWER_TIMEOUT_S):
                    if isinstance(answer := self._orders.receive(), GuestprofError):
                        raise answer
                    return answer
                _log.debug("The sampler gave no answer within %g s.", ANSWER_TIMEOUT_S)
                self._answer_is_overdue = self._was_slow = True
        raise GuestGoneError("QEMU has stopped answering.")

    def _has_caught_up(self) -> bool:
        """Return whether the sampler owes no answer. One that has come too late is thrown away.

        While it owes one, questions fail at once, since each would otherwise wait in vain.
        """
        if self._answer_is_overdue and self._orders.is_readable(0):
            self._orders.receive()
            self._answer_is_overdue = False
            _log.debug("The sampler answers again.")
        return not self._answer_is_overdue

    def notices(self) -> list[Notice]:
        if not self._was_slow:
            return []
        text = (
            f"The guest's memory could not be read for more than {ANSWER_TIMEOUT_S:g} s, so some "
            "stacks may be cut short or lack names."
        )
        remedy = "Record again, on a host that is less busy or with QEMU left running."
        return [Notice("memory-unread", text, remedy)]

    def close(self) -> None:
        with self._asking, self._sending:
            self._is_closed = True
            self._orders.close()
        self._reports.close()
        try:
            self._process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()  # Its watchdogs see to the guest.
            self._process.wait()


class _SampledGuest(GuestView):
    """The guest as the recorder sees it: through the sampler, which has the only connection."""

    def __init__(self, connected: Connected, ask: Callable[[Question], Answer]) -> None:
        self.info = connected.attached.guest
        self.cpu = cpu_named(self.info.cpu)
        self._memory_is_slow, self._ask = connected.memory_is_slow, ask

    @property
    def memory_is_slow(self) -> bool:
        return self._memory_is_slow

    def states(self) -> list[CpuState]:
        return cast(list[CpuState], self._ask(ReadStates()))

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        with suppress(GuestprofError):
            return cast(bytes, self._ask(ReadMemory(space, address, size)))
        return b""

    def vmm_metrics(self, family: VmmFamily) -> Table:
        return cast(Table, self._ask(ReadMetrics(family)))
