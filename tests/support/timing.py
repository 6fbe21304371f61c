"""The two guests that time themselves, on each CPU, with the right answers for each."""

from collections.abc import Callable
from typing import NamedTuple

from support import phases, slow_returns
from support.guests import UNWIND_FLAGS, build
from support.ports import CPUS, port_guest, port_kernel
from support.product import recorder, recording
from support.qemu import Guest

EVERY_CPU = ("x86_64", *CPUS)


class Workload(NamedTuple):
    source: str
    possible_stacks: frozenset
    misplaced_points: Callable

    def kernel(self, cpu, unwinding="eh-frame"):
        if cpu == "x86_64":
            return build(self.source, flags=UNWIND_FLAGS[unwinding])
        return port_kernel(cpu, self.source, unwinding)

    def guest(self, cpu, *arguments, unwinding="eh-frame", **options):
        """Return the running guest, and its kernel."""
        kernel = self.kernel(cpu, unwinding)
        if cpu == "x86_64":
            return Guest("-kernel", kernel, *arguments, **options), kernel
        return port_guest(cpu, kernel, *arguments, **options), kernel

    def right_share(self, profile):
        return phases.right_share(profile, self.possible_stacks)


PHASES = Workload("phases.c", phases.POSSIBLE_STACKS, phases.misplaced_points)
SLOW_RETURNS = Workload(
    slow_returns.SOURCE, slow_returns.POSSIBLE_STACKS, slow_returns.misplaced_points
)
WORKLOADS = {"phases": PHASES, "slow-returns": SLOW_RETURNS}

# Misplaced time is the largest error in the share of any set of a guest's 7 parts, and one share
# deviates by at most 0.5 / sqrt(100,000), or 0.16 points. Chance alone thus gives about 0.3.
INSIDE_GATE_SAMPLES = 100_000
# One core keeps up with this, if only just. Beyond it, ticks are lost in bursts, and what the guest
# does meanwhile is in its own account but in no sample.
INSIDE_GATE_RATE = 5000


def assert_inside_is_accurate(workload, cpu):
    """The accuracy gate: under 1 point misplaced, and 99.9% right stacks, of all samples."""
    guest, kernel = workload.guest(cpu, inside=True)
    with guest:
        progress = phases.Progress(guest, kernel)
        with recorder("--qmp", guest.qmp, "--engine", "inside", "-r", INSIDE_GATE_RATE) as call:
            call.file.wait_for(samples=1)
            before = progress.read()
            call.file.wait_for(samples=INSIDE_GATE_SAMPLES)
            after = progress.read()
    _cycles, *ticks = (now - then for now, then in zip(after, before, strict=True))
    profile = recording()
    misplaced, right = workload.misplaced_points(profile, ticks), workload.right_share(profile)
    print(f"{profile.total} samples, {misplaced:.2f} points misplaced, {right:.3%} right stacks")
    assert misplaced < 1 and right >= 0.999
