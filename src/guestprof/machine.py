"""The types that pass between sampling, locating and unwinding, before a profile exists.

Registers go by their DWARF numbers. These are tuples because the sampler makes thousands a second.
"""

from collections.abc import Callable
from enum import Enum, IntEnum, auto
from typing import NamedTuple

PAGE = 4096

# Each sample carries the aligned piece of code, of this size, that holds its PC.
CODE_WINDOW = 256

# (address, size) to bytes. The result is cut short where memory ends.
Read = Callable[[int, int], bytes]


class Privilege(IntEnum):
    KERNEL = 0
    USER = 1


class Paging(NamedTuple):
    """An address space. `scheme` means something to the CPU's descriptor alone."""

    scheme: int
    root: int


class CpuState(NamedTuple):
    """The registers and the mode of one vCPU."""

    pc: int
    sp: int
    registers: tuple[int, ...]
    bits: int
    privilege: Privilege
    halted: bool
    paging: Paging | None
    # More of the mode, such as Thumb, for the CPU's descriptor alone.
    variant: int = 0
    # The system registers that a trap leaves its clues in, as far as they are known. Each is paired
    # with its number from `arch.linking`.
    system: tuple[tuple[int, int], ...] = ()


StackCopy = tuple[tuple[int, bytes], ...]


class Survey(NamedTuple):
    """Enough of one address space's user pages to tell which files it runs."""

    number: int
    # (address, content) in order. None once an earlier snapshot has brought them.
    pages: tuple[tuple[int, bytes], ...] | None = None
    # The addresses of the pages that are read again for each sample.
    witnesses: tuple[int, ...] = ()
    # (start, end) of all that user mode may run.
    code: tuple[tuple[int, int], ...] = ()
    # Whether this is not the space that the vCPU is in, but the one that its kernel stack serves.
    owns_stack: bool = False


class ThreadLabel(NamedTuple):
    """One of the guest's threads, as a description of its kernel knows it."""

    # Of the kernel's record of it.
    address: int
    # None if the description gives no ids.
    id: int | None
    name: bytes

    @property
    def text(self) -> str:
        """The name, with escapes for whatever is not text."""
        return self.name.decode(errors="backslashreplace")


class NewBlock(NamedTuple):
    """A translated block that is about to run for the first time while instructions are counted."""

    # The index of its first instruction's counter. The others follow.
    first_counter: int
    # The size of each instruction.
    sizes: bytes


class Snapshot(NamedTuple):
    """One vCPU at one moment."""

    time_ns: int
    cpu: int
    state: CpuState
    # False when the PC is only the start of the block that the other registers are somewhere in.
    exact: bool
    code: bytes
    # Pieces of stack, each with its address. None when stacks are not being taken.
    stack: StackCopy | None
    # Only if its witnesses were unchanged both before and after this moment.
    survey: Survey | None = None
    # What the host was doing for the vCPU, such as "device hpet". It is empty if the vCPU was
    # running the guest's own code or was halted, and None unless the policy asks for it.
    host: str | None = None
    # The same vCPU at the end of its block or a few blocks on, if that is when `stack` was copied.
    # It is exact, and has no stack of its own. See `unwind/rewind.py`.
    later: "Snapshot | None" = None
    # Whether it is certain that no other block has run before `later`.
    later_is_next: bool = False
    # The thread that it was running, if the policy says how to tell.
    thread: ThreadLabel | None = None
    # Set if this is no sample, and only announces the block that begins at its PC.
    block: NewBlock | None = None
    # How many bytes past its PC the sampled instruction lies, in the same block.
    offset: int = 0


class CodeAddress(NamedTuple):
    """An address in a call stack: either a PC, or the return address of a call."""

    address: int
    is_return: bool

    @property
    def lookup(self) -> int:
        """An address inside the instruction at work: a return address is already past it."""
        return self.address - self.is_return


class Function(NamedTuple):
    """The addresses that one symbol covers in the guest."""

    start: int
    end: int
    # False for an assembly label or a split-off part, which may be entered with a frame half made.
    is_called: bool


# A value worked out from one register: add the first offset, then load and add for each further
# one. (SP, 8) is sp + 8, and (FP, 8, 0) is the word at fp + 8. The register CONSTANT holds zero.
Expression = tuple[int, ...]
CONSTANT = -1


def plus(value: Expression, offset: int) -> Expression:
    """Return the expression for `value + offset`."""
    return (*value[:-1], value[-1] + offset)


def word_at(address: Expression, offset: int = 0) -> Expression:
    """Return the expression for the word in memory at `address + offset`."""
    return (*plus(address, offset), 0)


def reads_memory(value: Expression) -> bool:
    """Return whether working out the value takes a load."""
    return len(value) > 2


class Rule(NamedTuple):
    """How to step from a frame to the one before it."""

    # None at the outermost frame.
    pc: Expression | None
    sp: Expression
    # Registers that differ in the earlier frame, None where the value is lost.
    saved: tuple[tuple[int, Expression | None], ...] = ()
    # The earlier frame was interrupted, so its PC is no return address.
    interrupted: bool = False
    # The saved word that tells the interrupted code's privilege.
    status: Expression | None = None


OUTERMOST = Rule(None, (CONSTANT, 0))


class Flow(Enum):
    """Where execution goes after an instruction. A branch is conditional, and a jump is not."""

    NEXT = auto()
    CALL = auto()
    JUMP = auto()
    BRANCH = auto()
    RETURN = auto()
    TRAP_RETURN = auto()
    USER_RETURN = auto()
    DEAD_END = auto()


class Action(Enum):
    SET = auto()  # register = base + offset
    LOAD = auto()  # register = word at base + offset
    STORE = auto()  # word at base + offset = register


class Effect(NamedTuple):
    """What an instruction does to a followed register or a stack slot. None is an unknown value."""

    action: Action
    register: int | None
    base: int | None
    offset: int = 0


class Instruction(NamedTuple):
    """A decoded instruction, reduced to what the unwinder needs to know of it."""

    address: int
    size: int
    flow: Flow
    # Of a call, jump or branch. None when it is indirect. With the flow NEXT, it is a routine that
    # makes the function's frame and comes straight back.
    target: int | None
    effects: tuple[Effect, ...]

    @property
    def end(self) -> int:
        return self.address + self.size
