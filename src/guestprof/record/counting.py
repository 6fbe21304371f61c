"""Reading counters along a recording."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass

from guestprof.counters.changes import Tracks
from guestprof.counters.model import Counter, Value
from guestprof.counters.opening import Counters, Sources
from guestprof.counters.spec import Spec
from guestprof.errors import GuestprofError
from guestprof.files import GivenPath
from guestprof.guest.metrics import Number
from guestprof.guest.protocol import GuestView
from guestprof.notices import Notice
from guestprof.profile.model import CounterSeries
from guestprof.shell.shell import Shell

# A command in the guest's shell shows in the profile, so it is run less often.
_EVERY_S, _IN_GUEST_EVERY_S = 0.1, 1.0
_LAST_READING_S = 45


@dataclass(frozen=True, kw_only=True)
class CountingPlan:
    """Which counters to store along a recording."""

    specs: Sequence[Spec]
    # For the counters of the provider `guest`. It stays the caller's to close.
    shell: Shell | None = None
    # Whether the guest is still at reset when it is attached to, and whether it is still booting
    # when sampling starts.
    is_launched: bool = False
    starts_at_boot: bool = False


class Counting:
    """Reads counters at intervals on a thread of its own, from `start` until `finish`.

    A counter that does not exist raises at once, unless it needs the shell of a guest that has yet
    to boot. Such counters are looked up later.
    """

    def __init__(self, plan: CountingPlan, files: Sequence[GivenPath], guest: GuestView) -> None:
        self._unchosen = [s for s in plan.specs if s.provider == "guest" and plan.is_launched]
        with ExitStack() as resources:
            sources = resources.enter_context(Sources(None, files, plan.shell, guest))
            specs = [each for each in plan.specs if each not in self._unchosen]
            self._counters = Counters(sources, specs)
            self._resources = resources.pop_all()
        self._is_booting = plan.starts_at_boot
        self._tracks = Tracks()
        self._readings: deque[tuple[Counter, int, Number]] = deque()
        self._failures: dict[str, GuestprofError] = {}
        self._were_read: set[str] = set()
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._read_until_finished, daemon=True)
        self._starting = threading.Lock()

    def start(self) -> None:
        """Take the first reading before returning, so that the work that follows counts whole."""
        with self._starting:
            if not self._thread.ident and not self._ending.is_set():
                self._read(is_patient=not self._is_booting, asks_guest=not self._is_booting)
                self._thread.start()

    def _read_until_finished(self) -> None:
        next_in_guest = time.monotonic() + _IN_GUEST_EVERY_S
        while not self._ending.wait(_EVERY_S):
            asks_guest = time.monotonic() >= next_in_guest
            self._read(is_patient=False, asks_guest=asks_guest)
            if asks_guest:
                next_in_guest = time.monotonic() + _IN_GUEST_EVERY_S
        self._read(is_patient=False, asks_guest=not self._unchosen, is_closing=True)

    def _read(self, is_patient: bool, asks_guest: bool, is_closing: bool = False) -> None:
        """Take one reading. `is_patient` waits for variables that are not in sight yet."""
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
        """Return the readings since the last call, with their times on the samples' clock."""
        found: dict[Counter, CounterSeries] = {}
        while self._readings:
            counter, time_ns, level = self._readings.popleft()
            is_gauge = self._tracks.by_counter[counter].is_gauge
            empty = CounterSeries(counter.name, is_gauge, counter.unit, [], [])
            found.setdefault(counter, empty).times_ns.append(time_ns - origin_ns)
            found[counter].values.append(level)
        return list(found.values())

    def finish(self) -> None:
        """Take the last reading, and wait for it."""
        with self._starting:
            self._ending.set()
        if self._thread.ident:
            self._thread.join(_LAST_READING_S)

    def notices(self) -> list[Notice]:
        """Return a warning for each counter that was not read, or whose readings may be too low."""
        found = [
            Notice("counter-unread", f"The counter {name} was never read: {why.cause}", why.remedy)
            for name, why in self._failures.items()
            if name not in self._were_read
        ]
        for track in list(self._tracks.by_counter.values()):
            name = track.counter.name
            if track.was_reset:
                text = f"The counter {name} started again, and is too low."
                found.append(Notice("counter-reset", text))
            elif track.may_have_wrapped_unseen:
                text = (
                    f"The counter {name} moves so fast for its width that it may have wrapped "
                    "unseen."
                )
                found.append(Notice("counter-may-have-wrapped", text))
        return found

    def close(self) -> None:
        self._resources.close()
