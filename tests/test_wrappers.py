"""Commands that do more than start QEMU: how they find it, what they do next, and their status."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.guests import has_leaves
from support.product import (
    fails,
    qemu_command,
    record_until,
    recorder,
    recording,
    run,
    script,
)
from support.qemu import HEADLESS, QEMU, wait_until

from guestprof import api
from guestprof.vmm.qemu import loader_hook
from guestprof.vmm.qemu.loader_hook import build

HAS_BOOTED = has_leaves("never_returns")
EXIT_DEVICE = ("-device", "isa-debug-exit,iobase=0xf4")


def by_path(command):
    return shlex.join([shutil.which(QEMU), *command[1:]])


def exiting_guest():
    """Return the command of a guest that works, and then has QEMU exit with status 1."""
    return qemu_command("exit", *EXIT_DEVICE)


def codes():
    return [notice.code for notice in recording().recording.notices]


@pytest.mark.parametrize("machine", build.MACHINES)
def test_each_shipped_hook_was_built_from_the_present_source(machine):
    assert build.source_digest().encode() in loader_hook.library_for(machine).read_bytes()


def test_probes_are_passed_over_and_a_qemu_run_by_its_path_waits_for_us():
    wrapper = script(
        f"{QEMU} -audio-help",
        f"{QEMU} -no-such-flag",
        # This one gets as far as opening our sockets.
        shlex.join([QEMU, *HEADLESS, "-kernel", "missing"]),
        "cat /proc/self/maps > maps 2> complaints",
        by_path(qemu_command("last-call", "-pidfile", "pid")),
    )
    with recorder("--", wrapper) as call:
        call.file.wait_for(until=HAS_BOOTED)
        process = Path("/proc", Path("pid").read_text().strip())
        assert b"\0-S\0" in (process / "cmdline").read_bytes()
        assert b"GUESTPROF_SHIM" not in (process / "environ").read_bytes()
    assert "Using engine inside" in call.result.stderr
    assert "loader_hook" not in Path("maps").read_text() and not Path("complaints").read_text()


@pytest.mark.parametrize("has_hook", [True, False])
def test_the_qemu_that_cmake_finds_under_us_runs_afterwards(has_hook, monkeypatch):
    monkeypatch.setenv(loader_hook.OPT_OUT, "" if has_hook else "1")
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.13)
        project(guest NONE)
        find_program(QEMU {QEMU})
        add_custom_target(run ${{QEMU}} {" ".join(qemu_command("last-call")[1:])})
        add_custom_target(version ${{QEMU}} --version)
    """)
    record_until("--", script("cmake -B build . && make -C build run"))
    later = subprocess.check_output(["make", "-C", "build", "version"], text=True, timeout=60)
    assert "QEMU emulator version" in later
    if has_hook and loader_hook.is_reached_by_hook(shutil.which(QEMU)):
        assert f"={shutil.which(QEMU)}\n" in Path("build/CMakeCache.txt").read_text()


def test_a_stand_in_serves_a_wrapper_that_passes_on_only_its_path(monkeypatch):
    monkeypatch.setenv(loader_hook.OPT_OUT, "1")
    record_until("--", script(f'env -i PATH="$PATH" {shlex.join(qemu_command("last-call"))}'))


def test_a_script_under_qemus_name_is_diverted_only_once(monkeypatch):
    Path("bin").mkdir()
    script(f'exec {shutil.which(QEMU)} "$@"', name=f"bin/{QEMU}")
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    record_until("--", script(shlex.join(qemu_command("last-call"))))


@pytest.mark.parametrize("guest_exits", [True, False])
def test_a_wrapper_finishes_after_its_qemu_and_its_status_is_checked(guest_exits, start):
    qemu = shlex.join(exiting_guest() if guest_exits else qemu_command("last-call"))
    wrapper = script(qemu, "until [ -e go ]; do sleep 0.05; done", "touch finished", "exit 7")
    limit = () if guest_exits else ("-d", 0.3)
    process = start("record", "--check", *limit, "--", wrapper)
    wait_until(lambda: "Waiting for `./run.sh`" in Path("log").read_text(), "the notice")
    Path("go").touch()
    assert process.wait(timeout=60) == 7
    assert Path("finished").exists() and "command-failed" in codes()


def test_a_signal_ends_a_wrapper_that_never_finishes(start):
    process = start("record", "--check", "--", script(shlex.join(exiting_guest()), "sleep 1000"))
    wait_until(lambda: "Waiting for" in Path("log").read_text(), "the notice")
    process.terminate()
    assert process.wait(timeout=60) == 0
    assert "has been ended" in Path("log").read_text()
    assert recording().recording.ended_by == "guest exit"


def test_a_guest_that_exits_with_a_failure_gets_a_warning():
    told = run("record", "--", *exiting_guest()).stderr
    assert f"warning: `{QEMU}` ended with status 1." in told
    assert "paused" not in told


def test_check_is_content_with_a_guest_that_we_ended():
    record_until("--check", "--", *qemu_command("last-call"))
    assert "command-failed" not in codes()


def test_check_passes_on_the_status_of_a_build_that_fails():
    assert "without starting" in fails("record", "--check", "--", script("exit 9"), status=9)
    assert "SIGKILL" in fails("trace", "--check", "--", script("kill -9 $$"), status=137)
    with pytest.raises(api.CommandFailedError) as raised:
        api.record([script("exit 9")], check=True)
    assert raised.value.status == 9
