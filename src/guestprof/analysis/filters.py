"""Which samples of a profile to read, and how to simplify their stacks."""

from dataclasses import dataclass
from typing import Literal

Label = Literal["cpu", "program", "thread"]


@dataclass(frozen=True, kw_only=True)
class Filters:
    """The default changes nothing. `filtering.apply_filters` does the work.

    A sample must pass every field, and any one entry of a field will do. Samples are chosen by
    their whole stacks, before any frame is taken out. `patterns.py` says what a pattern matches.
    """

    # Keep the samples that have a matching frame, and drop those that have one of `ignore`.
    focus: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    privilege: Literal["kernel", "user"] | None = None
    cpus: tuple[int, ...] = ()
    threads: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    # Seconds since sampling began. The start is included and the end is not.
    start: float | None = None
    end: float | None = None

    # Samples in these functions become idle, unless an interrupt stands on top of them.
    idle_functions: tuple[str, ...] = ()
    # Idle samples always stay in the profile. This is the `with_idle` to give its views.
    idle: bool = False

    # The rest change no sample's weight. A hidden frame's own weight goes to its caller.
    hide: tuple[str, ...] = ()
    drop_inlined: bool = False
    fold_recursion: bool = False
    # Functions with a smaller total, from 0 to 1, all become `[other]`.
    min_share: float = 0.0
    # Frames to put beneath every stack, outermost first.
    split_by: tuple[Label, ...] = ()
