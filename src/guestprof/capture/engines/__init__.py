"""The list of engines. Each is the class `ENGINE` of the module here that has its name.

To add one, write that module and add its line to `ENGINES`.
"""

from typing import NamedTuple


class EngineEntry(NamedTuple):
    """An engine, as far as it can be known without importing it, which the flags do not."""

    name: str
    # Whether `--engine` offers it.
    is_for_users: bool = True
    # Whether it works only if our library was loaded into the VMM when that was launched.
    needs_library: bool = False


# The engines that `--event instructions` and `--stop-at` ask for.
COUNTING, WITH_LIBRARY = "instructions", "inside"

# The best comes first.
ENGINES = (
    EngineEntry("inside", needs_library=True),
    EngineEntry("kvm"),
    EngineEntry("direct"),
    EngineEntry("stop"),
    EngineEntry("monitor"),
    EngineEntry("instructions", is_for_users=False, needs_library=True),
    EngineEntry("replay", is_for_users=False),
)

# In place of an engine's name, this asks for the best one that works.
AUTO = "auto"


def wants_library(engine: str) -> bool:
    """Return whether a VMM that is launched for this engine, or for AUTO, should have it."""
    return any(each.needs_library and engine in (each.name, AUTO) for each in ENGINES)
