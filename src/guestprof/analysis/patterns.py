"""What a user's pattern matches."""

import difflib
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

from guestprof.analysis.named import shown_names
from guestprof.errors import GuestprofError, UsageError
from guestprof.notices import Notice, Notify
from guestprof.profile.model import FIRMWARE, KERNEL, TRUNCATED, UNKNOWN, USER, Frame, Profile

# As regular expressions, these would match nearly every name.
_LABELS = frozenset((FIRMWARE, KERNEL, TRUNCATED, UNKNOWN, USER))
_LOOKS_LIKE_PATH = re.compile(r"/|\w\\?\.[A-Za-z]{1,3}\b")
_THREAD = re.compile(r"ThreadId\((?P<id>\d+)\)-?(?P<name>.*)|(?P<comm>.*)\((?P<tid>\d+)\)")
_MOST_LISTED = 4

# For each location, which of its frames match.
Matches = dict[int, set[Frame]]


class BadPatternError(UsageError):
    """Neither a regular expression nor part of a name."""


def compile_pattern(text: str, names: Collection[str]) -> re.Pattern[str]:
    """Names are full of brackets, so text that is a name, or no expression, stands for itself."""
    if text not in names and "…" in text:
        return re.compile(_uncut(text))
    if text not in names and text not in _LABELS:
        try:
            with warnings.catch_warnings(action="ignore"):
                expression = re.compile(text)
        except (re.error, OverflowError, RecursionError) as error:
            if not any(text in name for name in names):
                raise BadPatternError(
                    f"'{text}' is not a regular expression ({error}), nor part of a name."
                ) from error
        else:
            return expression
    return re.compile(re.escape(text))


def _uncut(text: str) -> str:
    """For a name as a table shortened it. The groups are atomic, or many cuts would take long."""
    first, *middle, last = map(re.escape, text.split("…"))
    return f"^{first}{''.join(f'(?>.*?{part})' for part in middle)}.*{last}$"


def choose_function(text: str, weights: Mapping[str, float]) -> str:
    """The one name that is `text`, or else ends in it as a method does, or else matches it."""
    if text in weights:
        return text
    plain = re.compile(rf"(?:^|::){re.escape(text)}(?:$|\(|<| \()")
    found = list(filter(plain.search, weights))
    found = found or list(filter(compile_pattern(text, weights).search, weights))
    if len(found) == 1:
        return found[0]
    if not found:
        close = difflib.get_close_matches(text, weights, 1)
        raise GuestprofError(
            f"No sampled function matches '{text}'.",
            f"Did you mean '{close[0]}'?" if close else "`guestprof report` lists them.",
        )
    hottest = sorted(found, key=lambda name: (-weights[name], name))[:_MOST_LISTED]
    raise GuestprofError(
        f"'{text}' matches {len(found):,} functions.",
        f"Name one{', such as' * (len(found) > len(hottest))}: {', '.join(map(repr, hottest))}.",
    )


class FrameMatcher:
    def __init__(self, profiles: Sequence[Profile], notify: Notify) -> None:
        self._profiles, self._notify = profiles, notify

    def find(self, flag: str, texts: Sequence[str], is_whole: bool = False) -> list[Matches]:
        """For each profile. A pattern may match any part of a name, unless `is_whole`.

        One that looks like a path is tried on source files and modules too. If all were,
        `main` would match every function of main.c.
        """
        found: list[Matches] = [{} for _ in self._profiles]
        shown = [shown_names(each) for each in self._profiles] if texts else []
        known = {text for names in shown for f, name in names.items() for text in (name, f[0])}
        for text in texts:
            pattern = compile_pattern(text, known)
            named = set(filter(pattern.fullmatch if is_whole else pattern.search, known))
            is_path = not is_whole and bool(_LOOKS_LIKE_PATH.search(text))
            is_used = text == TRUNCATED
            for profile, names, matches in zip(self._profiles, shown, found, strict=True):
                paths = [each.path for each in profile.mappings] if is_path else []
                modules = {index for index, path in enumerate(paths) if pattern.search(path)}
                frames = {
                    frame
                    for frame, name in names.items()
                    # `init (disk.c)` is matched by its file only when that is asked for.
                    if frame.function in named
                    or text == name
                    or (is_path and pattern.search(frame.file or frame.home or ""))
                }
                for index, location in enumerate(profile.locations):
                    here = set(location.frames)
                    if here := here if location.mapping in modules else here & frames:
                        matches.setdefault(index, set()).update(here)
                        is_used = True
            if not is_used:
                self._notify(Notice("pattern-unmatched", f"{flag} '{text}' matches no function."))
        return found


def choose_names(text: str, names: Collection[str]) -> set[str]:
    """Threads or programs: those that `text` matches whole, and failing that, in part."""
    spellings = {name: _spellings(name) for name in names}
    pattern = compile_pattern(text, {each for row in spellings.values() for each in row})
    whole = {name for name, row in spellings.items() if any(map(pattern.fullmatch, row))}
    return whole if whole or text.isdigit() else set(filter(pattern.search, names))


def _spellings(name: str) -> list[str]:
    found = [name, PurePosixPath(name).name]
    if parts := _THREAD.fullmatch(name):
        found += [*filter(None, parts.groups()), f"ThreadId({parts['id']})"]
    return found
