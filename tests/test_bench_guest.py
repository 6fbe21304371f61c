"""The benchmarks in Debian's kernel, over ssh and over the serial console."""

import json
import platform
import signal
from pathlib import Path
from statistics import geometric_mean

import pytest
from support.agents import BRIEF
from support.marks import slow_for
from support.product import own_shares, recording, run
from support.qemu import wait_until
from support.ssh_guest import DISK, SshGuest

FAMILIES = {
    "wake": 9,
    f"fs --dir {DISK}": 14,
    f"cross -i 20 -f {DISK}/it's;$x": 3,
    "suite": 7,
    "net -t 0.1": 3,
    "probe": 7,
}


@pytest.fixture(scope="module")
def guest():
    with SshGuest() as guest:
        yield guest
        assert "guestprof" not in guest.shell(f"ls /tmp {DISK}; ps")


@pytest.fixture
def ssh(guest):
    return ["--guest", guest.ssh, *guest.ssh_flags]


@pytest.fixture(scope="module")
def agent_in_image(guest):
    build = ("bench", "agent", "--target", "x86_64-linux-musl", "-o", "agent")
    run(*build, cwd=guest.folder, timeout=200)
    guest.shell(
        "cat > /bin/agent; chmod +x /bin/agent", given=(guest.folder / "agent").read_bytes()
    )
    return "/bin/agent"


@pytest.mark.parametrize("way", slow_for(["ssh", "serial"], "ssh"))
@pytest.mark.parametrize("family", FAMILIES)
def test_a_short_form_of_each_family(cli, guest, ssh, agent_in_image, family, way):
    flags = ssh if way == "ssh" else ["--guest", guest.serial, "--agent", agent_in_image]
    found = json.loads(cli("bench", *family.split(), *BRIEF[:-1], 0.005, *flags, "--json").out)
    assert len(found["results"]) == FAMILIES[family] and "cloud-amd64" in found["system"]["release"]
    cold = [row["cold"] for row in found["results"] if row["facts"].get("reads") == "cold"]
    assert all(cold) and bool(cold) == (DISK in family)


def test_the_agent_is_typed_into_a_console_that_has_none(cli, guest):
    assert "ns/op" in cli("bench", "suite", "syscall", *BRIEF, "--guest", guest.serial).out


def test_by_hand_from_the_consoles_log(cli, guest, agent_in_image):
    guest.shell(f"{agent_in_image} suite page_faults --runs 2 --scale 0.02 > /dev/ttyS1")
    Path("log").write_text(guest.console)
    assert "faults for 164 pages" in cli("bench", "read", "log").out


def test_against_the_host_worst_first(cli, ssh):
    flags = ("--vs-host", "--runs", 3, "--scale", 0.05, "--json")
    found = json.loads(cli("bench", "fs", "hot_seq", *flags, *ssh).out)
    ratios = [row["ratio"] for row in found["comparison"]]
    assert len(ratios) == 4 and ratios == sorted(ratios, reverse=True)
    assert "cloud-amd64" in found["system"]["release"]
    assert found["baseline"]["system"]["release"] == platform.release()
    # A ratio above 1 means that the guest was the slower.
    for host, in_guest in zip(found["baseline"]["results"], found["results"], strict=True):
        (row,) = (each for each in found["comparison"] if each["name"] == host["name"])
        growth = geometric_mean(in_guest["values"]) / geometric_mean(host["values"])
        assert row["ratio"] == pytest.approx(1 / growth if host["higher_is_better"] else growth)


@pytest.mark.parametrize("way", ["ssh", "serial"])
def test_time_needs_only_a_shell_and_quotes_its_command(cli, guest, ssh, way):
    flags = ssh if way == "ssh" else ["--guest", guest.serial]
    command = ("sh", "-c", 'sleep 0.3; echo "$0" >> /tmp/said', "it's; $HOME")
    hot = json.loads(cli("bench", "time", "--runs", 1, "--json", *flags, "--", *command).out)
    assert hot["results"][1]["value"] > 0.25
    assert guest.shell("cat /tmp/said; rm /tmp/said") == "it's; $HOME\n" * 2


@pytest.mark.slow
def test_from_a_row_to_its_profile_and_its_counters(guest, ssh):
    watching = ("--profile", "--qmp", guest.qmp, "-e", guest.vmlinux, "--profile-seconds", 0.7)
    flags = (*BRIEF[:-1], 0.1, "--dir", DISK, "--counter", "vm:disk.write_bytes", "--json")
    rows = json.loads(run("bench", "fs", "write_", *flags, *watching, *ssh).stdout)["results"]
    for row, size in zip(rows, (1 << 20, 64 << 10, 4 << 10), strict=True):
        assert 1 <= row["per_op"]["vm:disk.write_bytes"] / size < 1.3
    assert [each.name for each in recording().phases] == [row["name"] for row in rows]
    stacks = run("export", "--phase", "write_4k").stdout
    assert "ext4_buffered_write_iter" in stacks
    assert own_shares("--phase", "write_1m") and Path("guestprof-bench.html").exists()


def test_a_rows_profile_names_the_agents_own_frames(guest, ssh):
    """This row polls in user mode, where one that writes files has hardly a sample."""
    watching = ("--profile", "--qmp", guest.qmp, "-e", guest.vmlinux, "--profile-seconds", 0.7)
    run("bench", "suite", "channel", *BRIEF, *watching, *ssh)
    assert "run_row;polled_round_trips;poll_for" in run("export", "--phase", "channel").stdout


def test_ctrl_c_leaves_nothing_in_the_guest(start, guest, ssh):
    process = start("bench", "fs", "--dir", DISK, "--runs", 99, "--scale", 0.2, *ssh)
    wait_until(lambda: "guestprof" in guest.shell(f"ls {DISK}"), "its files")
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=30) == 130
    wait_until(lambda: "guestprof" not in guest.shell(f"ls /tmp {DISK}; ps"), "all to be gone")


def test_a_guest_that_stops_answering_keeps_the_finished_rows(start, guest, ssh, agent_in_image):
    flags = ("--runs", 999, "--warmup", 0, "--scale", 0.01, "--timeout", 10)
    process = start("bench", "suite", "syscall", *flags, "--agent", agent_in_image, *ssh)
    wait_until(lambda: "Run 2" in Path("log").read_text(), "a finished run")
    guest.monitor.execute("stop")
    try:
        assert process.wait(timeout=120) == 1
    finally:
        guest.monitor.execute("cont")
    assert "no answer" in (log := Path("log").read_text()) and "ns/op" in log
