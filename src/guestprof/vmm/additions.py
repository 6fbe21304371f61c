"""What guestprof adds to a virtual machine monitor (VMM) that it launches, beside its sockets."""

from typing import Literal, NamedTuple


class Additions(NamedTuple):
    """The defaults add nothing."""

    # Whether it loads the library through which an engine samples from within.
    library: bool = False
    # What that library does as a plugin too: count instructions, or only watch for --stop-at.
    plugin: Literal["count", "stop"] | None = None
    # Whether the guest's clocks and random numbers are made the same in every run.
    repeatable: bool = False


NO_ADDITIONS = Additions()
