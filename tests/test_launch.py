"""Starting QEMU for the user: wrappers, markers, and the console on a real terminal."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support.guests import has_leaves
from support.product import (
    GUESTPROF,
    cases_kernel,
    fails,
    own_shares,
    qemu_command,
    record_until,
    recording,
    run,
    script,
    wait_until_asleep,
)
from support.qemu import QEMU, Monitor, wait_until
from support.terminal import Tmux

from guestprof.demo.build import compile_kernel
from guestprof.errors import GuestprofError
from guestprof.vmm.qemu.launch import Launch

MARKERS = ("--start-on", "prompt>", "--send", "work until finished", "--stop-on", "finished")
HAS_BOOTED = has_leaves("never_returns")


def brief_kernel():
    Path("brief.c").write_text("""
        #include "platform.h"
        __attribute__((noinline)) void brief_work(void) {
            for (volatile int i = 0; i < 20000000; i++) {}
        }
        void kernel_main(const char *line) {
            brief_work();
            port_write(0xf4, 0);
        }
    """)
    compile_kernel([Path("brief.c").absolute()], Path("brief").absolute(), [])
    return "brief"


def test_the_kernel_flag_is_the_default_file_and_qemu_ends_with_us():
    told = record_until("--", *qemu_command("last-call", "-pidfile", "pid"), until=HAS_BOOTED)
    assert own_shares()["never_returns"]
    assert told.endswith("Next: guestprof report\n") and "signal" not in told
    assert not Path("pid").exists()


@pytest.mark.parametrize("kind", ["script", "make", "background", "daemonize"])
def test_a_wrapper_that_calls_qemu_by_name(kind):
    Path("build").mkdir()
    shutil.copy(cases_kernel(), "build/my kernel")
    qemu = f"{QEMU} -nic none -display none -kernel 'my kernel' -append last-call"
    Path("Makefile").write_text(f"run:\n\t{QEMU} --version\n\tcd build && {qemu}\n")
    command = {
        "script": lambda: [script(f"{QEMU} -accel help", "cd build", qemu, "touch ../cleaned")],
        "make": lambda: ["make", "run"],
        "background": lambda: [script("cd build", f"{qemu} &")],
        "daemonize": lambda: [script("cd build", f"{qemu} -daemonize")],
    }[kind]()
    assert "Using engine inside" in record_until("--", *command, until=HAS_BOOTED)
    assert own_shares()["never_returns"]
    assert Path("cleaned").exists() == (kind == "script")


def test_a_wrapper_that_is_cut_short_is_reported():
    qemu = shlex.join(qemu_command("last-call"))
    assert "Only that guest" in run("record", "-d", 0.2, "--", script(qemu, qemu)).stderr


def test_a_wrapper_that_clears_the_environment():
    qemu = shlex.join(["env", "-i", shutil.which(QEMU), *qemu_command("last-call")[1:]])
    assert "cleared environment" in fails("record", "--", script(qemu))
    record_until("--", script(f"{qemu} -qmp unix:own,server=on,wait=off"), until=HAS_BOOTED)
    assert own_shares()["never_returns"]


def test_a_wrapper_that_starts_qemu_as_another_user(monkeypatch):
    def deny(process):
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "cwd", deny)
    qemu = shlex.join(["env", "-i", shutil.which(QEMU), *qemu_command("last-call")[1:]])
    launch, deadline = (
        Launch([script(qemu)], keep_running=False, stdin=None, stdout=None),
        time.monotonic() + 60,
    )
    try:
        with pytest.raises(GuestprofError, match=r"another user.*sudo"):
            launch.wait_for_target(lambda: time.monotonic() > deadline)
    finally:
        launch.end()


def test_a_qemu_that_renames_its_process_is_still_found():
    command = qemu_command("last-call", "-name", "guest,process=my-os")
    assert "Using engine inside" in run("record", "-d", 0.2, "--", *command).stderr


def test_we_wait_while_qemu_waits_for_a_client_of_its_own(start):
    recorder = start("record", "--", *qemu_command("shell", "-serial", "unix:line,server=on"))
    wait_until(Path("line").exists, "QEMU's socket")
    recorder.terminate()
    assert recorder.wait(timeout=60) == 1
    assert "Interrupted before QEMU had started" in Path("log").read_text()


def test_commands_that_give_no_guest():
    assert "no program" in fails("record", "--", "no-such-program")
    assert "status 7 without starting QEMU" in fails("record", "--", script("exit 7"))
    for mistake in (["-no-such-flag"], ["-nic", "none", "-display", "none", "-kernel", "missing"]):
        assert "status 1 before QEMU could be sampled" in fails("record", "--", QEMU, *mistake)
    assert not Path("guestprof.data").exists()


@pytest.mark.parametrize("engine", ["inside", "direct", "stop"])
def test_the_guests_exit_ends_the_recording(engine):
    command = qemu_command("exit", "-device", "isa-debug-exit,iobase=0xf4")
    run("record", "--engine", engine, "--", *command)
    assert recording().recording.ended_by == "guest exit"
    assert "_start;kernel_main;commanded_work;spin " in run("export").stdout


def test_a_launched_guest_is_recorded_from_its_first_instruction():
    # This guest is gone in less time than any sampler needs to get ready.
    command = qemu_command("brief", "-device", "isa-debug-exit,iobase=0xf4", "-serial", "stdio")
    command[command.index("-kernel") + 1] = brief_kernel()
    run("record", "-r", 2000, "--", *command)
    assert own_shares()["[firmware]"] and own_shares()["brief_work"]


def test_nothing_before_the_marker_is_recorded():
    command = qemu_command("last-call", "-serial", "stdio")
    record_until("-r", 2000, "--start-on", "running", "--", *command, until=HAS_BOOTED)
    assert "[firmware]" not in own_shares("--idle")


def test_a_launched_guest_that_the_user_paused_is_left_paused():
    assert "left paused" in fails("record", "-d", 0.2, "--", *qemu_command("shell", "-S"))


def own_monitor():
    return ("-qmp", "unix:own,server=on,wait=off")


# SIGTERM ends a build, so there would be no guest.
@pytest.mark.parametrize(
    ("number", "moment"),
    [
        *((signal.SIGKILL, moment) for moment in ("build", "claim", "socket")),
        *((signal.SIGTERM, moment) for moment in ("claim", "socket")),
    ],
)
def test_keep_running_never_leaves_the_guest_waiting(moment, number, start, private_place):
    qemu = shlex.join(qemu_command("shell", *own_monitor(), "-pidfile", "pid"))
    wrapper = script("touch building", "while [ ! -e built ]; do sleep 0.02; done", qemu)
    recorder = start("record", "--keep-running", "--", wrapper)
    wait_until(Path("building").exists, "the build")
    if moment != "build":
        Path("built").touch()
        name = "pid" if moment == "claim" else "qmp"
        wait_until(lambda: name in os.listdir(next(private_place.glob("guestprof-*"))), name)
    recorder.send_signal(number)
    recorder.wait(timeout=60)
    Path("built").touch()
    with closing(Monitor("own")) as monitor:
        wait_until(lambda: monitor.execute("query-status")["running"], "the guest to run")
    os.kill(int(Path("pid").read_text()), signal.SIGKILL)


def test_the_watchdog_starts_the_guest_only_when_the_sampler_has_let_go():
    launch = Launch(
        qemu_command("shell", *own_monitor()),
        keep_running=True,
        stdin=subprocess.DEVNULL,
        stdout=None,
    )
    deadline = time.monotonic() + 60
    try:
        launch.wait_for_target(lambda: time.monotonic() > deadline)
        with closing(Monitor(launch.socket)) as sampler:
            launch.leave_running()
            time.sleep(0.5)
            assert not sampler.execute("query-status")["running"]
        with closing(Monitor("own")) as monitor:
            wait_until(lambda: monitor.execute("query-status")["running"], "the guest to run")
    finally:
        launch.qemu.kill()


def test_a_daemon_is_ended_even_if_no_engine_could_attach():
    command = qemu_command("shell", "-daemonize", "-pidfile", "pid", "-gdb", "null")
    assert "Engine stop cannot" in fails("record", "--engine", "stop", "--", *command)
    assert not Path("pid").exists()


def test_keep_running_leaves_a_guest_that_can_be_recorded_again(start, private_place):
    command = qemu_command("shell", "-serial", "stdio", "-pidfile", "pid")
    recorder = start("record", "--keep-running", "--start-on", "prompt>", "-d", 0.3, "--", *command)
    assert recorder.wait(timeout=60) == 0
    qemu = psutil.Process(int(Path("pid").read_text()))
    try:
        assert f"--pid {qemu.pid}" in Path("log").read_text()
        record_until("--pid", qemu.pid)
        assert "shell" in run("export").stdout
        (folder,) = private_place.glob("guestprof-*")
        assert folder.stat().st_mode & 0o077 == 0
    finally:
        qemu.kill()


def test_markers_bracket_the_work_that_is_typed():
    shown = run("record", *MARKERS, "--", *qemu_command("shell", "-serial", "stdio")).stdout
    assert "prompt> work until finished\nfinished\n" in shown
    assert recording().recording.ended_by == "marker"
    assert own_shares()["spin"] > 0.7 and "[firmware]" not in own_shares("--idle")


def test_a_marker_that_never_comes_is_reported():
    command = qemu_command("exit", "-device", "isa-debug-exit,iobase=0xf4", "-serial", "stdio")
    told = fails("record", "--start-on", "login:", "--", *command)
    assert "never showed 'login:' before the guest ended" in told
    assert "'cases: running'" in told and "standard output" not in told
    assert "never showed 'DONE'" in run("record", "--stop-on", "DONE", "--", *command).stderr


def test_a_marker_need_not_be_utf8():
    text = os.fsdecode(b"caf\xe9")
    markers = ("--start-on", "prompt>", "--send", f"work {text}", "--stop-on", f"{text}\nfinished")
    run("record", *markers, "--", *qemu_command("shell", "-serial", "stdio"), text=False)
    assert recording().recording.ended_by == "marker"


def test_a_marker_needs_a_console_to_watch():
    assert "-serial stdio" in fails("record", "--start-on", "prompt>", "--", *qemu_command("shell"))


class Terminal(Tmux):
    def record(self, *arguments):
        """Runs it between two looks at the terminal's state."""
        state = "(stty -g; grep flags /proc/self/fdinfo/0)"
        command = shlex.join([*GUESTPROF, "record", *map(str, arguments)])
        script(
            "trap : INT",
            f"{state} >before",
            command,
            "status=$?",
            f"{state} >after",
            'echo "status $status"',
        )
        self.enter("./run.sh")

    def modes(self):
        device = self._tmux("display-message", "-p", "#{pane_tty}").strip()
        return subprocess.check_output(["stty", "-a", "-F", device], text=True, timeout=30).split()

    def assert_ends_well(self):
        assert self.wait_for(r"status (\d+)")[1] == "0"
        assert Path("after").read_text() == Path("before").read_text()
        assert recording().total


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    terminal.close()


def nographic():
    return [QEMU, "-nic", "none", "-nographic", "-kernel", cases_kernel(), "-append", "shell"]


@pytest.mark.parametrize(
    "watching", [(), ("--start-on", "prompt>"), ("--start-on", "prompt>", "--send", "hi")]
)
def test_nographic_keys_work_as_without_us(watching, terminal):
    terminal.record(*watching, "--", *nographic())
    terminal.wait_for("Ctrl-C belongs to the guest.*Ctrl-A x")
    terminal.wait_for("finished" if "--send" in watching else "prompt> ")
    terminal.keys("typed")
    terminal.wait_for("typed")
    terminal.wait_for("Ctrl-C belongs to the guest")  # The firmware has not wiped it.
    terminal.keys("C-c")
    terminal.wait_for("the guest got ctrl-c")
    terminal.keys("C-a", "c")
    terminal.wait_for(r"\(qemu\)")
    terminal.enter("info status")
    terminal.wait_for("VM status: running")
    terminal.keys("C-a", "x")
    terminal.assert_ends_well()


def test_the_kill_command_that_we_suggest_ends_the_recording(terminal):
    terminal.record("--", *nographic())
    pid = int(terminal.wait_for(r"`kill (\d+)`")[1])
    terminal.wait_for("prompt>")
    os.kill(pid, 15)
    terminal.assert_ends_well()


@pytest.mark.parametrize("console", ["stdio", "null"])
def test_ctrl_c_ends_the_recording_where_it_would_end_qemu(console, terminal):
    terminal.record("--", *qemu_command("shell", "-serial", console))
    terminal.wait_for("Ctrl-C ends the recording")
    terminal.wait_for("Found cases")
    if console == "null":
        terminal.wait_for(r"Recording: [\d.]+ s, [\d,]+ samples")
    terminal.keys("C-c")
    terminal.assert_ends_well()
    assert recording().recording.ended_by == "interrupt"


def test_keep_running_leaves_the_console_with_the_guest(terminal):
    terminal.record("--keep-running", "-d", 0.5, "--", *nographic())
    terminal.wait_for("until QEMU exits")
    assert recording().recording.ended_by == "duration"
    terminal.keys("C-c")
    terminal.wait_for("the guest got ctrl-c")
    terminal.keys("C-a", "x")
    terminal.assert_ends_well()


def test_keep_running_says_what_ctrl_c_would_do_and_can_itself_be_ended(terminal):
    command = qemu_command("shell", "-serial", "stdio", "-pidfile", "pid")
    terminal.record("--keep-running", "--", *command)
    pid = int(terminal.wait_for(r"Ctrl-C ends QEMU.*`kill (\d+)`")[1])
    terminal.wait_for("Found cases")
    os.kill(pid, signal.SIGTERM)
    terminal.wait_for("until QEMU exits")
    wait_until_asleep(pid)
    os.kill(pid, signal.SIGTERM)
    assert terminal.wait_for(r"status (\d+)")[1] == "0"
    os.kill(int(Path("pid").read_text()), signal.SIGKILL)


@pytest.mark.parametrize("typing", [(), ("--start-on", "prompt>", "--send", "hi")])
def test_keys_reach_the_guest_again_after_ctrl_z(typing, terminal):
    command = qemu_command("shell", "-serial", "stdio")
    terminal.enter(shlex.join([*GUESTPROF, "record", *typing, "--", *command]))
    terminal.wait_for("Found cases")
    terminal.keys("C-z")
    terminal.wait_for("Stopped")
    terminal.enter("fg")
    wait_until(lambda: "-iexten" in terminal.modes(), "raw mode")
    terminal.enter("work")
    terminal.wait_for(r"(?s)\$ fg.*finished")
    terminal.keys("C-c")
    terminal.wait_for("ended by interrupt")
