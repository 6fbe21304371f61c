"""Picking the best engine that works with a guest."""

import logging
from importlib import import_module
from typing import Any, NamedTuple

from guestprof.capture.engine import Engine
from guestprof.capture.engines import AUTO, ENGINES
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.source import Obstacle
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.protocol import Guest

_log = logging.getLogger(__name__)


class Choice(NamedTuple):
    """The engine that was chosen, and what stood in the way of each better one."""

    name: str
    engine: Engine[Any]
    obstacles: list[Obstacle]


def _engine_class(name: str) -> type[Engine[Any]]:
    found: type[Engine[Any]] = import_module(f"guestprof.capture.engines.{name}").ENGINE
    return found


def engines_for(guest: Guest, policy: CapturePolicy) -> list[str]:
    """Return the names of the engines for this kind of guest, the best first."""
    names = [each.name for each in ENGINES]
    names = [name for name in names if isinstance(guest, _engine_class(name).guest_type)]
    counts = bool(policy.instruction_period)
    names = [name for name in names if _engine_class(name).counts_instructions == counts]
    if not policy.stacks:
        # Without stacks, there is no reason to pause the guest.
        names.sort(key=lambda name: _engine_class(name).always_stops_guest)
    return names


def _is_meant_for(guest: Guest, name: str) -> bool:
    if reason := _engine_class(name).why_not_meant_for(guest):
        _log.debug("Engine %s is passed over: %s", name, reason)
    return not reason


def try_engine(
    guest: Guest, name: str, policy: CapturePolicy, rate: float | None = None
) -> Engine[Any] | Obstacle:
    """Return the engine, ready to sample, or else why it cannot be used."""
    engine_class = _engine_class(name)
    try:
        if not isinstance(guest, engine_class.guest_type):
            raise GuestprofError("It is for another kind of guest.")
        if reason := engine_class.why_not_meant_for(guest):
            raise GuestprofError(reason)
        if policy.host and not engine_class.tells_host_activity:
            raise GuestprofError(
                "It cannot see what the host is doing, which --host asks for.", "Leave --host out."
            )
        engine = engine_class(guest, policy, rate)
    except GuestGoneError:
        raise
    except GuestprofError as error:
        _log.debug("Engine %s cannot be used: %s", name, error)
        return Obstacle(name, error.cause, error.remedy)
    _log.debug(
        "Engine %s works. Its samples are %s, and %s.",
        name,
        "biased" if engine.qualities.is_biased else "unbiased",
        "exact" if engine.qualities.is_exact else "exact to their translated block",
    )
    return engine


def choose_engine(guest: Guest, wanted: str, policy: CapturePolicy, rate: float | None) -> Choice:
    """Return the engine named `wanted`, or for AUTO the first that works. Raises if none does."""
    names = [wanted]
    if wanted == AUTO:
        names = [name for name in engines_for(guest, policy) if _is_meant_for(guest, name)]
    _log.debug("The engines to try, in order: %s.", ", ".join(names))
    obstacles: list[Obstacle] = []
    for name in names:
        outcome = try_engine(guest, name, policy, rate)
        if isinstance(outcome, Engine):
            return Choice(name, outcome, obstacles)
        obstacles.append(outcome)
    causes = " ".join(f"Engine {each.engine} cannot be used: {each.cause}" for each in obstacles)
    is_a_choice = wanted != AUTO and not policy.instruction_period
    other = " `--engine auto` picks one that works." if is_a_choice else ""
    raise GuestprofError(causes, (obstacles[0].remedy + other).strip())
