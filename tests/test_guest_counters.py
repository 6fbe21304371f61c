"""`stats`, `dump --process` and ssh:// profiles, with Debian's kernel."""

import json
import re
from pathlib import Path

import pytest
from support.product import record, recording, run
from support.released_shapes import LINUX_GUEST, assert_shape_is_kept
from support.ssh_guest import DISK, SshGuest

from guestprof import api

TRACE = Path(__file__).with_name("data") / "tracing-flame-0.2.0.folded"


@pytest.fixture(scope="module")
def guest():
    with SshGuest() as guest:
        yield guest


@pytest.fixture(params=["ssh", "serial"])
def way(guest, request):
    return (
        ["--guest", guest.ssh, *guest.ssh_flags]
        if request.param == "ssh"
        else ["--guest", guest.serial]
    )


def by_name(printed):
    return {each["name"]: each for each in json.loads(printed)["counters"]}


def test_jiffies_agrees_with_the_kernels_own_word_under_kaslr(guest):
    def jiffies():
        return int(guest.shell("grep -m1 '^jiffies:' /proc/timer_list").split()[1])

    flags = (
        "--json",
        "--qmp",
        guest.qmp,
        "-e",
        guest.vmlinux,
        "--guest",
        guest.ssh,
        *guest.ssh_flags,
    )
    earliest = jiffies()
    printed = run(
        "stats", "run", "symbol:jiffies", "symbol:process_counts:sum", *flags, "--", "sleep", 1
    )
    rows = by_name(printed.stdout)
    row = rows["symbol:jiffies"]
    assert earliest <= row["before"] <= row["after"] <= jiffies()
    # The guest slept for a second, and Debian's CONFIG_HZ is 250.
    assert row["change"] >= 249 and row["rate"] == pytest.approx(row["change"] / row["seconds"])
    assert 20 < rows["symbol:process_counts:sum"]["after"] < 200
    assert "ffffffff81000000" not in guest.shell("grep -m1 ' _stext' /proc/kallsyms")


def test_python_counts_through_the_guests_shell(guest):
    with api.Counting("guest:forks", guest=guest.serial) as counting:
        guest.shell("for n in $(seq 50); do (:); done")
    assert counting.changes["guest:forks"].amount >= 50
    config = Path("ssh_config")
    config.write_text("\n".join([f"IdentityFile={guest.key}", *guest.ssh_options]))
    now = api.read_counters("guest:forks", guest=guest.ssh, ssh_config=config)
    assert now["guest:forks"] >= counting.changes["guest:forks"].after


def test_16_mb_written_to_a_virtio_disk_shows_as_such(guest, way):
    guest.shell("sync")
    write = f"dd if=/dev/zero of={DISK}/file bs=1M count=16 oflag=direct 2>&-; exit 3"
    specs = ("vm:disk.write_bytes:virtio0", "guest:disk.write_bytes:vda", "guest:forks")
    printed = run(
        "stats",
        "run",
        *specs,
        "--json",
        "--qmp",
        guest.qmp,
        *way,
        "--",
        "sh",
        "-c",
        write,
        status=3,
    )
    outside, inside, forks = (each["change"] for each in by_name(printed.stdout).values())
    assert 16 << 20 <= outside < 17 << 20 and 16 << 20 <= inside < 17 << 20 and forks >= 2


@pytest.fixture(scope="module")
def sleeper(guest):
    """Its name is made to mislead a parser."""
    guest.shell("printf '#!/bin/sh\\nread line < /tmp/pipe' > '/tmp/a) R (b'; chmod +x /tmp/a*")
    return int(guest.shell("mkfifo /tmp/pipe; '/tmp/a) R (b' >&- 2>&- <&- & echo $!"))


def test_processes_memory_and_sockets(cli, guest, way, sleeper):
    def shown(*verb):
        return json.loads(cli("stats", *verb, "--json", *way).out)

    (process,) = (each for each in shown("ps")["processes"] if each["pid"] == sleeper)
    assert (process["name"], process["state"]) == ("a) R (b", "sleeping")
    assert shown("pstat", sleeper)["threads"][0]["waits_in"] in ("wait_for_partner", "fifo_open")
    assert cli("stats", "get", f"guest:threads:{sleeper}", *way).out == "1\n"
    total = int(re.search(r"MemTotal: +(\d+)", guest.shell("cat /proc/meminfo"))[1])
    assert shown("free")["total_bytes"] == 1024 * total
    assert 0 < shown("uptime")["seconds"] <= float(guest.shell("cat /proc/uptime").split()[0])
    assert re.search(r"(?i)listen .*:22 ", cli("stats", "ss", *way).out)


def test_dump_shows_where_a_hung_process_waits(cli, way, sleeper):
    shown = cli("dump", "--process", sleeper, *way).out
    assert "sleeping, in system call 257(" in shown and re.search(
        r"fifo_open.*do_syscall_64", shown, re.S
    )
    as_json = json.loads(cli("dump", "--process", sleeper, "--json", *way).out)
    assert_shape_is_kept(LINUX_GUEST, "dump --process", [as_json])
    assert "no process 99999" in cli("dump", "--process", 99999, *way, status=1).err


def test_a_guests_counter_along_a_recording(guest):
    flags = ("--counter", "guest:uptime", "--guest", guest.ssh, *guest.ssh_flags)

    def uptime_ns():
        return round(float(guest.shell("cat /proc/uptime").split()[0]) * 1e9)

    def has_two_readings(profile):
        return any(len(each.values) >= 2 for each in profile.counters)

    earliest = uptime_ns()
    record(guest, *flags, "--no-stacks", until=has_two_readings)
    (uptime,) = recording().counters
    assert earliest <= uptime.values[0] < uptime.values[-1] <= uptime_ns()
    assert uptime.values == sorted(uptime.values) and uptime.times_ns == sorted(uptime.times_ns)


def test_the_real_trace_is_drawn_straight_from_the_guest(cli, guest):
    guest.shell('cat > "/tmp/it\'s; a trace"', given=TRACE.read_bytes())
    cli("flame", f"{guest.ssh}/tmp/it's; a trace", *guest.ssh_flags, "-o", "graph.svg")
    assert Path("graph.svg").read_text() == cli("flame", TRACE).out
    assert "No such file" in cli("report", f"{guest.ssh}/tmp/none", *guest.ssh_flags, status=1).err
