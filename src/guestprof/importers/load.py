"""Any profile that guestprof reads, told apart by content."""

import io
import os
from typing import BinaryIO

from guestprof.errors import GuestprofError
from guestprof.importers import kinds
from guestprof.importers.folded import read_folded
from guestprof.importers.perf_script import is_perf_script, read_perf_script
from guestprof.importers.perfcore import is_perfcore, read_perfcore
from guestprof.importers.source import Source
from guestprof.importers.tracing_flame import is_tracing_flame, read_tracing_flame
from guestprof.notices import Notice
from guestprof.profile.format import MAGIC
from guestprof.profile.model import Profile
from guestprof.profile.reader import read_recording


def load_profile(source: bytes | str | os.PathLike[str] | BinaryIO, name: str = "") -> Profile:
    """From a file's content, its path or the open file, plain or gzipped.

    Damage that could be passed over is told in `recording.warnings`. `name` is for messages.
    """
    try:
        if isinstance(source, str | os.PathLike):
            name = name or os.fspath(source)
            with open(source, "rb") as file:
                return _read(Source(file.read, name))
        name = name or "The input"
        return _read(
            Source((io.BytesIO(source) if isinstance(source, bytes) else source).read, name)
        )
    except OSError as error:
        raise GuestprofError(
            f"Cannot read {name}: {error.strerror}.",
            "Name a profile, or make one with `guestprof record` or `guestprof demo`.",
        ) from error


def _read(source: Source) -> Profile:
    head, name = source.head, source.name
    profile: Profile | None
    if head.startswith(MAGIC):
        profile = read_recording(source.whole(), name)
    elif is_perfcore(head):
        profile = read_perfcore(source)
    elif refusal := kinds.known_to_be_foreign(head, name):
        raise refusal
    elif is_perf_script(head):
        profile = read_perf_script(source)
    elif is_tracing_flame(head):
        profile = read_tracing_flame(source)
    else:
        profile = read_folded(source)
    if profile is None:
        raise kinds.unreadable_text(head, name)
    if profile.origin != "recording" and not profile.total:
        raise GuestprofError(f"{name} has no weight: every line's is 0.", "Record for longer.")
    profile.recording.notices += [Notice("input-skipped", text) for text in source.all_warnings()]
    return profile
