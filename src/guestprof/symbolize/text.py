"""Passing a text through as it arrives, with names added at the end of each line."""

import codecs
import re
from collections.abc import Callable

from guestprof.symbolize.mentions import MentionReader
from guestprof.symbolize.resolver import Answer, Resolver

_PART = re.compile(r"([^\r\n]*)([\r\n]?)")
# The rest of a longer line is passed on unread.
_LONGEST_LINE = 1 << 16
_INDENT = " " * 8


class TextSymbolizer:
    """Every byte of the text is kept, but that UTF-16 becomes UTF-8.

    A line is passed on before it is whole, so that a prompt shows. A CR ends a line, as LF does.
    """

    def __init__(self, resolver: Resolver, show_files: bool, dress: Callable[[str], str]) -> None:
        """`dress` makes what we add fit to print."""
        self._resolver, self._show_files, self._dress = resolver, show_files, dress
        self._reader = MentionReader()
        self._decoder: codecs.IncrementalDecoder | None = None
        self._head, self._line = b"", ""
        self.named = 0

    def feed(self, data: bytes) -> bytes:
        """No data is the end."""
        ready = ""
        for text, end in _PART.findall(self._decode(data)):
            self._line = (self._line + text)[:_LONGEST_LINE]
            ready += text
            if end or not data:
                line, self._line = self._line, ""
                ready += self._notes(line, "\r\n" if end == "\r" else "\n") + end
        return ready.encode(errors="surrogateescape")

    def _decode(self, data: bytes) -> str:
        is_last = not data
        if self._decoder is None:
            data = self._head = self._head + data
            if data in (b"\xff", b"\xfe") and not is_last:
                return ""
            self._decoder = _decoder_for(data)
        return self._decoder.decode(data, is_last)

    def _notes(self, line: str, newline: str) -> str:
        mentions = self._reader.read(line)
        answers = [
            (mention.text, found)
            for mention in mentions
            if (found := self._resolver.resolve(mention, self._reader.is_motor_os))
        ]
        self.named += len(answers)
        rows = []
        for address, found in answers:
            for index, answer in enumerate(found):
                first, *outer = self._describe(answer)
                lead = "or " if index else f"{address}: " if len(mentions) > 1 else ""
                rows += [lead + first, *(f"  inlined in {each}" for each in outer)]
        if not rows:
            return ""
        gap = newline + _INDENT
        return ("  " if len(mentions) == 1 else gap) + gap.join(map(self._dress, rows))

    def _describe(self, answer: Answer) -> list[str]:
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
    """PowerShell saves what it captures as UTF-16."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return codecs.getincrementaldecoder("utf-16")("replace")
    for pattern, name in ((rb"([^\0]\0){8}", "utf-16-le"), (rb"(\0[^\0]){8}", "utf-16-be")):
        if re.match(pattern, head):
            return codecs.getincrementaldecoder(name)("replace")
    return codecs.getincrementaldecoder("utf-8")("surrogateescape")
