"""Threads that a description names: in dumps, in `doctor`, and on each engine's samples."""

import json
import struct
from pathlib import Path

import pytest
from support.forked import Call
from support.guests import address_of, has_leaves
from support.marks import slow_for
from support.product import ENGINES, fails, record, recording, run
from support.qemu import wait_until
from support.threads import (
    AS_LIST,
    ASLEEP,
    BUSY,
    DESCRIPTION,
    THREADED_CPUS,
    describe,
    thread_totals,
    threads_guest,
    threads_kernel,
)

from guestprof import api
from guestprof.guest_os.threads.description import read_description, shipped_names

# Of `struct thread` on x86-64.
SIZE, NAME, NEXT = 72, 8, 64


def dumped(guest):
    told = json.loads(run("dump", "--threads", "--json", "--qmp", guest.qmp).stdout)
    return {each["id"]: each for each in told["threads"]}, told["warnings"]


def functions(thread):
    return [each["function"] for each in thread["frames"] if not each["inlined"]]


@pytest.mark.parametrize("cpu", slow_for(THREADED_CPUS, "aarch64", "cortex-m"))
def test_a_deadlock_is_plain_from_one_dump(cpu):
    describe(cpu=cpu)
    with threads_guest(cpu) as guest:
        threads, warnings = dumped(guest)
        text = run("dump", "--threads", "--qmp", guest.qmp).stdout
        assert "finds 6 thread(s): main(1)" in run("doctor", "--qmp", guest.qmp).stdout
    assert [f"{each['name']}({each['id']})" for each in threads.values()] == BUSY + ASLEEP
    assert not warnings and [each["vcpu"] for each in threads.values()].count(0) == 1
    for number, entry, lock in (5, "back_up", "disks[1].lock"), (6, "restore", "disks[0].lock"):
        thread = threads[number]
        assert (thread["state"], thread["status"]) == ("ASLEEP", "blocked")
        assert (thread["waiting_on"], thread["ending"]) == (lock, "whole")
        inner = ["switch_to", "give_way", "acquire", "copy_between"]
        assert functions(thread) == [*inner, entry, "launch"]
    assert "Thread 5 backup: ASLEEP, waiting on disks[1].lock" in text


def test_a_file_of_the_guests_memory_gives_the_same_dump():
    describe()
    with threads_guest() as guest:
        guest.monitor.execute("stop")
        live = json.loads(run("dump", "--threads", "--json", "--qmp", guest.qmp).stdout)
        guest.monitor.execute("dump-guest-memory", paging=False, protocol=f"file:{Path.cwd()}/core")
    flags = "--threads", "--json", "-e", threads_kernel()
    assert json.loads(run("dump", "--core", "core", *flags).stdout) == live | {"state": "saved"}
    assert "--elf" in fails("dump", "--core", "core", "--threads")
    Path("short").write_bytes(Path("core").read_bytes()[:100_000])
    Path("empty").touch()
    wrong = {
        "short": "cut short",
        "empty": "not a dump",
        threads_kernel(): "not a dump",
        "no": "Cannot read",
    }
    for name, told in wrong.items():
        assert told in fails("dump", "--core", name, *flags)


def test_top_shows_threads():
    describe()
    with (
        threads_guest(inside=True) as guest,
        Call(["top", "--qmp", str(guest.qmp), "--interval", "0.2"]) as top,
    ):
        wait_until(lambda: all(each in top.stdout for each in BUSY), "each thread in a table")
        top.interrupt()
        assert "Busy  Thread" in top.wait(timeout=60).stdout


def write(guest, offset, data):
    """Change the paused guest's array of threads."""
    address = address_of(threads_kernel(), "threads") + offset
    place = int(guest.monitor.human(f"gpa2hva {address:#x}").split()[-1], 16)
    with open(f"/proc/{guest.pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(place)
        memory.write(data)


def test_bad_lists_and_names_give_warnings_and_no_made_up_thread():
    describe(AS_LIST)
    start, code = (address_of(threads_kernel(), each) for each in ("threads", "work"))
    with threads_guest() as guest:
        guest.monitor.execute("stop")
        write(guest, 6 * SIZE + NAME, b"\xff\x1b[2Jfull name")
        threads, warnings = dumped(guest)
        assert threads[6]["name"] == "\\xff\x1b[2Jfull na" and not warnings
        assert "\x1b" not in run("dump", "--threads", "--qmp", guest.qmp).stdout
        for pointer, told in {
            start + 3 * SIZE: "loops",
            1 << 40: "not mapped",
            start + 1: "no thread's address",
            code & -8: "threads may be missing",
        }.items():
            write(guest, 6 * SIZE + NEXT, struct.pack("<Q", pointer))
            threads, warnings = dumped(guest)
            assert list(threads) == [1, 2, 3, 4, 5, 6] and told in " ".join(warnings).lower()

        describe(AS_LIST.replace('"t->next"', '"(void *)t + 8"').replace("skip =", "# "))
        threads, warnings = dumped(guest)
        assert "only the first 4,096" in " ".join(warnings)


def test_a_mistake_in_a_description_is_named_with_its_line():
    with threads_guest() as guest:
        dump = "dump", "--threads", "--qmp", guest.qmp
        assert "No description of threads is shipped" in fails(*dump)
        assert "There is no description xv7" in fails(*dump, "--description", "xv7")
        for old, new, told in [
            ("t->name", "t->nam", "line 7: name: t (thread) has no member nam"),
            ("waiting_on =", "waits_on =", "line 10: threads has no key 'waits_on'"),
            ('"t->id"', "3", "line 6: id must be text"),
            ('"t->name"', '"t->id"', "is int, and not characters"),
            ('"threads"', '"disks"', "points to disk, but `current` points to thread"),
            ('current = "current"', "", "current is missing"),
            (', sp = "t->context.sp"', "", "at least pc and sp"),
            ("array =", "first =", "by array, or by first and next"),
        ]:
            describe(DESCRIPTION.replace(old, new))
            assert told in fails(*dump)
        describe(DESCRIPTION.replace("t->name", "t->nam"))
        assert "no member nam" in run("doctor", "--qmp", guest.qmp, status=1).stdout
        assert "no member nam" in fails("record", "--qmp", guest.qmp)
        assert "vCPU 0" in run("dump", "--qmp", guest.qmp).stdout
        Path("guestprof.toml").rename("other.toml")
        assert "no member nam" in fails(*dump, "--description", "other.toml")
        describe("\ufeff" + DESCRIPTION.replace("\n", "\r\n"))
        assert len(api.dump(qmp=guest.qmp, threads=True, description="guestprof.toml").threads) == 6
    with threads_guest("x86_64", "-gline-tables-only") as guest:
        assert "has no types" in run("doctor", "--qmp", guest.qmp, status=1).stdout


def test_each_shipped_description_has_only_known_keys():
    assert len(shipped_names()) == 6
    assert all(read_description(each).table["symbols"] for each in shipped_names())


def has_each_thread(profile):
    return {each.thread for each in profile.contexts} >= set(BUSY)


@pytest.mark.parametrize("engine", slow_for(ENGINES, "monitor"))
def test_samples_have_their_threads(engine):
    describe()
    with threads_guest() as guest:
        is_enough = has_leaves("work", least=100)
        flags = "--engine", engine, "-r", 1000
        record(guest, *flags, until=lambda each: has_each_thread(each) and is_enough(each))
    assert thread_totals().keys() - {"[kernel]"} == set(BUSY)
    assert thread_totals("--thread", "heavy", "--thread", "2").keys() == {"heavy(4)", "light(2)"}
    if recording().recording.stacks:
        for function, threads in {"on_key|on_packet": BUSY[2:3], "worker": BUSY[1::2]}.items():
            in_work = thread_totals("--focus", function, "--ignore", "give_way")
            assert in_work.keys() - {"[kernel]"} == set(threads)


@pytest.mark.parametrize("engine", ["inside", "direct"])
def test_current_may_read_a_register(engine):
    index = "($sp - (unsigned long)stacks) / sizeof(stacks[0])"
    current = f"{index} < 8 ? &threads[{index}] : first"
    describe(f'[threads]\ncurrent = "{current}"\nid = "t->id"')
    with threads_guest() as guest:
        record(guest, "--engine", engine, until=lambda profile: len(profile.contexts) > 4)
    assert thread_totals().keys() - {"[kernel]"} == {f"thread({n})" for n in range(1, 5)}
