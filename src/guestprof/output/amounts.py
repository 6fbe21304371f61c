"""Weights and times, as people read them."""

from guestprof.profile.model import Unit

_STEPS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))


def amount(weight: float, unit: Unit, noun: str | None = None) -> str:
    """`1,200 samples` or `1.5 s`. With a `noun`, the bare number and that."""
    if unit == "nanoseconds" and noun is None:
        return duration(weight / 1e9)
    return f"{count(weight)} {noun or 'sample' + 's' * (weight != 1)}"


def count(weight: float) -> str:
    return f"{weight:,}" if isinstance(weight, int) else f"{weight:,.12g}"


def duration(seconds: float) -> str:
    """Three figures, in the unit that suits."""
    if seconds >= 999.5:
        return f"{seconds:,.0f} s"
    for size, name in _STEPS:
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {name}"
    return "0 s"
