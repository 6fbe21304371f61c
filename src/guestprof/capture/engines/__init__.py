"""The list of engines. Each is the class `ENGINE` of the module here that has its name.

To add one, write that module and add its line to `ENGINES`.
"""

from typing import NamedTuple


class EngineEntry(NamedTuple):
    """An engine, as far as it can be known without importing it, which the flags do not."""

    name: str
    # Whether `--engine` offers it.
    is_for_users: bool = True


# The best comes first.
ENGINES = (
    EngineEntry("direct"),
    EngineEntry("stop"),
    EngineEntry("monitor"),
    EngineEntry("replay", is_for_users=False),
)

# In place of an engine's name, this asks for the best one that works.
AUTO = "auto"
