"""Putting names on the addresses in a text, from Python."""

from typing import AnyStr

from guestprof.api import checks
from guestprof.api.checks import AnyFiles
from guestprof.api.notifying import python_warnings
from guestprof.ops import symbolize as operation


def symbolize(text: AnyStr, *, elf: AnyFiles = (), symbols: AnyFiles = ()) -> AnyStr:
    """Return a backtrace or log with names beside its addresses, as `guestprof symbolize` does.

    `text` is str or bytes, and so is the result. `elf` has the programs that the addresses are in,
    and `symbols` has lists of symbols. Each is a path, a (path, bias) pair, or a sequence of those.
    """
    if not isinstance(text, str | bytes):
        raise checks.wrong_type("text", "str or bytes", text)
    options = operation.SymbolizeOptions(
        elves=checks.files("elf", elf), symbols=checks.files("symbols", symbols)
    )
    if not options.elves and not options.symbols:
        raise ValueError("elf or symbols must give a file that the addresses are in")
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    with python_warnings() as notify:
        output = b"".join(operation.symbolize(options, [data], notify))
    return output.decode(errors="surrogateescape") if isinstance(text, str) else output
