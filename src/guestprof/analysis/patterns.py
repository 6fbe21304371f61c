"""Matching a user's patterns against the names of functions, threads and programs.

A pattern is a regular expression. Since names are full of brackets, text that is itself a name, or
that is part of one and matches nothing as an expression, is taken literally.
"""

import difflib
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

from guestprof.analysis.host import is_host_frame
from guestprof.analysis.named import shown_names
from guestprof.errors import GuestprofError, UsageError
from guestprof.notices import Notice, Notify
from guestprof.profile.model import FIRMWARE, KERNEL, TRUNCATED, UNKNOWN, USER, Frame, Profile

# As regular expressions, these would match nearly every name.
_LABELS = frozenset((FIRMWARE, KERNEL, TRUNCATED, UNKNOWN, USER))
_LOOKS_LIKE_PATH = re.compile(r"/|\w\\?\.[A-Za-z]{1,3}\b")
# What tells inferred threads of one name apart.
_NUMBER = re.compile(r" #\d+$")
# A thread's name as tracing-flame writes it, or as perf script and perfcore do.
_THREAD = re.compile(r"ThreadId\((?P<id>\d+)\)-?(?P<name>.*)|(?P<comm>.*)\((?P<tid>\d+)\)")
_MOST_LISTED = 4

# For the index of each location, which of its frames match.
Matches = dict[int, set[Frame]]


class BadPatternError(UsageError):
    """A pattern is neither a regular expression nor part of a name."""


def compile_pattern(text: str, names: Collection[str]) -> re.Pattern[str]:
    """Return the expression for a pattern. `names` are those that it will be tried on."""
    if text not in names and "…" in text:
        return re.compile(_expression_for_shortened(text))
    if text not in names and text not in _LABELS and not is_host_frame(text):
        try:
            with warnings.catch_warnings(action="ignore"):
                expression = re.compile(text)
        except (re.error, OverflowError, RecursionError) as error:
            if not any(text in name for name in names):
                raise BadPatternError(
                    f"'{text}' is not a regular expression ({error}), nor part of a name."
                ) from error
        else:
            # `sys$mmap` is a valid expression, but one that can match nothing.
            if any(map(expression.search, names)) or not any(text in name for name in names):
                return expression
    return re.compile(re.escape(text))


def _expression_for_shortened(text: str) -> str:
    """Return an expression for the full names that a table may have shortened to `text`.

    Its groups are atomic, since backtracking over many cuts would take very long.
    """
    first, *middle, last = map(re.escape, text.split("…"))
    return f"^{first}{''.join(f'(?>.*?{part})' for part in middle)}.*{last}$"


def choose_function(text: str, weights: Mapping[str, float]) -> str:
    """Return the one name in `weights` that `text` stands for, or raise GuestprofError.

    An exact name is preferred, then one that ends in `text` as a method's does, and then any that
    `text` matches as a pattern.
    """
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
    request = "Name one, such as" if len(found) > len(hottest) else "Name one"
    raise GuestprofError(
        f"'{text}' matches {len(found):,} functions.",
        f"{request}: {', '.join(map(repr, hottest))}.",
    )


class FrameMatcher:
    """Finds the frames that patterns match, in several profiles that are filtered together."""

    def __init__(self, profiles: Sequence[Profile], notify: Notify) -> None:
        self._profiles, self._notify = profiles, notify

    def find(self, flag: str, texts: Sequence[str], *, is_whole: bool = False) -> list[Matches]:
        """Return each profile's matching frames, and warn of a pattern that matches in none.

        A pattern may match any part of a name, unless `is_whole`. One that looks like a path is
        tried on source files and modules too. If every pattern were, `main` would match all the
        functions of main.c. `flag` is for the warning.
        """
        found: list[Matches] = [{} for _ in self._profiles]
        shown = [shown_names(each) for each in self._profiles] if texts else []
        known = {name for names in shown for name in names.values()}
        known |= {frame.function for names in shown for frame in names}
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
                    if location.mapping not in modules:
                        here &= frames
                    if here:
                        matches.setdefault(index, set()).update(here)
                        is_used = True
            if not is_used:
                lacks_host = is_host_frame(text) and not self._profiles[0].shows_host
                remedy = "The host's frames are there only with --host." if lacks_host else ""
                cause = f"{flag} '{text}' matches no function."
                self._notify(Notice("pattern-unmatched", cause, remedy))
        return found


def choose_names(text: str, names: Collection[str]) -> set[str]:
    """Return the threads or programs that `text` matches whole, or failing that, in part.

    A number must match whole, so that thread 1 is not taken for thread 12.
    """
    spellings = {name: _spellings(name) for name in names}
    pattern = compile_pattern(text, {each for row in spellings.values() for each in row})
    whole = {name for name, row in spellings.items() if any(map(pattern.fullmatch, row))}
    return whole if whole or text.isdigit() else set(filter(pattern.search, names))


def _spellings(name: str) -> list[str]:
    """Return the ways to refer to a thread or program: in full, by file name, name or number."""
    found = [name, PurePosixPath(name).name, _NUMBER.sub("", name)]
    if parts := _THREAD.fullmatch(name):
        found += [*filter(None, parts.groups()), f"ThreadId({parts['id']})"]
    return found
