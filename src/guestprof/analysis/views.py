"""What the transforms make of a profile, for the outputs to draw."""

from dataclasses import dataclass, field
from typing import NamedTuple

from guestprof.profile.model import Frame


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


class LineWeight(NamedTuple):
    """`total` also has what the line called. The line is 0 where it is not known."""

    name: str
    file: str | None
    line: int
    own: int
    total: int


class AddressWeight(NamedTuple):
    address: int
    # The file whose code it is, and the address that it has there.
    module: str | None
    link_address: int | None
    name: str
    file: str | None
    line: int
    own: int


class Branch(NamedTuple):
    """A node of a call tree. Its parent is the nearest before it that is less deep."""

    name: str
    depth: int
    own: int
    total: int


class Neighbours(NamedTuple):
    """A sample counts once for each caller and each callee that it has, heaviest first."""

    function: FunctionWeight
    callers: list[tuple[str, int]]
    callees: list[tuple[str, int]]


class Owner(NamedTuple):
    """A program or a thread."""

    name: str
    total: int
    # None if the profile does not tell kernel from user mode.
    in_kernel: int | None


class Tally(NamedTuple):
    """Samples that differ in nothing but their time."""

    stack: int
    cpu: int
    privilege: int
    idle: int
    context: int
    weight: int


class Lane(NamedTuple):
    """One vCPU's or thread's stacks and their weights, in order of time."""

    name: str
    paths: list[tuple[str, ...]]
    weights: list[int]


class Site(NamedTuple):
    """Where one function's weight lies. Code of no file has no mapping."""

    mapping: int | None
    # As it ran. For a call, of its last byte.
    address: int
    own: int
    total: int


class ListedInstruction(NamedTuple):
    # In its file. Without one, as it ran.
    address: int
    text: str
    # Innermost first.
    frames: tuple[Frame, ...]
    own: int
    total: int


class Listing(NamedTuple):
    """A function's instructions in one place. Where it was inlined, they need not be adjacent."""

    title: str
    instructions: list[ListedInstruction]


class Browsable(NamedTuple):
    """A profile in the order that lets the viewer draw any part of it by adding up alone."""

    # In order of name.
    functions: list[str]
    files: dict[str, str]
    # Root first, and sorted by function. Each step is a function's index * 4, + 1 for user mode,
    # + 2 if it was inlined.
    paths: list[tuple[int, ...]]
    # Their indexes, sorted from the running function outwards.
    inverted_order: list[int]
    # For each path, the running function's index, file and line.
    leaves: list[tuple[int, str | None, int]]
    lanes: list[str]
    # 0 if the profile has no times.
    tick_ns: int
    # Columns of one length: `tick`, `lane`, `mode` (kernel, user or idle), `weight`, and `path`,
    # which is -1 for what is left out as idle.
    entries: dict[str, list[int]]
