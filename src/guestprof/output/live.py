"""The parts of the live view."""

from collections.abc import Callable, Sequence
from typing import Any

from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.live import LiveView, VcpuShares
from guestprof.output.table import table_lines
from guestprof.output.text import percent, printable

ORDERS: dict[str, Callable[[FunctionWeight], Any]] = {
    "self": lambda row: (-row.own, -row.total, row.name),
    "total": lambda row: (-row.total, -row.own, row.name),
}

_VCPU_HEADING = "vCPU    User  Kernel    Idle"
_GAP = " " * 5


def live_headline(view: LiveView, everything: bool, engine: str, rate: float) -> str:
    """Return the line that says which samples the view has, and how they were taken."""
    samples, idle = sum(map(sum, view.vcpus)), sum(each.idle for each in view.vcpus)
    parts = [
        f"{samples:,} samples in {'all' if everything else 'the last'} {view.seconds:,.1f} s",
        f"engine {engine} at {rate:,.0f} Hz",
    ]
    if idle:
        parts.append(f"{percent(idle, samples)} idle (left out)")
    return ", ".join(parts)


def vcpu_lines(vcpus: Sequence[VcpuShares], width: int, most_rows: int) -> list[str]:
    """Return a heading and a row for each vCPU. Those that do not fit go side by side."""
    cells = [_vcpu_cell(str(index), shares) for index, shares in enumerate(vcpus)]
    most_columns = max((width + len(_GAP)) // (len(_VCPU_HEADING) + len(_GAP)), 1)
    if len(cells) > (room := most_columns * most_rows):
        rest = VcpuShares(*map(sum, zip(*vcpus[room - 1 :], strict=True)))
        cells[room - 1 :] = [_vcpu_cell("rest", rest)]
    columns = max(-(-len(cells) // most_rows), 1)
    rows = -(-len(cells) // columns)
    return [_GAP.join([_VCPU_HEADING] * columns), *(_GAP.join(cells[n::rows]) for n in range(rows))]


def _vcpu_cell(name: str, shares: VcpuShares) -> str:
    return f"{name:>4}" + "".join(f"{percent(part, sum(shares)):>8}" for part in shares)


def thread_lines(view: LiveView, limit: int) -> list[str]:
    """Return a heading, a row for each of the busiest threads and a gap, or nothing without any."""
    busy = sum(row.own for row in view.functions)
    rows = [f"{percent(count, busy):>6}  {printable(name)}" for name, count in view.threads[:limit]]
    return ["  Busy  Thread", *rows, ""] if rows else []


def function_lines(
    view: LiveView, order: str, limit: int | None, width: int | None = None
) -> list[str]:
    """Return a heading and a row for each of the hottest functions, to fit any `width`."""
    rows = sorted(view.functions, key=ORDERS[order])[:limit]
    lines = list(table_lines(rows, sum(row.own for row in view.functions), width))
    if not view.functions:
        lines.append("Every vCPU is idle." if view.vcpus else "No samples yet.")
    return lines
