"""Compares the benchmark kit's figures with established tools', and the kit with itself.

Each round runs ours and theirs in turn. Run it with `./dev bench kit` while nothing else runs.
"""

import argparse
import json
import os
import platform
import re
import socket
import statistics
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
from support.product import run
from support.qemu import wait_until

from guestprof.bench.building import SOURCE, compiler_for


def output(command):
    """Run a command, whose words are split at spaces, and return its standard output."""
    return subprocess.run(
        command.split(), capture_output=True, text=True, check=True, timeout=120
    ).stdout


def ours(arguments, on_one_cpu=False):
    """Run `guestprof bench ARGUMENTS` once, and return the rows of its JSON."""
    pin = (lambda: os.sched_setaffinity(0, [0])) if on_one_cpu else None
    flags = ("--runs", 1, "--warmup", 0, "--json")
    return json.loads(run("bench", *arguments.split(), *flags, preexec_fn=pin).stdout)["results"]


@contextmanager
def server(command):
    """Run a server on a free port, for which `command` has a `{}`, and give the port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = psutil.Popen(command.format(port).split(), stdout=subprocess.DEVNULL)
    try:
        wait_until(process.net_connections, "the server to listen")
        yield port
    finally:
        process.kill()
        process.wait(timeout=30)


def fio(folder, flags):
    """Return fio's mean time for one read of 4 KB, in microseconds."""
    command = f"fio --name=a --directory={folder} --bs=4k --ioengine=psync --output-format=json"
    return 1e6 / json.loads(output(f"{command} {flags}"))["jobs"][0]["read"]["iops"]


def pairs(folder, sockperf, iperf):
    """Return two functions for each row of the table: our measurement, and the other tool's.

    `sockperf` and `iperf` are the ports of those tools' servers.
    """

    def iperf3(size, on_one_cpu):
        command = f"iperf3 -c 127.0.0.1 -p {iperf} -N -t 1 -l {size} -J" + " -A 0,0" * on_one_cpu
        return json.loads(output(command))["end"]["sum_received"]["bits_per_second"] / 8 / 2**20

    def upload(size, on_one_cpu):
        return ours(f"net client -t 1 -b {2 * size}", on_one_cpu)[0]["value"]

    def ping_pong():
        said = output(f"sockperf ping-pong --tcp -i 127.0.0.1 -p {sockperf} -m 64 -t 1 --full-rtt")
        return float(re.search(r"avg-rtt=([\d.]+)", said)[1])

    def null_calls():
        return 1e9 / float(
            re.search(r"(\d+) ops/sec", output("perf bench syscall basic -l 3000000"))[1]
        )

    cached = "--size=1m --invalidate=0 --gtod_reduce=1 --time_based --runtime=300ms --rw=randread"
    return {
        "4 KB `O_DIRECT` read, us | fio": (
            lambda: ours(f"cross -i 5000 --dir {folder}")[1]["value"],
            lambda: fio(folder, "--size=20m --direct=1 --rw=randread --number_ios=5000"),
        ),
        "4 KB cached read, us | fio": (
            lambda: ours(f"fs hot_rand --scale 100 --dir {folder}")[0]["value"],
            lambda: fio(folder, f"{cached} --filename=hot --norandommap"),
        ),
        "Round trip, us | sockperf": (lambda: ours("net round -t 1")[0]["value"], ping_pong),
        "System call, ns | perf bench": (
            lambda: ours("suite syscall --scale 3")[0]["value"],
            null_calls,
        ),
        **{
            f"Writes of {size:,} bytes, {placement}, MiB/s | iperf3": [
                partial(each, size, placement == "one CPU") for each in (upload, iperf3)
            ]
            for placement in ("unpinned", "one CPU")
            for size in (512, 65536)
        },
    }


def against_tools(folder, rounds):
    """Print the table of our figures, the other tools' figures, and their ratios."""
    print("| Work | Tool | Ours | Theirs | Ratio |\n|---|---|--:|--:|--:|")
    with (
        server("sockperf server --tcp -i 127.0.0.1 -p {}") as sockperf,
        server("iperf3 -s -B 127.0.0.1 -p {}") as iperf,
    ):
        for name, measures in pairs(folder, sockperf, iperf).items():
            results = [[each() for each in measures] for _ in range(rounds)]
            mine, theirs = map(statistics.median, zip(*results, strict=True))
            ratio = statistics.median(a / b for a, b in results)
            print(f"| {name} | {mine:,.4g} | {theirs:,.4g} | {ratio:.2f} |", flush=True)


def slowed_agent(folder):
    """Build an agent that makes 13 system calls for each 10 that it counts, and return its path."""
    run("bench", "agent", "--source", folder / "source")
    suite = folder / "source/suite.c"
    suite.write_text(
        suite.read_text().replace(
            "i < calls; i++)\n        null", "i < calls * 13 / 10; i++)\n        null"
        )
    )
    assert suite.read_text() != (SOURCE / "suite.c").read_text()
    compiler = compiler_for(f"{platform.machine()}-linux-musl")
    files = sorted(suite.parent.glob("*.c"))
    subprocess.run([*compiler, "-O2", *files, "-o", folder / "slowed"], check=True, timeout=600)
    return folder / "slowed"


def against_itself(folder, times, scale):
    """Print how often a comparison gives a false verdict, and how often it finds a slowdown."""

    def verdicts(*arguments):
        rows = json.loads(run("bench", *arguments, "--json", timeout=900).stdout)["comparison"]
        return {row["name"]: row["verdict"] for row in rows if row["verdict"] != "unclear"}

    suite, slowed = ("suite", "--scale", scale), slowed_agent(folder)

    def in_turn(*flags):
        return verdicts(*suite, "--vs-host", *flags)

    def from_files(*flags):
        for name, more in ("a", ()), ("b", flags):
            run("bench", *suite, *more, "-o", folder / name, timeout=900)
        return verdicts("compare", folder / "a", folder / "b")

    for name, compared in ("In turn", in_turn), ("From files", from_files):
        alarms = [found for _ in range(times) if (found := compared())]
        tries = max(times // 2, 1)
        found = sum(compared("--agent", slowed).get("syscall") == "slower" for _ in range(tries))
        print(
            f"{name}: {len(alarms)} of {times} unchanged comparisons had a verdict {alarms}; "
            f"a 30% slowdown was found in {found} of {tries}.",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="against each tool; 0 skips that")
    parser.add_argument("--times", type=int, default=10, help="against itself; 0 skips that")
    parser.add_argument("--scale", type=float, default=0.1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=Path.home()) as name:
        if arguments.rounds:
            against_tools(Path(name), arguments.rounds)
        if arguments.times:
            against_itself(Path(name), arguments.times, arguments.scale)


if __name__ == "__main__":
    main()
