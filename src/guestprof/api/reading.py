"""Opening, filtering and reading profiles from Python."""

import os
from typing import BinaryIO

from guestprof.analysis.filtering import filter_together
from guestprof.analysis.filters import Filters
from guestprof.analysis.functions import FunctionWeight, hottest_functions
from guestprof.analysis.named import named_stacks
from guestprof.api.notifying import python_warnings
from guestprof.files import DEFAULT_RECORDING
from guestprof.importers.load import load_profile
from guestprof.profile.model import Profile

_Path = str | os.PathLike[str]


def load(source: _Path | bytes | BinaryIO = DEFAULT_RECORDING) -> Profile:
    """A recording or another tool's file, from its path, its content or the open file."""
    return load_profile(source)


def filtered(profile: Profile, filters: Filters) -> Profile:
    """A new profile. A pattern that matches nothing gives a Python warning."""
    with python_warnings() as notify:
        return filter_together([profile], filters, notify)[0]


def functions(profile: Profile, *, idle: bool = False) -> list[FunctionWeight]:
    """Hottest first."""
    return hottest_functions(named_stacks(profile, idle))


def stacks(profile: Profile, *, idle: bool = False) -> dict[tuple[str, ...], int]:
    """The weight of each stack of names, root first."""
    return named_stacks(profile, idle).weights
