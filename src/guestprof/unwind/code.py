"""What the unwinder needs to know about the guest's code. It opens no file and knows no names."""

from typing import Protocol

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import Function, Rule


class Code(Protocol):
    def is_code(self, address: int) -> bool: ...

    def read(self, address: int, size: int) -> bytes: ...

    def function_at(self, address: int) -> Function | None: ...

    def table_rule(self, isa: InstructionSet, address: int) -> Rule | None: ...

    def is_entry_point(self, address: int) -> bool: ...
