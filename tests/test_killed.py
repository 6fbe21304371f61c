"""SIGKILL of guestprof together with its watchdogs, which nothing of ours can outlive."""

import re
import socket
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from support.phases import assert_makes_progress, phases_kernel
from support.ports import port_guest, port_kernel
from support.product import record, run, sampler_of, wait_for_samples
from support.qemu import Guest, wait_until

from guestprof.host.children import is_alive


def kill_tree(recorder):
    """Suspend them all first, so that no watchdog sees another process die."""
    family = [psutil.Process(recorder.pid)]
    family += family[0].children(recursive=True)
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                end(process)
    wait_until(lambda: not any(map(is_alive, family)), "the processes to end")


@pytest.mark.parametrize("flags", [(), ("--engine", "monitor")])
def test_the_other_engines_never_change_the_run_state(flags, start):
    log = Path("changes").absolute()
    with Guest("-kernel", phases_kernel(), "-trace", "runstate_set", "-D", log) as guest:
        before = log.read_text()
        recorder = start("record", "--qmp", guest.qmp, "-r", 5000, *flags)
        wait_for_samples()
        kill_tree(recorder)
        assert "running" in before and log.read_text() == before
        assert_makes_progress(guest)


def test_without_stacks_engine_monitor_comes_before_stop_on_arm():
    with port_guest("aarch64", port_kernel("aarch64")) as guest:
        told = record(guest, "--no-stacks", "--debug", samples=1)
        assert "in order: direct, monitor, stop" in told
        assert "Using engine monitor" in record(guest, "--engine", "monitor", samples=1)


def test_the_next_run_says_how_to_resume_a_guest_that_engine_stop_left_paused(start):
    def is_caught_in_a_stop():
        sampler.suspend()
        wait_until(lambda: sampler.status() == psutil.STATUS_STOPPED, "the sampler to stop")
        # By the third answer, QEMU has also read any request to resume that was on its way.
        if {guest.status for _ in range(3)} == {"paused"}:
            return True
        sampler.resume()
        return False

    with Guest("-kernel", phases_kernel()) as guest:
        recorder = start("record", "--qmp", guest.qmp, "--engine", "stop", "-r", 50_000)
        wait_for_samples()
        sampler = sampler_of(recorder)
        wait_until(is_caught_in_a_stop, "a stop")
        kill_tree(recorder)
        told = run("record", "--qmp", guest.qmp, "-d", 0.2, "-o", "next", status=1).stderr
        assert guest.status == "paused"
        commands, path = re.search(r"echo '(.*)' \| socat - UNIX:(\S+)", told).groups()
        with closing(socket.socket(socket.AF_UNIX)) as connection:
            connection.connect(path)
            connection.sendall(commands.encode())
            assert_makes_progress(guest)
