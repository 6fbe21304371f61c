"""Opening a guest: what the log says, and what becomes of a process that we cannot inspect."""

import logging
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support.phases import phases_kernel
from support.qemu import Guest, wait_until

import guestprof
from guestprof.errors import GuestGoneError, GuestprofError, UnavailableError
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.host.process_memory import ProcessMemory
from guestprof.vmm.opening import open_guest
from guestprof.vmm.qemu.cpus.x86 import QemuX86
from guestprof.vmm.qemu.discovery import qemu_with_pid
from guestprof.vmm.qemu.layout import LayoutFinder


@pytest.fixture
def qemu():
    with Guest("-kernel", phases_kernel(), gdb=True) as guest:
        yield guest


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, logger="guestprof")
    return caplog


def raising(error):
    def call(*_, **__):
        raise error

    return call


def test_memory_is_read_over_a_socket_when_qemus_threads_are_hidden(qemu, log, monkeypatch):
    with closing(open_guest(Target(Address(str(qemu.qmp))))) as guest:
        monkeypatch.setattr(psutil.Process, "threads", raising(psutil.AccessDenied(qemu.pid)))
        with pytest.raises(UnavailableError, match=rf"may not inspect.*{qemu.pid}.*as its user"):
            _ = guest.process
        assert guest.memory_is_slow and len(guest.read(None, 0x1000, 16)) == 16
    assert "which is slow: You may not inspect" in log.text


def test_a_qemu_that_exits_before_its_memory_is_opened_is_said_to_have_exited(qemu, monkeypatch):
    with closing(open_guest(Target(Address(str(qemu.qmp))))) as guest:
        monkeypatch.setattr(psutil.Process, "threads", raising(psutil.NoSuchProcess(qemu.pid)))
        with pytest.raises(GuestGoneError, match=rf"{qemu.pid}\) has exited\. Start it again"):
            guest.read(None, 0x1000, 16)


def test_a_process_whose_command_line_is_hidden_is_not_said_to_be_no_qemu(qemu, monkeypatch):
    monkeypatch.setattr(psutil.Process, "cmdline", raising(psutil.AccessDenied(qemu.pid)))
    with pytest.raises(GuestprofError, match=r"belongs to another user.*--qmp"):
        open_guest(Target(pid=qemu.pid))


def test_a_zombie_is_said_to_have_exited():
    with subprocess.Popen(["true"]) as child:
        wait_until(lambda: psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE, "its end")
        with pytest.raises(GuestprofError, match=f"Process {child.pid} has exited"):
            open_guest(Target(pid=child.pid))


def test_a_host_name_that_does_not_resolve_is_none_of_qemus_sockets(qemu, monkeypatch):
    running = qemu_with_pid(qemu.pid)
    monkeypatch.setattr(socket, "getaddrinfo", raising(socket.gaierror()))
    assert running.sockets_at(Address("localhost", 1)) == 0


def test_the_log_says_which_socket_was_taken_and_why(qemu, log):
    open_guest(Target(pid=qemu.pid)).close()
    assert f"the gdb stub {qemu.gdb}" in log.text
    assert f"{qemu.qmp} is taken: it is the first that is free" in log.text
    assert f"Connected to the QMP socket {qemu.qmp}, of process {qemu.pid}" in log.text


@pytest.mark.parametrize("state", ["running", "paused"])
def test_the_log_says_what_state_a_stub_was_found_in(qemu, log, state):
    if state == "paused":
        qemu.monitor.execute("stop")
    open_guest(Target(gdb=Address(str(qemu.gdb)))).close()
    assert f"is taken to have been {state}, since" in log.text and qemu.status == state


def test_the_heaps_of_a_process_that_has_gone_give_an_error_of_ours():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        memory = ProcessMemory(child.pid)
    with closing(memory), pytest.raises(GuestGoneError):
        next(memory.heaps())


def layout_finder(guest):
    return LayoutFinder(guest.vm, guest.process, guest.memory)


def test_the_log_says_once_where_the_registers_were_found(qemu, log):
    with closing(open_guest(Target(Address(str(qemu.qmp))))) as guest:
        qemu.monitor.execute("stop")
        finder = layout_finder(guest)
        (layout,), _ = finder.find(), finder.find()
    assert f"{layout.halted_at:#x}" in log.text
    assert log.text.count(f"RAX to R15 at {layout.registers_at - layout.halted_at:#x}") == 1


def test_the_log_says_which_registers_were_not_found(qemu, log, monkeypatch):
    honest = QemuX86.monitor_registers
    monkeypatch.setattr(
        QemuX86, "monitor_registers", lambda *text: {**honest(*text), "CR3": 0x1234_5000}
    )
    with (
        closing(open_guest(Target(Address(str(qemu.qmp))))) as guest,
        pytest.raises(UnavailableError, match="agrees with the monitor"),
    ):
        layout_finder(guest).find()
    assert "The values of CR0 to CR4 do not follow the flag" in log.text


def test_qemu_is_not_named_below_its_own_package():
    """import-linter checks only the imports."""
    root = Path(guestprof.__file__).parent
    files = [path for name in ("arch", "guest", "host") for path in (root / name).rglob("*.py")]
    files += [path for path in (root / "vmm").glob("*.py") if path.name != "opening.py"]
    assert files and [path for path in files if "qemu" in path.read_text().lower()] == []
