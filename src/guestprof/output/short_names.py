"""Long C++ and Rust names, cut to fit. Every cut is marked, so that the result still finds it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

_CUT = "…"
# Brackets that open nothing come first, to be passed over.
_BRACKET = re.compile(r"operator(?:\(\)|<=>|[<>]{1,2}=?)|->|\(anonymous namespace\)|[<>()]")
_FILE = re.compile(r" \((?:#\d+|[^()<> ]+\.\w+)\)$")
_PATH = re.compile(r"(?<![\w:])(?:\w+::)+(?=\w)")
_DEEPEST_KEPT = 4


def short_names(rooms: Mapping[str, int]) -> dict[str, str]:
    """For each name, a form that has at most so many letters, unless it takes more to differ."""
    short = {name: shorten(name, room) for name, room in rooms.items()}
    for group in _alike(short):
        # In sorted order, a name has most in common with a neighbour.
        for before, name, after in zip(["", *group], group, [*group[1:], ""], strict=False):
            shared = max(_shared(name, other) for other in (before, after))
            short[name] = _around(name, shared, rooms[name])
    return short | {name: name for group in _alike(short) for name in group}


def _shared(name: str, other: str) -> int:
    pairs = enumerate(zip(name, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(name), len(other)))


def _alike(short: Mapping[str, str]) -> list[list[str]]:
    groups = defaultdict[str, list[str]](list)
    for name, form in short.items():
        groups[form].append(name)
    return [sorted(group) for group in groups.values() if len(group) > 1]


def shorten(name: str, room: int) -> str:
    if len(name) <= room:
        return name
    file = found[0] if (found := _FILE.search(name[-room // 2 :])) else ""
    room -= len(file)
    for form in _forms(name.removesuffix(file)):
        if len(form) <= room:
            return form + file
    return (form[: room // 3] + _CUT + form[room // 3 + 1 - room :]) + file


def _forms(name: str) -> Iterator[str]:
    """Ever shorter: without arguments from the innermost out, and then without namespaces."""
    for depth in range(_DEEPEST_KEPT, -1, -1):
        name = _without_arguments(name, depth)
        yield name
    yield _PATH.sub(lambda path: _last_part(path[0]), name)
    yield _PATH.sub(_CUT, name)


def _last_part(path: str) -> str:
    *outer, last, _ = path.split("::")
    return f"{_CUT}{last}::" if outer else path


def _without_arguments(name: str, depth_kept: int) -> str:
    # Rust's `<Type as Trait>::method` starts with a bracket that holds no arguments.
    depth, kept, start = -name.startswith("<"), [], 0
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


def _around(name: str, place: int, room: int) -> str:
    if len(name) <= room:
        return name
    part = (room - 2) // 3
    start = min(max(place - part // 2, part), len(name) - 2 * part)
    head, middle, tail = name[:part], name[start : start + part], name[-part:]
    return head + _CUT * (start > part) + middle + _CUT * (start < len(name) - 2 * part) + tail
