"""Turning a value of guestprof.toml into what its flag would have given."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import click

from guestprof.ops.config import Config

# The flags that are read as text, but name a file on this host. Others have the type click.Path.
_FILES = ("elf", "symbols", "filename", "before", "after", "before-elf", "after-elf")
_ADDRESSES = ("qmp", "gdb", "path", "guest", "vs")
# The part of an address that is a socket's path.
_SOCKET = re.compile(r"(?P<kind>(?:serial:)?(?:unix:)?)(?P<path>[^:]*[^:\d][^:]*)")
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~\n]|^\s*(?:\w+=|cd\s)")


def flag_value(
    config: Config, key: tuple[str, ...], value: Any, flag: click.Option, context: click.Context
) -> Any:
    """Return a value as its flag would give it. Raises GuestprofError if the flag refuses it."""
    typed = [
        each if isinstance(each, bool) else _from_folder(config, key[-1], str(each), flag)
        for each in (value if isinstance(value, list) else [value])
    ]
    try:
        return flag.process_value(context, typed if flag.multiple else typed[0])
    except click.UsageError as error:
        cause = f"{key[-1]} has a wrong value: {error.message}"
        raise config.error(key, cause, f"See `{context.command_path} --help`.") from error


def _from_folder(config: Config, name: str, text: str, flag: click.Option) -> str:
    """Return a flag's text with its path, or its command, taken from the file's folder."""
    if flag.metavar == "COMMAND":
        return _in_folder(config, text) if text else text
    is_file = isinstance(flag.type, click.Path) or (name in _FILES and flag.type.name == "text")
    if is_file and text != "-" and "://" not in text:
        return config.resolved(text)
    if name in _ADDRESSES and (socket := _SOCKET.fullmatch(text)):
        return socket["kind"] + config.resolved(socket["path"])
    return text


def split_command(text: str) -> tuple[str, ...]:
    """Return the words of a command. They are split as by a shell, or run one if that is needed."""
    if _SHELL_SYNTAX.search(text):
        return "sh", "-c", text
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise click.UsageError(f"{text!r} cannot be split into words: {error}.") from error


def command_words(config: Config, key: tuple[str, ...], value: str | list[str]) -> tuple[str, ...]:
    """Return the words that run the key `command` in the file's folder.

    A list is the words themselves. A text is split as a shell would, or run by one if it needs it.
    """
    if isinstance(value, str) and _SHELL_SYNTAX.search(value):
        return "sh", "-c", _in_folder(config, value)
    try:
        words = shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise config.error(key, f"command cannot be split into words: {error}.") from error
    if not words:
        raise config.error(key, "command is empty.", 'Write it as in command = "make qemu".')
    if config.folder == Path():
        return tuple(words)
    return "sh", "-c", _in_folder(config, f"exec {shlex.join(words)}")


def _in_folder(config: Config, script: str) -> str:
    if config.folder == Path():
        return script
    # A relative path also leads there in a copy of the project, as `ab --before-rev` makes one.
    folder = os.path.relpath(config.folder.resolve())
    return f"cd -P {shlex.quote(os.path.join('.', folder))} || exit\n{script}"
