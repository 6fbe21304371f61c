"""`completion`, and what makes a shell complete the names of files."""

import re

import click
from click.shell_completion import CompletionItem, get_completion_class

_MAY_BE_A_FILE = re.compile("FILE|PROFILE|ADDR|PATH|DIR|LOG|BEFORE|^[AB]$")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes guestprof's verbs and flags in a shell.

    \b
    guestprof completion bash > ~/.local/share/bash-completion/completions/guestprof
    """
    kind, root = get_completion_class(shell), click.get_current_context().find_root().command
    assert kind
    click.echo(kind(root, {}, "guestprof", "_GUESTPROF_COMPLETE").source())


class _TextOrFile(click.types.StringParamType):
    """A value that is kept as text, and that a shell completes as a file."""

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, type="file")]


def offer_files(command: click.Command) -> None:
    """Make a shell complete files for the values of a verb whose metavar suggests one.

    These are declared as text and not as paths, since they may also be a URL or end in @BIAS.
    """
    for each in command.params:
        if each.type is click.STRING and _MAY_BE_A_FILE.search(each.metavar or ""):
            each.type = _TextOrFile()
    for verb in getattr(command, "commands", {}).values():
        offer_files(verb)
