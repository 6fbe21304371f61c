"""One QEMU, through whichever of its sockets we have."""

import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from guestprof.errors import GuestBusyError, GuestMovedError, GuestprofError, UnavailableError
from guestprof.files import PRIVATE_PREFIX, make_private_directory
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.host.listeners import client_waits_at_path, client_waits_at_port
from guestprof.machine import CpuState
from guestprof.vmm.qemu.arguments import device_listener
from guestprof.vmm.qemu.connect import ADD_QMP, open_qmp, open_stub
from guestprof.vmm.qemu.cpus import qemu_cpu_named
from guestprof.vmm.qemu.cpus.descriptor import MonitoredCpu, Registers
from guestprof.vmm.qemu.discovery import RunningQemu, qemu_with_pid
from guestprof.vmm.qemu.guarded_stub import GuardedStub
from guestprof.vmm.qemu.link import Link
from guestprof.vmm.qemu.qmp import Qmp
from guestprof.vmm.qemu.registers import StubRegisters
from guestprof.vmm.qemu.vcpus import parse_vcpus

_log = logging.getLogger(__name__)

# The address of a stub that some guestprof has started.
_OUR_STUB = re.compile(rf"/{PRIVATE_PREFIX}\w+/gdb,")


def _with_sockets(target: Target, qemu: RunningQemu) -> Target:
    """Return the target with a socket from QEMU's command line: a free one, and QMP if it can."""
    qmps, stubs = qemu.arguments.addresses("QMP socket"), qemu.arguments.addresses("gdb stub")
    choices = [target._replace(qmp=a) for a in qmps] + [target._replace(gdb=a) for a in stubs]
    if not choices:
        raise GuestprofError(
            f"QEMU (process {qemu.pid}) has no QMP socket and no gdb stub.",
            f"Start it with `{ADD_QMP}`, or let guestprof start it after `--`.",
        )
    sockets = [qemu.sockets_at(address) for address in qmps + stubs]
    # A socket is free if QEMU has only the listener there.
    if 1 in sockets:
        choice, reason = choices[sockets.index(1)], "the first that is free"
    else:
        choice, reason = choices[0], "the first, as none is seen to be free"
    _log.debug("Of QEMU's sockets, %s is taken: it is %s.", choice.qmp or choice.gdb, reason)
    return choice


def registers_by_vcpu(text: str) -> list[str]:
    """Return each vCPU's part of the output of `info registers -a`.

    Source (7.2, 10.0, 11.1): hmp_info_registers, which heads each part, in monitor/misc.c,
    monitor/hmp-cmds-target.c and monitor/hmp-cmds.c respectively.
    """
    return re.split(r"^CPU#\d+", text, flags=re.MULTILINE)[1:]


class Vm:
    """Our connections to one QEMU: QMP, the gdb stub or both, with what they say about the guest.

    Each request goes the way that disturbs the guest least. With QMP, the stub is opened only when
    it is needed, and started if QEMU has none.
    """

    def __init__(self, target: Target) -> None:
        self.qmp: Qmp | None = None
        self._stub: GuardedStub | None = None
        self._started_stub = False
        # QEMU's process, if it is on this machine and in sight.
        self.local = qemu_with_pid(target.pid) if target.pid else None
        if self.local and not (target.qmp or target.gdb):
            target = _with_sockets(target, self.local)
        self._stub_address = target.gdb
        try:
            if target.qmp:
                self.qmp, self.local = open_qmp(target.qmp, self.local)
                self.cpu = qemu_cpu_named(self.qmp.execute("query-target")["arch"])
            else:
                architecture, _ = self.stub().describe()
                self.cpu = qemu_cpu_named(architecture)
            if self.cpu.has_variants and self.qmp:
                shown = re.findall(r"(\w+)=", self.hmp("info registers").lower())
                self.cpu = self.cpu.variant_with(shown)
            elif self.cpu.has_variants:
                _, registers = self.stub().describe()
                self.cpu = self.cpu.variant_with(registers)
            # QEMU's number and the host's thread id for each vCPU. Several may share a thread.
            self.numbers, self.threads = parse_vcpus(self.hmp("info cpus"))
            version = re.match(r"(\d+)\.(\d+)\.(\d+)", self.hmp("info version"))
            self.version = tuple(map(int, version.groups())) if version else (0, 0, 0)
            self.accelerator = self._accelerator()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accelerator(self) -> str:
        """Return "kvm", "tcg" or "hardware".

        Source (7.2, 10.0, 11.1): hmp_info_kvm in hw/core/machine-hmp-cmds.c (7.2:
        monitor/hmp-cmds.c). For `info jit`, see metrics.py.
        """
        if "enabled" in self.hmp("info kvm"):
            return "kvm"
        return "tcg" if "TB count" in self.hmp("info jit") else "hardware"

    def hmp(self, command: str) -> str:
        """Run a command of the human monitor (HMP). Without QMP, this stops the guest briefly."""
        return (self.qmp or self.stub()).hmp(command)

    def held(self) -> AbstractContextManager[object]:
        """Stop the guest for a block, through the socket that its registers are read through."""
        if self.qmp and isinstance(self.cpu, MonitoredCpu):
            return self.qmp.held(self.has_debugger)
        return self.stub().held()

    def read_registers(self) -> list[tuple[Registers, CpuState]]:
        """Return each vCPU's registers as QEMU reports them, with the state that they give."""
        cpu = self.cpu
        if isinstance(cpu, MonitoredCpu):
            parts = registers_by_vcpu(self.hmp("info registers -a"))
            vcpus = map(cpu.monitor_registers, parts)
            return [(registers, cpu.state_from_monitor(registers)) for registers in vcpus]
        with self.stub().held(self.stub_registers.requests) as replies:
            observed = self.stub_registers.read(replies)
        if None in observed:
            raise GuestprofError("QEMU's stub would not show a vCPU's registers.")
        return list(filter(None, observed))

    @contextmanager
    def registers_held(self) -> Iterator[list[tuple[Registers, CpuState]]]:
        """Stop the guest for a block, and give its registers. Raises if they change within it."""
        with self.held():
            reported = self.read_registers()
            yield reported
            if self.read_registers() != reported:
                raise GuestMovedError("The guest was resumed while it was being read.")

    @cached_property
    def stub_registers(self) -> StubRegisters:
        """How to ask the stub for every vCPU's registers. This opens the stub."""
        return StubRegisters(self.stub(), self.cpu)

    def links(self) -> list[Link]:
        """Return the connections that tell of events. When one is readable, call `drain`."""
        client = self.qmp or self._stub
        return [client.link] if client else []

    def drain(self) -> None:
        """Take in what QEMU has said by itself, without waiting."""
        for client in (self.qmp, self._stub):
            if client:
                client.drain()

    def is_running(self) -> bool:
        """Return whether the guest ran as of the last `drain`."""
        return self.qmp.is_running() if self.qmp else not self.stub().is_paused

    def has_debugger(self) -> bool:
        """Return whether a client that is no guestprof is connected to QEMU's stub."""
        if self._stub or not self.qmp:
            return False
        if device := self._stub_device():
            return not (device.startswith("disconnected:") or _OUR_STUB.search(device))
        return any(self.local and self.local.sockets_at(each) > 1 for each in self._given_stubs())

    def must_not_stop(self) -> bool:
        """Return whether a debugger or a migration would be disturbed by a change of run state."""
        return self.qmp is not None and (self.has_debugger() or self.qmp.is_migrating())

    def should_avoid_stub(self) -> bool:
        """Return whether a debugger may want the stub at any time, or a migration forbids it."""
        if self._stub or not self.qmp:
            return False
        device = self._stub_device()
        is_the_users = not _OUR_STUB.search(device) if device else bool(self._given_stubs())
        return is_the_users or self.qmp.is_migrating()

    def debugger_waits(self) -> bool:
        """Return whether someone is queueing for the stub that we are connected to.

        QEMU accepts one client at a time, and says nothing of the next, so the host is asked.
        Source (7.2, 10.0, 11.1): tcp_chr_new_client in chardev/char-socket.c.
        """
        if not (self._stub and self.local) or self._started_stub:
            return False
        address = self._stub.link.address
        if address.port is not None:
            return client_waits_at_port(self.local.pid, address.port)
        return client_waits_at_path(self.local.pid, self.local.directory, address.place)

    def _stub_device(self) -> str | None:
        """Return how QEMU describes the device of its stub, or None if it lists none."""
        assert self.qmp
        devices = {each["label"]: each["filename"] for each in self.qmp.execute("query-chardev")}
        return devices.get("gdb")

    def _given_stubs(self) -> list[Address]:
        """Return the stubs on QEMU's command line. One on a named -chardev shows only there."""
        return self.local.arguments.addresses("gdb stub") if self.local else []

    def stub(self) -> GuardedStub:
        """Return the stub, connecting if need be. Ours would replace the user's, so use that."""
        if self._stub is None:
            address = self._stub_address or self._existing_stub()
            self._stub = self._open_stub(address) if address else self._start_stub()
        return self._stub

    def _open_stub(self, address: Address) -> GuardedStub:
        stub, self.local = open_stub(address, self.local, self.qmp)
        return stub

    def _existing_stub(self) -> Address | None:
        """Return the address of the stub that QEMU has, or None if there is none.

        Source (7.2, 10.0, 11.1): gdbserver_start in gdbstub/system.c labels its device "gdb", and
        chardev/char-socket.c puts "disconnected:" before the address of one with no client.
        """
        device = self._stub_device()
        if device and device.startswith("disconnected:") and _OUR_STUB.search(device):
            _log.debug("Closing a stub that a killed guestprof left, which would bar a new one.")
            self.hmp("gdbserver none")
            return None
        if device is None:
            return next(iter(self._given_stubs()), None)
        if _OUR_STUB.search(device):
            raise UnavailableError("Another guestprof is using QEMU's gdb stub.", "End that first.")
        if not device.startswith("disconnected:"):
            raise GuestBusyError("A debugger is using QEMU's gdb stub.", "Detach it.")
        directory = self.local.directory if self.local else Path()
        address = device_listener(device.removeprefix("disconnected:"), directory)
        if not (address and self.local):
            raise UnavailableError(
                "QEMU has a gdb stub of its own, and it is not clear how to reach it.",
                "Give its address with --gdb.",
            )
        return address

    def _start_stub(self) -> GuardedStub:
        """Have QEMU open a stub in a private folder, connect, and remove the folder."""
        directory = make_private_directory()
        try:
            path = directory / "gdb"
            self.hmp(f"gdbserver unix:{path},server=on,wait=off")
            if not path.exists():
                raise UnavailableError(
                    "QEMU could not open a gdb stub here; it may be on another machine.",
                    "Start it with -gdb, and give that address with --gdb.",
                )
            self._started_stub = True
            _log.debug("QEMU had no gdb stub, so one was started at %s.", path)
            return self._open_stub(Address(str(path)))
        except GuestprofError:
            self.release_stub()
            raise
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def release_stub(self) -> None:
        """Leave the stub free for the user's debugger, unless it is our only way to QEMU."""
        if self.qmp and self._stub:
            self._stub.link.close()
            self._stub = None
            # 7.2 shows single registers only to a connection that has read their names.
            # Source (7.2): gdb_has_xml in gdbstub/gdbstub.c.
            vars(self).pop("stub_registers", None)
        if self.qmp and self._started_stub:
            self._started_stub = False
            with suppress(GuestprofError):
                self.qmp.hmp("gdbserver none")

    def close(self) -> None:
        """Close every connection, and any stub that we started."""
        self.release_stub()
        for link in self.links():
            link.close()
