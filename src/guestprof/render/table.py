"""The table of hot functions."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from guestprof.profile.views import FunctionWeight
from guestprof.render.text import percent, printable

# Longer names push their own file to the right, and not everyone's.
_ALIGNED_UP_TO = 44


def table_lines(rows: Sequence[FunctionWeight], whole: int) -> Iterator[str]:
    """The heading, then a line for each row."""
    digits = max(len(f"{whole:,}"), len("Total"))
    names = [printable(row.name) for row in rows]
    width = max(len(name) for name in ["Function", *names] if len(name) <= _ALIGNED_UP_TO)

    def line(own: str, own_share: str, total: str, total_share: str, name: str, file: str) -> str:
        counts = f"{own:>{digits}} {own_share:>6}  {total:>{digits}} {total_share:>6}"
        return f"{counts}  {name:<{width}}  {file}".rstrip()

    yield line(
        "Self", "%", "Total", "%", "Function", "File" if any(row.file for row in rows) else ""
    )
    for name, (_, own, total, file) in zip(names, rows, strict=True):
        place = printable(PurePosixPath(file or "").name)
        yield line(
            f"{own:,}", percent(own, whole), f"{total:,}", percent(total, whole), name, place
        )
