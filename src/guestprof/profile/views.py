"""What the transforms make of a profile, for the outputs to draw."""

from dataclasses import dataclass, field
from typing import NamedTuple


class NamedStacks(NamedTuple):
    # Root first, inlined frames included.
    weights: dict[tuple[str, ...], int]
    # The file that defines each function, where that is known.
    files: dict[str, str]


class FunctionWeight(NamedTuple):
    name: str
    own: int
    # A function counts once for a sample, however often it recurses.
    total: int
    file: str | None


@dataclass
class CallNode:
    name: str
    total: int = 0
    children: dict[str, "CallNode"] = field(default_factory=dict)
