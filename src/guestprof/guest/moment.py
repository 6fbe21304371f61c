"""One look at all of a guest's vCPUs, as a dump takes it."""

from typing import NamedTuple

from guestprof.machine import CpuState

RUNNING = "running"


class Moment(NamedTuple):
    """Every vCPU's registers at one time, and where a profile has their stacks."""

    # RUNNING, or in the VMM's words why not: paused, prelaunch, guest-panicked, shutdown and so on.
    run_state: str
    states: list[CpuState]
    # The number of the first vCPU's sample in the profile. The other vCPUs' samples follow it.
    first_sample: int
