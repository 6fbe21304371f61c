"""The error for a name that is not there."""

import difflib
from collections.abc import Iterable

from guestprof.errors import GuestprofError

_MOST = 4


def nearest(name: str, known: Iterable[str]) -> list[str]:
    by_lower, wanted = {each.lower(): each for each in known}, name.lower()
    holding = sorted((each for each in by_lower if wanted in each), key=len)
    alike = difflib.get_close_matches(wanted, by_lower, _MOST, 0.6)
    found = [*alike[:2], *holding, *alike] or difflib.get_close_matches(wanted, by_lower, _MOST, 0)
    return [by_lower[each] for each in dict.fromkeys(found)][:_MOST]


def unknown(cause: str, name: str, known: Iterable[str], advice: str = "") -> GuestprofError:
    names = nearest(name, known)
    return GuestprofError(cause, (f"Nearest: {', '.join(names)}. " * bool(names) + advice).strip())
