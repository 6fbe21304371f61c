"""A file's bytes, a block at a time: unpacked, as UTF-8, and within our limits."""

import codecs
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from guestprof.errors import GuestprofError

LONGEST_LINE = 16 << 20
DEEPEST_STACK = 20_000
LARGEST_FILE = 2 << 30

_BLOCK = 1 << 20
_GZIP = b"\x1f\x8b"
# Real profiles do not pack this well, so a file that does is measured before it is parsed.
_SUSPECT_RATIO = 100
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_UNMARKED = ((rb"(?:[\t-~]\0){4}", "utf-16-le"), (rb"(?:\0[\t-~]){4}", "utf-16-be"))
# A serial console can turn LF into CR LF twice.
_LINE_END = re.compile(rb"\r\r?\n|\r")


class Source:
    """It can be read once. `head` is its start, by which its kind is told."""

    def __init__(self, read: Callable[[int], bytes], name: str) -> None:
        self.name = name
        self.warnings: list[str] = []
        self._damaged, self._first_damaged = 0, 0
        self._is_cut = False
        self.has_last_line_end = True
        self.head, blocks = _peek(iter(partial(read, _BLOCK), b""))
        if self.head.startswith(_GZIP):
            packed = b"".join(self._limited(blocks))
            self._measure(packed)
            self.head, blocks = _peek(self._unpacked(packed))
        blocks = self._limited(blocks)
        if encoding := _encoding_of(self.head):
            texts = codecs.iterdecode(blocks, encoding, "replace")
            self.head, blocks = _peek(text.encode() for text in texts)
        self._blocks = blocks

    def whole(self) -> bytes:
        return b"".join(self._blocks)

    def batches(self) -> Iterator[tuple[int, list[bytes]]]:
        """Lines without their ends, and the number of the first."""
        number, rest = 1, b""
        for block in self._blocks:
            text, held = rest + block, b""
            if b"\r" in text:
                # The LF of a last CR may be in the next block.
                end = len(text) - (2 if text.endswith(b"\r\r") else text.endswith(b"\r"))
                text, held = _LINE_END.sub(b"\n", text[:end]), text[end:]
            lines = text.split(b"\n")
            if len(lines[0]) > LONGEST_LINE:
                raise self.too_much(f"line {number:,} is longer than {LONGEST_LINE >> 20} MiB")
            rest = lines.pop() + held
            yield number, lines
            number += len(lines)
        self.has_last_line_end = not rest.strip()
        if rest and self._is_cut:
            self.skip(number)  # Its weight may have lost digits.
        elif rest:
            yield number, [rest.rstrip(b"\r")]

    def lines(self) -> Iterator[tuple[int, bytes]]:
        return chain.from_iterable(enumerate(lines, first) for first, lines in self.batches())

    def skip(self, line: int, count: int = 1) -> None:
        self._first_damaged = min(self._first_damaged or line, line)
        self._damaged += count

    @property
    def skipped(self) -> int:
        return self._damaged

    def all_warnings(self) -> list[str]:
        cut = f"{self.name} is a gzip file that is cut short or damaged; its start was read."
        found = [cut] * self._is_cut + self.warnings
        if self._damaged > self._is_cut:
            which = "1 line that could not be read:"
            if self._damaged > 1:
                which = f"{self._damaged:,} lines that could not be read; the first is"
            found.append(f"{self.name}: skipped {which} line {self._first_damaged:,}.")
        return found

    def too_much(self, what: str) -> GuestprofError:
        return GuestprofError(
            f"{self.name} is beyond guestprof's limits: {what}.",
            "Check that it is the right file, or cut it down.",
        )

    def check_depth(self, depth: int) -> None:
        if depth > DEEPEST_STACK:
            raise self.too_much(f"a stack is deeper than {DEEPEST_STACK:,} frames")

    def _limited(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        size = 0
        for block in blocks:
            size += len(block)
            if size > LARGEST_FILE:
                raise self.too_much(f"its unpacked size is over {LARGEST_FILE >> 30} GiB")
            yield block

    def _measure(self, packed: bytes) -> None:
        size = 0
        for block, used in self._inflated(packed):
            size += len(block)
            if size > LARGEST_FILE:
                raise self.too_much(f"its unpacked size is over {LARGEST_FILE >> 30} GiB")
            if size > 8 * _BLOCK and size < _SUSPECT_RATIO * used:
                break

    def _unpacked(self, packed: bytes) -> Iterator[bytes]:
        return (block for block, _ in self._inflated(packed))

    def _inflated(self, packed: bytes) -> Iterator[tuple[bytes, int]]:
        """Each block, and how much of `packed` it took to get that far."""
        inflater, step = zlib.decompressobj(wbits=31), _BLOCK >> 6
        for at in range(0, len(packed), step):
            data, block = packed[at : at + step], b""
            while data or (block and not inflater.eof):
                if inflater.eof:
                    if not (data := data.lstrip(b"\0")):
                        break
                    inflater = zlib.decompressobj(wbits=31)  # `cat a.gz b.gz` is a gzip file.
                try:
                    block = inflater.decompress(data, _BLOCK)
                except zlib.error:
                    self._is_cut = True
                    return
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                yield block, at + step
        self._is_cut = not inflater.eof


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = bytearray()
    for block in blocks:
        head += block
        if len(head) >= _BLOCK:
            break
    start = bytes(head)
    return start, chain([start], blocks)


def _encoding_of(head: bytes) -> str | None:
    marked = (name for mark, name in _MARKS if head.startswith(mark))
    unmarked = (name for pattern, name in _UNMARKED if re.match(pattern, head))
    return next(chain(marked, unmarked), None)


def text_of(data: bytes) -> str:
    """What is not UTF-8 was most likely saved on Windows."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
