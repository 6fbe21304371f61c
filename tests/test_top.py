"""The live table, on a real terminal and off one."""

import os
import re
import shlex
import signal
import subprocess
import time
import tracemalloc
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import forked
from support.product import GUESTPROF, cases_guest, cases_kernel, fails, qemu_command, run
from support.qemu import QEMU, wait_until
from support.terminal import Tmux

from guestprof.analysis.live import LiveCounts, VcpuShares
from guestprof.arch import cpu_named
from guestprof.capture.policy import CapturePolicy
from guestprof.locate.catalog import Catalog
from guestprof.machine import CpuState, Privilege, Snapshot
from guestprof.output.live import vcpu_lines
from guestprof.profile.model import Ending, Frame, Location
from guestprof.record import collector
from guestprof.record.feedback import PolicyFeedback

STATE = "(stty -g; grep flags /proc/self/fdinfo/0)"
FIRST_ROW = r"Function.*\n.*%  (\S+)"


class Terminal(Tmux):
    def top(self, *arguments):
        """Runs it between two looks at the terminal's state."""
        command = shlex.join([*GUESTPROF, "top", "--interval", "0.1", *map(str, arguments)])
        lines = f"{STATE} >before", command, "status=$?", f"{STATE} >after", 'echo "result $status"'
        Path("run.sh").write_text("\n".join(["trap : INT", *lines, ""]))
        self.enter("sh run.sh")

    def resize(self, columns, lines):
        self._tmux("resize-window", "-x", str(columns), "-y", str(lines))

    @property
    def is_as_usual(self):
        flags = self._tmux("display", "-p", "#{alternate_on}#{cursor_flag}#{wrap_flag}")
        return flags.strip() == "011"

    @property
    def samples(self):
        return int(self.wait_for(r"([\d,]+) samples in")[1].replace(",", ""))

    def assert_ends_with(self, status):
        assert self.wait_for(r"result (\d+)")[1] == str(status)
        assert Path("after").read_text() == Path("before").read_text() and self.is_as_usual


@pytest.fixture
def terminal():
    terminal = Terminal(80, 24)
    yield terminal
    terminal.close()


def test_the_table_and_its_keys(terminal):
    with cases_guest("last-call", "-smp", 2) as guest:
        terminal.top("--qmp", guest.qmp)
        terminal.wait_for(r"0 +0.0% +100.0% +0.0%\s+1 +0.0% +0.0% +100.0%")
        assert terminal.wait_for(FIRST_ROW)[1] == "never_returns"
        assert re.search(r" 0 +0.0% +[\d,]+ 100.0%  kernel_main", terminal.text)
        assert "50.0% idle (left out)" in terminal.text and not terminal.is_as_usual

        terminal.keys("p")
        terminal.wait_for("The table is paused")
        paused_at = terminal.samples
        time.sleep(0.5)
        assert terminal.samples == paused_at and guest.status == "running"
        terminal.keys("p", "a")
        terminal.wait_for("samples in all")
        wait_until(lambda: terminal.samples > paused_at + 1000, "more samples")

        guest.monitor.execute("stop")
        terminal.wait_for("The guest is paused")
        terminal.keys("r")
        terminal.wait_for("No samples yet")
        guest.monitor.execute("cont")
        terminal.wait_for("never_returns")

        terminal.resize(30, 5)
        terminal.wait_for(r"\A.*samples.*\n(.*\n){3}q quit.*\n\Z")
        terminal.resize(80, 24)
        terminal.wait_for("never_returns")
        terminal.keys("Up", "F3", "x", "q")  # The first two end in A and R, which are keys of ours.
        terminal.assert_ends_with(0)
        assert "never_returns" in terminal.text and guest.status == "running"
    assert not Path("guestprof.data").exists()


def test_sorting_and_a_launched_guests_console(terminal):
    # The guest writes to QEMU's standard output, and its firmware to standard error.
    noise = (
        "-chardev",
        "file,id=log,path=/dev/stderr",
        "-device",
        "isa-debugcon,iobase=0x402,chardev=log",
    )
    kernel = "-kernel", cases_kernel(), "-append", "twins"
    terminal.top("--", QEMU, "-nic", "none", "-nographic", *kernel, *noise, "-pidfile", "pid")
    terminal.wait_for("both_twins")
    assert "cases: running" not in terminal.text and "BIOS" not in terminal.text
    wait_until(lambda: terminal.wait_for(FIRST_ROW)[1] in ("twin", "both_twins"), "the leaves")
    terminal.keys("s")
    terminal.wait_for("s sort by self")
    wait_until(lambda: re.search(r"Function.*\n(.*\n){,2}.*kernel_main", terminal.text), "callers")
    terminal.keys("C-c")
    terminal.assert_ends_with(0)
    assert not Path("pid").exists()


def test_user_mode_a_wrong_file_and_the_guests_end(terminal):
    with cases_guest("user") as guest:
        terminal.top("--qmp", guest.qmp, "-e", f"{cases_kernel()}@0x1000")
        terminal.wait_for(r"0 +100.0% +0.0% +0.0%")
        terminal.wait_for(r"100.0%  \[user\]")
        terminal.wait_for("does not match")
    terminal.assert_ends_with(0)
    assert "The guest has ended." in terminal.text


def test_ctrl_z_and_sigterm_give_the_terminal_back(terminal):
    with cases_guest("last-call") as guest:
        terminal.enter(shlex.join([*GUESTPROF, "top", "--qmp", str(guest.qmp)]))
        terminal.wait_for("never_returns")
        terminal.keys("C-z")
        terminal.wait_for("Stopped")
        assert terminal.is_as_usual and guest.status == "running"
        terminal.enter("jobs -p >pid; fg; echo status $?")
        terminal.wait_for("q quit")
        terminal.keys("p")
        terminal.wait_for("The table is paused")
        os.kill(int(Path("pid").read_text()), signal.SIGTERM)
        terminal.wait_for("status 0")
        assert terminal.is_as_usual and guest.status == "running"


def test_closing_the_terminal_ends_it_and_its_qemu():
    with closing(Terminal(80, 24)) as terminal:
        terminal.top("--", *qemu_command("last-call", "-pidfile", "pid"))
        terminal.wait_for("never_returns")
    wait_until(lambda: not Path("pid").exists(), "QEMU to end")


def test_an_error_reaches_the_terminal(terminal):
    terminal.top("--", QEMU, "-no-such-flag")
    terminal.assert_ends_with(1)
    assert re.search("invalid option.*error: ", terminal.text, re.DOTALL)


def test_without_a_terminal_it_prints_one_table_after_another():
    with cases_guest("last-call") as guest:
        flags = ["top", "--pid", str(guest.pid), "--interval", "0.1", "-n", "1"]
        heading = "vCPU    User  Kernel    Idle"
        with forked.Call(flags) as top:
            wait_until(lambda: top.stdout.count(heading) >= 2, "two tables")
            top.interrupt()
            assert top.wait(timeout=60).returncode == 0
        shown = run(*flags, "-d", 0.3).stdout
    assert heading in shown and "\x1b" not in shown
    assert "never_returns" in shown and "kernel_main" not in shown
    assert "Say which guest" in fails("top", status=2)


def test_a_closed_pipe_ends_it_and_warnings_do_not_wait_for_that(start):
    with cases_guest("last-call") as guest:
        flags = "--interval", 0.1, "-e", f"{cases_kernel()}@0x100"
        top = start("top", "--qmp", guest.qmp, *flags, stdout=subprocess.PIPE)
        wait_until(lambda: "does not match" in Path("log").read_text(), "the warning")
        top.stdout.close()
        assert top.wait(timeout=60) == 0 and guest.status == "running"


def test_old_samples_leave_the_recent_view_and_recursion_counts_once():
    counts = LiveCounts()
    main, early, late = (
        counts.add_location(Location(0, False, None, None, (Frame(name),)))
        for name in ("main", "early", "late")
    )
    for second in range(100):
        stack = [early if second < 50 else late, main, main]
        counts.add_sample(second * 10**9, 0, 0, False, 0, counts.add_stack(stack, Ending.WHOLE))

    def rows(everything):
        return {row.name: (row.own, row.total) for row in counts.view(everything).functions}

    assert rows(True) == {"main": (0, 100), "early": (50, 50), "late": (50, 50)}
    assert rows(False) == {"main": (0, 11), "late": (11, 11)}


def test_an_idle_loop_counts_as_idle_but_a_handler_that_interrupted_it_does_not():
    counts = LiveCounts(idle_functions=["sched.*"])

    def add(*places):
        locations = [
            counts.add_location(Location(0, is_return, None, None, tuple(map(Frame, names))))
            for is_return, *names in places
        ]
        counts.add_sample(0, 0, 0, False, 0, counts.add_stack(locations, Ending.WHOLE))

    add((False, "scheduler"), (True, "main"))
    add((False, "acquire"), (True, "scheduler", "main"))
    add((False, "timer"), (False, "scheduler"), (True, "main"))
    add((False, "reschedule"), (True, "main"))
    view = counts.view(everything=True)
    assert view.vcpus == [VcpuShares(user=0, kernel=2, idle=2)]
    assert {row.name for row in view.functions if row.own} == {"timer", "reschedule"}


def test_top_takes_an_idle_function():
    with cases_guest("last-call") as guest:
        shown = run("top", "--qmp", guest.qmp, "-d", 1, "--idle-function", "never_returns").stdout
    assert "Every vCPU is idle." in shown


def test_memory_is_flat_over_hours_of_ever_new_addresses(monkeypatch):
    monkeypatch.setattr("guestprof.record.locations._MOST_REMEMBERED", 500)
    monkeypatch.setattr("guestprof.record.locations._CODE_KEPT_OTHERWISE", 500)
    monkeypatch.setattr("guestprof.locate.code._MOST_REMEMBERED", 500)
    counts = LiveCounts()
    guest = SimpleNamespace(cpu=cpu_named("x86_64"), read=lambda *_: b"")
    feedback = PolicyFeedback(CapturePolicy(), lambda _: None)
    collecting = collector.Collector(guest, [], Catalog([], None, ()), feedback, counts, print)

    def peak_of(seconds):
        tracemalloc.reset_peak()
        for second in seconds:
            state = CpuState(second << 12, 0, (), 64, Privilege.USER, False, None)
            collecting.add([Snapshot(second * 10**9, 0, state, True, b"\x90" * 256, None)])
        return tracemalloc.get_traced_memory()[1]

    tracemalloc.start()
    try:
        first_hour, later = peak_of(range(3600)), peak_of(range(3600, 4 * 3600))
    finally:
        tracemalloc.stop()
    assert later < 1.5 * first_hour and counts.view(True).vcpus[0].user == 4 * 3600


def test_many_vcpus_fit_and_none_is_dropped():
    lines = vcpu_lines([VcpuShares(0, 1, 0)] * 63 + [VcpuShares(53, 0, 0)], 80, 6)
    assert len(lines) == 7 and max(map(len, lines)) <= 80
    assert lines[-1].endswith("rest   50.5%   49.5%    0.0%")
