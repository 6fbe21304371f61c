"""Checking the arguments of the public functions, so that a mistake is reported by its name.

Each function takes the argument's name and its value, and returns the value in the form that the
operations take. A wrong type raises TypeError, and a wrong value ValueError.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

from guestprof.files import GivenPath

T = TypeVar("T")
Text = TypeVar("Text", bound=str)

AnyPath = str | os.PathLike[str]
# One file, or several. Each may be a pair of a path and its bias.
AnyFiles = AnyPath | tuple[AnyPath, int] | Sequence[AnyPath | tuple[AnyPath, int]]


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def instance(name: str, value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise wrong_type(name, f"a {kind.__name__}", value)
    return value


def optional_text(name: str, value: object) -> str | None:
    return None if value is None else instance(name, value, str)


def texts(name: str, value: object) -> tuple[str, ...]:
    """Accept one string or several."""
    if isinstance(value, str):
        return (value,)
    if not isinstance(value, Iterable):
        raise wrong_type(name, "a string or a sequence of strings", value)
    return tuple(instance(f"each of {name}", each, str) for each in value)


def choice(name: str, value: Text, choices: Collection[str]) -> Text:
    if instance(name, value, str) not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def number(name: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise wrong_type(name, "a number", value)
    if not least <= float(value) <= most:  # This also refuses NaN.
        raise ValueError(f"{name} must be from {least:g} to {most:,.0f}, not {value}")
    return float(value)


def optional_number(name: str, value: object, least: float, most: float) -> float | None:
    return None if value is None else number(name, value, least, most)


def optional_positive(name: str, value: object, most: float) -> float | None:
    """Accept None, or any number above zero up to `most`."""
    found = optional_number(name, value, 0, most)
    if found == 0:
        raise ValueError(f"{name} must be above 0")
    return found


def integer(name: str, value: object, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise wrong_type(name, "an integer", value)
    number(name, value, least, most)
    return int(value)


def optional_integer(name: str, value: object, least: int, most: int = 2**31 - 1) -> int | None:
    return None if value is None else integer(name, value, least, most)


def path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(name, "a path", value)
    return Path(value)


def optional_path(name: str, value: object) -> Path | None:
    return None if value is None else path(name, value)


def optional_folder(name: str, value: object) -> Path | None:
    folder = optional_path(name, value)
    if folder is not None and not folder.is_dir():
        raise ValueError(f"{name} must be a folder, and {folder} is not one")
    return folder


def files(name: str, value: Any) -> tuple[GivenPath, ...]:
    """Accept the forms of `AnyFiles`."""
    if isinstance(value, str | os.PathLike) or _is_path_with_bias(value):
        value = [value]
    if isinstance(value, bytes) or not isinstance(value, Iterable):
        raise wrong_type(name, "a path or a sequence of paths", value)
    found = []
    for each in value:
        given, bias = each if _is_path_with_bias(each) else (each, None)
        found.append(GivenPath(path(f"each of {name}", given), None if bias is None else int(bias)))
    return tuple(found)


def _is_path_with_bias(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Integral | None)
