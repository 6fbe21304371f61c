"""The program of the sampler process, which is the only one that ever holds a recorded guest.

It has one thread and does nothing slow, so nothing can come between a hold and its release. It runs
in a session of its own, out of reach of Ctrl-C and Ctrl-Z, and lets go when the recorder goes.
Its arguments are the descriptors of its two channels.
"""

import gc
import logging
import select
import signal
import socket
import sys
from contextlib import closing, suppress
from typing import NoReturn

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
from guestprof.capture.sampler import CHORES_EVERY_NS, Sampler
from guestprof.capture.source import Batch, Ended
from guestprof.errors import GuestprofError
from guestprof.host.scheduling import be_prompt
from guestprof.vmm.opening import open_guest


class _LogForwarder(logging.Handler):
    """Sends each record to the recorder, without blocking."""

    def __init__(self, reports: Channel[Report, NoReturn]) -> None:
        super().__init__()
        self._reports = reports

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(EOFError):
            self._reports.post(LogLine(record.name, record.getMessage()))


class _Server:
    """Obeys the recorder's orders and answers its questions, until it hangs up (EOFError).

    It is also the outlet of its sampler.
    """

    def __init__(self, orders: Channel[Answer, Order], reports: Channel[Report, NoReturn]) -> None:
        self._orders, self._reports = orders, reports
        self._sampler: Sampler | None = None

    @property
    def backlog(self) -> int:
        return self._reports.backlog

    def post(self, event: Batch | Ended) -> None:
        self._reports.post(FlatBatch.of(event) if isinstance(event, Batch) else event)

    def on_signal(self, *_: object) -> None:
        if self._sampler is None:
            raise EOFError
        self._sampler.end(Ended("interrupt"))

    def serve(self) -> None:
        order = self._orders.receive()
        assert isinstance(order, Attach)
        if order.wants_log:
            logger = logging.getLogger("guestprof")
            logger.setLevel(logging.DEBUG)
            logger.addHandler(_LogForwarder(self._reports))
        with (
            closing(open_guest(order.target)) as guest,
            closing(Sampler(guest, order.request, order.policy, self)) as sampler,
        ):
            self._reports.post(Connected(sampler.attached, sampler.engine.memory.is_slow))
            self._sampler = sampler
            self._sample_until_ended(sampler)
            sampler.post_ending()
            self._answer_until_hung_up(sampler)

    def _sample_until_ended(self, sampler: Sampler) -> None:
        orders, reports = self._orders, self._reports
        while not sampler.ending:
            has_order = sampler.step([orders], [reports] if reports.backlog else ())
            reports.push()
            if has_order:
                self._obey(sampler, orders.receive())

    def _answer_until_hung_up(self, sampler: Sampler) -> None:
        """Go on answering, since the recorder may still need code for its last samples."""
        orders, reports = self._orders, self._reports
        while True:
            outputs = [reports] if reports.backlog else []
            has_order, _, _ = select.select([orders], outputs, [], CHORES_EVERY_NS / 1e9)
            with suppress(GuestprofError):
                sampler.engine.tend()
                sampler.guest.take_events()
            reports.push()
            if has_order and isinstance(order := orders.receive(), Question):
                self._obey(sampler, order)

    def _obey(self, sampler: Sampler, order: Order) -> None:
        match order:
            case SetSampling(is_on):
                sampler.set_sampling(is_on)
            case CapturePolicy():
                sampler.set_policy(order)
            case Finish(reason):
                sampler.end(Ended(reason))
            case ReadMemory() | ReadStates() | ReadMetrics():
                self._orders.send(_answer(sampler, order))


def _answer(sampler: Sampler, question: Question) -> Answer:
    try:
        match question:
            case ReadMemory(space, address, size):
                return sampler.engine.read(space, address, size)
            case ReadStates():
                return [snapshot.state for snapshot in sampler.engine.look()]
            case ReadMetrics(family):
                return sampler.guest.vmm_metrics(family)
    except GuestprofError as error:
        return error


def main() -> None:
    order_socket, report_socket = (socket.socket(fileno=int(each)) for each in sys.argv[1:3])
    reports = Channel[Report, NoReturn](report_socket)
    server = _Server(Channel(order_socket), reports)
    # A collection could fall inside a hold, and the loop makes no cycles.
    gc.disable()
    be_prompt()
    with suppress(EOFError):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, server.on_signal)
        try:
            server.serve()
        except GuestprofError as error:
            reports.send(Ended.by(error))


if __name__ == "__main__":
    main()
