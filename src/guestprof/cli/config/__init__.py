"""Giving each flag that the user left out its value from guestprof.toml."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from guestprof.cli import terminal
from guestprof.cli.config.keys import COMMAND, check_keys, describes_threads, fits, flags_by_key
from guestprof.cli.config.values import command_words, flag_value
from guestprof.cli.launching import LaunchingVerb
from guestprof.ops.config import FILE_NAME, Config, find_config, read_config

CONFIG_OPTIONS = (
    click.Option(
        ["--config"],
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE",
        help=f"Take defaults from FILE. [default: the nearest {FILE_NAME}]",
    ),
    click.Option(["--no-config"], is_flag=True, help=f"Take no defaults from {FILE_NAME}."),
)

_TARGETS = ("qmp", "gdb", "pid", COMMAND)
# These mean something only for a guest that the verb launches.
_NEED_A_COMMAND = (
    "start-on",
    "start-at",
    "stop-on",
    "stop-at",
    "send",
    "keep-running",
    "check",
    "repeatable",
)


def apply_config(context: click.Context, flags: dict[str, Any]) -> None:
    """Take --config and --no-config out of a verb's `flags`, and put the file's values in."""
    path, is_unwanted = flags.pop("config"), flags.pop("no_config")
    if path and is_unwanted:
        raise click.UsageError("Give --config or --no-config, and not both.")
    if is_unwanted or not (path := path or find_config(terminal.tell)):
        return
    config = read_config(path)
    check_keys(config, context.find_root())
    terminal.say(f"Using {config.path}.")

    settings = {key[-1]: (key, value) for key, value in _settings_for(config, context)}
    if any(flags.get(name) for name in (*_TARGETS, "core")):
        settings = {name: each for name, each in settings.items() if name not in _TARGETS}
    if flags.get("start_at"):
        settings = {
            name: each for name, each in settings.items() if name not in ("start-on", "send")
        }
    if flags.get("start_on"):
        settings.pop("start-at", None)
    for given, other in ("stop_at", "stop-on"), ("stop_on", "stop-at"):
        if flags.get(given):
            settings.pop(other, None)
    if COMMAND in settings and _launches(context) and not settings.keys() & set(_TARGETS[:-1]):
        flags[COMMAND] = command_words(config, *settings[COMMAND])
        context.set_parameter_source(COMMAND, ParameterSource.DEFAULT_MAP)
    if describes_threads(config.content) and flags.get("description", "") is None:
        flags["description"] = config.path
    for name, flag in flags_by_key(context.command).items():
        is_left_out = context.get_parameter_source(flag.name or "") is ParameterSource.DEFAULT
        if name not in settings or not is_left_out:
            continue
        key, value = settings[name]
        # A few names mean one thing to one verb and another to the next, as `after` does.
        has_command = flags.get(COMMAND) or getattr(context.command, "always_launches", False)
        if fits(flag, value) and (has_command or name not in _NEED_A_COMMAND):
            converted = flag_value(config, key, value, flag, context)
            context.set_parameter_source(flag.name or "", ParameterSource.DEFAULT_MAP)
            if flag.expose_value:
                flags[flag.name or ""] = converted


def is_from_config(*names: str) -> bool:
    """Return whether the file gave one of the running verb's parameters, and the user none."""
    sources = set(map(click.get_current_context().get_parameter_source, names))
    return ParameterSource.DEFAULT_MAP in sources and ParameterSource.COMMANDLINE not in sources


def is_from_user(*names: str) -> bool:
    """Return whether the user typed any of the running verb's parameters."""
    sources = map(click.get_current_context().get_parameter_source, names)
    return ParameterSource.COMMANDLINE in sources


def _launches(context: click.Context) -> bool:
    """Return whether the verb's `command` starts a guest. That of `bench time` runs in one."""
    return isinstance(context.command, LaunchingVerb) or getattr(
        context.command, "launches_guest", False
    )


def _settings_for(config: Config, context: click.Context) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the top-level keys with their values, and then those of the verb's own tables."""
    verbs: list[str] = []
    inner: click.Context = context
    while inner.parent:
        verbs.insert(0, inner.command.name or "")
        inner = inner.parent
    table = config.content
    for depth in range(len(verbs) + 1):
        for name, value in table.items():
            if not isinstance(value, dict):
                yield (*verbs[:depth], name), value
        below = table.get(verbs[depth]) if depth < len(verbs) else None
        table = below if isinstance(below, dict) else {}
