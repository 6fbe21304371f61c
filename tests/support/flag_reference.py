"""Writes docs/flags.md from the command line's parser. `./dev docs` runs this."""

import inspect
import re
from pathlib import Path

import click

from guestprof.cli.main import guestprof

PAGE = Path(__file__).parents[2] / "docs" / "flags.md"
_HEAD = """# Flags

This page is generated from the parser by `./dev docs`, and says what each verb's `--help` does.
A flag that several verbs share is explained under the first that has it.
"""


def verbs(command=guestprof, path=()):
    yield path, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from verbs(command.get_command(None, name), (*path, name))


def _section(path, command, explained):
    # A command keeps the flags for help that its first context has, so those have to be ours.
    name = " ".join(("guestprof", *path))
    context = click.Context(command, info_name=name, **guestprof.context_settings)
    usage = " ".join([context.info_name, *command.collect_usage_pieces(context)])
    summary = " ".join(inspect.cleandoc(command.help).partition("\n\n")[0].split())
    options = [each for each in command.params if isinstance(each, click.Option)]
    records = list(filter(None, (each.get_help_record(context) for each in options)))
    own = [each for each in records if each not in explained]
    lines = ["", f"## {' '.join(path)}", "", f"`{usage}`", "", summary]
    if own:
        lines += ["", "| Flag | Meaning |", "|---|---|"]
        lines += [
            "| `{}` | {} |".format(*(cell.replace("|", "\\|") for cell in row)) for row in own
        ]
    shared = {}
    for record in records:
        if first := explained.get(record):
            flag = re.findall(r"-[\w-]+(?=[ ,]|$)", record[0])[-1]
            shared.setdefault(first, []).append(f"`{flag}`")
    for first, flags in shared.items():
        lines += ["", f"As for [{' '.join(first)}](#{'-'.join(first)}): {', '.join(flags)}."]
    explained.update(dict.fromkeys(own, path))
    return "\n".join(lines) + "\n"


def flag_reference():
    """The verbs that a newcomer meets first have the shared flags."""
    first, explained = [("record",), ("report",), ("flame",), ("diff",), ("ab",)], {}
    found = {path: command for path, command in verbs() if path}
    return _HEAD + "".join(
        _section(p, found[p], explained) for p in dict.fromkeys([*first, *found])
    )


if __name__ == "__main__":
    PAGE.write_text(flag_reference())
