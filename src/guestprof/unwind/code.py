"""What the unwinder needs to know about the guest's code. The unwinder itself opens no file."""

from typing import Protocol

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import Function, Rule


class Code(Protocol):
    """The code of one address space. Every address is the guest's, and not a file's."""

    def is_code(self, address: int) -> bool:
        """Return whether the address is known to hold instructions."""

    def read(self, address: int, size: int) -> bytes:
        """Return the bytes there, cut short where the known code ends."""

    def function_at(self, address: int) -> Function | None:
        """Return the bounds of the function that holds the address, if it has a symbol."""

    def name_at(self, address: int) -> str | None:
        """Return the name of that symbol. It is for the log, and decides nothing."""

    def table_rule(self, isa: InstructionSet, address: int) -> Rule | None:
        """Return what an unwind table says of the address, if any covers it."""

    def is_called(self, address: int) -> bool | None:
        """Return whether its file has a direct call of the address, or None if that is unknown."""

    def is_entry_point(self, address: int) -> bool:
        """Return whether the address is in the function where its file starts to run."""
