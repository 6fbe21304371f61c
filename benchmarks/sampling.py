"""Measures the accuracy and the cost of each way of sampling, on the guest that times itself.

Sampled and unsampled windows alternate, and each sampled one is compared with its neighbours.
Run it with `./dev bench sampling` while nothing else runs.
"""

import argparse
import os
import random
import statistics
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from support.phases import Progress, misplaced_points, phases_kernel, right_share
from support.qemu import QEMU, Guest

from guestprof.capture.policy import CapturePolicy
from guestprof.capture.sampler import SamplingRequest
from guestprof.capture.sampler_process import SamplerProcess
from guestprof.files import GivenPath
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.profile.reader import read_recording
from guestprof.profile.writer import RecordingWriter
from guestprof.record.observer import Observer
from guestprof.record.recorder import NamingFiles, Recorder

WINDOW_S = 0.05


class Method(NamedTuple):
    """One way of sampling: an engine of ours or `gdb`, and what the guest's stacks are found by."""

    engine: str
    rate: int
    stacks: bool
    unwinding: str = "eh-frame"
    host: bool = False
    waiting_rate: float = 0.0

    @property
    def name(self):
        return f"{self.engine}-{self.rate}{'' if self.stacks else '-no-stacks'}"


METHODS = [
    Method("gdb", 50, True),
    Method("inside", 1000, True),
    Method("inside", 5000, True),
    Method("inside", 1000, False),
    Method("direct", 1000, True),
    Method("direct", 1000, False),
    Method("direct", 15_000, False),
    Method("stop", 200, True),
    Method("monitor", 200, False),
]


class Ours:
    """Samples with the whole product: its sampler, its unwinder and its file."""

    def __init__(self, guest, kernel, method, folder):
        self._path = folder / "recording"
        self._source = SamplerProcess(SamplingRequest(engine=method.engine, rate=method.rate))
        self._writer = RecordingWriter(self._path)
        files = NamingFiles(elves=[GivenPath(kernel)])
        self._recorder = Recorder(
            self._source,
            self._writer,
            files,
            Observer(),
            policy=CapturePolicy(
                stacks=method.stacks, host=method.host, waiting_rate=method.waiting_rate
            ),
        )
        self._recorder.attach(Target(qmp=Address(str(guest.qmp))))
        while not self._recorder.attached:
            self._pump()

    def _pump(self, timeout=0.05):
        self._recorder.pump(timeout)
        assert not self._recorder.ended, self._recorder.ended

    def sample_for(self, seconds):
        """Sample for one window and return the number of samples, which are all unwound by then."""
        before, end = self._recorder.count, time.monotonic() + seconds
        self._source.set_sampling(True)
        while (left := end - time.monotonic()) > 0:
            self._pump(left)
        self._source.set_sampling(False)
        seen = None
        while seen != (seen := self._recorder.count):
            self._pump(0.002)
        return seen - before

    def vary_policy(self, **changes):
        """Have the sampler follow the recorder's policy with some changes."""
        self._source.set_policy(replace(self._recorder.policy, **changes))

    def profile(self):
        """End the recording and return its profile."""
        self._recorder.finish("duration")
        while not self._recorder.ended:
            self._recorder.pump()
        self._recorder.complete()
        return read_recording(self._path.read_bytes(), "the recording")

    def close(self):
        self._recorder.close()
        self._writer.close()


class Gdb:
    """Samples with one gdb that stays attached, its symbols loaded: interrupt, `bt`, continue."""

    def __init__(self, guest, kernel, method, _folder):
        self._rate = method.rate
        self._process = subprocess.Popen(
            ["gdb-multiarch", "-q", "-nx", "--interpreter=mi", kernel],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._ask("-gdb-set mi-async on", "^done")
        self._ask(f"-target-select remote {guest.gdb}", "^connected")
        self._ask("-exec-continue", "*running")

    def _ask(self, command, answer):
        """Send gdb a command, and return what it prints before a line that begins with `answer`."""
        print(command, file=self._process.stdin, flush=True)
        lines = []
        while not (line := self._process.stdout.readline()).startswith(answer):
            assert line and not line.startswith("^error"), line
            lines.append(line)
        return "".join(lines)

    def sample_for(self, seconds):
        count, end = 0, time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(random.uniform(0.5, 1.5) / self._rate)
            self._ask("-exec-interrupt", "*stopped")
            assert "kernel_main" in self._ask("bt", "^done")
            self._ask("-exec-continue", "*running")
            count += 1
        return count

    def profile(self):
        return None

    def close(self):
        self._process.kill()
        self._process.wait(timeout=30)


class Result(NamedTuple):
    """The figures of one method."""

    # The share of its speed that the guest kept, and half the width of its 95% interval.
    kept: float
    kept_error: float
    # The guest's time that each sample cost.
    lost_us: float
    hertz: float
    samples: int
    # The percentage points of time that were given to the wrong function.
    misplaced: float | None
    # The share of stacks that were right.
    right: float | None


@contextmanager
def busy_cores(is_wanted=True):
    """Keep each core but one busy, so that with the guest's own none is left for guestprof."""
    count = (len(os.sched_getaffinity(0)) - 1) * is_wanted
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield
    finally:
        for each in loops:
            each.kill()
            each.wait(timeout=30)


def measure(method, windows):
    """Start the guest, and return the figures of one method on it."""
    kernel = phases_kernel(method.unwinding)
    with Guest("-kernel", kernel, gdb=True, inside=method.engine == "inside") as guest:
        return measure_guest(guest, kernel, method, windows)


def measure_guest(guest, kernel, method, windows):
    """Return the figures of one method on a running guest, from `windows` sampled windows."""
    with tempfile.TemporaryDirectory() as folder:
        progress = Progress(guest, kernel)

        def window(work):
            start, before = time.monotonic(), progress.read()
            samples = work(WINDOW_S)
            change = [now - then for now, then in zip(progress.read(), before, strict=True)]
            seconds = time.monotonic() - start
            return change[0] / seconds, seconds, samples, change[1:]

        kind = Gdb if method.engine == "gdb" else Ours
        with closing(kind(guest, kernel, method, Path(folder))) as sampler:
            quiet, sampled = [window(time.sleep)], []
            for _ in range(windows):
                sampled.append(window(sampler.sample_for))
                quiet.append(window(time.sleep))
            profile = sampler.profile()
    kept = [2 * speed / (quiet[i][0] + quiet[i + 1][0]) for i, (speed, *_) in enumerate(sampled)]
    seconds, samples = (sum(each[column] for each in sampled) for column in (1, 2))
    # The truth is how the guest spends its time when nobody samples it.
    ticks = [sum(column) for column in zip(*(each[3] for each in quiet), strict=True)]
    mean = sum(each[0] for each in sampled) / windows / statistics.mean(each[0] for each in quiet)
    return Result(
        mean,
        1.96 * statistics.stdev(kept) / windows**0.5,
        1e6 * (1 - mean) * seconds / samples,
        profile.recording.achieved_rate if profile else samples / seconds,
        samples,
        misplaced_points(profile, ticks) if profile else None,
        right_share(profile) if profile and method.stacks else None,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=150, help="sampled windows for each method")
    parser.add_argument("--only", nargs="+", help="engines, or methods such as inside-1000")
    parser.add_argument("--busy", action="store_true", help="leave guestprof no free core")
    arguments = parser.parse_args()
    print(subprocess.check_output([QEMU, "--version"], text=True, timeout=30).partition("\n")[0])
    print("| Method | Hz | Samples | Misplaced | Right stacks | Speed kept | Lost a sample |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for method in METHODS:
        if arguments.only and not set(arguments.only) & {method.engine, method.name}:
            continue
        # The cheapest method needs the most windows for its cost to stand out from the noise.
        windows = arguments.windows * (4 if method.name == "inside-1000" else 1)
        with busy_cores(arguments.busy):
            result = measure(method, windows)
        cells = [
            f"`{method.engine}{'' if method.stacks else ' --no-stacks'}`",
            f"{result.hertz:,.0f}",
            f"{result.samples:,}",
            "" if result.misplaced is None else f"{result.misplaced:.1f}",
            "" if result.right is None else f"{result.right:.2%}",
            f"{result.kept:.1%} ± {100 * result.kept_error:.1f}",
            f"{result.lost_us:,.1f} µs ± {1e6 * result.kept_error / result.hertz:,.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
