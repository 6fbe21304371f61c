"""Giving a function the same name in every profile, though their builds differ."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from guestprof.analysis.named import Names, distinct_names
from guestprof.profile.model import Frame, Profile

# The parts of a name that other tools leave in and a rebuild changes: Rust's hashes, the suffixes
# of a compiler's clones, and offsets.
_BUILD_SPECIFIC = re.compile(
    r"(?<=.)(?:::h[0-9a-f]{16}|\+0x[0-9a-f]+(?:/0x[0-9a-f]+)?"
    r"|\.(?:llvm|isra|constprop|part|cold|lto_priv)(?:\.\d+)*)+(?=(?:_\[[kij]\])?$)"
    r"|(?<=\w)\[[0-9a-f]{12,16}\](?=::)"
)


def common_names(profiles: Sequence[Profile]) -> list[Names]:
    """Return, for each profile, the names under which its functions are compared.

    A function's file is part of its name only if some profile has two functions of that name. So a
    function may move to another file, and a build to another folder.
    """
    names_by_profile = [
        distinct_names(
            Frame(frame.function, home=frame.home)
            for location in profile.locations
            for frame in location.frames
        )
        for profile in profiles
    ]
    # For each ambiguous function, how many trailing parts of a path tell its namesakes apart.
    parts_needed = defaultdict[str, int](int)
    for names in names_by_profile:
        for (function, _), shown in names.items():
            if shown != function:
                parts = shown[len(function) :].count("/") + 1
                parts_needed[function] = max(parts_needed[function], parts)

    def name(function: str, home: str | None) -> str:
        plain = _BUILD_SPECIFIC.sub("", function)
        if home and function in parts_needed:
            return f"{plain} ({'/'.join(PurePosixPath(home).parts[-parts_needed[function] :])})"
        return plain

    return [{key: name(*key) for key in names} for names in names_by_profile]
