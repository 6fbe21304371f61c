"""Filters: which samples of a profile to read, and how to simplify their stacks."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

Privilege = Literal["kernel", "user"]
# What a frame that is put beneath a stack can tell of its sample.
SplitKind = Literal["cpu", "program", "thread"]

_TEXT_FIELDS = (
    "focus",
    "ignore",
    "hide",
    "threads",
    "programs",
    "phases",
    "idle_functions",
    "root_functions",
)
_SWITCH_FIELDS = ("host", "idle", "drop_inlined", "fold_recursion", "waiting", "wall", "sleepers")


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which samples to keep and how to simplify their stacks. The defaults change nothing.

    A sample must pass every field, and any one entry of a field will do. Samples are chosen by
    their whole stacks, before any frame is taken out. `filtering.py` does the work, and
    `patterns.py` says what a pattern matches.

    A field that is a tuple may be given as any collection, or as its only entry. A value of the
    wrong type raises TypeError, and one that has no meaning raises ValueError.
    """

    # Put on each stack a last frame for what the host was doing, which the other fields can match.
    host: bool = False
    # Measure the time that threads waited in place of CPU time, or with `wall` beside it. Threads
    # that slept throughout are left out, unless `sleepers` or `threads` is given.
    waiting: bool = False
    wall: bool = False
    sleepers: bool = False

    # Keep the samples that have a matching frame, and drop those that have one of `ignore`.
    focus: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    privilege: Privilege | None = None
    cpus: tuple[int, ...] = ()
    threads: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    # Seconds since sampling began. The start is included and the end is not.
    start: float | None = None
    end: float | None = None

    # A truncated stack that reaches one of these functions ends there, and is whole.
    root_functions: tuple[str, ...] = ()
    # Samples in these functions become idle, unless an interrupt stands on top of them.
    idle_functions: tuple[str, ...] = ()
    # Idle samples always stay in the profile. This is the `with_idle` to give its views.
    idle: bool = False

    # The rest change no sample's weight. A hidden frame's own weight goes to its caller.
    hide: tuple[str, ...] = ()
    drop_inlined: bool = False
    fold_recursion: bool = False
    # Functions with a smaller total, from 0 to 1, all become `[other]`.
    min_share: float = 0.0
    # Frames to put beneath every stack, outermost first.
    split_by: tuple[SplitKind, ...] = ()

    def __post_init__(self) -> None:
        for name, value in self._checked_fields().items():
            object.__setattr__(self, name, value)

    @property
    def go_by_stacks(self) -> bool:
        """Whether any function's own weight depends on which stacks, times or threads it had."""
        harmless = {"privilege", "idle", "drop_inlined", "fold_recursion", "root_functions"}
        harmless |= {"idle_functions", "min_share", "split_by"}
        return any(value for name, value in vars(self).items() if name not in harmless)

    def _checked_fields(self) -> dict[str, object]:
        """Return every field in the form that its annotation gives.

        Python programs make filters themselves, and a mistake in one would not fail later: it
        would choose the wrong samples.
        """
        start, end = _number("start", self.start), _number("end", self.end)
        if start is not None and end is not None and end < start:
            raise ValueError(f"end ({end:g}) must not be before start ({start:g})")
        min_share = _number("min_share", self.min_share) or 0.0
        if not 0 <= min_share <= 1:
            raise ValueError(f"min_share must be from 0 to 1, not {min_share:g}")
        privilege = None
        if self.privilege not in (None, ""):
            privilege = _choice("privilege", self.privilege, get_args(Privilege))
        splits = _texts("split_by", self.split_by)
        return {
            **{name: _texts(name, getattr(self, name)) for name in _TEXT_FIELDS},
            **{name: checked_switch(name, getattr(self, name)) for name in _SWITCH_FIELDS},
            "privilege": privilege,
            "cpus": _cpus(self.cpus),
            "start": start,
            "end": end,
            "min_share": min_share,
            "split_by": tuple(_choice("split_by", each, get_args(SplitKind)) for each in splits),
        }


def _wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def _entries(value: object) -> tuple[Any, ...]:
    """Return the entries of a collection, or a lone value as one. None and "" have none."""
    if isinstance(value, str):
        return (value,) if value else ()
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        return tuple(value)
    return () if value is None else (value,)


def _texts(name: str, value: object) -> tuple[str, ...]:
    entries = _entries(value)
    for entry in entries:
        if not isinstance(entry, str):
            raise _wrong_type(name, "a string or a sequence of strings", entry)
    return entries


def _cpus(value: object) -> tuple[int, ...]:
    entries = _entries(value)
    for entry in entries:
        if isinstance(entry, bool) or not isinstance(entry, Integral):
            raise _wrong_type("cpus", "an integer or a sequence of integers", entry)
        if entry < 0:
            raise ValueError(f"cpus must be 0 or more, not {entry}")
    return tuple(map(int, entries))


def _number(name: str, value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real):
        raise _wrong_type(name, "a number", value)
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not NaN")
    return float(value)


def checked_switch(name: str, value: object) -> bool:
    """Accept a boolean, also as 0, 1 or NumPy's. A string such as "no" would count as true."""
    if not (isinstance(value, Hashable) and value in {True, False, None}):
        raise _wrong_type(name, "True or False", value)
    return bool(value)


def _choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    """Return the choice that `value` spells, in whatever case."""
    if not isinstance(value, str):
        raise _wrong_type(name, "a string", value)
    if value.lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value.lower()
