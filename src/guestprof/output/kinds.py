"""Choosing an output format by the ending of a file's name."""

from pathlib import Path

EXPORTS = ("folded", "pprof", "speedscope", "trace-event")

_OF_PROFILES = {
    "svg": (".svg",),
    "html": (".html", ".htm"),
    "pprof": (".pb.gz", ".pb", ".pprof"),
    "trace-event": (".trace.json",),
    "speedscope": (".json",),
}
_OF_COMPARISONS = {"svg": (".svg",), "html": (".html", ".htm"), "md": (".md",), "json": (".json",)}


def kind_of_profile(path: Path | None) -> str:
    """Return the format in which to write a profile to `path`. The default is folded stacks."""
    return _kind(path, _OF_PROFILES) or "folded"


def kind_of_comparison(path: Path) -> str | None:
    """Return the format in which to write a comparison to `path`, or None for an unknown ending."""
    return _kind(path, _OF_COMPARISONS)


def _kind(path: Path | None, kinds: dict[str, tuple[str, ...]]) -> str | None:
    name = str(path).lower()
    return next((kind for kind, endings in kinds.items() if name.endswith(endings)), None)
