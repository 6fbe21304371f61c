"""The operation `trace --header`. It is apart from `trace` so that a build's call is quick."""

from importlib.resources import files


def trace_header() -> str:
    """Return the text of guestprof.h, with which a C or C++ guest marks its spans."""
    return (files("guestprof.guest_trace") / "guestprof.h").read_text("utf-8")
