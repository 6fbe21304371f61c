"""Opening the profiles that a reading operation is given: loading, naming and filtering them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from guestprof.analysis.filtering import filter_together
from guestprof.analysis.filters import Filters
from guestprof.analysis.host import require_host
from guestprof.analysis.inferred_threads import with_inferred_threads
from guestprof.analysis.quality import is_sampled_by_us, profile_notices
from guestprof.errors import GuestprofError
from guestprof.files import GivenPath
from guestprof.importers.load import load_profile
from guestprof.notices import REQUESTS_FOR_A_FILE, Notice, Notify
from guestprof.output.amounts import amount
from guestprof.profile.model import Profile

if TYPE_CHECKING:
    from guestprof.shell.ssh import SshSettings

__all__ = [
    "Filters",
    "NamedInput",
    "Profile",
    "ProfileOptions",
    "ProfileSource",
    "named_again",
    "open_profile",
    "open_profiles",
    "require_samples",
]


class NamedInput(NamedTuple):
    """An open file that has no path, with the words by which messages refer to it."""

    file: BinaryIO
    # The subject of a sentence, such as "Standard input".
    name: str
    # What the user typed for it, such as "-". It marks its notices among those of other profiles.
    label: str


# A path, an ssh:// URL, a file's content, or an open binary file.
ProfileSource = str | os.PathLike[str] | bytes | BinaryIO | NamedInput


@dataclass(frozen=True, kw_only=True)
class ProfileOptions:
    """How to name and filter a profile as it is opened. The defaults leave it as it is."""

    # Idle samples stay in the opened profile, so give `filters.idle` to its views as `with_idle`.
    filters: Filters = field(default_factory=Filters)
    # Files from which to name a recording again, or to name a perfcore file.
    elves: tuple[GivenPath, ...] = ()
    symbols: tuple[GivenPath, ...] = ()
    sysroot: Path | None = None
    # Whether those are a project's usual files, to be used only by a profile that asks for some.
    files_are_spare: bool = False
    # Whether `filters.host` is only a project's habit, which lapses where it was not recorded.
    host_is_optional: bool = False
    # Whether to infer threads before any filter has changed the stacks, as a view of them needs.
    with_threads: bool = False
    # Whether to set `filters.wall` where the profile has waiting, and no filter stands against it.
    prefers_wall: bool = False
    # Which of the events of `perf script` to read. None picks the one that measures time.
    perf_event: str | None = None
    # How to fetch an ssh:// URL. None leaves all to the user's own ssh configuration.
    ssh: "SshSettings | None" = None


def open_profile(source: ProfileSource, options: ProfileOptions, notify: Notify) -> Profile:
    """Load a profile of any format, name it, give its notices, and return it filtered."""
    return open_profiles([source], options, notify)[0]


def open_profiles(
    sources: Sequence[ProfileSource],
    options: ProfileOptions,
    notify: Notify,
    *,
    gives_own_notices: bool = True,
) -> list[Profile]:
    """Open profiles that will be compared, so that the filters treat a function alike in all.

    Without `gives_own_notices`, what each profile has to say of itself is left to the caller.
    """
    profiles = [named_again(_load(source, options), options, notify) for source in sources]
    for profile in profiles if gives_own_notices else ():
        for notice in profile_notices(profile):
            notify(notice)
    filters = options.filters
    if options.host_is_optional and not all(each.host_activities for each in profiles):
        filters = replace(filters, host=False)
    if filters.host and len(sources) > 1:
        for source, profile in zip(sources, profiles, strict=True):
            try:
                require_host(profile)
            except GuestprofError as error:
                raise GuestprofError(f"{_label(source)}: {error.cause}", error.remedy) from None
    is_by_cpu = filters.cpus or filters.host or "cpu" in filters.split_by
    if options.prefers_wall and all(each.waits for each in profiles) and not is_by_cpu:
        filters = replace(filters, wall=filters.wall or not filters.waiting)
    if options.with_threads:
        profiles = [with_inferred_threads(each, notify) for each in profiles]
    return filter_together(profiles, filters, notify)


def _load(source: ProfileSource, options: ProfileOptions) -> Profile:
    if isinstance(source, NamedInput):
        return load_profile(source.file, source.name, options.perf_event)
    if isinstance(source, str) and source.startswith("ssh://"):
        from guestprof.shell.opening import fetch_url
        from guestprof.shell.ssh import SshSettings

        return load_profile(
            fetch_url(source, options.ssh or SshSettings()), source, options.perf_event
        )
    return load_profile(source, perf_event=options.perf_event)


def _label(source: ProfileSource) -> str:
    if isinstance(source, NamedInput):
        return source.label
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The input"


def named_again(profile: Profile, options: ProfileOptions, notify: Notify) -> Profile:
    """Return the profile with names from the files that `options` gives.

    A perfcore file has only addresses, so it is named even if no file is given, which leaves it
    with a notice of the files that it needs. Other formats have no addresses to name.
    """
    is_perfcore = profile.origin == "perfcore"
    if not is_perfcore and not (options.elves or options.symbols or options.sysroot):
        return profile
    if not is_perfcore and options.files_are_spare:
        if not any(each.code in REQUESTS_FOR_A_FILE for each in profile.recording.notices):
            return profile
        if not (options.elves or options.symbols):
            return profile
        options = replace(options, sysroot=None)
    if not is_perfcore and not is_sampled_by_us(profile):
        text = "This profile has its names already, so no file that was given is used."
        notify(Notice("files-unused", text))
        return profile

    # These are slow to import, and most profiles are read without them.
    from guestprof.guest_os.serenity.perfcore_names import named_perfcore
    from guestprof.ops.given_files import given_files
    from guestprof.symbolize.renaming import renamed

    with given_files(options.elves, options.symbols, notify) as files:
        if is_perfcore:
            return named_perfcore(profile, files, options.sysroot)
        if options.sysroot:
            text = "--sysroot is not used on a finished recording: give each file with --elf."
            notify(Notice("sysroot-unused", text))
        return renamed(profile, files)


def require_samples(profile: Profile, *, with_idle: bool) -> None:
    """Raise GuestprofError, which says why, if the profile has nothing to show."""
    if not profile.total:
        raise GuestprofError("The filters leave no samples.", "Loosen them, or leave one out.")
    if not with_idle and profile.total == profile.idle:
        raise GuestprofError(
            f"All of the profile's {amount(profile.total, profile.unit)} are idle.",
            "Record while the guest has work to do, or give --idle to see where it waits.",
        )
