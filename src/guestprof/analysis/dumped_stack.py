"""One vCPU's stack at one moment of a dump."""

from typing import NamedTuple

from guestprof.machine import CpuState
from guestprof.profile.model import Ending, Frame


class StackFrame(NamedTuple):
    """One frame of a dumped stack."""

    # An inlined frame has the address of the frame that holds it.
    address: int
    is_return: bool
    is_inlined: bool
    source: Frame
    # The file that the code comes from.
    binary: str | None

    @property
    def function(self) -> str:
        return self.source.function

    @property
    def file(self) -> str | None:
        return self.source.file

    @property
    def line(self) -> int | None:
        return self.source.line or None


class VcpuStack(NamedTuple):
    """One vCPU at one moment."""

    state: CpuState
    # The innermost comes first.
    frames: list[StackFrame]
    ending: Ending

    @property
    def mode(self) -> str:
        """The vCPU's privilege, such as "kernel" or "user"."""
        return self.state.privilege.name.lower()

    @property
    def halted(self) -> bool:
        return self.state.halted

    @property
    def pc(self) -> int:
        return self.state.pc

    @property
    def sp(self) -> int:
        return self.state.sp

    @property
    def is_truncated(self) -> bool:
        return self.ending is Ending.TRUNCATED
