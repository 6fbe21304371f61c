"""Taking evidence of which program an address space holds, at the moment of a sample.

By the time that the recorder sees a sample, its process may be gone and its page-table root in use
by another. So each space is surveyed here, and a few of its pages serve as witnesses: while they
and the entries that map them are unchanged, it is the same program.
"""

from dataclasses import dataclass
from itertools import islice
from time import monotonic_ns

from guestprof.arch.descriptor import Cpu
from guestprof.arch.paging import Use
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.stack_owners import StackOwners
from guestprof.guest.memory import GuestMemory
from guestprof.machine import PAGE, CpuState, Paging, Privilege, Survey

_MOST_SPACES, _MOST_PAGES = 1024, 256
# A program nearly always lies below its libraries.
_LOWEST_WITNESSES = 3
# A young process is still loading, so it is surveyed again each time that its age has doubled.
_SHORTEST_LIFE_NS, _LONGEST_LIFE_NS = 2_000_000, 1_000_000_000
# This is too short for an emulated program to end and another to be loaded in its place.
_LATEST_SURVEY_NS = 3_000_000
# Rationed surveys get this share of the time, and may save up this much of it.
_SHARE, _SAVINGS_NS = 0.15, 50_000_000


@dataclass
class _Space:
    """One address space's survey, and what shows whether it still holds."""

    survey: Survey
    # The witnesses and the page-table entries that map them, by physical address.
    evidence: dict[int, bytes]
    # When its program was first seen, and when it is to be surveyed again.
    born: int
    expiry: int


class Surveyor:
    """Surveys the address spaces that vCPUs are sampled in, once the policy asks for that.

    For a vCPU that runs on, call `prepare` before the sample and `confirm` after it. For one that
    is stopped, call `of_stopped`, and for a sample that was taken without us, `after_the_fact`.
    """

    def __init__(self, cpu: Cpu, policy: CapturePolicy, is_rationed: bool = True) -> None:
        self.is_on = policy.surveys
        # If this is false, every sample gets a new survey, however long that takes.
        self.is_rationed = is_rationed
        self._cpu, self._owners = cpu, StackOwners(cpu)
        self._spaces: dict[Paging, _Space] = {}
        self._asked_for = policy.witnesses
        self._surveys = 0
        self._savings, self._saved_at = float(_SAVINGS_NS), monotonic_ns()

    def set_policy(self, policy: CapturePolicy) -> None:
        self.is_on = policy.surveys
        if policy.witnesses != self._asked_for:
            self._asked_for = policy.witnesses
            self._spaces.clear()

    def prepare(self, memory: GuestMemory, state: CpuState) -> bool:
        """Bring the space's survey up to date if there is time. Return whether it has one."""
        is_ready = self._prepare(memory, state)
        if is_ready and (owner := self._owner(memory, state, may_search=True)):
            self._prepare(memory, state._replace(paging=owner))
        return is_ready and state.paging in self._spaces

    def _owner(self, memory: GuestMemory, state: CpuState, *, may_search: bool) -> Paging | None:
        """Return the space that a kernel is working for, while it is in one with no user code."""
        if not (self._cpu.kernels_leave_user_space and state.privilege is Privilege.KERNEL):
            return None
        own = self._spaces.get(state.paging) if state.paging else None
        if not own or own.survey.code:
            return None
        start = self._save_up()
        has_time = self._savings > 0 or not self.is_rationed
        owner = self._owners.owner(memory, state, may_search=may_search and has_time)
        self._savings -= monotonic_ns() - start
        return owner

    def _owners_space(self, memory: GuestMemory, state: CpuState) -> _Space | None:
        """Return the space that a kernel is working for, if it has a survey that still holds."""
        owner = self._owner(memory, state, may_search=False)
        space = self._spaces.get(owner) if owner else None
        return space if space and _is_unchanged(memory, space) else None

    def _save_up(self) -> int:
        """Add the share of the time that has passed to what surveys may take. Return the time."""
        now = monotonic_ns()
        self._savings = min(self._savings + _SHARE * (now - self._saved_at), _SAVINGS_NS)
        self._saved_at = now
        return now

    def _prepare(self, memory: GuestMemory, state: CpuState) -> bool:
        if not self.is_on or state.halted or state.paging is None:
            return False
        space, now = self._spaces.get(state.paging), monotonic_ns()
        if space and not _is_unchanged(memory, space):
            space = None
            del self._spaces[state.paging]
        if space and now < space.expiry and _covers_pc(space, state) and self.is_rationed:
            return True
        now = self._save_up()
        if self._savings <= 0 and self.is_rationed:
            return space is not None
        if len(self._spaces) >= _MOST_SPACES:
            del self._spaces[next(iter(self._spaces))]
        born = space.born if space else now
        life = min(max(now - born, _SHORTEST_LIFE_NS), _LONGEST_LIFE_NS)
        self._spaces[state.paging] = _Space(*self._survey(memory, state.paging), born, now + life)
        self._savings -= monotonic_ns() - now
        return True

    def confirm(self, memory: GuestMemory, state: CpuState) -> Survey | None:
        """Return the survey that `prepare` made before the sample, if that still holds."""
        if not self.is_on or state.halted or state.paging is None:
            return None
        if owner := self._owners_space(memory, state):
            return _hand_over(owner)._replace(owns_stack=True)
        space = self._spaces.get(state.paging)
        return _hand_over(space) if space and _is_unchanged(memory, space) else None

    def of_stopped(self, memory: GuestMemory, state: CpuState) -> Survey | None:
        """Return the survey of the space that a stopped vCPU is in, if there is time for one."""
        is_ready = self.prepare(memory, state)
        if is_ready and (owner := self._owners_space(memory, state)):
            return _hand_over(owner)._replace(owns_stack=True)
        return _hand_over(self._spaces[state.paging]) if is_ready and state.paging else None

    def after_the_fact(self, memory: GuestMemory, state: CpuState, taken_ns: int) -> Survey | None:
        """Return the survey of the space that a sample was in at `taken_ns`, if that is certain.

        It is if the space's program was seen both before and after, or else very soon after.
        """
        if not (self.prepare(memory, state) and state.paging):
            return None
        space = self._spaces[state.paging]
        return _hand_over(space) if space.born - taken_ns < _LATEST_SURVEY_NS else None

    def _survey(self, memory: GuestMemory, space: Paging) -> tuple[Survey, dict[int, bytes]]:
        """Return a new survey of a space, and the evidence by which to check it later."""
        runs = self._cpu.user_runs(memory.read_physical, space)
        # What can be written to makes a poor witness, but some systems protect nothing.
        steady = [start for start, _, use in runs if use is not Use.WRITABLE_CODE]
        # A stack that has not been written yet may be a read-only page of zeros, mapped many times.
        telling = (at for at in steady[:_MOST_PAGES] if memory.read(space, at, PAGE).strip(b"\0"))
        lowest = list(islice(telling, _LOWEST_WITNESSES)) or [start for start, _, _ in runs[:1]]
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


def _covers_pc(space: _Space, state: CpuState) -> bool:
    if state.privilege is Privilege.KERNEL:
        return True
    return any(start <= state.pc < end for start, end in space.survey.code)


def _hand_over(space: _Space) -> Survey:
    """Return the survey with its pages the first time, and after that only its number."""
    survey = space.survey
    if survey.pages is None:
        return Survey(survey.number)
    space.survey = survey._replace(pages=None)
    return survey
