"""Taking evidence of which program an address space holds, at the moment of a sample.

By the time that the recorder sees a sample, its process may be gone and its page-table root in use
by another. So each space is surveyed here, and a few of its pages serve as witnesses: while they
and the entries that map them are unchanged, it is the same program.
"""

from dataclasses import dataclass
from time import monotonic_ns

from guestprof.arch.descriptor import Cpu
from guestprof.arch.paging import Use
from guestprof.guest.memory import GuestMemory
from guestprof.machine import PAGE, CpuState, Paging, Privilege, Survey

_MOST_SPACES, _MOST_PAGES = 1024, 256
# A program nearly always lies below its libraries.
_LOWEST_WITNESSES, _MOST_ASKED_FOR = 3, 16
# A young process is still loading, so it is surveyed again each time that its age has doubled.
_SHORTEST_LIFE_NS, _LONGEST_LIFE_NS = 2_000_000, 1_000_000_000
# Surveys get this share of the time, and may save up this much of it.
_SHARE, _SAVINGS_NS = 0.15, 50_000_000


@dataclass
class _Space:
    survey: Survey
    # Physical addresses, and what was there.
    evidence: dict[int, bytes]
    born: int
    expiry: int


class Surveyor:
    def __init__(self, cpu: Cpu, is_thrifty: bool = True) -> None:
        self.is_on = False
        self._cpu, self._is_thrifty = cpu, is_thrifty
        self._spaces: dict[Paging, _Space] = {}
        self._asked_for: list[int] = []
        self._surveys = 0
        self._savings, self._saved_at = float(_SAVINGS_NS), monotonic_ns()

    def turn_on(self, witness: int | None = None) -> None:
        self.is_on = True
        if witness is not None and witness not in self._asked_for:
            self._asked_for = [*self._asked_for[1 - _MOST_ASKED_FOR :], witness]
            self._spaces.clear()

    def prepare(self, memory: GuestMemory, state: CpuState) -> bool:
        """Before a sample: bring the space's survey up to date, if there is time."""
        if not self.is_on or state.halted or state.paging is None:
            return False
        space, now = self._spaces.get(state.paging), monotonic_ns()
        if space and not _is_unchanged(memory, space):
            space = None
            del self._spaces[state.paging]
        if space and now < space.expiry and _is_in_sight(space, state) and self._is_thrifty:
            return True
        self._savings = min(self._savings + _SHARE * (now - self._saved_at), _SAVINGS_NS)
        self._saved_at = now
        if self._savings <= 0 and self._is_thrifty:
            return space is not None
        if len(self._spaces) >= _MOST_SPACES:
            del self._spaces[next(iter(self._spaces))]
        born = space.born if space else now
        life = min(max(now - born, _SHORTEST_LIFE_NS), _LONGEST_LIFE_NS)
        self._spaces[state.paging] = _Space(*self._survey(memory, state.paging), born, now + life)
        self._savings -= monotonic_ns() - now
        return True

    def confirm(self, memory: GuestMemory, state: CpuState) -> Survey | None:
        """After a sample: the survey from before it, if that still holds."""
        if not self.is_on or state.halted or state.paging is None:
            return None
        space = self._spaces.get(state.paging)
        return _hand_over(space) if space and _is_unchanged(memory, space) else None

    def of_stopped(self, memory: GuestMemory, state: CpuState) -> Survey | None:
        is_ready = self.prepare(memory, state)
        return _hand_over(self._spaces[state.paging]) if is_ready and state.paging else None

    def _survey(self, memory: GuestMemory, space: Paging) -> tuple[Survey, dict[int, bytes]]:
        runs = self._cpu.user_runs(memory.read_physical, space)
        # What can be written to makes a poor witness, but some systems protect nothing.
        steady = [start for start, _, use in runs if use is not Use.WRITABLE_CODE]
        lowest = steady[:_LOWEST_WITNESSES] or [start for start, _, _ in runs[:1]]
        asked_for = [at for at in self._asked_for if any(a <= at < b for a, b, _ in runs)]
        witnesses, evidence = tuple(dict.fromkeys(lowest + asked_for)), {}

        def read_as_evidence(address: int, size: int) -> bytes:
            evidence[address] = memory.read_physical(address, size)
            return evidence[address]

        pages = {}
        for at in witnesses:
            for place in self._cpu.translate(read_as_evidence, space, at, PAGE):
                pages[at] = read_as_evidence(*place)
        for start, _, _ in runs[:_MOST_PAGES]:
            if start not in pages:
                pages[start] = memory.read(space, start, PAGE)
        self._surveys += 1
        whole = tuple(sorted(each for each in pages.items() if len(each[1]) == PAGE))
        code = tuple((start, end) for start, end, use in runs if use is not Use.CONSTANTS)
        return Survey(self._surveys, whole, witnesses, code), evidence


def _is_unchanged(memory: GuestMemory, space: _Space) -> bool:
    return all(memory.read_physical(at, len(was)) == was for at, was in space.evidence.items())


def _is_in_sight(space: _Space, state: CpuState) -> bool:
    if state.privilege is Privilege.KERNEL:
        return True
    return any(start <= state.pc < end for start, end in space.survey.code)


def _hand_over(space: _Space) -> Survey:
    survey = space.survey
    if survey.pages is None:
        return Survey(survey.number)
    space.survey = survey._replace(pages=None)
    return survey
