"""Results go to standard output. Progress, advice and errors go to standard error."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from guestprof.errors import GuestprofError
from guestprof.notices import Level, Notice
from guestprof.ops.common import write_all
from guestprof.output.text import printable

BOLD, RED, YELLOW = "1", "1;31", "33"

# Wide enough for a pager or a pull request, and for any C name.
_WIDTH_IN_A_PIPE = 200
_CLEAR_LINE = "\r\x1b[K"


def is_terminal(descriptor: int) -> bool:
    return os.isatty(descriptor) and os.environ.get("TERM") != "dumb"


def width(in_a_pipe: int = _WIDTH_IN_A_PIPE) -> int:
    """Return how many columns standard output has, or COLUMNS says."""
    return shutil.get_terminal_size((in_a_pipe, 0)).columns


def styled(text: str, style: str, descriptor: int) -> str:
    wanted = is_terminal(descriptor) and not os.environ.get("NO_COLOR")
    return f"\x1b[{style}m{text}\x1b[0m" if wanted else text


def result(content: str | bytes) -> None:
    try:
        write_all(1, content.encode(errors="replace") if isinstance(content, str) else content)
    except BrokenPipeError:
        sys.exit(0)  # The reader has all that it wants.
    except OSError as failure:
        raise GuestprofError(f"Cannot write to standard output: {failure.strerror}.") from failure


class _Messages:
    """Standard error, whose last line may be a status that the next message replaces."""

    def __init__(self) -> None:
        self._has_status = False

    def write(self, text: str, is_status: bool = False) -> None:
        clear = _CLEAR_LINE if self._has_status else ""
        self._has_status = is_status
        with suppress(OSError):
            write_all(2, (clear + text).encode(errors="replace"))


_messages = _Messages()


def status(text: str) -> None:
    _messages.write(text[: shutil.get_terminal_size().columns - 1], is_status=bool(text))


def say(text: str) -> None:
    _messages.write(printable(text) + "\n")


def warn(text: str, kind: str = "warning") -> None:
    _messages.write(f"{styled(kind + ':', YELLOW, 2)} {printable(text)}\n")


def tell(notice: Notice) -> None:
    """Print a notice. This is the `Notify` that verbs give to their operations."""
    if notice.level is Level.INFO:
        say(str(notice))
    else:
        warn(str(notice), notice.level)


def error(failure: GuestprofError) -> None:
    _messages.write(f"{styled('error:', RED, 2)} {printable(failure.cause)}\n")
    if failure.remedy:
        say(failure.remedy)


def quoted(path: Path) -> str:
    """Return a path as it would be typed in the next command."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
