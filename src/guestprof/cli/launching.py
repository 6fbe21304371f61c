"""Telling a verb's own words from those of the command that starts its guest."""

import os
from collections.abc import Sequence
from itertools import takewhile

import click

# A shell turns `-e user/_*` into one of these flags followed by many files.
_TAKE_FILES = ("elves", "symbols")


class LaunchingVerb(click.Command):
    """A verb that ends with `[-- COMMAND]`. Nothing before `--` is ever run.

    Without `--`, the command begins at the first word that belongs to no flag.
    """

    allow_interspersed_args = False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {
            name: each
            for each in self.params
            if isinstance(each, click.Option) and not each.is_flag
            for name in each.opts
        }
        rest, own, files_flag = list(args), list[str](), None
        while rest and rest[0] != "--":
            word = rest[0]
            if word.startswith("-") and word != "-":
                # The value is the next word, or is joined on, as in --elf=FILE and -eFILE.
                name = word.partition("=")[0] if word.startswith("--") else word[:2]
                files_flag = name if name in flags and flags[name].name in _TAKE_FILES else None
                length = 2 if word in flags else 1
                own, rest = own + rest[:length], rest[length:]
            elif files_flag and _is_one_more_file(rest, previous=own[-1]):
                own += [files_flag, rest.pop(0)]
            elif "--" in rest and not ctx.resilient_parsing:
                raise click.UsageError(
                    f"{word!r} belongs to no flag, and nothing before `--` is run. "
                    "Put `--` in front of the whole command.",
                    ctx,
                )
            else:
                break
        return super().parse_args(ctx, own + rest)


def _is_one_more_file(rest: Sequence[str], previous: str) -> bool:
    """Return whether the first word of `rest` is a file like `previous`, and not a command."""
    if "--" in rest:
        return os.path.isfile(rest[0])
    # It could be either. A shell's pattern gives ELF files from one folder, which QEMU is not in.
    words = list(takewhile(lambda word: not word.startswith("-"), rest))
    folder = os.path.dirname(previous.rpartition("=")[2])
    return all(
        os.path.dirname(word) == folder and "qemu" not in os.path.basename(word) and _is_elf(word)
        for word in words
    )


def _is_elf(path: str) -> bool:
    from guestprof.ops.given_files import is_elf_file

    return is_elf_file(path)
