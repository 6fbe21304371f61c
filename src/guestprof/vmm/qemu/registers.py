"""Reading every vCPU's registers through the gdb stub, in one round trip."""

from collections.abc import Sequence

from guestprof.errors import UnavailableError
from guestprof.machine import CpuState
from guestprof.vmm.qemu.cpus.descriptor import QemuCpu, Registers
from guestprof.vmm.qemu.stub import Stub, decode_hex


class StubRegisters:
    """The requests that ask a stub for the registers, and how to read its replies to them.

    For each vCPU, `Hg` selects it, `g` gives the general registers, `qThreadExtraInfo` says whether
    it is halted, and one `p` follows for each register that `g` leaves out.
    Source (7.2, 10.0, 11.1): handle_query_thread_extra in gdbstub/gdbstub.c.
    """

    def __init__(self, stub: Stub, cpu: QemuCpu) -> None:
        self._cpu = cpu
        with stub.held():
            (_, known), threads = stub.describe(), stub.threads()
            _, general = stub.ask(f"Hg{threads[0]}", "g")
        known |= {name: known[alias] for alias, name in cpu.stub_aliases if alias in known}
        if missing := [name for name in cpu.stub_registers if name not in known]:
            raise UnavailableError(
                f"QEMU's stub has no register {missing[0]}.",
                "Its CPU model may be of another architecture, or QEMU too old.",
            )
        names = (*cpu.stub_registers, *cpu.optional_stub_registers)
        wanted = {name: known[name] for name in names if name in known}
        self._in_general = {name: at for name, at in wanted.items() if at.end <= len(general)}
        self._singles = [name for name in wanted if name not in self._in_general]
        singles = [f"p{wanted[name].number:x}" for name in self._singles]
        self.requests = [
            request
            for thread in threads
            for request in (f"Hg{thread}", "g", f"qThreadExtraInfo,{thread}", *singles)
        ]

    def read(self, replies: Sequence[bytes]) -> list[tuple[Registers, CpuState] | None]:
        """Return each vCPU's registers and state, or None for one that QEMU refused to show."""
        size = 3 + len(self._singles)
        return [self._read_vcpu(*replies[at : at + size]) for at in range(0, len(replies), size)]

    def _read_vcpu(
        self, _selected: bytes, general: bytes, info: bytes, *singles: bytes
    ) -> tuple[Registers, CpuState] | None:
        texts = {name: general[at.start : at.end] for name, at in self._in_general.items()}
        texts.update(zip(self._singles, singles, strict=True))
        values = ((name, decode_hex(text)) for name, text in texts.items())
        registers = {name: int.from_bytes(value, "little") for name, value in values if value}
        if not all(name in registers for name in self._cpu.stub_registers):
            return None
        state = self._cpu.state_from_stub(registers, halted=b"halted" in decode_hex(info))
        return self._cpu.as_stored(registers), state
