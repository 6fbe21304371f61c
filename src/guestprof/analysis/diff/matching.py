"""One name for a function in every profile, though the builds differ."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from guestprof.analysis.named import Names, distinct_names
from guestprof.profile.model import Frame, Profile

# What other tools leave on a name and a rebuild changes: Rust's hashes, clones, offsets.
_OF_ONE_BUILD = re.compile(
    r"(?<=.)(?:::h[0-9a-f]{16}|\+0x[0-9a-f]+(?:/0x[0-9a-f]+)?"
    r"|\.(?:llvm|isra|constprop|part|cold|lto_priv)(?:\.\d+)*)+(?=(?:_\[[kij]\])?$)"
    r"|(?<=\w)\[[0-9a-f]{12,16}\](?=::)"
)


def common_names(profiles: Sequence[Profile]) -> list[Names]:
    """A function's file counts only if some profile has two functions of that name.

    So a function may move to another file, and a build to another folder.
    """
    separate = [
        distinct_names(
            Frame(frame.function, home=frame.home)
            for location in profile.locations
            for frame in location.frames
        )
        for profile in profiles
    ]
    parts_needed = defaultdict[str, int](int)
    for names in separate:
        for (function, _), shown in names.items():
            if shown != function:
                parts = shown[len(function) :].count("/") + 1
                parts_needed[function] = max(parts_needed[function], parts)

    def name(function: str, home: str | None) -> str:
        plain = _OF_ONE_BUILD.sub("", function)
        if home and function in parts_needed:
            return f"{plain} ({'/'.join(PurePosixPath(home).parts[-parts_needed[function] :])})"
        return plain

    return [{key: name(*key) for key in names} for names in separate]
