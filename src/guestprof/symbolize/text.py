"""Passing a text through as it arrives, with names added at the end of each line."""

import codecs
import re
from collections.abc import Callable

from guestprof.symbolize.mentions import MentionReader
from guestprof.symbolize.resolver import Answer, Resolver

# Some text, and the end of its line if that has come.
_PART = re.compile(r"([^\r\n]*)([\r\n]?)")
# The rest of a longer line is passed on unread.
_LONGEST_LINE = 1 << 16
_INDENT = " " * 8


class TextSymbolizer:
    """Takes a text piece by piece, and gives it back with names added.

    Every byte of the text is kept, except that UTF-16 becomes UTF-8.
    A line is passed on before it is whole, so that a prompt shows. A CR ends a line, as LF does.
    """

    def __init__(
        self, resolver: Resolver, *, show_files: bool, format_names: Callable[[str], str]
    ) -> None:
        """`format_names` makes each added line fit to print. `show_files` adds the file's name."""
        self._resolver, self._show_files, self._format_names = resolver, show_files, format_names
        self._reader = MentionReader()
        self._decoder: codecs.IncrementalDecoder | None = None
        # The first bytes, until the encoding is known, and the line that has not ended yet.
        self._head, self._line = b"", ""
        # How many addresses have been named.
        self.named = 0

    def feed(self, data: bytes) -> bytes:
        """Take the next piece of the text, and return the output that is ready."""
        return self._pass_on(data, is_last=False) if data else b""

    def finish(self) -> bytes:
        """Return the rest of the output, once the text has ended."""
        return self._pass_on(b"", is_last=True)

    def _pass_on(self, data: bytes, *, is_last: bool) -> bytes:
        ready = ""
        for text, end in _PART.findall(self._decode(data, is_last=is_last)):
            self._line = (self._line + text)[:_LONGEST_LINE]
            ready += text
            if end or is_last:
                line, self._line = self._line, ""
                ready += self._names_for(line, "\r\n" if end == "\r" else "\n") + end
        return ready.encode(errors="surrogateescape")

    def _decode(self, data: bytes, *, is_last: bool) -> str:
        """Decode a piece, in the encoding that the start of the text shows."""
        if self._decoder is None:
            data = self._head = self._head + data
            if data in (b"\xff", b"\xfe") and not is_last:
                return ""  # It may be half of a byte order mark.
            self._decoder = _decoder_for(data)
        return self._decoder.decode(data, is_last)

    def _names_for(self, line: str, newline: str) -> str:
        """Return what to add at the end of a line: names beside one address, or below several."""
        mentions = self._reader.read(line)
        answers = [
            (mention.text, found)
            for mention in mentions
            if (found := self._resolver.resolve(mention, is_motor_os=self._reader.is_motor_os))
        ]
        self.named += len(answers)
        rows = []
        for address, found in answers:
            for index, answer in enumerate(found):
                first, *outer = self._describe(answer)
                if index > 0:
                    first = f"or {first}"
                elif len(mentions) > 1:
                    first = f"{address}: {first}"
                rows += [first, *(f"  inlined in {each}" for each in outer)]
        if not rows:
            return ""
        gap = newline + _INDENT
        return ("  " if len(mentions) == 1 else gap) + gap.join(map(self._format_names, rows))

    def _describe(self, answer: Answer) -> list[str]:
        """Return a line for each frame of an answer, innermost first."""
        rows = [
            frame.function + (f" at {frame.file}:{frame.line or '?'}" if frame.file else "")
            for frame in answer.frames
        ]
        if not answer.frames[-1].file:
            rows[-1] += f"+{answer.offset:#x}"
        if self._show_files:
            rows[0] += f" [{answer.image.path.name}]"
        if answer.is_doubtful:
            rows[0] += " [doubtful: follows no call]"
        return rows


def _decoder_for(head: bytes) -> codecs.IncrementalDecoder:
    """Return a decoder for a text that starts with `head`. PowerShell captures text as UTF-16."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return codecs.getincrementaldecoder("utf-16")("replace")
    for pattern, name in ((rb"([^\0]\0){8}", "utf-16-le"), (rb"(\0[^\0]){8}", "utf-16-be")):
        if re.match(pattern, head):
            return codecs.getincrementaldecoder(name)("replace")
    return codecs.getincrementaldecoder("utf-8")("surrogateescape")
