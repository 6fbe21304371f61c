"""The right answers for guests/phases.c."""

import itertools
import struct
from collections import Counter

from support.guests import UNWIND_FLAGS, address_of, build, physical_stacks, without_repeats
from support.product import record, recorder, recording
from support.qemu import wait_until

PHASES = [
    f"phase_{name}" for name in ("arithmetic", "calls", "straight", "tlb", "masking", "ports")
]

_CHAIN = ["_start", "kernel_main", *(f"level{n}" for n in range(1, 12)), "run_cycle"]
_CALLS = {
    **{caller: [callee] for caller, callee in itertools.pairwise(_CHAIN)},
    "run_cycle": PHASES,
    "phase_calls": ["frameless_leaf", "saves_registers", "calls_through_pointer", "variable_frame"],
    "calls_through_pointer": ["saves_registers"],
    "variable_frame": ["saves_registers"],
    "saves_registers": ["frameless_leaf", "leaf_with_locals"],
}


def _paths(path):
    yield path
    for callee in _CALLS.get(path[-1], ()):
        yield from _paths((*path, callee))


POSSIBLE_STACKS = frozenset(_paths(("_start",)))


def phases_kernel(unwinding="eh-frame", compiler=()):
    return build("phases.c", flags=UNWIND_FLAGS[unwinding], compiler=compiler)


def right_share(profile, possible=POSSIBLE_STACKS):
    """Of all busy samples, those whose stack is whole and is a path of the call graph."""
    stacks = physical_stacks(profile)
    right = sum(n for (path, is_whole), n in stacks.items() if is_whole and path in possible)
    return right / stacks.total()


def assert_stacks_are_right(guest, engine, least):
    """Record the phases guest, and require that share of right stacks on a host of any speed."""
    # `direct` gets up to 0.1% wrong. Of 700 draws that is 0.7, and the chance of more than the 7
    # that 99% allows is 1 in a million. `stop` has exact registers, and gets none wrong.
    rate, draws = (500, 200) if engine == "stop" else (2000, 700)
    flags = "--engine", engine, "-r", rate
    record(guest, *flags, until=lambda profile: without_repeats(profile).total >= draws)
    assert right_share(without_repeats(recording())) >= least, engine


_PHASE_OF = {
    **{path[-1]: path[len(_CHAIN)] for path in POSSIBLE_STACKS if len(path) > len(_CHAIN)},
    **dict.fromkeys(_CHAIN, "between cycles"),
}


def misplaced_points(profile, ticks):
    """Half the summed difference between sampled and true shares. Only leaves are consulted."""
    sampled = Counter()
    for (path, _), count in physical_stacks(profile).items():
        sampled[_PHASE_OF.get(path[-1])] += count
    true = Counter(dict(zip([*PHASES, "between cycles"], ticks, strict=True)))
    gaps = (sampled[name] / sampled.total() - true[name] / true.total() for name in sampled | true)
    return 50 * sum(map(abs, gaps))


class Progress:
    """The guest's own counters, read from QEMU's process so as not to disturb it."""

    def __init__(self, guest, kernel):
        answer = guest.monitor.human(f"gpa2hva {address_of(kernel, 'progress'):#x}")
        self._address, self._pid = int(answer.split()[-1], 16), guest.pid

    def read(self):
        """Cycles done, then the clock ticks spent in each phase."""
        with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory:
            memory.seek(self._address)
            return struct.unpack("<8Q", memory.read(64))


# With 30,000 samples, chance alone fails some gate less than once in a thousand runs.
#
# Misplaced time is the largest error in the share of any set of the 7 phases, of which there are
# 126. One share's standard deviation is at most 0.5 / sqrt(30,000), or 0.29 points. The engine's
# own error is at most 1.4 points, which leaves 1.6, or 5.5 deviations: 126 * 2e-8 for each gate.
#
# The share of wrong stacks is 0.1% at most, but for RISC-V's 0.83%. Its deviation is then
# sqrt(0.0083 / 30,000), or 0.053%, so the limit of 1% is 3.2 deviations away: 6e-4.
GATE_SAMPLES = 30_000


def assert_direct_is_accurate(guest, kernel):
    """The accuracy gate: 3 points misplaced at most, and 99% right stacks, of all samples.

    It needs a quiet host, since the guest's clock also counts the time that it waits for a core.
    """
    progress = Progress(guest, kernel)
    with recorder("--qmp", guest.qmp, "-r", 3000) as call:
        call.file.wait_for(samples=1)
        before = progress.read()
        call.file.wait_for(samples=GATE_SAMPLES)
        after = progress.read()
    assert "Using engine direct" in call.result.stderr
    _cycles, *ticks = (now - then for now, then in zip(after, before, strict=True))
    profile = recording()
    misplaced, right = misplaced_points(profile, ticks), right_share(profile)
    print(f"{profile.total} samples, {misplaced:.2f} points misplaced, {right:.2%} right stacks")
    assert misplaced <= 3 and right >= 0.99


def assert_makes_progress(guest):
    wait_until(lambda: guest.status == "running", "the guest to run")
    progress = Progress(guest, phases_kernel())
    before = progress.read()[0]
    wait_until(lambda: progress.read()[0] > before + 100, "the guest to work")
