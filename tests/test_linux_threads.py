"""Debian's Linux, whose threads are found with no description typed, against its own /proc."""

import json
import re
import time

import pytest
from support.linux import READY, debian_kernel
from support.product import recorder, recording, report, run
from support.qemu import Guest, wait_until

from guestprof.shell.opening import open_shell
from guestprof.shell.where import parse_where

EACH_TASK = (
    "for t in /proc/[0-9]*/task/*; do echo task ${t##*/}; grep -h ctxt_sw $t/status; "
    "cat $t/comm $t/stack; done"
)


@pytest.fixture(scope="module")
def linux():
    kernel = debian_kernel()
    console = "-chardev", "socket,id=shell,path=shell,server=on,wait=off,logfile=log"
    second = "-serial", "chardev:shell", "-append", "console=ttyS1 quiet"
    with Guest(*kernel.arguments(), "-smp", 1, *console, *second, ready=None, inside=True) as guest:
        wait_until(lambda: READY in (guest.folder / "log").read_text(), "the shell", timeout=90)
        with open_shell(parse_where(f"serial:{guest.folder / 'shell'}")) as shell:
            yield guest, shell, ("--qmp", guest.qmp, "-e", kernel.vmlinux)


def tasks(shell):
    """Return each task's name, the functions of its stack and its counts of switches, by its id."""
    parts = re.split(r"(?m)^task (\d+)\n(vol.*\nnonvol.*)\n(.*)\n", shell.run(EACH_TASK).text)
    return {
        int(number): (name, re.findall(r"\] (\S+)\+0x", stack), switches)
        for number, switches, name, stack in zip(*(parts[n::4] for n in range(1, 5)), strict=True)
    }


def test_a_dump_has_the_tasks_and_the_stacks_that_proc_has(linux):
    _, shell, flags = linux
    shell.run("(sleep 1000 | cat) >/dev/null 2>&1 &")
    before = tasks(shell)
    told = json.loads(run("dump", "--threads", "--json", *flags).stdout)
    after = tasks(shell)
    threads = {each["id"]: each for each in told["threads"] if each["id"]}
    lasting = before.keys() & after.keys()
    assert lasting <= threads.keys() <= before.keys() | after.keys() and not told["warnings"]
    compared = 0
    for number in lasting:
        (name, stack, _), thread = after[number], threads[number]
        # /proc adds to the names of workers and kernel threads what does not fit the kernel's own.
        assert name.startswith(thread["name"])
        # Only a task that has not run meanwhile has to be in the same place.
        if stack and after[number] == before[number]:
            ours = [each["function"] for each in thread["frames"] if not each["inlined"]]
            # /proc leaves out the innermost frames, which are the scheduler's own.
            ours = ours[len(ours) - len(stack) :]
            assert thread["ending"] == "whole" and len(ours) == len(stack)
            assert [each.partition(".")[0] for each in stack[:-1]] == [
                each.partition(".")[0] for each in ours[:-1]
            ]
            compared += 1
    assert compared > 30


def test_a_sleep_of_two_seconds_shows_as_that_much_waiting(linux):
    _, shell, flags = linux
    with recorder(*flags, "--waiting") as call:
        call.file.wait_for(until=lambda profile: profile.waits)
        start = time.monotonic()
        shell.run("sleep 2")
        longest = time.monotonic() - start
        rounds = len(call.file.wait_for().waits.stack)
        call.file.wait_for(until=lambda profile: len(profile.waits.stack) > rounds)
    told = report("--waiting", "--threads", "--focus", "do_nanosleep")
    # BusyBox's line editor also sleeps, for 20 ms after each line, and a round may fall into that.
    (thread,) = (each for each in told["threads"] if each["name"] != "sh(1)")
    assert thread["name"].startswith("sleep(")
    # Each end of the sleep is known to within the gap between two rounds, which is about 50 ms.
    gaps = 2 * recording().waits.weight_ns.max() / 1e9
    assert 2 - gaps < thread["total_seconds"] < longest + gaps
