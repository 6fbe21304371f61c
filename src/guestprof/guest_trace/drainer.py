"""All the rings of one guest, from before it has booted until it is gone."""

import time
from functools import partial

from guestprof.errors import GuestprofError
from guestprof.guest.protocol import Guest
from guestprof.guest_os.loaded_image import AbsentError, LoadedImage
from guestprof.guest_trace.backlog import Backlog
from guestprof.guest_trace.clock import GuestClock
from guestprof.guest_trace.instrumented import Instrumented
from guestprof.guest_trace.ring import DOUBT_S, DamagedError, RestartedError, Ring

_EVERY_S, _SLOWLY_EVERY_S = 0.002, 0.02
_LOOKS_AT_DOUBTS = 3


class Drainer:
    """Reads all of a guest's rings in rounds, and puts their events in `backlog`.

    `has_past` says that the guest ran before the trace, so that its rings may hold older events.
    """

    def __init__(
        self, machine: Guest, file: Instrumented, clock: GuestClock, has_past: bool
    ) -> None:
        self._machine, self._file, self._clock = machine, file, clock
        self._program = LoadedImage(machine, file.given)
        self.backlog = Backlog()
        self.rings = self._new_rings(has_past)
        # Why the rings cannot be read at present, and since when.
        self.obstacle: GuestprofError | None = None
        self._obstacle_since = 0.0
        self._round_began: float | None = None
        self.next_round = 0.0

    def _new_rings(self, has_past: bool) -> list[Ring]:
        file = self._file
        return [
            Ring(cpu, file.events, file.word, partial(self._read, cpu), has_past)
            for cpu in range(file.cpus)
        ]

    def _read(self, cpu: int, offset: int, size: int) -> bytes:
        address = self._file.rings + cpu * self._file.ring_size + offset
        return self._program.read(address, size, f"The span ring of CPU {cpu}", patience=0)

    @property
    def kept(self) -> int:
        return sum(ring.kept for ring in self.rings)

    @property
    def obstructed_for(self) -> float:
        """The seconds for which the rings have been unreadable."""
        return time.monotonic() - self._obstacle_since if self.obstacle else 0.0

    def round(self, keep: bool = True) -> None:
        """Read every ring once. Without `keep`, pass over what they hold."""
        began, was_clear = time.monotonic(), not self.obstacle
        try:
            with self._machine.reading():
                for ring in self.rings:
                    if keep:
                        self.backlog.add(ring.drain())
                    else:
                        ring.skip()
        except AbsentError as error:
            self.obstacle = error
        except (DamagedError, RestartedError) as error:
            if self.kept:
                raise
            # Until the guest has cleared it, the memory may hold anything.
            self.obstacle, self.rings = error, self._new_rings(False)
        else:
            if not any(ring.is_in_doubt for ring in self.rings):
                self.obstacle = None
            self.backlog.end_round()
            self._time_events(began)
        if was_clear:
            self._obstacle_since = began
        now = time.monotonic()
        is_costly = self.obstacle or self._machine.memory_is_slow
        self.next_round = now + max(_SLOWLY_EVERY_S, now - began) if is_costly else began + _EVERY_S

    def _time_events(self, began: float) -> None:
        """Tell the clock between which host times the newest events came."""
        self._clock.state(max(ring.stated_hz for ring in self.rings))
        times = [each for ring in self.rings for each in ring.fresh_times or ()]
        ended = time.monotonic()
        self._machine.take_events()
        if not self._machine.is_running():
            self._clock.note_pause()
            self._round_began = None
            return
        if times and self._round_began is not None:
            self._clock.observe(self._round_began, min(times), max(times), ended)
        self._round_began = began

    def last_round(self) -> None:
        """Read the rings a last time, and again while damage has been seen but not yet proved."""
        self.round()
        for _ in range(_LOOKS_AT_DOUBTS):
            if any(ring.is_in_doubt for ring in self.rings):
                time.sleep(DOUBT_S)
                self.round()
        for ring in self.rings:
            ring.count_missing()
