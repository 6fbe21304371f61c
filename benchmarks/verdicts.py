"""Measures how often `diff` raises a false alarm, and how often it finds a real change.

It does so in simulation and on the demo kernel. Run it with `./dev bench verdicts` while nothing
else runs.
"""

import argparse
import json
import tempfile

from support.product import run
from support.trials import TRIALS

from guestprof.demo.build import DONE, READY, demo_kernel, qemu_command


def on_the_demo_kernel(pairs, rounds):
    """Print the false alarms among unchanged pairs of recordings, and whether the fix is found."""

    def verdicts(folder, *trees):
        for tree in trees:
            command = qemu_command(demo_kernel(), tree, rounds)
            run("record", "--start-on", READY, "--stop-on", DONE, "--", *command, cwd=folder)
        rows = json.loads(run("diff", "--json", cwd=folder).stdout)["functions"]
        every = ((row["name"], row[kind]["verdict"]) for row in rows for kind in ("self", "total"))
        return {each for each in every if each[1] != "unclear"}

    with tempfile.TemporaryDirectory() as folder:
        alarms = [found for _ in range(pairs) if (found := verdicts(folder, False, False))]
        is_found = ("find_region_linear", "less") in verdicts(folder, False, True)
    print(f"Demo kernel: {len(alarms)} of {pairs} unchanged pairs had a verdict {alarms}.")
    print(f"The fix was {'found' if is_found else 'NOT FOUND'}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", type=int, default=200, help="pairs of each kind")
    parser.add_argument("--real", type=int, default=10, help="pairs of recordings")
    parser.add_argument("--rounds", type=int, default=120_000, help="of the demo kernel's work")
    arguments = parser.parse_args()
    if pairs := arguments.simulated:
        print("| Runs | False alarms | 10% to 7% found |\n|---|--:|--:|")
        for name, trial in TRIALS.items():
            print(
                f"| {name} | {trial.false_alarms(pairs):.1%} | {trial.found(pairs):.1%} |",
                flush=True,
            )
    if arguments.real:
        on_the_demo_kernel(arguments.real, arguments.rounds)


if __name__ == "__main__":
    main()
