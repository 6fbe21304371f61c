"""Loading a profile in any format that guestprof reads. The format is recognised by content."""

import io
import logging
import os
from typing import BinaryIO

from guestprof.errors import GuestprofError
from guestprof.importers import kinds
from guestprof.importers.demangling import with_demangled_names
from guestprof.importers.folded import read_folded
from guestprof.importers.perf_script import is_perf_script, read_perf_script
from guestprof.importers.perfcore import is_perfcore, read_perfcore
from guestprof.importers.source import Source
from guestprof.importers.tracing_flame import is_tracing_flame, read_tracing_flame
from guestprof.memory_limit import too_large_error
from guestprof.profile.format import MAGIC
from guestprof.profile.model import Profile
from guestprof.profile.reader import read_recording

_log = logging.getLogger(__name__)


def load_profile(
    source: bytes | str | os.PathLike[str] | BinaryIO, name: str = "", perf_event: str | None = None
) -> Profile:
    """Load a profile from a file's content, its path or the open file, plain or gzipped.

    Damage that could be skipped is reported in `recording.notices`. Messages call the file `name`.
    `perf_event` picks one of the events of `perf script`.
    """
    try:
        if isinstance(source, str | os.PathLike):
            name = name or os.fspath(source)
            with open(source, "rb") as file:
                return _read(Source(file.read, name), perf_event)
        name = name or "The input"
        return _read(
            Source((io.BytesIO(source) if isinstance(source, bytes) else source).read, name),
            perf_event,
        )
    except MemoryError:
        raise too_large_error(name) from None
    except OSError as error:
        raise GuestprofError(
            f"Cannot read {name}: {error.strerror}.",
            "Name a profile, or make one with `guestprof record` or `guestprof demo`.",
        ) from error


def _read(source: Source, perf_event: str | None) -> Profile:
    profile = _read_in_its_format(source, perf_event)
    if profile is None:
        raise kinds.unreadable_text_error(source.head, source.name)
    if profile.origin != "recording" and not profile.total:
        raise GuestprofError(
            f"{source.name} has no weight: every line's is 0.", "Record for longer."
        )
    _log.debug(
        "%s has %d distinct stacks. Lines skipped: %d.",
        source.name,
        len(profile.stacks),
        source.skipped_lines,
    )
    profile.recording.notices += source.all_notices()
    if perf_event and profile.origin != "perf script":
        raise GuestprofError(
            f"--perf-event is for the text of `perf script`, and {source.name} is none."
        )
    return profile if profile.origin == "recording" else with_demangled_names(profile)


def _read_in_its_format(source: Source, perf_event: str | None) -> Profile | None:
    """Recognise the format and run its reader. Return None for text that holds no stack."""
    head, name = source.head, source.name
    if head.startswith(MAGIC):
        _log.debug("%s is read as a recording: it starts with guestprof's magic number.", name)
        return read_recording(source.whole(), name)
    if is_perfcore(head):
        _log.debug('%s is read as perfcore: it is JSON with a list of "strings" or "events".', name)
        return read_perfcore(source)
    if error := kinds.other_format_error(head, name):
        raise error
    if is_perf_script(head):
        _log.debug("%s is read as `perf script` text: a sample's header precedes a frame.", name)
        return read_perf_script(source, perf_event)
    if is_tracing_flame(head):
        _log.debug(
            "%s is read as tracing-flame: most stacks start with ThreadId(N) or all-threads.", name
        )
        return read_tracing_flame(source)
    _log.debug("%s is read as folded stacks: it is text with no sign of another format.", name)
    return read_folded(source)
