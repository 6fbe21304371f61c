"""Opening, naming and filtering profiles from Python."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

from guestprof.analysis.filtering import apply_filters
from guestprof.analysis.filters import Filters
from guestprof.analysis.quality import profile_notices
from guestprof.api import checks
from guestprof.api.checks import AnyFiles, AnyPath
from guestprof.api.notifying import python_warnings
from guestprof.errors import UsageError
from guestprof.files import DEFAULT_RECORDING
from guestprof.notices import Level, Notice, Notify
from guestprof.ops.profiles import ProfileOptions, ProfileSource, named_again, open_profile
from guestprof.profile.model import Profile


def load(
    source: AnyPath | bytes | BinaryIO = DEFAULT_RECORDING,
    *,
    elf: AnyFiles = (),
    symbols: AnyFiles = (),
    sysroot: AnyPath | None = None,
    perf_event: str | None = None,
) -> Profile:
    """Open a recording or another tool's file, as every reading verb does.

    `source` is a path, an ssh:// URL, the file's content, or the file opened in binary mode.
    `elf` and `symbols` name a recording again. With `sysroot`, they name a perfcore file. Each is
    one file or several, and a file may be a pair of its path and its bias.

    The command line's warnings and notes are given as Python warnings, and are in the profile's
    `recording.warnings` too.
    """
    is_file = hasattr(source, "read") and not isinstance(source, io.TextIOBase)
    if not (is_file or isinstance(source, str | os.PathLike | bytes)):
        raise checks.wrong_type("source", "a path, bytes or a file opened in binary mode", source)
    options = _naming_options(elf, symbols, sysroot)
    options = replace(options, perf_event=checks.optional_text("perf_event", perf_event))
    with python_warnings() as notify:
        return open_with_notices(source, options, notify)


def open_with_notices(source: ProfileSource, options: ProfileOptions, notify: Notify) -> Profile:
    """Open a profile, and keep in its `recording` each warning and note that it was opened with."""
    heard: list[Notice] = []
    return _with_notices(open_profile(source, options, _copying_to(heard, notify)), heard)


def renamed(profile: Profile, *, elf: AnyFiles = (), symbols: AnyFiles = ()) -> Profile:
    """Return a recording named again from other files, as `load` would name it.

    Code that no given file matches keeps its names. Name a recording before filtering it, since
    filters go by names.
    """
    checks.instance("profile", profile, Profile)
    options = _naming_options(elf, symbols, sysroot=None)
    if not (options.elves or options.symbols):
        raise ValueError("elf or symbols must give a file")
    if profile.origin == "perfcore":
        # Naming replaces the guest's paths, by which files are matched to a perfcore file's code.
        raise UsageError("A perfcore file is named as it is opened.", "Give the files to `load`.")
    heard: list[Notice] = []
    with python_warnings() as notify:
        notify_and_keep = _copying_to(heard, notify)
        profile = named_again(profile, options, notify_and_keep)
        for notice in profile_notices(profile):
            notify_and_keep(notice)
    return _with_notices(profile, heard)


def filtered(profile: Profile, filters: Filters) -> Profile:
    """Return a profile with filters applied. A pattern that matches nothing gives a warning."""
    checks.instance("profile", profile, Profile)
    checks.instance("filters", filters, Filters)
    with python_warnings() as notify:
        return apply_filters(profile, filters, notify)


def _naming_options(elf: AnyFiles, symbols: AnyFiles, sysroot: AnyPath | None) -> ProfileOptions:
    folder = checks.optional_folder("sysroot", sysroot)
    return ProfileOptions(
        elves=checks.files("elf", elf), symbols=checks.files("symbols", symbols), sysroot=folder
    )


def _copying_to(heard: list[Notice], notify: Notify) -> Notify:
    """Return a `Notify` that adds each notice to `heard`, and then passes it on."""

    def notify_and_keep(notice: Notice) -> None:
        heard.append(notice)
        notify(notice)

    return notify_and_keep


def _with_notices(profile: Profile, notices: Sequence[Notice]) -> Profile:
    """Return the profile with these warnings and notes, each once, in place of its own."""
    kept = [notice for notice in dict.fromkeys(notices) if notice.level is not Level.INFO]
    return replace(profile, recording=replace(profile.recording, notices=kept))
