"""Reading counters along a recording, through the sampler, which has QEMU's socket."""

import threading
import time
from collections import deque
from contextlib import ExitStack, nullcontext

from guestprof.arch import cpu_named
from guestprof.capture.messages import AskQemu, AskStates, Attached
from guestprof.capture.sampler_process import RemoteSampler
from guestprof.counters.changes import Tracks
from guestprof.counters.model import Counter, Value
from guestprof.counters.opening import Counters, Sources
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Number, Table, VmmFamily
from guestprof.guest.protocol import GuestInfo, GuestView
from guestprof.machine import CpuState, Paging
from guestprof.profile.model import CounterSeries
from guestprof.record.settings import Settings

# A command in the guest's shell shows in the profile, so it is run less often.
_EVERY_S, _IN_GUEST_EVERY_S = 0.1, 1.0
_LAST_READING_S = 45


class _SampledMachine(GuestView):
    def __init__(self, sampler: RemoteSampler, attached: Attached) -> None:
        self._sampler, self.cpu = sampler, cpu_named(attached.cpu)
        self.info = GuestInfo(
            attached.cpu,
            attached.vcpus,
            attached.accelerator,
            attached.qemu_version,
            attached.pid,
            attached.threads,
            attached.kernel,
        )

    def states(self) -> list[CpuState]:
        return list(self._sampler.ask(AskStates()))

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        return self._sampler.read(space, address, size)

    def vmm_metrics(self, family: VmmFamily) -> Table:
        return dict(self._sampler.ask(AskQemu(family)))


class Counting:
    """A name that is not there raises at once, unless it is that of a guest that has to boot."""

    def __init__(self, settings: Settings, sampler: RemoteSampler, attached: Attached) -> None:
        self._unchosen = [
            s for s in settings.counters if s.provider == "guest" and settings.command
        ]
        with ExitStack() as resources:
            machine = _SampledMachine(sampler, attached)
            sources = resources.enter_context(
                Sources(None, settings.files, settings.shell, machine)
            )
            specs = [each for each in settings.counters if each not in self._unchosen]
            self._counters = Counters(sources, specs)
            self._resources = resources.pop_all()
        self._is_booting = bool(settings.command) and not settings.start_on
        self._tracks = Tracks()
        self._readings: deque[tuple[Counter, int, Number]] = deque()
        self._failures: dict[str, GuestprofError] = {}
        self._were_read: set[str] = set()
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._go_on, daemon=True)
        self._starting = threading.Lock()

    def start(self) -> None:
        """Returns after the first reading, so that work which starts next is counted whole."""
        with self._starting:
            if not self._thread.ident and not self._ending.is_set():
                self._read(is_patient=not self._is_booting, asks_guest=not self._is_booting)
                self._thread.start()

    def _go_on(self) -> None:
        next_in_guest = time.monotonic() + _IN_GUEST_EVERY_S
        while not self._ending.wait(_EVERY_S):
            asks_guest = time.monotonic() >= next_in_guest
            self._read(is_patient=False, asks_guest=asks_guest)
            if asks_guest:
                next_in_guest = time.monotonic() + _IN_GUEST_EVERY_S
        self._read(is_patient=False, asks_guest=not self._unchosen, is_closing=True)

    def _read(self, is_patient: bool, asks_guest: bool, is_closing: bool = False) -> None:
        counters = self._counters
        if self._unchosen and asks_guest:
            try:
                counters.all += Counters(counters.sources, self._unchosen).all
                self._unchosen = []
                self._failures.pop("guest", None)
            except GuestprofError as error:
                self._failures["guest"] = error
        wanted = [each for each in counters.all if asks_guest or each.provider != "guest"]
        with nullcontext() if is_patient else counters.sources.without_waiting():
            reading = counters.read(is_closing=is_closing, only=wanted)
        self._tracks.add(reading)
        for counter, value in reading.items():
            if isinstance(value, Value):
                self._were_read.add(counter.name)
                level = self._tracks.by_counter[counter].level
                self._readings.append((counter, value.time_ns, level))
            else:
                self._failures[counter.name] = value

    def take(self, origin_ns: int) -> list[CounterSeries]:
        """The readings since the last call, on the samples' clock."""
        found: dict[Counter, CounterSeries] = {}
        while self._readings:
            counter, time_ns, level = self._readings.popleft()
            is_gauge = self._tracks.by_counter[counter].is_gauge
            empty = CounterSeries(counter.name, is_gauge, counter.unit, [], [])
            found.setdefault(counter, empty).times_ns.append(time_ns - origin_ns)
            found[counter].values.append(level)
        return list(found.values())

    def finish(self) -> None:
        with self._starting:
            self._ending.set()
        if self._thread.ident:
            self._thread.join(_LAST_READING_S)

    def warnings(self) -> list[str]:
        found = [
            f"The counter {name} was never read: {error}"
            for name, error in self._failures.items()
            if name not in self._were_read
        ]
        for track in list(self._tracks.by_counter.values()):
            if track.was_reset:
                found.append(f"The counter {track.counter.name} started again, and is too low.")
            elif track.may_have_wrapped_unseen:
                found.append(
                    f"The counter {track.counter.name} moves so fast for its width that it may "
                    "have wrapped unseen."
                )
        return found

    def close(self) -> None:
        self._resources.close()
