"""The operation `symbolize`: putting names on the addresses in a text."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass

from guestprof.errors import GuestprofError, UsageError
from guestprof.files import GivenPath
from guestprof.notices import Notice, Notify
from guestprof.ops.given_files import given_files
from guestprof.output.text import printable
from guestprof.symbolize.resolver import Resolver
from guestprof.symbolize.text import TextSymbolizer

# Files that are given for the text by mistake: how each starts, what it is, and the remedy.
_NOT_TEXT = (
    (b"\x7fELF", "an ELF file", "Give it with --elf."),
    (b"\x1f\x8b", "a gzip file", "Pipe it in through zcat."),
    (b"guestprof\r\n\x1a", "a recording", "`guestprof report --elf FILE` names a recording."),
)
_NOTHING_NAMED = Notice(
    "no-address-named",
    "No address in the text is in the code of these files.",
    "If one does not run at its link address, add @BIAS.",
)


@dataclass(frozen=True, kw_only=True)
class SymbolizeOptions:
    """The files that the addresses are in. At least one is needed."""

    elves: tuple[GivenPath, ...] = ()
    symbols: tuple[GivenPath, ...] = ()
    # What an error calls the text.
    text_name: str = "the input"


def symbolize(
    options: SymbolizeOptions,
    pieces: Iterable[bytes],
    notify: Notify,
    highlight: Callable[[str], str] = str,
) -> Generator[bytes, None, None]:
    """Yield each piece of a text as soon as it arrives, with names added at the ends of lines.

    The pieces may be cut anywhere. `highlight` is applied to each line of names. Warnings wait
    until the output is at the end of a line, so that on a terminal they do not break into one.
    """
    if not options.elves and not options.symbols:
        raise UsageError("Say whose addresses they are, with --elf or --symbols.")
    waiting: list[Notice] = []
    with given_files(options.elves, options.symbols, notify) as files:
        symbolizer = TextSymbolizer(
            Resolver(files, waiting.append),
            show_files=len(files) > 1,
            format_names=lambda text: highlight(printable(text)),
        )
        for number, piece in enumerate(filter(None, pieces)):
            if number == 0:
                _check_is_text(piece, options.text_name)
            output = symbolizer.feed(piece)
            yield output
            while waiting and output.endswith((b"\n", b"\r")):
                notify(waiting.pop(0))
        yield symbolizer.finish()
    for notice in waiting:
        notify(notice)
    if not symbolizer.named:
        notify(_NOTHING_NAMED)


def _check_is_text(head: bytes, name: str) -> None:
    for magic, kind, remedy in _NOT_TEXT:
        if head.startswith(magic):
            raise GuestprofError(f"Cannot read {name} as text: it is {kind}.", remedy)
