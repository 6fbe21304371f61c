"""A debugger on the guest's stub notices nothing of a recording or a dump."""

import json
import re
import select
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest
from support.gdb_stub import GdbStub
from support.guests import address_of, physical_stacks
from support.phases import POSSIBLE_STACKS, phases_kernel
from support.ports import CPUS, PORTS, port_guest, port_kernel
from support.product import ENGINES, fails, recorder, recording, run
from support.qemu import Guest, major_version, wait_until

from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.host.ptrace import TracedThread
from guestprof.machine import Privilege
from guestprof.vmm.qemu.guest import QemuGuest

OTHER_PORTS = [name for name in PORTS if name not in CPUS and not name.startswith("i386")]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


class Debugger(GdbStub):
    """Behaves as gdb does, and fails if QEMU reports a stop that it has not asked for."""

    def attach(self):
        (reply,) = self._ask("qSupported")
        while "PacketSize" not in reply:  # 7.2 first tells of the stop that connecting causes.
            reply = self._reply()
        return self

    def go_on(self, guest):
        self._socket.sendall(b"$c#63")
        wait_until(lambda: guest.status == "running", "the guest to run")

    def interrupt(self):
        while select.select([self._socket], [], [], 0)[0]:
            self._received += self._socket.recv(4096)
        assert b"$" not in self._received, "the debugger was told of a stop"
        self._socket.sendall(b"\x03")
        assert self._reply().startswith("T02")

    def detach(self):
        self._set("D")


@contextmanager
def debugged(name, *arguments, source="phases.c"):
    """Gives a guest that has a stub, its kernel, and a debugger that has stopped it."""
    if name == "x86_64":
        kernel = phases_kernel()
        guest = Guest("-kernel", kernel, *arguments, gdb=True)
    else:
        kernel = port_kernel(name, source)
        guest = port_guest(name, kernel, *arguments, gdb=True)
    with guest, Debugger(guest.gdb) as debugger:
        yield guest, kernel, debugger.attach()


def breakpoint_in(kernel):
    return address_of(kernel, "phase_ports") & -2  # Without Thumb's bit.


def dumped(guest, *arguments):
    """Return the state that `dump` found, and the functions on the first vCPU's stack."""
    shown = json.loads(run("dump", "--json", "--qmp", guest.qmp, *arguments).stdout)
    frames = shown["vcpus"][0]["frames"]
    path = tuple(each["function"] for each in reversed(frames) if not each["inlined"])
    return shown["state"], path


def has_old_pc(name):
    return name.startswith("riscv") and major_version(f"qemu-system-{PORTS[name].qemu}") < 8


@pytest.mark.parametrize(
    "name", ["x86_64", "aarch64", "cortex-m", "riscv64", slow("arm"), slow("riscv32")]
)
def test_a_recording_and_a_dump_beside_a_debugger(name):
    def has_run_in_phases(profile):
        stacks = physical_stacks(profile)
        if has_old_pc(name):  # Engine monitor takes no stacks.
            return any(path[-1].startswith("phase_") for path, _ in stacks)
        return any(is_whole and path in POSSIBLE_STACKS for path, is_whole in stacks)

    with debugged(name) as (guest, kernel, debugger):
        debugger.run_to([breakpoint_in(kernel)])
        before = debugger.registers()
        state, path = dumped(guest)
        assert state == "debug" and path in POSSIBLE_STACKS and path[-1] == "phase_ports"
        assert guest.status == "debug" and debugger.registers() == before

        debugger.go_on(guest)
        state, path = dumped(guest)
        assert state == "running" and path[-1] in {each[-1] for each in POSSIBLE_STACKS}
        with recorder("--qmp", guest.qmp) as call:
            call.file.wait_for(until=has_run_in_phases)
            debugger.interrupt()
            debugger.run_to([breakpoint_in(kernel)])
        assert f"Using engine {'monitor' if has_old_pc(name) else 'direct'}" in call.result.stderr
        assert ("PC lags" in call.result.stderr) == has_old_pc(name)
        assert guest.status == "debug"


@pytest.mark.parametrize(
    ("name", "source"),
    [
        *((name, "phases.c") for name in ("aarch64", "arm", "riscv32")),
        ("riscv64-flat", "user.c"),
        *(slow(f"{name}-flat", "user.c") for name in ("aarch64", "arm", "riscv32")),
        *(slow(name, "phases.c") for name in ("cortex-m", "riscv64", *OTHER_PORTS)),
    ],
)
def test_the_registers_without_the_stub_are_those_that_it_gives(name, source):
    def agreed_state():
        guest.monitor.execute("stop")
        with closing(QemuGuest(Target(qmp=Address(str(guest.qmp))))) as opened:
            ours = [state for _, state in opened.stubless().read()]
            assert ours == [state for _, state in opened.vm.read_registers()]
        guest.monitor.execute("cont")
        return ours[0]

    arguments = ("-S", *(() if name == "cortex-m" else ("-smp", 2)))
    with port_guest(name, port_kernel(name, source), *arguments, ready=None, gdb=True) as guest:
        agreed_state()  # At reset.
        if source == "user.c":
            wait_until(lambda: agreed_state().privilege is Privilege.USER, "user mode")
        else:
            guest.wait_for("running")
            agreed_state()


@pytest.mark.parametrize("name", ["riscv64-flat", "riscv32-flat"])
def test_a_register_that_holds_the_reset_vector_is_not_taken_for_it(name):
    """The boot ROM puts its own address in t0, and the registers after that are still zeros."""
    kernel = port_kernel(name, "user.c")
    with (
        port_guest(name, kernel, "-S", ready=None, gdb=True) as guest,
        Debugger(guest.gdb) as debugger,
    ):
        debugger.attach()
        for pc in range(0x1004, 0x1018, 4):
            debugger.run_to([pc])
            with closing(QemuGuest(Target(qmp=Address(str(guest.qmp))))) as opened:
                ((_, state),) = opened.stubless().read()
            assert (state.pc, state.privilege) == (pc, Privilege.KERNEL)


def test_a_dump_is_unseen_where_the_threads_cannot_be_held():
    """Here another tracer has them. Yama and KVM have the same effect."""
    with debugged("x86_64") as (guest, kernel, debugger):
        debugger.go_on(guest)
        (vcpu,) = guest.monitor.execute("query-cpus-fast")
        with closing(TracedThread(guest.pid, vcpu["thread-id"])):
            state, path = dumped(guest)
        assert state == guest.status == "running" and path in POSSIBLE_STACKS
        debugger.interrupt()
        debugger.run_to([breakpoint_in(kernel)])


def test_engine_stop_is_refused_beside_a_debugger():
    with debugged("x86_64") as (guest, _, debugger):
        debugger.go_on(guest)
        assert "A debugger is using" in fails("record", "--qmp", guest.qmp, "--engine", "stop")
        debugger.interrupt()


def test_a_debugger_that_attaches_within_a_dumps_stop_finds_the_guest_stopped():
    with Guest("-kernel", phases_kernel(), gdb=True) as guest:
        with closing(QemuGuest(Target(qmp=Address(str(guest.qmp))))) as opened, opened.stopped():
            debugger = Debugger(guest.gdb).attach()
        with debugger:
            assert guest.status == "paused"


@pytest.mark.parametrize("engine", ["inside", "direct", "stop", slow("monitor")])
def test_a_debugger_that_comes_later_is_served_and_sampling_goes_on(engine):
    with Guest("-kernel", phases_kernel(), gdb=True) as guest:
        with recorder("--qmp", guest.qmp, "--engine", engine) as call:
            call.file.wait_for(samples=1)
            for _ in range(3):
                with Debugger(guest.gdb) as debugger:
                    debugger.attach().run_to([breakpoint_in(phases_kernel())])
                    debugger.go_on(guest)
                    debugger.interrupt()
                    debugger.detach()
            left_ns = recording().samples.time_ns[-1] + 1e9
            call.file.wait_for(until=lambda profile: profile.samples.time_ns[-1] > left_ns)
        assert guest.status == "running"
    assert ("while a debugger has" in call.result.stderr) == (engine == "stop")


def test_engine_stop_sees_a_debugger_wait_at_a_tcp_port():
    with Guest("-kernel", phases_kernel(), "-gdb", "tcp:127.0.0.1:0") as guest:
        devices = {each["label"]: each for each in guest.monitor.execute("query-chardev")}
        port = int(re.search(r":(\d+),", devices["gdb"]["filename"])[1])
        with recorder("--qmp", guest.qmp, "--engine", "stop") as call:
            call.file.wait_for(samples=1)
            with socket.create_connection(("127.0.0.1", port), timeout=60) as debugger:
                debugger.sendall(b"$qSupported#37")
                assert debugger.recv(1)


# One session: a breakpoint, steps, a stop in which nothing moves, and a longer run.
_SESSION = """
target remote {socket}
hbreak phase_ports
continue
stepi 3
set $before = $pc
shell sleep 0.02
maintenance flush register-cache
printf "still %d\\n", $pc == $before
continue
delete
hbreak phase_ports
ignore $bpnum 20
continue
delete
detach
shell sleep {rest}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "engine"),
    [*(("x86_64", each) for each in ENGINES), ("aarch64", "direct"), ("arm", "monitor")],
)
def test_a_hundred_sessions_of_gdb(name, engine, tmp_path):
    with debugged(name) as (guest, kernel, debugger):
        debugger.detach()
        debugger.__exit__()
        # Engine stop takes the stub back after half a second, so most sessions take it from that.
        rests = [0.5 + count / 200 if engine == "stop" else 0 for count in range(100)]
        script = tmp_path / "sessions"
        script.write_text("".join(_SESSION.format(socket=guest.gdb, rest=each) for each in rests))
        with recorder("--qmp", guest.qmp, "--engine", engine) as call:
            call.file.wait_for(samples=1)
            command = ["gdb-multiarch", "-nx", "-batch", "-x", script, kernel]
            gdb = subprocess.run(command, capture_output=True, text=True, timeout=900)
        assert gdb.returncode == 0 and guest.status == "running", gdb.stderr
    print(f"{recording().total} samples")
    assert not re.search(r"SIG|packet", gdb.stdout + gdb.stderr)
    assert len(re.findall(r"^Breakpoint \d+, ", gdb.stdout, flags=re.MULTILINE)) == 300
    assert gdb.stdout.count("still 1") == 100
