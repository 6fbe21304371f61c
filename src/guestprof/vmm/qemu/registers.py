"""Every vCPU's registers through the stub, in one round trip."""

from collections.abc import Sequence

from guestprof.arch.descriptor import Cpu, Fields
from guestprof.errors import UnavailableError
from guestprof.machine import CpuState
from guestprof.vmm.qemu.stub import Stub, decode_hex


class StubRegisters:
    def __init__(self, stub: Stub, cpu: Cpu) -> None:
        self._cpu = cpu
        with stub.held():
            known, threads = stub.describe()[1], stub.threads()
            general = stub.ask(f"Hg{threads[0]}", "g")[1]
        known |= {name: known[alias] for alias, name in cpu.stub_aliases if alias in known}
        if missing := [name for name in cpu.stub_registers if name not in known]:
            raise UnavailableError(
                f"QEMU's stub has no register {missing[0]}.",
                "Its CPU model may be of another architecture, or QEMU too old.",
            )
        names = (*cpu.stub_registers, *cpu.optional_stub_registers)
        wanted = {name: known[name] for name in names if name in known}
        self._in_general = {name: at for name, at in wanted.items() if at.end <= len(general)}
        self._apart = [name for name in wanted if name not in self._in_general]
        singles = [f"p{wanted[name].number:x}" for name in self._apart]
        self.requests = [
            request
            for thread in threads
            for request in (f"Hg{thread}", "g", f"qThreadExtraInfo,{thread}", *singles)
        ]

    def read(self, replies: Sequence[bytes]) -> list[tuple[Fields, CpuState] | None]:
        """For each vCPU, or None where QEMU refused."""
        size = 3 + len(self._apart)
        return [self._one(*replies[at + 1 : at + size]) for at in range(0, len(replies), size)]

    def _one(self, general: bytes, info: bytes, *singles: bytes) -> tuple[Fields, CpuState] | None:
        texts = {name: general[at.start : at.end] for name, at in self._in_general.items()}
        texts.update(zip(self._apart, singles, strict=True))
        values = ((name, decode_hex(text)) for name, text in texts.items())
        fields = {name: int.from_bytes(value, "little") for name, value in values if value}
        if not all(name in fields for name in self._cpu.stub_registers):
            return None
        return self._cpu.derive_fields(fields), self._cpu.state_from_stub(
            fields, b"halted" in decode_hex(info)
        )
