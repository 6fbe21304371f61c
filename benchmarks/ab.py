"""Measures how often `ab` finds a planted slowdown of 10%, and how often it gives a false verdict.

The guest is the demo kernel, and the slowdown is 10% more rounds of its work. That is the hardest
kind, as it moves all functions alike, like a slower host. One core is busy in bursts meanwhile.
Run it with `./dev bench ab` while nothing else runs.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from support.product import run

from guestprof.demo.build import DONE, READY, demo_kernel, qemu_command

_BURSTS = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.05, 1)
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0.05, 1))
"""


@contextmanager
def bursts():
    with subprocess.Popen([sys.executable, "-c", _BURSTS]) as process:
        try:
            yield
        finally:
            process.kill()


def one_try(rounds_before, rounds_after):
    """Return the verdict on the whole, those on functions, and the runs that a side has had."""
    before, after = (
        shlex.join(qemu_command(demo_kernel(), False, each))
        for each in (rounds_before, rounds_after)
    )
    flags = "--before", before, "--after", after, "--start-on", READY, "--stop-on", DONE, "--json"
    with tempfile.TemporaryDirectory() as folder:
        found = json.loads(run("ab", *flags, cwd=folder, timeout=1200).stdout)
    verdicts = {row[kind]["verdict"] for row in found["functions"] for kind in ("self", "total")}
    print(f"  {len(found['before'])} runs a side. {found['verdict']}", flush=True)
    return found["whole"]["verdict"], verdicts - {"unclear"}, len(found["before"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30_000, help="of the demo kernel's work")
    parser.add_argument("--slower", type=int, default=10, help="tries with the slowdown")
    parser.add_argument("--same", type=int, default=20, help="tries with no change")
    arguments = parser.parse_args()
    rounds = arguments.rounds
    with bursts():
        tries = [one_try(rounds, rounds * 11 // 10) for _ in range(arguments.slower)]
        found = sum(whole == "more" for whole, _, _ in tries)
        print(
            f"Found in {found} of {len(tries)}, after {sorted(n for *_, n in tries)} runs a side."
        )
        tries = [one_try(rounds, rounds) for _ in range(arguments.same)]
        false = sum(whole != "unclear" or bool(others) for whole, others, _ in tries)
        print(
            f"False in {false} of {len(tries)}, after {sorted(n for *_, n in tries)} runs a side."
        )


if __name__ == "__main__":
    main()
