"""The threads of a dump."""

from typing import Literal, NamedTuple

from guestprof.analysis.dumped_stack import StackFrame
from guestprof.profile.model import Ending

Status = Literal["running", "ready", "blocked"]


class ThreadDump(NamedTuple):
    """One of the kernel's threads at the last moment of a dump."""

    # None if the description gives no ids.
    id: int | None
    name: str
    # In the kernel's own words, if the description gives them, and otherwise `status`.
    state: str
    status: Status
    # The name of a variable or of a part of one, or else an address.
    waiting_on: str | None
    # Innermost first. There are none if its saved registers could not be read.
    frames: list[StackFrame]
    ending: Ending
    # Of the kernel's record of it.
    address: int
    vcpu: int | None
