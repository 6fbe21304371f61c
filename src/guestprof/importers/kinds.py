"""Refusing a file that is not a profile, with an error that says what it looks like."""

import re

from guestprof.errors import GuestprofError

_WHAT_WE_READ = (
    "guestprof reads its own recordings, folded stacks, tracing-flame, `perf script` text "
    "and perfcore."
)
_UNPACK = "Unpack it first, or pack it with gzip."
_ORIGINAL = "Give the profile that it was made from."

# For each kind of file: a pattern for its start, what to call it, and the remedy.
_OTHER_FORMATS = (
    (rb"\x7fELF", "an ELF file", "Give it with --elf, and a recording as the profile."),
    (rb"PERFILE2", "perf's own perf.data", "Pipe `perf script -i FILE` into guestprof."),
    (rb"\x28\xb5\x2f\xfd", "a zstd file", _UNPACK),
    (rb"\xfd7zXZ\0", "an xz file", _UNPACK),
    (rb"BZh\d1AY", "a bzip2 file", _UNPACK),
    (rb"PK\x03\x04", "a zip file", _UNPACK),
    (rb"\x1f\x8b", "a file that was gzipped twice", _UNPACK),
    (rb".{257}ustar[\0 ]", "a tar archive", _UNPACK),
    (rb"\x89PNG|\xff\xd8\xff", "a picture", _WHAT_WE_READ),
    (rb"\n[\x02-\x08]\x08.\x10", "a pprof profile", _ORIGINAL),
    (rb"\s*(?:<\?xml[^>]*>\s*)?<(?:!DOCTYPE )?svg[\s>]", "an SVG picture", _ORIGINAL),
    (rb"\s*<(?i:!doctype html|html[\s>])", "an HTML page", _ORIGINAL),
    (rb'\s*\{\s*"\$schema"\s*:\s*"[^"]*speedscope', "a speedscope file", _ORIGINAL),
    (rb'\s*(?:\{\s*["}]|\[\s*[{\["\]])', "JSON, with no perfcore events", _WHAT_WE_READ),
)
_CONTROL_CHARACTER = re.compile(rb"[\0-\x06\x0e-\x1a\x1c-\x1f]")
_BYTES_JUDGED = 4096


def other_format_error(head: bytes, name: str) -> GuestprofError | None:
    """Return the error for a file that is empty or plainly of another format, or else None.

    Ask before trying the text formats: such a file may have a line or two that pass for stacks.
    """
    if not head.strip():
        return _refusal(name, "it is empty", "Make one with `guestprof record`.")
    for pattern, kind, remedy in _OTHER_FORMATS:
        if re.match(pattern, head, re.S):
            return _refusal(name, f"it looks like {kind}", remedy)
    start = head[:_BYTES_JUDGED]
    if len(_CONTROL_CHARACTER.findall(start)) > 2 + len(start) // 20:
        return _refusal(name, "it looks like binary data", _WHAT_WE_READ)
    return None


def unreadable_text_error(head: bytes, name: str) -> GuestprofError:
    """Return the error for text in which no reader found a stack."""
    lines = [line for line in head[:_BYTES_JUDGED].splitlines() if line.strip()]
    if not (lines := [line for line in lines if not line.startswith(b"#")]):
        return _refusal(name, "it has only comments", _WHAT_WE_READ)
    start = lines[0].decode(errors="replace").strip()[:60]
    kind = "stacks with no weight after them" if all(b";" in line for line in lines) else "text"
    return _refusal(name, f"it looks like {kind}, and starts '{start}'", _WHAT_WE_READ)


def _refusal(name: str, reason: str, remedy: str) -> GuestprofError:
    return GuestprofError(f"{name} is not a profile: {reason}.", remedy)
