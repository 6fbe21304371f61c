import os
import select
from collections.abc import Iterator
from contextlib import ExitStack

import click

from guestprof.cli import options, terminal
from guestprof.errors import GuestprofError
from guestprof.ops.common import write_all

_CYAN = "36"
_NOT_TEXT = (
    (b"\x7fELF", "an ELF file", "Give it with --elf."),
    (b"\x1f\x8b", "a gzip file", "Pipe it in through zcat."),
    (b"guestprof\r\n\x1a", "a recording", "`guestprof report --elf FILE` names a recording."),
)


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
    if not elves and not symbols:
        raise click.UsageError("Say whose addresses they are, with --elf or --symbols.")
    from guestprof.ops.given_files import given_files
    from guestprof.output.text import printable
    from guestprof.symbolize.resolver import Resolver
    from guestprof.symbolize.text import TextSymbolizer

    warnings: list[str] = []
    with given_files(
        list(map(options.split_bias, elves)), list(map(options.split_bias, symbols)), terminal.tell
    ) as files:
        annotator = TextSymbolizer(
            Resolver(files, warnings.append),
            show_files=len(files) > 1,
            dress=lambda text: terminal.styled(printable(text), _CYAN, 1),
        )
        for data in _pieces(source):
            _pass_on(text := annotator.feed(data))
            # A warning must not break into a line.
            while warnings and (not data or text.endswith((b"\n", b"\r"))):
                terminal.warn(warnings.pop(0))
    if not annotator.named:
        terminal.warn(
            "No address in the text is in the code of these files. If one does not run at its "
            "link address, add @BIAS."
        )


def _pieces(source: str | None) -> Iterator[bytes]:
    """As soon as there is any, and an empty piece at the end."""
    path = None if source == "-" else source
    name = path or "standard input"
    try:
        with ExitStack() as cleanup:
            descriptor = cleanup.enter_context(open(path, "rb")).fileno() if path else 0
            if os.isatty(descriptor):
                terminal.say("Paste the text. Ctrl-D ends it.")
            data = _read(descriptor)
            for magic, kind, remedy in _NOT_TEXT:
                if data.startswith(magic):
                    raise GuestprofError(f"Cannot read {name} as text: it is {kind}.", remedy)
            while data:
                yield data
                data = _read(descriptor)
    except OSError as error:
        raise GuestprofError(
            f"Cannot read {name}: {error.strerror}.", "Name a text file, or pipe the text in."
        ) from error
    yield b""


def _read(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, 1 << 16)
        except BlockingIOError:  # QEMU makes a terminal that it shares non-blocking.
            select.select([descriptor], [], [])


def _pass_on(data: bytes) -> None:
    """Unlike `output.result`, this keeps bytes that are not UTF-8."""
    try:
        write_all(1, data)
    except BrokenPipeError:
        raise SystemExit(0) from None
    except OSError as error:
        raise GuestprofError(f"Cannot write to standard output: {error.strerror}.") from error
