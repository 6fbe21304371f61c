"""Where a launched guest's recording starts, and what the user is told if it never does."""

import os
import signal
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support.guests import address_of, has_leaves
from support.ports import CPUS, PORTS, port_guest, port_kernel
from support.product import (
    cases_guest,
    cases_kernel,
    fails,
    own_shares,
    qemu_command,
    record_until,
    run,
)
from support.qemu import HEADLESS, Monitor, wait_until

from guestprof.errors import UnavailableError
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.vmm.launching import LaunchedGuest
from guestprof.vmm.opening import open_guest
from guestprof.vmm.qemu import layout
from guestprof.vmm.qemu.layout import LayoutFinder

EXIT_DEVICE = ("-device", "isa-debug-exit,iobase=0xf4")


@pytest.mark.parametrize("engine", ["inside", "direct", "stop"])
def test_nothing_before_the_function_is_recorded(engine):
    flags = ("--engine", engine, "-r", 1000, "--start-at", "kernel_main")
    told = record_until(*flags, "--", *qemu_command("last-call"), until=has_leaves("never_returns"))
    assert "[firmware]" not in own_shares("--idle")
    assert "paused" not in told


@pytest.mark.parametrize(
    "cpu",
    [pytest.param(each, marks=() if each == "cortex-m" else pytest.mark.slow) for each in CPUS],
)
def test_a_guest_is_run_past_unwanted_arrivals_to_the_wanted_one(cpu):
    port, kernel = PORTS[cpu], port_kernel(cpu)
    address = address_of(kernel, "frameless_leaf") & ~int("arm" in port.qemu)
    command = [f"qemu-system-{port.qemu}", *HEADLESS, *port.machine, "-kernel", str(kernel)]
    seen = []

    def is_third(state):
        seen.append(state)
        return len(seen) == 3

    with closing(LaunchedGuest(command)) as launched:
        target = launched.vmm.wait_for_target(lambda: False)
        with closing(open_guest(target)) as guest:
            assert guest.run_to([address], is_third, lambda: False)
        with closing(open_guest(target)) as guest:
            assert not guest.is_running() and guest.states()[0].pc == address
    assert seen[0] != seen[1], "the guest never got past the breakpoint"


def test_other_code_at_the_functions_address_is_not_taken_for_it():
    kernel = cases_kernel()
    bias = address_of(kernel, "kernel_main") - address_of(kernel, "shell")
    files = ("-e", f"{kernel}@{bias:#x}", "--start-at", "shell")
    told = fails("record", *files, "--", *qemu_command("quit", *EXIT_DEVICE))
    assert "ended without reaching shell" in told and "Other code ran" in told


def test_a_function_that_is_unknown_or_is_not_reached():
    guest = ("--", *qemu_command("last-call"))
    told = fails("top", "--start-at", "kernel_mian", *guest)
    assert "no function kernel_mian" in told and "Nearest: kernel_main" in told
    told = run("record", "--start-at", "shell", "--start-timeout", 0.2, *guest, status=1).stderr
    assert "has not reached shell after 0.1 s" in told
    assert "error: The guest had not reached shell after 0.2 s" in told
    assert "Leave out -S" in fails("record", "--start-at", "shell", *guest, "-S")


def test_no_breakpoint_outlives_a_killed_recorder(start):
    sockets = ("-qmp", "unix:own,server=on,wait=off", "-serial", "pipe:line")
    Path("line.out").touch()
    os.mkfifo("line.in")
    flags = ("--keep-running", "--start-at", "commanded_work")
    process = start("record", *flags, "--", *qemu_command("shell", *sockets))
    with closing(Monitor("own")) as monitor:
        try:
            wait_until(lambda: "prompt>" in Path("line.out").read_text(), "the prompt")
            process.send_signal(signal.SIGKILL)

            def stub_is_free():
                devices = {each["label"]: each for each in monitor.execute("query-chardev")}
                return devices["gdb"]["filename"].startswith("disconnected:")

            wait_until(stub_is_free, "the watchdog to finish")
            # The watchdog of the launch resumes the guest once, which would hide one stop.
            for count in (1, 2):
                Path("line.in").write_text("work\r")
                wait_until(
                    lambda n=count: Path("line.out").read_text().count("finished") == n, "the work"
                )
        finally:
            with suppress(OSError, ValueError):
                monitor.execute("quit")


def test_the_wait_for_a_marker_shows_the_console_and_can_be_bounded():
    flags = ("--start-on", "login:", "--start-timeout", 0.2)
    silent = qemu_command("shell", "-monitor", "none", "-chardev", "stdio,id=unused")
    told = run("record", *flags, "--", *silent, status=1).stderr
    assert "has not shown 'login:' after 0.1 s. It has shown nothing at all" in told
    assert "error: The console had not shown 'login:' after 0.2 s" in told
    assert "--start-timeout" in fails("stats", "get", "vm", *flags, "--", *silent)


def test_a_guest_that_exits_at_once_is_said_to():
    # Its firmware exits with its second instruction.
    command = qemu_command("none", "-no-reboot", "-bios", "halt.rom", *EXIT_DEVICE)
    # mov $2, %al; out %al, $0xf4
    Path("halt.rom").write_bytes(b"\xb0\x02\xe6\xf4".ljust(16, b"\xf4").rjust(1 << 16, b"\0"))
    told = fails("record", "-r", 1, "--", *command)
    assert "The guest ended before its first sample" in told and "status 5" in told


def test_a_stale_copy_of_a_vcpu_at_reset_is_not_taken_for_the_vcpu(monkeypatch):
    """Only zeros are known of the registers at reset, and they follow the copy more closely."""
    stale_at, find_flags = 8, layout.find_halted_flags
    with (
        port_guest("riscv64", port_kernel("riscv64", "phases.c"), "-S", ready=None) as running,
        closing(open_guest(Target(qmp=Address(str(running.qmp))))) as guest,
    ):
        (flags,), read = find_flags(guest.vm, guest.process, guest.memory), guest.process.read
        copies = {stale_at + at: read(flag + 4, 1 << 17) for at, flag in enumerate(flags)}
        monkeypatch.setattr(layout, "find_halted_flags", lambda *_: [[*flags, *copies]])
        monkeypatch.setattr(guest.process, "read", lambda at, n: copies.get(at) or read(at, n))
        finder = LayoutFinder(guest.vm, guest.process, guest.memory, needs_pc=False)
        assert not finder.find()[0].registers.size
        running.monitor.execute("cont")
        wait_until(lambda: guest.states()[0].paging, "the guest to turn paging on")
        (found,) = finder.find()
        assert found.halted_at in flags and not found.missing


def test_a_second_party_that_resumes_the_guest_is_named_as_the_cause(monkeypatch):
    with (
        cases_guest("deep") as running,
        closing(open_guest(Target(qmp=Address(str(running.qmp))))) as guest,
    ):
        finder, read = LayoutFinder(guest.vm, guest.process, guest.memory), guest.process.read
        disturbances = 2

        def read_while_resumed(address, size):
            nonlocal disturbances
            if disturbances:
                disturbances -= 1
                before = running.monitor.human("info registers")
                while running.monitor.human("info registers") == before:
                    running.monitor.execute("cont")
                    running.monitor.execute("stop")
            return read(address, size)

        monkeypatch.setattr(guest.process, "read", read_while_resumed)
        assert finder.find()
        disturbances = 1000
        with pytest.raises(UnavailableError, match="second recorder"):
            finder.find()
