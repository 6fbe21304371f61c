"""The right answers for guests/phases.c."""

import itertools
import struct
from collections import Counter

from support.guests import UNWIND_FLAGS, address_of, build, physical_stacks
from support.product import record, recording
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


def right_share(profile):
    """Of all busy samples, those whose stack is whole and is a path of the call graph."""
    stacks = physical_stacks(profile)
    right = sum(n for (path, is_whole), n in stacks.items() if is_whole and path in POSSIBLE_STACKS)
    return right / stacks.total()


def assert_stacks_are_right(guest, least, *flags, seconds):
    """A vCPU that loses its core gives one sample many times, so a longer recording decides."""
    record(guest, *flags, seconds=seconds)
    if right_share(recording()) < least:
        record(guest, *flags, seconds=10)
    assert right_share(recording()) >= least, flags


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


def assert_direct_misplaces_little(guest, kernel):
    """It gets three tries, since other tests' load blurs the guest's own account."""
    progress, tries = Progress(guest, kernel), []
    while not tries or tries[-1] > 3:
        assert len(tries) < 3, tries
        before = progress.read()
        assert "Using engine direct" in record(guest, "-r", 3000, seconds=4)
        ticks = [now - then for now, then in zip(progress.read(), before, strict=True)][1:]
        tries.append(misplaced_points(recording(), ticks))


def assert_makes_progress(guest):
    wait_until(lambda: guest.status == "running", "the guest to run", timeout=10)
    progress = Progress(guest, phases_kernel())
    before = progress.read()[0]
    wait_until(lambda: progress.read()[0] > before + 100, "the guest to work", timeout=10)
