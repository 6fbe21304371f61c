"""The benchmarks and probes, on this machine."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.agents import BRIEF, SANITIZED, agent, faulty
from support.qemu import wait_until

from guestprof.bench.building import compile_agent, compiler_for
from guestprof.binary.image import Image

SHAPES = ("wake_wait", "one_call", "hand_over")
ROWS = {
    "wake": [f"{where}_{how}" for where in ("unpinned", "one_cpu", "two_cpus") for how in SHAPES],
    "fs": [
        *(f"hot_seq_{size}" for size in ("4k", "16k", "64k", "1m")),
        *("hot_rand_4k", "write_1m", "write_64k", "write_4k", "cold_seq_4k", "cold_seq_1m"),
        *("cold_fs_read", "cold_rand_4k", "open_close", "stat"),
    ],
    "cross": ["seq_write", "rand_read", "seq_read"],
    "suite": ["syscall", "ipc", "thread_swap", "page_faults", "liveness", "channel", "udp"],
    "net -t 0.05 -P 2": ["round_trip", "client_to_server", "server_to_client"],
    "net --flow-bytes 8192 --flow-count 20": ["flow"],
    "probe": [
        *("close-race", "close-race-child", "listener-exhaustion", "tcp-shutdown"),
        *("accept-pump", "stdio-poll", "udp-rebind"),
    ],
}


def rows_of(printed):
    return {row["name"]: row for row in json.loads(printed.out)["results"]}


@pytest.mark.parametrize("build", ["musl", "sanitized"])
@pytest.mark.parametrize("family", ROWS)
def test_every_row_runs_and_leaves_nothing(cli, private_place, monkeypatch, family, build):
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=1:quarantine_size_mb=8")
    which = ["--agent", agent(*SANITIZED)] if build == "sanitized" else []
    rows = rows_of(cli("bench", *family.split(), *BRIEF, *which, "--json", "-o", "saved"))
    assert list(rows) == ROWS[family]
    assert all(row["value"] == 0 < row["outcomes"]["ok"] for row in rows.values()) == (
        family == "probe"
    )
    assert all(row["value"] > 0 for row in rows.values()) != (family == "probe")
    assert not list(private_place.glob("guestprof*"))
    table = cli("bench", "read", "saved", "--plot", "plot.svg").out
    assert all(name in table for name in rows)


def test_the_usual_work_is_that_of_the_specification(cli):
    rows = rows_of(cli("bench", "fs", "--runs", 1, "--warmup", 0, "--dir", ".", "--json"))
    ops = [1024, 512, 256, 32, 1024, 20, 256, 1024, 5120, 16, 1, 500, 1000, 1000]
    assert [row["ops"] for row in rows.values()] == ops
    assert rows["write_1m"]["facts"]["fsync"] == "included"
    assert rows["hot_seq_4k"]["counters"].items() >= {"cache_hits": 1024, "cache_misses": 0}.items()
    assert rows["hot_seq_4k"]["figures"]["mb_per_s"] == pytest.approx(
        4096 / 2**20 / rows["hot_seq_4k"]["value"] * 1e6
    )
    faults = rows_of(cli("bench", "suite", "page_faults", "--json"))["page_faults"]
    assert len(faults["values"]) == 5 and 8192 <= faults["counters"]["page_faults"] < 8300


def test_reads_from_memory_are_not_called_cold(cli):
    printed = cli("bench", "fs", "cold_seq_1m", *BRIEF, "--dir", "/dev/shm")
    assert "NOT COLD" in printed.out and "were not cold" in printed.err


def test_with_posix_alone_a_row_that_cannot_run_says_so_and_the_rest_do(cli):
    found = json.loads(
        cli("bench", "wake", *BRIEF, "--agent", agent("-DAGENT_PORTABLE"), "--json").out
    )
    assert [row["name"] for row in found["results"]] == ROWS["wake"][:3]
    assert found["results"][0]["facts"]["mechanism"] == "semaphore"
    assert {row["reason"] for row in found["skipped"]} == {"threads cannot be pinned"}


def test_the_agent_compiles_without_warnings_against_musl():
    program, said = compile_agent([*compiler_for("x86_64-linux-musl"), "-Wpedantic", "-Werror"])
    assert not said and b"ld-musl" not in program


def test_the_source_is_written_out_and_builds_as_it_says(cli):
    cli("bench", "agent", "--source", "port")
    subprocess.run(
        "cc -std=c99 -O0 -pthread *.c -o made", shell=True, cwd="port", check=True, timeout=90
    )
    Path("port/portable.c").write_text("mine")
    assert "differs" in cli("bench", "agent", "--source", "port", status=1).err
    assert Path("port/portable.c").read_text() == "mine"
    cli("bench", "agent", "--cc", "gcc -O0", "-o", "port/made")
    log = subprocess.check_output(["port/made", "suite", "syscall", "--scale", "0.01"], timeout=60)
    Path("log").write_bytes(log)
    assert len(rows_of(cli("bench", "read", "log", "--json"))["syscall"]["values"]) == 5


@pytest.mark.parametrize(
    ("probe", "fault", "outcome"),
    [
        ("close-race 50", "abortive-close", "reset"),
        ("close-race-child 20", "abortive-close", "reset"),
        ("listener-exhaustion 20", "held-listeners", "refused"),
        ("tcp-shutdown 1", "dropped-byte", "lost"),
        ("accept-pump 5", "forgotten-client", "timeout"),
        ("stdio-poll 100", "dropped-record", "lost"),
        ("udp-rebind 1", "held-port", "refused"),
    ],
)
def test_each_probe_fails_on_its_fault(cli, probe, fault, outcome):
    printed = cli("bench", "probe", *probe.split(), "--agent", faulty(fault), "--json", status=1)
    (row,) = rows_of(printed).values()
    assert row["outcomes"][outcome] > 0 and f"failed: {probe.split()[0]}." in printed.err


def test_a_full_disk_keeps_the_finished_rows_and_no_files(cli):
    Path("disk").mkdir()
    flags = ("--dir", "disk", "--warmup", 0, "--agent", faulty("full-disk"), "-o", "saved")
    printed = cli("bench", "fs", *flags, status=1)
    assert "No space left" in printed.err and "Free some space" in printed.err
    assert list(rows_of(cli("bench", "read", "saved", "--json"))) == ROWS["fs"][:5]
    assert "hot_rand_4k" in printed.out and not os.listdir("disk")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_files(start, number):
    (folder := Path("it's; $here")).mkdir()
    process = start("bench", "fs", "--dir", folder, "--runs", 1000, "--warmup", 0)
    wait_until(lambda: "Run 2" in Path("log").read_text() and os.listdir(folder), "its files")
    process.send_signal(number)
    assert process.wait(timeout=30) == (-number if number == signal.SIGKILL else 130)
    wait_until(lambda: not os.listdir(folder), "the files to go")
    assert ("hot_seq_4k" in Path("log").read_text()) == (number != signal.SIGKILL)


@pytest.mark.parametrize(
    "verb", ["cross -f mine.svg", "suite -o mine.svg", "suite --plot mine.svg", "agent -o mine.svg"]
)
def test_a_file_that_is_not_ours_is_left_alone(cli, verb):
    Path("mine.svg").write_text("mine")
    assert "mine.svg exists" in cli("bench", *verb.split(), status=1).err
    assert Path("mine.svg").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("fs warm", "hot_seq_4k"),
        ("probe race", "close-race"),
        ("suite --fail-above 5", "two sides"),
        ("suite --profile", "--guest"),
        ("net -c nowhere", "HOST:PORT"),
        ("suite --guest vm", "ssh://"),
    ],
)
def test_wrong_usage(cli, arguments, said):
    assert said in cli("bench", *arguments.split(), status=2).err


def test_an_agent_that_is_not_there_or_says_nothing(cli):
    assert "did not finish" in cli("bench", "suite", "--agent", "/no/agent", status=1).err
    Path("mute").write_text("#!/bin/sh\nexec sleep 60\n")
    Path("mute").chmod(0o755)
    assert "no answer" in cli("bench", "suite", "--agent", "mute", "--timeout", 0.3, status=1).err


def test_the_sides_take_turns_and_a_commands_first_run_stands_apart(cli):
    script = "test -e warm || sleep 0.4; touch warm; echo run >> 'a log'; sleep 0.1"
    rows = rows_of(cli("bench", "time", "--json", "--runs", 3, "--", "sh", "-c", script))
    assert rows["cold"]["value"] >= 0.49 and min(rows["hot"]["values"]) >= 0.09
    assert Path("a log").read_text() == "run\n" * 4 and len(rows["hot"]["values"]) == 3
    said = cli("bench", "time", "--", "sh", "-c", "echo why >&2; exit 3", status=1).err
    assert "status 3. why" in said
    for name in "ab":
        Path(name).write_text(f'#!/bin/sh\nprintf {name} >> order\nexec {agent()} "$@"\n')
        Path(name).chmod(0o755)
    flags = ("--agent", "b", "--vs-agent", "a", "--runs", 4, "--scale", 0.01, "--json")
    found = json.loads(cli("bench", "compare", "host", "host", *flags, "--run", "wake").out)
    assert Path("order").read_text() == "ab" + "abbaabba" and found["interleaved"]


def test_a_counters_change_for_each_operation(cli):
    printed = cli(
        "bench", "suite", "page_faults", "--runs", 1, "--counter", "host:page_faults", "--json"
    )
    assert rows_of(printed)["page_faults"]["per_op"]["host:page_faults"] >= 1
    assert "Nearest" in cli("bench", "suite", "--counter", "host:faults", status=1).err


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_zig_builds_the_agent_for_a_cpu_that_has_no_compiler_here(cli):
    cli("bench", "agent", "--target", "riscv64-linux-musl", "-o", "agent")
    assert Image(Path("agent")).main.machine == "EM_RISCV"
