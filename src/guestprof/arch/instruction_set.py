"""What the unwinder needs to know about one kind of machine code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from guestprof.machine import Effect, Expression, Instruction, Privilege, Read, Rule

# A section's name to its address and content.
Sections = Callable[[str], tuple[int, bytes] | None]


class UnwindTable(Protocol):
    def rule_at(self, address: int) -> Rule | None: ...


class InstructionSet(ABC):
    """One kind of code, as the unwinder sees it."""

    word_size: int
    sp: int
    fp: int
    # Where a call leaves its return address, if not on the stack.
    link: int | None = None
    # Where the call of a routine that makes a frame leaves its return address, if there are any.
    routine_link: int | None = None
    # What has become of the registers that are followed, once a call has returned.
    after_call: tuple[Effect, ...] = ()
    # Whether unwind tables can be trusted in prologues and epilogues.
    has_exact_tables = True
    # Whether compilers put constants among the instructions.
    has_data_in_code = False
    # Registers, besides sp, that a call preserves and that are followed from frame to frame.
    preserved: tuple[int, ...]
    # Those of them that a frame's address is ever worked out from.
    frame_bases: tuple[int, ...]
    # Registers that are the same in every frame of a kernel, and that its variables are found by.
    fixed_registers: tuple[int, ...] = ()
    # Whether `decode` follows loads from anywhere, and not only from the frame.
    follows_every_load = False
    # The stack pointers of the CPU's other modes, which are the same in every frame of a handler.
    other_stack_pointers: tuple[int, ...] = ()
    # What a call adds to its return address, as Thumb does.
    mode_bit = 0
    # What the link register holds after a reset, which is the first function's return address.
    link_at_reset = 0
    # The bits of a return address that a signature may fill.
    signature_bits = 0
    longest_call: int
    # The step out of a function from its first instruction, and from its return instruction.
    entry_rule: Rule
    # The step out of a handler from its return-from-trap instruction.
    trap_rule: Rule
    # The step along a chain of frame records.
    frame_record_rule: Rule
    # How many bytes may lie between a handler's first stack pointer and the CPU's own frame.
    trap_frame_offsets: tuple[int, ...]

    @abstractmethod
    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        """Instructions in a row, up to the first that is invalid or incomplete."""

    @abstractmethod
    def calls_ending_at(self, code: bytes, address: int) -> list[int | None]:
        """The targets of each call that `code`, which ends at `address`, could end with."""

    @abstractmethod
    def may_return_from_trap(self, code: bytes) -> bool:
        """A quick test that errs towards yes."""

    @abstractmethod
    def interrupted_privilege(self, status: int) -> Privilege | None:
        """What a trap frame's status word says, or None if it is no such word."""

    def far_call_targets(self, code: bytes, address: int) -> set[int]:
        """The targets of calls through a register that `code` has just loaded with a constant."""
        return set()

    def following_every_load(self) -> "InstructionSet | None":
        """Return the same code with `follows_every_load` set, if there is such a decoder."""
        return None

    def routine_from(self, read: Read, address: int) -> list[Instruction]:
        """Return the instructions from an address to the end of a routine that makes a frame.

        The result is empty if the code there is no such routine.
        """
        return []

    def saved_user_sp(self, trap: Rule) -> Expression | None:
        """The address of user mode's stack pointer, in a frame that it entered the kernel by."""
        return trap.sp[:-1] if len(trap.sp) > 2 and not trap.sp[-1] else None

    def plain_addresses(self, address: int) -> Iterator[int]:
        """What a saved return address may stand for, the likeliest first."""
        yield address

    def other_instruction_set(self, saved: int) -> "InstructionSet | None":
        """The CPU's other instruction set, if a saved return address leads into that."""
        return None

    def exception_frame(
        self,
        saved: int,
        sp: int,
        read_word: Callable[[int], int | None],
        registers: Mapping[int, int | None],
    ) -> Rule | None:
        """Return the step through the CPU's own frame, if a return address is its mark for one."""
        return None

    def hides_interrupted_stack(self, saved: int, registers: Mapping[int, int | None]) -> bool:
        """Return whether that mark leads to a stack whose pointer is not among `registers`."""
        return False

    def is_exception_return(self, pc: int) -> bool:
        """Return whether a PC is that mark, as it is while the CPU leaves a handler."""
        return False

    def interrupted_set(self, status: int) -> "InstructionSet":
        """Return the instruction set of the code that a trap frame's status word belongs to."""
        return self

    def own_tables(self, sections: Sections) -> list[UnwindTable]:
        """Unwind tables in formats that only this CPU has. They come before DWARF's."""
        return []
