"""The error for a name that is not there."""

import difflib
from collections.abc import Iterable

from guestprof.errors import GuestprofError

_MOST = 4


def nearest(name: str, known: Iterable[str]) -> list[str]:
    """Return the few known names that are most like `name`, or that contain it."""
    by_lower, wanted = {each.lower(): each for each in known}, name.lower()
    holding = sorted((each for each in by_lower if wanted in each), key=len)
    alike = difflib.get_close_matches(wanted, by_lower, _MOST, 0.6)
    found = [*alike[:2], *holding, *alike] or difflib.get_close_matches(wanted, by_lower, _MOST, 0)
    return [by_lower[each] for each in dict.fromkeys(found)][:_MOST]


def unknown(cause: str, name: str, known: Iterable[str], advice: str = "") -> GuestprofError:
    """Return an error whose remedy lists the nearest known names, and then gives `advice`."""
    if names := nearest(name, known):
        advice = f"Nearest: {', '.join(names)}. {advice}".strip()
    return GuestprofError(cause, advice)
