"""Picking the best engine that works."""

from typing import NamedTuple

from guestprof.capture.engine import Engine
from guestprof.capture.engines.direct import DirectEngine
from guestprof.capture.engines.monitor import MonitorEngine
from guestprof.capture.engines.stop import StopEngine
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.vmm.qemu.vm import Vm

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (DirectEngine, StopEngine, MonitorEngine)
}


class Obstacle(NamedTuple):
    """Why an engine could not be used."""

    engine: str
    cause: str
    remedy: str


def preference(stacks: bool) -> tuple[str, ...]:
    """Without stacks, there is no reason to pause the guest."""
    return ("direct", "stop", "monitor") if stacks else ("direct", "monitor", "stop")


def try_engine(vm: Vm, name: str, stacks: bool) -> Engine | Obstacle:
    try:
        return ENGINES[name](vm, stacks)
    except GuestGoneError:
        raise
    except GuestprofError as error:
        return Obstacle(name, error.cause, error.remedy)


def choose_engine(vm: Vm, wanted: str, stacks: bool) -> tuple[Engine, list[Obstacle]]:
    """The engine, and what stood in the way of each better one."""
    obstacles: list[Obstacle] = []
    for name in preference(stacks) if wanted == "auto" else (wanted,):
        outcome = try_engine(vm, name, stacks)
        if isinstance(outcome, Engine):
            return outcome, obstacles
        obstacles.append(outcome)
    causes = " ".join(f"Engine {each.engine} cannot be used: {each.cause}" for each in obstacles)
    other = "" if wanted == "auto" else " `--engine auto` picks one that works."
    raise GuestprofError(causes, (obstacles[0].remedy + other).strip())
