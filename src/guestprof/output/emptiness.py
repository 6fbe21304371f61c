"""Saying why a profile has nothing to show."""

from guestprof.analysis.named import NamedStacks, named_stacks
from guestprof.errors import GuestprofError
from guestprof.output.amounts import amount
from guestprof.profile.model import Profile


def require_samples(profile: Profile, with_idle: bool) -> None:
    if not profile.total:
        raise GuestprofError("The filters leave no samples.", "Loosen them, or leave one out.")
    if not with_idle and profile.total == profile.idle:
        raise GuestprofError(
            f"All of the profile's {amount(profile.total, profile.unit)} are idle.",
            "Record while the guest has work to do, or give --idle to see where it waits.",
        )


def busy_stacks(profile: Profile, with_idle: bool) -> NamedStacks:
    require_samples(profile, with_idle)
    return named_stacks(profile, with_idle)
