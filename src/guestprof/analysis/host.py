"""Weight by what the host was doing for the guest, in a recording that was made with `--host`."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from guestprof.errors import GuestprofError
from guestprof.profile.model import Location, Profile

HOST_FRAME_START = "[host:"
# An activity that starts with one of these words goes on to name one thing of that kind.
_KINDS = {"device": "devices", "helper": "helpers", "exit": "exits"}


class HostWeight(NamedTuple):
    """The weight of the samples in which the host was doing one thing, such as `device hpet`."""

    name: str
    total: int


def frame_name(activity: str) -> str:
    """Return the name of the frame that stands for an activity of the host."""
    return f"{HOST_FRAME_START} {activity}]"


def activity_in(name: str) -> str:
    """Return the activity that a frame of this name stands for."""
    return name.removeprefix(HOST_FRAME_START).removesuffix("]").strip()


def is_host_frame(name: str) -> bool:
    """Return whether a name is that of such a frame."""
    return name.startswith(HOST_FRAME_START)


def is_host_location(location: Location) -> bool:
    """Return whether a location is such a frame, and no code of the guest's."""
    return not location.address and is_host_frame(location.frames[-1].function)


def require_host(profile: Profile) -> None:
    """Raise GuestprofError unless the profile says what the host was doing."""
    if not profile.host_activities:
        raise GuestprofError(
            "--host cannot be used: the profile does not say what the host was doing.",
            "Record with `guestprof record --host`, or leave the flag out.",
        )


def host_weights(profile: Profile, with_idle: bool) -> list[HostWeight]:
    """Return the weight of each activity, heaviest first. The guest's own code has no row."""
    require_host(profile)
    samples = profile.samples
    weight = samples.weight if with_idle else samples.weight * (samples.idle == 0)
    sums = np.zeros(len(profile.host_activities), weight.dtype)
    np.add.at(sums, samples.host, weight)
    rows = map(HostWeight, profile.host_activities, sums.tolist())
    return sorted((row for row in rows if row.name and row.total), key=_heaviest_first)


def host_noun(profile: Profile) -> str:
    """Return what to call the host: under TCG all of its work is the emulator's."""
    return "emulator" if profile.recording.accelerator == "tcg" else "host"


def by_kind(rows: list[HostWeight]) -> list[HostWeight]:
    """Return the rows with all devices in one, and likewise all helpers and all exits."""
    totals = Counter[str]()
    for name, total in rows:
        totals[_KINDS.get(name.partition(" ")[0], name)] += total
    return sorted(map(HostWeight, totals, totals.values()), key=_heaviest_first)


def _heaviest_first(row: HostWeight) -> tuple[int, str]:
    return -row.total, row.name
