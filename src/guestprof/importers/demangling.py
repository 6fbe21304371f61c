"""Demangling the C++ and Rust names that another tool has left as they were in the file."""

import re
from dataclasses import replace

from guestprof.profile.model import Frame, Profile

# A symbol may follow a module's name and a backquote, have one more underscore as on macOS, and be
# followed by an offset, a version or a thread's number.
_MANGLED = re.compile(r"(?:(?<=`)|^)_?(?P<symbol>_[ZR][\w.$]+)")


def with_demangled_names(profile: Profile) -> Profile:
    """Return an imported profile with each mangled name as its source spells it."""
    names = {frame.function for each in profile.locations for frame in each.frames}
    if not (mangled := list(filter(_MANGLED.search, names))):
        return profile
    # Imported late, since it loads a native library that most files have no need of.
    from guestprof.symbolize.demangle import demangle

    def spelled(found: re.Match[str]) -> str:
        plain = demangle(found["symbol"])
        return found[0] if found["symbol"].startswith(plain) else plain

    plain = {name: _MANGLED.sub(spelled, name, count=1) for name in mangled}

    def renamed(frame: Frame) -> Frame:
        return frame._replace(function=plain.get(frame.function, frame.function))

    locations = [
        each._replace(frames=tuple(map(renamed, each.frames))) for each in profile.locations
    ]
    return replace(profile, locations=locations)
