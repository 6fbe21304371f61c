"""Single-steps a guest in QEMU, and keeps its true call stack as calls, returns and traps happen.

Nothing here uses the product. Registers and memory come from QEMU's gdb stub, names from
pyelftools, and the meaning of an instruction from capstone and from where the guest went next.
"""

import struct
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import capstone
from elftools.elf.elffile import ELFFile

# QEMU's flags for a guest that is to be stepped. It waits for the stub, and its clock counts
# instructions, so every run takes the same steps however fast the host is.
QEMU_FLAGS = ("-S", "-icount", "shift=10,sleep=off")

# How much is copied below the stack pointer, as the sampler does, and above the outermost frame.
_MARGIN = 128
# Stack pointers that are further apart than this are on different stacks.
_LARGEST_FRAME = 8192
_MOST_STEPS = 50_000

_X86_INTERRUPTS_ON, _ARM_THUMB = 1 << 9, 1 << 5
_JUMPS = ("jmp", "j", "b", "b.w")
_SOFTWARE_TRAPS = ("int", "svc", "ecall")


class Registers(NamedTuple):
    pc: int
    sp: int
    # By their DWARF numbers.
    general: tuple[int, ...]
    is_thumb: bool = False
    # Only x86 guests have a timer, so this is false for the others.
    takes_interrupts: bool = False


def _x86_64_registers(data):
    ax, bx, cx, dx, si, di, bp, sp, *numbered, pc, flags = struct.unpack_from("<17QI", data)
    general = (ax, dx, cx, bx, si, di, bp, sp, *numbered)
    return Registers(pc, sp, general, takes_interrupts=bool(flags & _X86_INTERRUPTS_ON))


def _in_dwarf_order(layout, sp):
    """Return a parser for a CPU whose stub gives the registers in DWARF's order, then the PC."""

    def parse(data):
        *general, pc = struct.unpack_from(layout, data)
        return Registers(pc, general[sp], tuple(general))

    return parse


def _cortex_m_registers(data):
    general = struct.unpack_from("<16I", data)
    return Registers(general[15], general[13], general, is_thumb=True)


def _arm_registers(data):
    status = int.from_bytes(data[-4:], "little")
    return _cortex_m_registers(data)._replace(is_thumb=bool(status & _ARM_THUMB))


class Cpu(NamedTuple):
    bits: int
    parse_registers: object
    # The DWARF number of the link register. x86 has none.
    link: int | None
    capstone_arch: int
    capstone_mode: int


_RISCV_64 = capstone.CS_MODE_RISCV64 | capstone.CS_MODE_RISCVC
_RISCV_32 = capstone.CS_MODE_RISCV32 | capstone.CS_MODE_RISCVC

CPUS = {
    "x86_64": Cpu(64, _x86_64_registers, None, capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "i386": Cpu(32, _in_dwarf_order("<9I", 4), None, capstone.CS_ARCH_X86, capstone.CS_MODE_32),
    "aarch64": Cpu(64, _in_dwarf_order("<33Q", 31), 30, capstone.CS_ARCH_ARM64, 0),
    "arm": Cpu(32, _arm_registers, 14, capstone.CS_ARCH_ARM, 0),
    "cortex-m": Cpu(32, _cortex_m_registers, 14, capstone.CS_ARCH_ARM, capstone.CS_MODE_MCLASS),
    "riscv64": Cpu(64, _in_dwarf_order("<33Q", 2), 1, capstone.CS_ARCH_RISCV, _RISCV_64),
    "riscv32": Cpu(32, _in_dwarf_order("<33I", 2), 1, capstone.CS_ARCH_RISCV, _RISCV_32),
}


class Symbols:
    """The functions and code labels of an ELF file."""

    def __init__(self, path):
        with open(path, "rb") as file:
            elf = ELFFile(file)
            text = elf.get_section_index(".text")
            mode_bit = int(elf["e_machine"] == "EM_ARM")
            self.addresses = {
                each.name: each["st_value"] & ~mode_bit
                for each in elf.get_section_by_name(".symtab").iter_symbols()
                if each["st_shndx"] == text and each.name[:1] not in ("", "$", ".")
            }
        self._sorted = sorted((at, name) for name, at in self.addresses.items())

    def name_at(self, address):
        return self._sorted[bisect_right(self._sorted, address, key=lambda each: each[0]) - 1][1]

    def describe(self, address):
        name = self.name_at(address)
        return f"{name}+{address - self.addresses[name]:#x}"


class Instruction(NamedTuple):
    text: str
    end: int
    is_call: bool
    is_trap: bool
    # Whether it may write the PC. QEMU ends a block there, even if this time it does not.
    ends_block: bool
    # Of a direct jump or branch.
    target: int | None

    @property
    def is_conditional(self):
        """Whether it is a direct branch that may also go on to the next instruction."""
        return self.target is not None and self.text.split()[0] not in _JUMPS


@cache
def _disassembler(cpu, is_thumb):
    mode = cpu.capstone_mode | (capstone.CS_MODE_THUMB if is_thumb else 0)
    disassembler = capstone.Cs(cpu.capstone_arch, mode)
    disassembler.detail = True
    return disassembler


def _decode(cpu, code, registers):
    decoded = next(_disassembler(cpu, registers.is_thumb).disasm(code, registers.pc, 1))
    name, operands = decoded.mnemonic.removeprefix("c."), decoded.op_str.split(", ")
    if cpu.capstone_arch == capstone.CS_ARCH_RISCV:
        # capstone leaves out the link register if it is `ra`, and gives targets as distances.
        is_call = name in ("jal", "jalr") and (len(operands) == 1 or operands[0] in ("ra", "t0"))
        is_direct = name == "j" or name.startswith("b")
        target = registers.pc + int(operands[-1], 0) if is_direct else None
    else:
        is_call = decoded.group(capstone.CS_GRP_CALL) or name in ("bl", "blr", "blx")
        is_direct = decoded.group(capstone.CS_GRP_JUMP) and operands[-1][:1] in "#0123456789"
        target = int(operands[-1].lstrip("#"), 0) if is_direct and not is_call else None
    text = f"{name} {decoded.op_str}".strip()
    is_arm = cpu.capstone_arch == capstone.CS_ARCH_ARM
    writes_pc = is_arm and (name.startswith("bx") or operands[0] == "pc" or "pc}" in text)
    return Instruction(
        text,
        end=registers.pc + decoded.size,
        is_call=is_call,
        is_trap=name in _SOFTWARE_TRAPS,
        ends_block=is_call or writes_pc or target is not None,
        target=target,
    )


class Caller(NamedTuple):
    """Where an outer frame will go on: after a call, or else where a trap interrupted it."""

    address: int
    is_return: bool


class Moment(NamedTuple):
    """What a sampler could copy from the guest, with the true answer."""

    registers: Registers
    # Pieces of stack memory, each with its address.
    stack: tuple[tuple[int, bytes], ...]
    # Innermost first.
    callers: tuple[Caller, ...]
    # The instruction that the guest is about to run. At the end of a block, the one it has run.
    instruction: str


@dataclass
class Trace:
    """All that was seen of one guest."""

    symbols: Symbols
    # The guest before each instruction, as engine `stop` sees it.
    exact: list[Moment] = field(default_factory=list)
    # As engine `direct` sees it: the PC is the start of a block, and the other registers have
    # moved on by any number of that block's instructions, from none to all. QEMU may also store
    # one register later than another, which stepping cannot show.
    in_block: list[Moment] = field(default_factory=list)
    # As engine `inside` sees it: the start of a block with its callers, and the guest after it.
    blocks: list[tuple[Moment, Moment]] = field(default_factory=list)
    # The names of the functions that were stepped into, and of those that were stepped out of.
    entered: set[str] = field(default_factory=set)
    left: set[str] = field(default_factory=set)
    # The addresses that traps and interrupts have returned to.
    resumed_at: set[int] = field(default_factory=set)


@dataclass
class _Frame:
    caller: Caller | None
    # The caller's stack pointer.
    outer_sp: int
    visited: set[int] = field(default_factory=set)
    # Both ways on from each conditional branch so far. A loop can be left only by one of these.
    branch_ends: set[int] = field(default_factory=set)


class Stepper:
    """Steps a guest from the start of kernel_main, and notes every moment in `trace`.

    Each loop is stepped through once, and then run at full speed to wherever it leads.
    """

    def __init__(self, stub, cpu, kernel):
        self._stub, self._cpu, self._symbols = stub, CPUS[cpu], Symbols(kernel)
        self._instructions = {}
        self.trace = Trace(self._symbols, entered={"kernel_main"})
        stub.run_to([self._symbols.addresses["kernel_main"]])
        self._read_registers()
        self._block = self._now
        self._frames = [_Frame(Caller(self._return_address(), True), self._now.sp)]

    def run(self, until=None, new_stack_at=None):
        """Step until the guest has gone round a loop that has no way out.

        A loop of kernel_main counts as such once the function `until` has returned. The first
        instruction of the function `new_stack_at` leaves all callers behind.
        """
        new_stack = self._symbols.addresses.get(new_stack_at)
        while True:
            if self._now.pc not in self._frames[-1].visited:
                self._step(starts_stack=self._now.pc == new_stack)
            elif not self._loop_exits() or (until in self.trace.left and len(self._frames) == 1):
                return
            elif self._now.takes_interrupts:
                self._step()  # If it ran freely, the guest would do nothing but serve its timer.
            else:
                self._leave_loop()

    def interrupt_everywhere(self, handler):
        """Go round the present loop until the timer has interrupted it at each instruction."""
        waiting = set()
        while self._now.pc not in waiting:
            waiting.add(self._now.pc)
            self._step()
        while waiting:
            pc, depth = self._now.pc, len(self._frames)
            self._step(handler if pc in waiting else None)
            if self._now.pc == self._symbols.addresses[handler]:
                waiting.remove(pc)
                self._finish_handler(depth)

    def _finish_handler(self, depth):
        while len(self._frames) > depth:
            if self._now.pc in self._frames[-1].visited:
                self._leave_loop()
            else:
                self._step()

    def _read_registers(self):
        self._now = self._cpu.parse_registers(self._stub.registers())
        self._stack = None

    def _return_address(self):
        """Return the address that the function which has just been called will return to."""
        if self._cpu.link is not None:
            return self._now.general[self._cpu.link] & ~1
        word = self._stub.read(self._now.sp, self._now.sp + self._cpu.bits // 8)
        return int.from_bytes(word, "little")

    def _instruction(self):
        pc = self._now.pc
        if pc not in self._instructions:
            self._instructions[pc] = _decode(self._cpu, self._stub.read(pc, pc + 16), self._now)
        return self._instructions[pc]

    def _copy_stack(self):
        """Copy each stack that has a live frame on it."""
        if self._stack is None:
            pointers = sorted({self._now.sp, *(frame.outer_sp for frame in self._frames)})
            extents = []
            for sp in pointers:
                if extents and sp - extents[-1][1] < _LARGEST_FRAME:
                    extents[-1][1] = sp + _MARGIN
                else:
                    extents.append([sp - _MARGIN, sp + _MARGIN])
            self._stack = tuple((start, self._stub.read(start, end)) for start, end in extents)
        return self._stack

    def _note_in_block(self, callers, instruction):
        stale = self._now._replace(pc=self._block.pc, is_thumb=self._block.is_thumb)
        self.trace.in_block.append(Moment(stale, self._copy_stack(), callers, instruction))

    def _step(self, handler=None, starts_stack=False):
        """Note the present moment, run one instruction, and keep the true stack up to date.

        With `handler`, the timer may interrupt the guest in place of that instruction.
        """
        assert len(self.trace.exact) < _MOST_STEPS, "the guest did not reach its endless loop"
        before, frame, instruction = self._now, self._frames[-1], self._instruction()
        callers = self._callers()
        self.trace.exact.append(Moment(before, self._copy_stack(), callers, instruction.text))
        self._note_in_block(callers, instruction.text)
        frame.visited.add(before.pc)
        if instruction.is_conditional:
            frame.branch_ends |= {instruction.target, instruction.end}

        self._stub.step(allow_interrupt=handler is not None)
        self._read_registers()
        pc = self._now.pc
        if starts_stack:
            self._frames = [_Frame(None, self._now.sp)]
        elif handler and pc == self._symbols.addresses[handler]:
            self._enter(Caller(before.pc, is_return=False), before.sp)
        elif instruction.is_trap:
            self._enter(Caller(instruction.end, is_return=False), before.sp)
        elif pc == instruction.end and not instruction.ends_block:
            return  # The block goes on.
        elif instruction.is_call and pc != instruction.end:
            self._note_in_block(callers, f"after {instruction.text}")
            self._enter(Caller(instruction.end, is_return=True), before.sp)
        elif instruction.target is None and frame.caller and pc == frame.caller.address:
            if not frame.caller.is_return:
                self.trace.resumed_at.add(pc)
            elif self._symbols.name_at(pc) != self._symbols.name_at(before.pc):
                # In a recursion, this moment would be just like the next, in the caller.
                self._note_in_block(callers, f"after {instruction.text}")
            self.trace.left.add(self._symbols.name_at(before.pc))
            self._frames.pop()
        elif instruction.text == "bx lr" and pc != instruction.end:  # An `it` may skip it.
            # A helper of the compiler's has returned to a case of a switch statement.
            describe, wanted = self._symbols.describe, self._symbols.name_at(frame.caller.address)
            assert self._symbols.name_at(pc) == wanted, (describe(before.pc), describe(pc), wanted)
            self.trace.left.add(self._symbols.name_at(before.pc))
            self._frames.pop()
        elif self._symbols.name_at(pc) != self._symbols.name_at(before.pc):
            # A tail call, which changes the function and keeps the callers.
            is_expected = pc in self._symbols.addresses.values() or pc == instruction.target
            assert is_expected, f"{instruction.text} led to {pc:#x}"
            self.trace.left.add(self._symbols.name_at(before.pc))
            self.trace.entered.add(self._symbols.name_at(pc))
        if not starts_stack:
            after = Moment(self._now, self._copy_stack(), self._callers(), instruction.text)
            self.trace.blocks.append((Moment(self._block, (), callers, instruction.text), after))
        self._block = self._now

    def _callers(self):
        return tuple(each.caller for each in reversed(self._frames) if each.caller)

    def _enter(self, caller, outer_sp):
        self._frames.append(_Frame(caller, outer_sp))
        self.trace.entered.add(self._symbols.name_at(self._now.pc))

    def _loop_exits(self):
        """Return the ends of the present frame's branches that it has not been at yet."""
        frame = self._frames[-1]
        return frame.branch_ends - frame.visited

    def _leave_loop(self):
        self._stub.run_to(self._loop_exits())
        self._read_registers()
        self._block = self._now
