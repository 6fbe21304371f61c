"""Shortening long C++ and Rust names to fit a table.

Every cut is marked with `…`, so that a shortened name still works as a pattern.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

# On a narrow terminal, a line that wraps is better than a name that says nothing.
LEAST_ROOM = 28

_CUT = "…"
# The alternatives in which a bracket opens nothing come first, so that they are passed over.
_BRACKET = re.compile(r"operator(?:\(\)|<=>|[<>]{1,2}=?)|->|\(anonymous namespace\)|[<>()]")
# What follows a name to tell it from its namesakes, such as ` (disk.c)`.
_FILE = re.compile(r" \((?:#\d+|[^()<> ]+\.\w+)\)$")
_PATH = re.compile(r"(?<![\w:])(?:\w+::)+(?=\w)")
# The first attempt at shortening keeps this many levels of nested brackets.
_DEEPEST_KEPT = 4


def short_names(rooms: Mapping[str, int]) -> dict[str, str]:
    """Return a short form of each name. `rooms` has the most characters that each may take.

    No two names get the same form: those that cannot be told apart in their room stay whole.
    """
    short = {name: shorten(name, room) for name, room in rooms.items()}
    for group in _clashes(short):
        # In sorted order, a name has most in common with a neighbour.
        for before, name, after in zip(["", *group], group, [*group[1:], ""], strict=False):
            shared = max(_common_prefix_length(name, other) for other in (before, after))
            short[name] = _shorten_around(name, shared, rooms[name])
    return short | {name: name for group in _clashes(short) for name in group}


def _common_prefix_length(name: str, other: str) -> int:
    pairs = enumerate(zip(name, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(name), len(other)))


def _clashes(short: Mapping[str, str]) -> list[list[str]]:
    """Return each group of names that have the same short form, sorted."""
    groups = defaultdict[str, list[str]](list)
    for name, form in short.items():
        groups[form].append(name)
    return [sorted(group) for group in groups.values() if len(group) > 1]


def shorten(name: str, room: int) -> str:
    """Return the fullest form of a name that has at most `room` characters."""
    if len(name) <= room:
        return name
    found = _FILE.search(name[-room // 2 :])
    file = found[0] if found else ""
    room -= len(file)
    for form in _shorter_forms(name.removesuffix(file)):
        if len(form) <= room:
            return form + file
    # Even the shortest form is too long, so its middle is cut out.
    return (form[: room // 3] + _CUT + form[room // 3 + 1 - room :]) + file


def _shorter_forms(name: str) -> Iterator[str]:
    """Yield ever shorter forms: without arguments, the innermost first, and then namespaces."""
    for depth in range(_DEEPEST_KEPT, -1, -1):
        name = _without_arguments(name, depth)
        yield name
    yield _PATH.sub(lambda path: _last_part(path[0]), name)
    yield _PATH.sub(_CUT, name)


def _last_part(path: str) -> str:
    """Return a path of namespaces, such as `a::b::`, with all but the last cut off."""
    *outer, last, _ = path.split("::")
    return f"{_CUT}{last}::" if outer else path


def _without_arguments(name: str, depth_kept: int) -> str:
    """Return a name without what is nested in more than `depth_kept` brackets."""
    # Rust's `<Type as Trait>::method` starts with a bracket that holds no arguments.
    depth = -1 if name.startswith("<") else 0
    kept, start = [], 0
    for found in _BRACKET.finditer(name):
        if found[0] in ("<", "("):
            depth += 1
            if depth == depth_kept + 1:
                kept.append(name[start : found.end()])
                start = found.end()
        elif found[0] in (">", ")") and depth > 0:
            if depth == depth_kept + 1 and found.start() > start + 1:
                kept.append(_CUT)
                start = found.start()
            depth -= 1
    return "".join(kept) + name[start:]


def _shorten_around(name: str, place: int, room: int) -> str:
    """Return a name's start, its end, and the part around `place`, where it differs from others."""
    if len(name) <= room:
        return name
    part = (room - 2) // 3
    start = min(max(place - part // 2, part), len(name) - 2 * part)
    head, middle, tail = name[:part], name[start : start + part], name[-part:]
    first_cut = _CUT if start > part else ""
    second_cut = _CUT if start < len(name) - 2 * part else ""
    return head + first_cut + middle + second_cut + tail
