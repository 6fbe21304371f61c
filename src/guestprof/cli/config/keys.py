"""Which keys guestprof.toml may have, and of which types. Both follow from the verbs' flags."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from guestprof.ops.config import Config, nearest

# The one key that is not a flag's name.
COMMAND = "command"

_NOT_KEYS = ("config", "no-config", "description")
# Flags that are read as text, but whose value is often a plain number.
_NUMERIC_METAVARS = ("N", "PERCENT", "PIXELS|N%", "SCOPE")


def flags_by_key(verb: click.Command) -> dict[str, click.Option]:
    """Return a verb's flags by their long names."""
    return {
        name[2:]: each
        for each in verb.params
        if isinstance(each, click.Option)
        for name in each.opts
        if name.startswith("--") and name[2:] not in _NOT_KEYS
    }


def fits(flag: click.Option, value: object) -> bool:
    """Return whether a value is of the type that a flag takes."""
    values = value if flag.multiple and isinstance(value, list) else [value]
    return all(type(each) in _kind(flag)[0] for each in values)


def _kind(flag: click.Option) -> tuple[tuple[type, ...], str]:
    """Return the types of one value of a flag, and the words for them."""
    if flag.is_flag:
        return (bool,), "true or false"
    if isinstance(flag.type, click.types.IntParamType):
        return (int,), "a whole number"
    if flag.metavar in _NUMERIC_METAVARS:
        return (int, float, str), "a number, or text in quotes"
    if isinstance(flag.type, click.types.FloatParamType):
        return (int, float), "a number"
    return (str,), "text in quotes"


def describes_threads(table: dict[str, Any]) -> bool:
    """Return whether the key `threads` is a description, or names one, and is not the flag."""
    return isinstance(table.get("threads"), str | dict)


def check_keys(config: Config, root: click.Context) -> None:
    """Raise GuestprofError for the first key that no verb has, or whose value none could take."""
    _check_table(config, config.content, (), root.command, root)


def _check_table(
    config: Config,
    table: dict[str, Any],
    path: tuple[str, ...],
    verb: click.Command,
    root: click.Context,
) -> None:
    verbs, flags = _verbs_in(verb, root), defaultdict[str, list[click.Option]](list)
    for leaf in _leaves(verb, root):
        for name, flag in flags_by_key(leaf).items():
            flags[name].append(flag)
    for name, value in table.items():
        key = (*path, name)
        if name in verbs and isinstance(value, dict):
            _check_table(config, value, key, verbs[name], root)
        elif key == ("threads",) and describes_threads(table):
            continue  # The verbs that use it check it.
        elif name == COMMAND:
            words = value if isinstance(value, list) else [value]
            if not all(isinstance(each, str) for each in words):
                remedy = 'Write it as in command = "make qemu".'
                raise config.error(key, "command must be text in quotes, or a list of it.", remedy)
        elif name in flags:
            if not any(fits(flag, value) for flag in flags[name]):
                flag = flags[name][0]
                wanted = _kind(flag)[1] + (", or a list of such" if flag.multiple else "")
                cause = f"{name} must be {wanted}, and not {_described(value)}."
                raise config.error(key, cause, f"It stands for the flag --{name}.")
        elif name in verbs:
            remedy = f"Write [{'.'.join(key)}] on a line, and that verb's keys below it."
            raise config.error(key, f"{name} is a verb, and so must be a table.", remedy)
        else:
            is_table = isinstance(value, dict) and verbs
            closest = nearest(name.replace("_", "-"), verbs if is_table else [*flags, COMMAND])
            where = f" for `guestprof {' '.join(path)}`" if path else ""
            cause = f"there is no {'table' if is_table else 'key'} {name!r}{where}."
            raise config.error(key, cause, f"The nearest is {closest[0]!r}.")


def _described(value: object) -> str:
    if isinstance(value, dict):
        return "a table"
    return str(value).lower() if isinstance(value, bool) else repr(value)


def _verbs_in(group: click.Command, root: click.Context) -> dict[str, click.Command]:
    if not isinstance(group, click.Group):
        return {}
    found = {name: group.get_command(root, name) for name in group.list_commands(root)}
    return {name: verb for name, verb in found.items() if verb}


def _leaves(verb: click.Command, root: click.Context) -> Iterator[click.Command]:
    """Yield a verb, or each verb that a group holds at any depth."""
    if not isinstance(verb, click.Group):
        yield verb
    for each in _verbs_in(verb, root).values():
        yield from _leaves(each, root)
