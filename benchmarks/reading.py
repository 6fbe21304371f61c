"""Times `flame` against its peers, `diff` against `flame`, and the viewer on a million samples.

Run it with `./dev bench reading` while nothing else runs. inferno takes part if its
`inferno-flamegraph` is on the PATH.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from support.browser import chromium, open_viewer, watched_page
from support.folded import flamegraph_pl, our_totals, their_totals, write_folded
from support.product import GUESTPROF, run
from support.simulated import sampled, save

# Clicks in the graph, and returns the milliseconds until the result has been drawn, or null if the
# click did not zoom.
_ZOOM = """async ([share, down]) => {
    const canvas = document.getElementById("graph"), box = canvas.getBoundingClientRect();
    dispatchEvent(new KeyboardEvent("keydown", {key: "Escape"}));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    const began = performance.now();
    const place = {clientX: box.left + share * box.width, clientY: box.top + down};
    canvas.dispatchEvent(new MouseEvent("click", place));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return location.hash.includes("zoom=") ? performance.now() - began : null;
}"""


def measured(command, source, graph):
    """Run a command from `source` to `graph`, and return its seconds and its peak memory in MB."""
    with source.open() as given, graph.open("w") as drawn:
        began = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, stdin=given, stdout=drawn).pid, 0)
    assert status == 0, command
    return time.monotonic() - began, usage.ru_maxrss / 1024


def in_turn(ways, rounds):
    """Run each way once a round, and print its median time and peak memory."""
    results = [[measured(*way) for way in ways.values()] for _ in range(rounds)]
    for name, runs in zip(ways, zip(*results, strict=True), strict=True):
        seconds, peak = map(statistics.median, zip(*runs, strict=True))
        print(f"{name}: {seconds:.2f} s, {peak:.0f} MB", flush=True)


def against_peers(folder, rounds):
    """Print each tool's time and memory, and whether their graphs agree. Return the large input."""
    large, small = (write_folded(folder / str(lines), lines) for lines in (200_000, 20_000))
    ours = [*GUESTPROF, "flame", "--minwidth", "0.1"]
    ways = {
        "flamegraph.pl": (flamegraph_pl(), large, folder / "theirs.svg"),
        "guestprof": (ours, large, folder / "ours.svg"),
        "guestprof, a tenth of the file": (ours, small, folder / "small.svg"),
    }
    if inferno := shutil.which("inferno-flamegraph"):
        ways["inferno"] = [inferno], large, folder / "inferno.svg"
    print(f"200,000 lines, {large.stat().st_size / 1e6:.0f} MB")
    in_turn(ways, rounds)
    mine, theirs = (
        our_totals(ways["guestprof"][2].read_text()),
        their_totals(ways["flamegraph.pl"][2].read_text()),
    )
    # The two have different margins, so they part at the narrowest frames.
    least = 1.02 * min(weight for _, weight in theirs)
    mine, theirs = ({k: n for k, n in each.items() if k[1] > least} for each in (mine, theirs))
    print(f"The totals of {len(theirs):,} frames {'agree' if mine == theirs else 'DIFFER'}.")
    return large


def diff_against_flame(folder, rounds):
    """Print the cost of comparing two files of 100,000 lines, and of drawing one."""
    sides = [write_folded(folder / f"side{seed}", 100_000, seed) for seed in (0, 1)]
    commands = {
        "flame -o x.svg": ["flame", sides[0], "-o", folder / "x.svg"],
        "flame -o x.html": ["flame", sides[0], "-o", folder / "x.html"],
        "diff -o x.html": ["diff", *sides, "-o", folder / "x.html"],
    }
    print("100,000 lines a side")
    ways = {
        n: ([*GUESTPROF, *each], Path(os.devnull), folder / "out") for n, each in commands.items()
    }
    in_turn(ways, rounds)


def viewer(folder, stacks):
    """Print the size of a large profile's page, and the times to open it and to zoom."""
    paths = [line.split()[0].split(";") for line in stacks.read_text().splitlines()[:100_000]]
    drawn = np.random.default_rng(0).integers(len(paths), size=1_000_000)
    save(sampled(paths, drawn, rate=1000, vcpus=4), folder / "data")
    run("flame", folder / "data", "-o", folder / "page.html")
    with chromium() as browser, watched_page(browser) as page:
        began = time.monotonic()
        open_viewer(page, folder / "page.html")
        opening = time.monotonic() - began
        places = [(share, 18 * depth + 9) for share in (0.2, 0.5, 0.8) for depth in (1, 2, 3, 5, 7)]
        times = list(filter(None, (page.evaluate(_ZOOM, place) for place in places)))
    print(
        f"A million samples of {len(paths):,} stacks: the page is "
        f"{(folder / 'page.html').stat().st_size / 1e6:.1f} MB and opens in {opening:.1f} s; of "
        f"{len(times)} zooms the median takes {statistics.median(times):.0f} ms, "
        f"and the slowest {max(times):.0f} ms."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as name:
        rounds = parser.parse_args().rounds
        large = against_peers(Path(name), rounds)
        diff_against_flame(Path(name), rounds)
        viewer(Path(name), large)


if __name__ == "__main__":
    main()
