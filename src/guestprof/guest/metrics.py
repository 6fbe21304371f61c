"""What a counted number is, whether a virtual machine monitor or a guest's kernel counts it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

# A counter only rises. A gauge is a level, which may also fall.
Kind = Literal["counter", "gauge"]

BYTES, NANOSECONDS = "bytes", "nanoseconds"

Number = int | float
# A value is the sum of its parts, such as one for each disk. They wrap, come and go one by one.
Parts = Mapping[str, Number]


class Metric(NamedTuple):
    """One kind of number, such as the bytes read from a disk."""

    name: str
    about: str = ""
    # None where nothing says, as for a variable. Then its readings have to tell.
    kind: Kind | None = "counter"
    unit: str = ""
    # What a scope of it is, in a word or two.
    scopes: str = ""
    # It wraps round at this.
    modulus: int = 1 << 64
    # A counter that is an estimate may step back by this much, and has not been reset.
    slack: int = 0
    is_detail: bool = False


# The parts are named by scope. A metric that has no scopes has one part, with an empty name.
Table = dict[Metric, Parts]

# The groups of metrics that a virtual machine monitor may keep, by the first word of their names.
VmmFamily = Literal["disk", "interrupts", "tcg", "kvm"]
