"""A shell on a serial console that has no quoting, no variables and no exit statuses.

Teaching kernels and boot loaders have such shells. All that can be done with one is to type a line
and to wait for the prompt, which is enough to time a command.
"""

import logging
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from guestprof.errors import GuestprofError
from guestprof.shell.serial_greeting import GREETING_TIMEOUT_S, new_mark
from guestprof.shell.serial_line import SerialLine
from guestprof.shell.shell import COPY_TIMEOUT_S, Job, NoAnswerError, Shell, no_answer

_logger = logging.getLogger(__name__)

# A prompt is taken to be complete when the console has been silent for this long.
_SETTLE_S = 0.1
# How long to wait for typed text to be echoed. Some consoles never echo it.
_ECHO_S = 1


class Answer(NamedTuple):
    """How long a line took, from its newline to the next prompt, and what was printed meanwhile."""

    ns: int
    text: str


class PromptShell(Shell):
    """Types plain lines at a prompt. It can start no jobs, since it cannot tell how they end."""

    def __init__(self, line: SerialLine) -> None:
        self.name = line.name
        self._line = line
        self._longest_tried = 0

    def start(self, command: str, *, keep_stdin: bool = False) -> Job:
        raise self._too_simple_error()

    def put(self, content: bytes, path: str, timeout: float = COPY_TIMEOUT_S) -> None:
        raise self._too_simple_error()

    def _too_simple_error(self) -> GuestprofError:
        return GuestprofError(
            f"The shell on {self.name} is no POSIX shell, so only `bench time` can use it.",
            "Run the agent by hand for `bench read`. The providers symbol and vm need no shell.",
        )

    def join(self, words: Sequence[str]) -> str:
        """Return a command as a line for this shell. Raises if it would not arrive as it is.

        A single word is taken for a whole line, so that it may hold a pipeline.
        """
        text = " ".join(words)
        if not text.isprintable() or (len(words) > 1 and text.split() != list(words)):
            raise GuestprofError(
                f"The shell on {self.name} has no quoting, so it cannot be given {list(words)}.",
                "Leave out spaces within words, or give the whole line as one word.",
            )
        self._check_length(len(text.encode()))
        return text

    def _check_length(self, length: int) -> None:
        """Raise if a line of this length does not fit the shell's buffer.

        A shell may run both halves of a line that is too long, so a harmless line is tried first.
        """
        if length <= self._longest_tried:
            return
        line, mark, deadline = self._line, new_mark(), time.monotonic() + GREETING_TIMEOUT_S
        filler = "x" * max(length - len(f"echo {mark}  "), 1)
        line.send(f"echo {mark}  {filler}\n".encode(), GREETING_TIMEOUT_S)
        # Nothing more is typed until the answer's line has ended, or its echo would fall into that.
        if start := line.wait_for([f"{mark} x".encode()], deadline):
            del line.received[: line.received.index(start)]
            line.wait_for([b"\n"], deadline)
        does_fit = line.received.startswith(f"{mark} {filler}\n".encode())
        self._synchronize(GREETING_TIMEOUT_S, keep=False)
        if not does_fit:
            raise GuestprofError(
                f"The shell on {self.name} cannot take a line of {length} characters.",
                "Use a shorter command.",
            )
        self._longest_tried = length

    def time_line(self, text: str, timeout: float) -> Answer:
        """Type a line, and wait for the prompt that follows it."""
        line, prompt = self._line, self._prompt
        self._next_prompt(prompt)
        line.received.clear()
        # Typing is slow on a serial line, so the clock starts at the newline.
        if text:
            line.send(text.encode(), timeout)
            line.wait_for([text.encode()], time.monotonic() + _ECHO_S)
            line.received.clear()
        began = time.monotonic_ns()
        line.arrivals = []
        line.send(b"\n", timeout)
        if not line.wait_for([prompt], time.monotonic() + timeout):
            raise NoAnswerError(
                f"The prompt {prompt.decode(errors='replace')!r} did not come back on {self.name} "
                f"within {timeout:.3g} s.",
                "The command must end by itself, and must not read from the console.",
            )
        # The command may have printed something that looks like the prompt. The true one is the
        # last before the answer to the next line.
        end = line.received.rindex(prompt, 0, self._synchronize(timeout, keep=True))
        ended = next(when for size, when in line.arrivals if size >= end + len(prompt))
        line.arrivals = None
        # An unfinished last line may be the start of the prompt.
        printed = line.received[:end].rpartition(b"\n")[0]
        return Answer(ended - began, printed.decode(errors="replace"))

    @cached_property
    def _prompt(self) -> bytes:
        """The end that two prompts have in common, since one may hold a time or a number."""
        first, second = self._next_prompt(), self._next_prompt()
        ends = (first[start:] for start in range(len(first) + 1))
        # Two numbers may end in the same digit by chance.
        prompt = next(end for end in ends if second.endswith(end)).lstrip(b"0123456789")
        if not prompt.strip():
            raise GuestprofError(
                f"The prompts on {self.name} have no common end: {first!r} and {second!r}.",
                "Quieten the console, and try again.",
            )
        _logger.debug("The prompt on %s is %r.", self.name, prompt)
        return prompt

    def _next_prompt(self, known: bytes = b"") -> bytes:
        """Have the shell print a prompt, and return the console's last line once it is there."""
        line, deadline = self._line, time.monotonic() + GREETING_TIMEOUT_S
        self._synchronize(GREETING_TIMEOUT_S, keep=False)
        if known and line.wait_for([known], deadline):
            return known
        while time.monotonic() < deadline:
            is_silent = not line.receive(time.monotonic() + _SETTLE_S)
            if is_silent and (last := line.received.rpartition(b"\n")[2]).strip():
                return bytes(last)
        raise NoAnswerError(
            f"The shell on {self.name} printed no prompt within {GREETING_TIMEOUT_S} s.",
            "Without one, the end of a command cannot be seen.",
        )

    def _synchronize(self, timeout: float, *, keep: bool) -> int:
        """Have the shell answer an `echo`, and return where that is in what was received.

        Unless `keep` is set, everything up to the answer's end is then thrown away.
        """
        line, mark = self._line, new_mark()
        answer = f"{mark} ok\n".encode()
        line.send(f"echo {mark}  ok\n".encode(), timeout)
        if not line.wait_for([answer], time.monotonic() + timeout):
            raise no_answer(self.name, timeout)
        place = line.received.index(answer)
        if not keep:
            del line.received[: place + len(answer)]
        return place

    def close(self) -> None:
        self._line.close()
