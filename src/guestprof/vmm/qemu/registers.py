"""Reading every vCPU's registers through the gdb stub, in one round trip."""

from collections.abc import Sequence
from itertools import islice

from guestprof.errors import UnavailableError
from guestprof.machine import CpuState
from guestprof.vmm.qemu.cpus.descriptor import QemuCpu, Registers
from guestprof.vmm.qemu.stub import Register, Stub, decode_hex


class StubRegisters:
    """The requests that ask a stub for the registers, and how to read its replies to them.

    A recording has one architecture, which is the first vCPU's. A machine may go on with a cluster
    of another, as xlnx-zcu102 does with its Cortex-R5s. The vCPUs from there on are left out.
    """

    def __init__(self, stub: Stub, cpu: QemuCpu) -> None:
        self._readers: list[_VcpuReader] = []
        self.requests: list[str] = []
        with stub.held():
            readers: dict[bytes, _VcpuReader | None] = {}
            clusters = stub.clusters()
            for thread, cluster in clusters.items():
                if cluster not in readers:
                    readers[cluster] = _reader_for(stub, thread, cpu, is_first=not readers)
                if not (reader := readers[cluster]):
                    break
                self._readers.append(reader)
                self.requests += reader.requests(thread)
            # The stub keeps a pointer to the selected vCPU, even if that is then taken out and
            # freed. The first never is. Source (7.2, 10.0, 11.1): g_cpu in gdbstub/gdbstub.c.
            if len(clusters) > 1:
                self.requests.append(f"Hg{next(iter(clusters))}")
                stub.ask(self.requests[-1])

    def read(self, replies: Sequence[bytes]) -> list[tuple[Registers, CpuState] | None]:
        """Return each vCPU's registers and state, or None for one that QEMU refused to show."""
        rest = iter(replies)
        return [reader.read(*islice(rest, reader.reply_count)) for reader in self._readers]


def _reader_for(stub: Stub, thread: str, cpu: QemuCpu, *, is_first: bool) -> "_VcpuReader | None":
    """Return the reader for the cluster that has `thread`, or None if it is another kind of CPU."""
    _, general = stub.ask(f"Hg{thread}", "g")
    _, known = stub.describe()
    known |= {name: known[alias] for alias, name in cpu.stub_aliases if alias in known}
    missing = [name for name in cpu.stub_registers if name not in known]
    if missing and is_first:
        raise UnavailableError(
            f"QEMU's stub has no register {missing[0]}.",
            "Its CPU model may be of another architecture, or QEMU too old.",
        )
    if missing or cpu.variant_with(known).arch.name != cpu.arch.name:
        return None
    return _VcpuReader(cpu, known, len(general))


class _VcpuReader:
    """How to ask for the registers of one cluster's vCPUs, which are all of one model.

    `Hg` selects a vCPU, `g` gives the general registers, `qThreadExtraInfo` says whether it is
    halted, and one `p` follows for each register that `g` leaves out.
    Source (7.2, 10.0, 11.1): handle_query_thread_extra in gdbstub/gdbstub.c.
    """

    def __init__(self, cpu: QemuCpu, known: dict[str, Register], general_length: int) -> None:
        self._cpu = cpu
        names = (*cpu.stub_registers, *cpu.optional_stub_registers)
        wanted = {name: known[name] for name in names if name in known}
        self._in_general = {name: at for name, at in wanted.items() if at.end <= general_length}
        self._singles = {
            name: f"p{at.number:x}" for name, at in wanted.items() if name not in self._in_general
        }
        self.reply_count = 3 + len(self._singles)

    def requests(self, thread: str) -> list[str]:
        """Return the requests for one vCPU."""
        return [f"Hg{thread}", "g", f"qThreadExtraInfo,{thread}", *self._singles.values()]

    def read(
        self, selected: bytes, general: bytes, info: bytes, *singles: bytes
    ) -> tuple[Registers, CpuState] | None:
        """Return what the replies to `requests` say, or None if QEMU refused to show the vCPU."""
        texts = {name: general[at.start : at.end] for name, at in self._in_general.items()}
        texts.update(zip(self._singles, singles, strict=True))
        values = ((name, decode_hex(text)) for name, text in texts.items())
        registers = {name: int.from_bytes(value, "little") for name, value in values if value}
        if selected != b"OK" or not all(name in registers for name in self._cpu.stub_registers):
            return None
        state = self._cpu.state_from_stub(registers, halted=b"halted" in decode_hex(info))
        return self._cpu.as_stored(registers), state
