"""Reading a description of a kernel's threads, and checking its keys. docs/threads.md has them."""

from pathlib import Path
from typing import Any, NamedTuple

from guestprof.config import Config, read_config
from guestprof.errors import GuestprofError
from guestprof.nearest import nearest

SHIPPED = Path(__file__).with_name("shipped")
# In place of a description's name: use none, not even one that is shipped for the kernel.
NONE = "none"
TABLE = "threads"

_LIST_KEYS = ("array", "first", "next", "end", "count", "state", "ready")
_EXPRESSION_KEYS = (
    *_LIST_KEYS,
    *("current", "skip", "id", "name", "running", "waiting_on", "space"),
)


class Description(NamedTuple):
    """The table `threads` of a TOML file, whose keys and their types have been checked."""

    config: Config
    table: dict[str, Any]

    @property
    def name(self) -> str:
        """What messages call it."""
        path = self.config.path
        return path.stem if path.parent == SHIPPED else str(path)

    def for_labels(self) -> "Description":
        """Return the part of it that says which thread a sample is of."""
        kept = "symbols", "optional", "current", "id", "name"
        return self._replace(table={key: self.table[key] for key in kept if key in self.table})

    def error(self, key: tuple[str, ...], cause: str, remedy: str = "") -> GuestprofError:
        """Return an error that starts with the file's name and the line of a key in the table."""
        return self.config.error((TABLE, *key), cause, remedy)


def shipped_names() -> list[str]:
    return sorted(each.stem for each in SHIPPED.glob("*.toml"))


def read_description(wanted: str | Path) -> Description | None:
    """Return the description that is shipped under a name, or that a file has or names.

    The result is None for NONE. Raises GuestprofError if a key is unknown or of a wrong type.
    """
    if wanted == NONE:
        return None
    if wanted in shipped_names():
        wanted = SHIPPED / f"{wanted}.toml"
    elif isinstance(wanted, str) and not Path(wanted).is_file():
        raise GuestprofError(f"There is no description {wanted}.", _choices())
    config = read_config(Path(wanted))
    table = config.content.get(TABLE)
    if isinstance(table, str) and table in (NONE, *shipped_names()):
        return read_description(table)
    if not isinstance(table, dict):
        raise config.error(
            (TABLE,), f"{TABLE} must be a table or a description's name.", _choices()
        )
    description = Description(config, table)
    _check(description)
    return description


def _choices() -> str:
    return f"Give one of {', '.join(shipped_names())} and {NONE}, or write a table [{TABLE}]."


def alternatives(value: Any) -> list[Any]:
    """Return the values of a key. Where it has several, the first that fits the kernel counts."""
    return value if isinstance(value, list) else [value]


def _check(description: Description) -> None:
    table = description.table
    _check_keys(
        description, table, (), (*_EXPRESSION_KEYS, "lists", "saved", "optional", "symbols")
    )
    if "current" not in table:
        remedy = 'Say which thread a vCPU runs, as in current = "cpus[cpu].thread".'
        raise description.error((), "the key current is missing.", remedy)
    for key in ("lists", "saved"):
        if not all(isinstance(each, dict) for each in alternatives(table.get(key, []))):
            raise description.error((key,), f"{key} must be a table, or a list of tables.")
    for saved in alternatives(table.get("saved", [])):
        _check_keys(description, saved, ("saved",), tuple(saved))
        if not saved.keys() >= {"pc", "sp"}:
            raise description.error(("saved",), "saved must have at least pc and sp.")
    lists = alternatives(table.get("lists", []))
    for each in lists:
        _check_keys(description, each, ("lists",), (*_LIST_KEYS, "optional"))
    for each in (table, *lists):
        path = () if each is table else ("lists",)
        given = each.keys() & {"array", "first", "next"}
        if given not in ({"array"}, {"first", "next"}) and (given or path):
            raise description.error(path, "threads are listed by array, or by first and next.")


def _check_keys(
    description: Description, table: dict[str, Any], path: tuple[str, ...], known: tuple[str, ...]
) -> None:
    for key, value in table.items():
        if key not in known:
            remedy = f"The nearest is {nearest(key.replace('-', '_'), known)[0]!r}."
            raise description.error((*path, key), f"{TABLE} has no key {key!r}.", remedy)
        is_text = value != [] and all(isinstance(each, str) for each in alternatives(value))
        is_switch = path == ("lists",) and key == "optional"
        if is_switch and not isinstance(value, bool):
            raise description.error((*path, key), f"{key} must be true or false.")
        if not (is_text or is_switch or key in ("lists", "saved")):
            cause = f"{key} must be text in quotes, or a list of it."
            raise description.error((*path, key), cause)
