"""The stacks of guests that are stuck, and that they are left as they were."""

import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest
from support.guests import SOURCES, UNWIND_FLAGS, build
from support.ports import CPUS, PORTS, port_guest, port_kernel
from support.product import GUESTPROF, cases_guest, cases_kernel, fails, run
from support.qemu import HEADLESS, QEMU, Guest, wait_until

from guestprof.analysis.dump import Dump, VcpuDump
from guestprof.analysis.dumped_stack import StackFrame, VcpuStack
from guestprof.errors import UnavailableError
from guestprof.machine import CpuState, Privilege
from guestprof.ops import dump as operation
from guestprof.ops.sessions import Observer
from guestprof.ops.targets import TargetOptions
from guestprof.output.dump_text import dump_text
from guestprof.profile.model import Ending, Frame

MAIN = ["_start", "kernel_main"]
DEADLOCK = ["deadlock", "wait_for_lock"]
STACKS = {
    "deep": [*MAIN, *["descend"] * 101, *DEADLOCK],
    "stacks": [
        *(*MAIN, "call_on_stack", "on_second_stack", "call_on_stack", "on_third_stack"),
        *("call_on_stack", *DEADLOCK),
    ],
}
PANICS = ("-device", "pvpanic", "-action", "panic=pause")


def kernel():
    return build("hangs.c", flags=UNWIND_FLAGS["eh-frame"])


def stuck(case, *arguments):
    arguments = "-kernel", kernel(), "-append", case, *arguments
    return Guest(*arguments, ready=None if "-S" in arguments else "stuck\n", gdb=True)


def line_of(comment):
    return (SOURCES / "hangs.c").read_text().partition(f"/* {comment} */")[0].count("\n") + 1


def dump(*arguments):
    return json.loads(run("dump", "--json", *arguments).stdout)


def path_of(vcpu):
    return [frame["function"] for frame in reversed(vcpu["frames"])]


@pytest.mark.parametrize("way", ["qmp", "gdb", "pid"])
def test_a_running_guest_has_lines_and_inlined_frames_and_runs_on(way):
    with stuck("deadlock", "-smp", 2) as guest:
        shown = dump(f"--{way}", getattr(guest, way))
        assert shown["state"] == guest.status == "running"
    busy, parked = shown["vcpus"]
    assert path_of(busy) == [*MAIN, *DEADLOCK] and busy["ending"] == "whole"
    assert [(Path(f["file"]).name, f["line"], f["inlined"]) for f in busy["frames"][:3]] == [
        ("hangs.c", line_of("waits"), True),
        ("hangs.c", line_of("inlines"), False),
        ("hangs.c", line_of("calls"), False),
    ]
    assert re.fullmatch("0x[0-9a-f]+", busy["pc"]) and busy["frames"][0]["address"] == busy["pc"]
    assert path_of(parked) == ["[firmware]"] and parked["halted"]
    assert not os.listdir()


@pytest.mark.parametrize("way", ["qmp", "gdb"])
@pytest.mark.parametrize(
    ("state", "case", "arguments", "path"),
    [
        ("paused", "halt", (), [*MAIN, "halt"]),
        ("prelaunch", "halt", ("-S",), ["[firmware]"]),
        ("guest-panicked", "panic", PANICS, [*MAIN, "panic"]),
        ("shutdown", "triple-fault", ("-no-reboot", "-no-shutdown"), [*MAIN, "triple_fault"]),
    ],
)
def test_a_stopped_guest_is_left_as_it_was(state, case, arguments, path, way):
    with stuck(case, *arguments) as guest:
        if state == "paused":
            wait_until(lambda: "HLT=1" in guest.monitor.human("info registers"), "the halt")
            guest.monitor.execute("stop")
        wait_until(lambda: guest.status == state, state)
        registers = guest.monitor.human("info registers")
        shown = dump(f"--{way}", getattr(guest, way))
        assert shown["state"] == guest.status == state
        assert guest.monitor.human("info registers") == registers
    frames = shown["vcpus"][0]["frames"]
    assert [frame["function"] for frame in reversed(frames) if not frame["inlined"]] == path
    assert state != "shutdown" or frames[0]["line"] == line_of("faults")


@pytest.mark.parametrize("case", STACKS)
@pytest.mark.parametrize("memory", ["process", "qmp", "gdb"])
def test_deep_stacks_and_second_stacks_are_whole_at_the_first_try(memory, case, monkeypatch):
    def out_of_sight(_):
        raise UnavailableError("QEMU is on another machine.")

    if memory != "process":
        monkeypatch.setattr("guestprof.vmm.qemu.guest.open_process", out_of_sight)
    with stuck(case) as guest:
        way = "gdb" if memory == "gdb" else "qmp"
        target = TargetOptions(**{way: str(getattr(guest, way))})
        result = operation.dump(operation.DumpOptions(target=target), Observer())
        wait_until(lambda: guest.status == "running", "the guest to run")
    (stack,) = result.dump.vcpus[0].stacks
    assert [frame.source.function for frame in reversed(stack.frames)] == STACKS[case]
    assert stack.ending is Ending.WHOLE


def test_the_text_folds_recursion_and_says_that_nothing_moved():
    with stuck("deep") as guest:
        shown = run("dump", "--qmp", guest.qmp, "--repeat", 3, "--interval", 0.02).stdout
        guest.monitor.execute("stop")
        paused = run("dump", "--qmp", guest.qmp, "--repeat", 2, "--interval", 0.02).stdout
    inlined = rf"^= 0x\w+  wait_for_lock at \S*hangs.c:{line_of('waits')} \(inlined\)$"
    assert re.search(inlined, shown, re.MULTILINE)
    assert "the frame above, 99 more times" in shown
    assert "In wait_for_lock in all 3 dumps" in shown
    assert "nothing could move" in paused and "=" not in paused and "in all" not in paused


def test_repeat_finds_the_function_that_a_livelock_never_leaves():
    with stuck("livelock") as guest:
        shown = dump("--qmp", guest.qmp, "--repeat", 40, "--interval", 0.02)
    (vcpu,) = shown["vcpus"]
    found = [frame["motion"] for frame in reversed(vcpu["frames"])]
    assert path_of(vcpu)[:3] == [*MAIN, "livelock"]
    assert found[:3] == ["still", "still", "within"] and set(found[3:]) <= {"moved"}
    assert vcpu["registers_changed"] and len(vcpu["earlier"]) == 39


def test_a_broken_stack_is_marked_and_a_wrong_file_gives_no_names():
    with cases_guest("chain-device") as guest:
        assert run("dump", "--qmp", guest.qmp).stdout.endswith("  [truncated]\n")
    with stuck("deadlock") as guest:
        shown = dump("--qmp", guest.qmp, "-e", cases_kernel())
    assert set(path_of(shown["vcpus"][0])) <= {"[unknown]", "_start"}
    assert "does not match" in shown["warnings"][0]


def test_a_launched_guest_is_dumped_at_a_marker_or_when_it_panics():
    command = QEMU, *HEADLESS, "-serial", "stdio", "-kernel", kernel(), "-append"
    shown = dump("--start-on", "stuck", "--after", 0.1, "--", *command, "deadlock")
    assert path_of(shown["vcpus"][0])[:3] == [*MAIN, "deadlock"]
    assert dump("--after", 1000, "--", *command, "panic", *PANICS)["state"] == "guest-panicked"
    message = fails("dump", "--after", 1000, "--", *command, "triple-fault", "-no-reboot")
    assert "-no-shutdown" in message or "before QEMU could be sampled" in message


@pytest.mark.parametrize("way", ["qmp", "gdb"])
def test_no_signal_leaves_the_guest_paused(way):
    with stuck("deep") as guest:
        flat_out = "--repeat", "1000", "--interval", "0.001"
        command = [*GUESTPROF, "dump", f"--{way}", str(getattr(guest, way)), *flat_out]
        # A group in our own session, since Ctrl-Z does nothing to an orphaned one.
        with psutil.Popen(command, process_group=0) as dumping:
            try:
                for _ in range(5):
                    wait_until(lambda: guest.status == "paused", "a hold")
                    dumping.send_signal(signal.SIGTSTP)
                    wait_until(lambda: dumping.status() == psutil.STATUS_STOPPED, "Ctrl-Z")
                    wait_until(lambda: guest.status == "running", "the guest to run")
                    dumping.resume()
                wait_until(lambda: guest.status == "paused", "a hold")
            finally:
                dumping.kill()
        wait_until(lambda: guest.status == "running", "the guest to run")


@pytest.mark.parametrize("name", CPUS)
def test_every_cpu_running_and_paused(name):
    with port_guest(name, port_kernel(name)) as guest:
        for state in ("running", "paused"):
            shown = dump("--qmp", guest.qmp, "--repeat", 3, "--interval", 0.02)
            assert shown["state"] == guest.status == state
            assert path_of(shown["vcpus"][0])[:2] == MAIN
            guest.monitor.execute("stop")


def test_a_launched_guest_whose_registers_come_through_the_stub_runs_on():
    command = "qemu-system-aarch64", *HEADLESS, *PORTS["aarch64"].machine
    shown = dump("--after", 0.3, "--repeat", 3, "--", *command, "-kernel", port_kernel("aarch64"))
    assert shown["state"] == "running" and shown["vcpus"][0]["registers_changed"]


def stack_of(text):
    """From the root, as in `main@1 work@2 +inlined@2`. A truncated one starts with `...`."""
    ending = Ending.TRUNCATED if text.startswith("...") else Ending.WHOLE
    frames = []
    for word in reversed(text.removeprefix("...").split()):
        name, address = word.split("@")
        frames.append(StackFrame(int(address), True, name[0] == "+", Frame(name), None))
    return VcpuStack(CpuState(0, 0, (), 64, Privilege.KERNEL, False, None), frames, ending)


@pytest.mark.parametrize(
    ("earlier", "last", "expected"),
    [
        ("a@1 b@2", "a@1 b@2", "still still"),
        ("a@1 b@2 handler@7", "a@1 b@2", "still still"),
        ("a@1 b@2", "a@1 b@2 handler@7", "still still moved"),
        ("a@1 b@2 c@4", "a@1 b@3 c@4", "still within moved"),
        ("a@1 +b@1 +c@1", "a@2 +b@2 +d@2", "within within moved"),
        ("a@1 c@4", "b@2 c@4", "moved moved"),
        ("[user]@1", "[user]@2", "moved"),
        ("... b@2", "a@1 b@2", "unknown still"),
        ("a@1 b@2 c@3", "... b@2 c@4", "still within"),
        ("... b@2 c@3", "... a@1 b@2 d@3", "unknown still moved"),
        ("... stub@9", "a@1 b@2", "unknown unknown"),
        ("... r@2 b@3", "a@1 r@2 r@2 b@3", "unknown unknown unknown unknown"),
        ("... [unknown]@1", "... [unknown]@2", "unknown"),
    ],
)
def test_a_frame_stayed_only_if_its_callers_did(earlier, last, expected):
    assert VcpuDump([stack_of(earlier), stack_of(last)]).motions[::-1] == expected.split()


def test_the_commonest_stack_is_shown_and_compared_with_what_is_known_of_the_others():
    texts = "... wait@1 spin@2", "... wait@1 spin@3", "... wait@1 spin@2", "... timer_stub@9"
    shown = dump_text(Dump(["running"] * 4, [VcpuDump(list(map(stack_of, texts)))], []))
    assert "~ 0x2  spin\n= 0x1  wait\n  [truncated]\n" in shown
    assert "In spin in 3 of 4 dumps, and the others were truncated before it" in shown


def test_mutual_recursion_is_folded_and_names_stay_text():
    stack = stack_of("main@1 " + "even@2 odd@3 " * 50 + "\x1b[2J@4")
    shown = dump_text(Dump(["running"], [VcpuDump([stack])], []))
    assert "the 2 frames above, 49 more times" in shown and "main" in shown
    assert "\x1b" not in shown and len(shown.splitlines()) == 8
