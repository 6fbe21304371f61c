"""Finding out what would work with a guest, without recording it."""

import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

from guestprof.binary.image import Image
from guestprof.capture.choose import ENGINES, Obstacle, preference, try_engine
from guestprof.capture.engine import Engine
from guestprof.locate.given import GivenFile
from guestprof.locate.locator import Locator
from guestprof.locate.placement import Placement
from guestprof.machine import CodeAddress, Paging, Privilege
from guestprof.vmm.qemu.vm import Vm

# Long enough for a guest that has just been started to get through its firmware.
_SEARCH_FOR_S = 3.0


class Checkup(NamedTuple):
    # For each engine, best first, what stands in its way.
    obstacles: dict[str, Obstacle | None]
    # None if the guest could not be sampled.
    placements: list[Placement] | None
    warnings: list[str]


def check_guest(vm: Vm, files: Sequence[GivenFile]) -> Checkup:
    obstacles: dict[str, Obstacle | None] = dict.fromkeys(ENGINES)
    placements, warnings = None, []
    for name in preference(stacks=True):
        outcome = try_engine(vm, name, stacks=True)
        if isinstance(outcome, Obstacle):
            obstacles[name] = outcome
            continue
        with closing(outcome):
            if files and placements is None and vm.is_running():
                locator = _locate(outcome, files)
                placements = locator.placements
                warnings = [str(each) for each in locator.notices(saw_unknown_code=True)]
    return Checkup(obstacles, placements, warnings)


def _locate(engine: Engine, files: Sequence[GivenFile]) -> Locator:
    space: Paging | None = None
    locator = Locator(
        files, lambda address, size: engine.read(space, address, size), lambda _: None
    )
    missing: set[Image] = {given.image for given in files}
    deadline = time.monotonic() + _SEARCH_FOR_S
    while missing and time.monotonic() < deadline:
        for snapshot in engine.sample(0):
            state = snapshot.state
            space = state.paging
            identify = partial(locator.identify, search=state.privilege is Privilege.KERNEL)
            if found := identify(CodeAddress(state.pc, state.halted).lookup, snapshot.code):
                missing.discard(found.placement.image)
        time.sleep(0.02)
    return locator
