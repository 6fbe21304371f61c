"""The verb `symbolize`, which passes a text on as it arrives."""

import os
import select
from collections.abc import Iterator
from contextlib import ExitStack, closing

import click

from guestprof.cli import options, terminal
from guestprof.errors import GuestprofError

_CYAN = "36"
_LARGEST_PIECE = 1 << 16


@click.command()
@options.file_option("A program that the addresses are in; may be repeated.")
@options.symbols_option
@click.argument("source", required=False, metavar="[TEXT-FILE]")
def symbolize(elves: tuple[str, ...], symbols: tuple[str, ...], source: str | None) -> None:
    """Put names on the addresses in a backtrace or log.

    The text is kept, and function, file, line and inlined frames are added. Without TEXT-FILE,
    standard input is read as it arrives.

    \b
    guestprof symbolize -e kernel panic.txt
    make run | guestprof symbolize -e kernel@0x2000200000
    guestprof symbolize -e kernel -e rt -e myprog stacks.txt
    """
    from guestprof.ops import symbolize as operation

    path = None if source == "-" else source
    name = path or "standard input"
    chosen = operation.SymbolizeOptions(
        elves=tuple(map(options.split_bias, elves)),
        symbols=tuple(map(options.split_bias, symbols)),
        text_name=name,
    )
    output = operation.symbolize(chosen, _pieces(path, name), terminal.tell, highlight=_in_cyan)
    with closing(output):
        for data in output:
            terminal.result(data)


def _in_cyan(text: str) -> str:
    return terminal.styled(text, _CYAN, 1)


def _pieces(path: str | None, name: str) -> Iterator[bytes]:
    """Yield the content of a file, or else of standard input, as soon as there is any."""
    try:
        with ExitStack() as cleanup:
            descriptor = cleanup.enter_context(open(path, "rb")).fileno() if path else 0
            if os.isatty(descriptor):
                terminal.say("Paste the text. Ctrl-D ends it.")
            while data := _read(descriptor):
                yield data
    except OSError as error:
        raise GuestprofError(
            f"Cannot read {name}: {error.strerror}.", "Name a text file, or pipe the text in."
        ) from error


def _read(descriptor: int) -> bytes:
    """Wait for data and return it, or return nothing at the end."""
    while True:
        try:
            return os.read(descriptor, _LARGEST_PIECE)
        except BlockingIOError:  # QEMU makes a terminal that it shares non-blocking.
            select.select([descriptor], [], [])
