"""The registers of qemu-system-arm, which emulates both the A profile and the M profile."""

import re
import struct
from collections.abc import Collection

from guestprof.arch.arm.cpu import (
    CPSR_MODE,
    CPSR_THUMB,
    GENERAL,
    SYSTEM,
    Arm,
    CortexM,
    address_space,
    banked_registers,
)
from guestprof.machine import CpuState, Paging
from guestprof.vmm.qemu.cpus.descriptor import Field, QemuCpu, Registers, Structure, fields, skip

# Each system register for the non-secure state, and then for the secure state.
# Source (7.2, 10.0, 11.1): the suffix is added by define_one_arm_cp_reg_with_opaque (11.1:
# add_cpreg_to_hashtable_aa32) in target/arm/helper.c.
_BANKED = tuple(name + suffix for name in SYSTEM for suffix in ("", "_S"))
# The flags, the Thumb bit and the interrupt masks, which are stored apart from the rest of CPSR.
# Source (7.2, 10.0, 11.1): CACHED_CPSR_BITS in target/arm/cpu.h.
_CACHED_CPSR_BITS = 0xFE0F_FDE0


# What follows `uncached_cpsr`: spsr, banked_spsr, banked_r13 and banked_r14. No stub shows them.
# Source (7.2, 10.0, 11.1): CPUArchState in target/arm/cpu.h, and BANK_* in internals.h.
_BANK_COUNT = 8
_BANKS = (Field("I"), skip(8 * _BANK_COUNT), *[Field("I")] * (2 * _BANK_COUNT))
_OF_MODES = ("spsr", *(f"{name}_{bank}" for name in ("sp", "lr") for bank in range(_BANK_COUNT)))

# In the structure `v7m`, both banks of `ccr` have the bit STKALIGN, and few others. These are the
# distances from there to `other_sp` and to `exception`.
# Source (7.2, 10.0, 11.1): CPUArchState in target/arm/cpu.h, and arm_cpu_reset_hold in cpu.c.
_BOTH_CCRS = re.compile(rb"(?=(?:.[\x02\x03][\x00-\x1f]\x00){2})", re.DOTALL)
_CCR_TO_OTHER_SP, _CCR_TO_EXCEPTION = -36, 52
# It lies between these offsets in CPUArchState.
_CORE_REGISTERS, _LARGEST_STATE = 640, 8192
_EXCEPTION_NUMBER = 0x1FF


def _both_banks(name: str) -> tuple[Field, ...]:
    """Return the fields for a register in an array of 64-bit words, one for each exception level.

    The non-secure state's is the low half of element 1, and the secure state's that of element 3.
    """
    return Field("I", name), skip(12), Field("I", f"{name}_S")


def _structure(since: tuple[int, int], *, thumb_at: int, cpsr_at: int) -> Structure:
    """Return the form with `thumb` and `uncached_cpsr` at these distances from `pstate`.

    In Arm code `thumb` is zero, like the bytes around it. The mode in `uncached_cpsr` is never
    zero, so it is in the same group, and tells the forms apart.
    Source (7.2, 10.0, 11.1): CPUArchState and CPUARMTBFlags in target/arm/cpu.h.
    """
    to_thumb = skip(32 * 8 + 8 + thumb_at)  # xregs, pc, pstate, aarch64
    to_cpsr = skip(cpsr_at - thumb_at - 1)  # hflags
    groups = (
        (
            *fields("I", GENERAL),
            to_thumb,
            Field("B", "thumb"),
            to_cpsr,
            Field("I", "uncached"),
            *_BANKS,
        ),
        # cp15.sctlr_el
        _both_banks("SCTLR"),
        # cp15.ttbr0_el, ttbr1_el, vttbr_el2, vsttbr_el2, tcr_el
        (*_both_banks("TTBR0"), skip(12), *_both_banks("TTBR1"), skip(28), *_both_banks("TTBCR")),
    )
    return Structure(since, groups)


def _address_space(banked: tuple[int, ...]) -> Paging | None:
    """Return the address space for the values of `_BANKED`.

    The stub does not say which security state is current. As a rule, a guest pages in just one.
    """
    return address_space(*banked[::2]) or address_space(*banked[1::2])


def _other_sp(registers: Registers) -> int | None:
    """Return a Cortex-M's stack pointer that is not in use, if both were reported."""
    if "psp" not in registers or "msp" not in registers:
        return None
    return registers["psp"] if registers["sp"] == registers["msp"] else registers["msp"]


class QemuCortexM(QemuCpu):
    """Its privilege is not read, since the stub of 7.2 does not show that."""

    arch: CortexM = CortexM()
    target = stub_architecture = "arm"
    # Source (7.2, 10.0, 11.1): arm-m-profile.xml in gdb-xml/ (11.1: gdbstub/gdb-xml/).
    stub_registers = GENERAL
    # The stub of 7.2 lacks the last two. Source (10.0, 11.1): arm_gen_dynamic_m_systemreg_feature
    # in target/arm/gdbstub.c.
    optional_stub_registers = ("xpsr", "msp", "psp")

    # Source (7.2): TARGET_TB_PCREL in target/arm/cpu-param.h.
    current_pc_since = (7, 2)
    # Source (7.2, 10.0, 11.1): `regs` of CPUArchState in target/arm/cpu.h.
    structures = (Structure((7, 2), (fields("I", GENERAL),)),)
    # other_sp, vecbase[2], exception and secure, in the structure `v7m`. The source is the same.
    unreported = (
        Field("I"),
        skip(8),
        Field("I"),
        Field("I"),
        skip(68),
        Field("I"),
        skip(20),
        Field("I"),
    )
    stub_hides_interrupted_stack = True

    def state_from_stub(self, registers: Registers, *, halted: bool) -> CpuState:
        general = tuple(registers[name] for name in GENERAL)
        return self.arch.state(general, halted=halted, other_sp=_other_sp(registers) or 0)

    def find_unreported(self, data: bytes, registers: Registers) -> int | None:
        """Return the offset of the stack pointer that is not in use."""
        exception, other_sp = registers.get("xpsr"), _other_sp(registers)
        # The flags and the stale registers of other modes come first, and could look like anything.
        for found in _BOTH_CCRS.finditer(data, _CORE_REGISTERS, _LARGEST_STATE):
            at = found.start()
            sp, number = (
                struct.unpack_from("<I", data, at + each)[0]
                for each in (_CCR_TO_OTHER_SP, _CCR_TO_EXCEPTION)
            )
            is_same_exception = exception is None or number == exception & _EXCEPTION_NUMBER
            if at % 4 == 0 and is_same_exception and other_sp in (None, sp):
                return at + _CCR_TO_OTHER_SP
        return None

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        halted, general = self._split(values)
        if not (unreported := values[1 + len(GENERAL) :]):
            return self.arch.state(general, halted=bool(halted))
        other_sp, table, secure_table, exception, is_secure = unreported
        vector = (secure_table if is_secure else table) + 4 * exception if exception else 0
        return self.arch.state(general, halted=bool(halted), other_sp=other_sp, vector=vector)


class QemuArm(QemuCpu):
    """The A profile. Only the stub shows its system registers, and whether it is halted."""

    arch: Arm = Arm()
    target = stub_architecture = "arm"
    has_variants = stub_hides_interrupted_stack = True

    # Source (7.2, 10.0, 11.1): the registers' definitions in target/arm/helper.c. SCTLR has the
    # longer name only in 11.1.
    stub_registers = (*GENERAL, "cpsr", "SCTLR")
    optional_stub_registers = _BANKED[1:]
    stub_aliases = tuple(
        (f"{name}_EL1{suffix}", name + suffix)
        for name in ("SCTLR", "TTBR0", "TTBR1")
        for suffix in ("", "_S")
    )

    # Source (7.2): TARGET_TB_PCREL in target/arm/cpu-param.h.
    current_pc_since = (7, 2)
    structures = (
        _structure((7, 2), thumb_at=5, cpsr_at=16),
        # `hflags` is wider in 11.1. This form is for a release in between that has only that.
        _structure((10, 1), thumb_at=5, cpsr_at=24),
        # `pstate` has 64 bits.
        _structure((10, 2), thumb_at=9, cpsr_at=32),
    )

    def variant_with(self, stub_registers: Collection[str]) -> QemuCpu:
        return QemuCortexM() if "xpsr" in stub_registers else self

    def as_stored(self, registers: Registers) -> Registers:
        cpsr = registers["cpsr"]
        is_thumb = bool(cpsr & CPSR_THUMB)
        return {**registers, "thumb": is_thumb, "uncached": cpsr & ~_CACHED_CPSR_BITS}

    def state_from_stub(self, registers: Registers, *, halted: bool) -> CpuState:
        banked = tuple(registers.get(name, 0) & 0xFFFF_FFFF for name in _BANKED)
        state = self.arch.state(
            tuple(registers[name] for name in GENERAL),
            cpsr=registers["cpsr"],
            space=_address_space(banked),
            halted=halted,
        )
        if "spsr" not in registers:
            return state
        spsr, *banks = (registers[name] for name in _OF_MODES)
        system = banked_registers(registers["cpsr"], spsr, banks[:_BANK_COUNT], banks[_BANK_COUNT:])
        return state._replace(system=system)

    def registers_of_modes(self, data: bytes, cpsr: int) -> Registers:
        """Return what a stub omits of the other modes, given the start of CPUArchState.

        The result is empty unless one form of the structure has the reported mode in its place.
        """
        for structure in self.structures:
            codes = "<" + "".join(field.code for field in structure.groups[0])
            _, mode, *rest = struct.unpack_from(codes, data)[len(GENERAL) :]
            if mode == cpsr & ~_CACHED_CPSR_BITS:
                return dict(zip(_OF_MODES, rest, strict=True))
        return {}

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        halted, core, controls, tables = self._split(values)
        general, (is_thumb, mode, spsr, *banks) = core[: len(GENERAL)], core[len(GENERAL) :]
        state = self.arch.state(
            general,
            cpsr=mode & CPSR_MODE | (CPSR_THUMB if is_thumb else 0),
            space=_address_space(controls + tables),
            halted=bool(halted),
        )
        system = banked_registers(mode, spsr, banks[:_BANK_COUNT], banks[_BANK_COUNT:])
        return state._replace(system=system)

    def uses_every_group(self, state: CpuState) -> bool:
        return state.paging is not None
