"""Reading an input file a block at a time: decompressed, as UTF-8, and within limits."""

import codecs
import gzip
import io
import logging
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from guestprof.errors import GuestprofError
from guestprof.memory_limit import largest_unpacked_size
from guestprof.notices import FileNotice, Notice

_log = logging.getLogger(__name__)

LONGEST_LINE = 16 << 20
DEEPEST_STACK = 20_000
LARGEST_FILE = 2 << 30
# The debug log names this many of the lines or events that are skipped in one file.
MOST_SKIPS_LOGGED = 20

_BLOCK = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
# The read that meets damage returns nothing, so gzip is read in pieces much smaller than a block.
_GZIP_PIECE = 64 << 10
# In a gzip file of up to this size, no part is far enough from damage to be trusted.
_SMALL_GZIP = 16 << 10
# Real profiles do not compress this well, so a file that does is measured before it is parsed.
_SUSPECT_RATIO = 100
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# UTF-16 with no byte order mark is recognised by four ASCII characters at its start.
_UNMARKED_UTF16 = ((rb"(?:[\t-~]\0){4}", "utf-16-le"), (rb"(?:\0[\t-~]){4}", "utf-16-be"))
# A serial console can turn LF into CR LF twice.
_LINE_END = re.compile(rb"\r\r?\n|\r")


class Source:
    """An input file, and a record of what was wrong with it.

    The content can be read once, through `whole`, `batches` or `lines`. `head` holds its first
    megabyte or so, from which its format is recognised. Readers add their warnings to `notices`.
    """

    def __init__(self, read: Callable[[int], bytes], name: str) -> None:
        self.name = name
        self.notices: list[Notice] = []
        self.skipped_lines = 0
        # This is known only once every line has been read.
        self.has_last_line_end = True
        self._first_skipped_line = 0
        self._skips_logged = 0
        self._is_damaged_gzip = False
        self.head, blocks = _peek(iter(partial(read, _BLOCK), b""))
        if self.head.startswith(_GZIP_MAGIC):
            _log.debug("%s starts with gzip's magic number, so it is decompressed.", name)
            compressed = b"".join(self._within_size_limit(blocks))
            self._refuse_bomb(compressed)
            self.head, blocks = _peek(self._decompress(io.BytesIO(compressed)))
        blocks = self._within_size_limit(blocks)
        if encoding := _encoding_of(self.head):
            _log.debug("%s is decoded as %s, going by its first bytes.", name, encoding)
            texts = codecs.iterdecode(blocks, encoding, "replace")
            self.head, blocks = _peek(text.encode() for text in texts)
        self._blocks = blocks

    def whole(self) -> bytes:
        """Return all of the content. Raises MemoryError as soon as that is too much to read."""
        content, room = io.BytesIO(), largest_unpacked_size()
        for block in self._blocks:
            if content.tell() + len(block) > room:
                raise MemoryError
            content.write(block)
        return content.getvalue()

    def batches(self) -> Iterator[tuple[int, list[bytes]]]:
        """Yield lists of lines without their line ends, each after the number of its first line."""
        number, rest = 1, b""
        for block in self._blocks:
            text, held = rest + block, b""
            if b"\r" in text:
                # The LF of a last CR may be in the next block.
                last_two = text[-2:]
                end = len(text) - (len(last_two) - len(last_two.rstrip(b"\r")))
                text, held = _LINE_END.sub(b"\n", text[:end]), text[end:]
            lines = text.split(b"\n")
            if len(lines[0]) > LONGEST_LINE:
                raise self.limit_error(f"line {number:,} is longer than {LONGEST_LINE >> 20} MiB")
            rest = lines.pop() + held
            yield number, lines
            number += len(lines)
        self.has_last_line_end = not rest.strip()
        if rest and self._is_damaged_gzip:
            self.skip(number, "the damage cuts it off, so its weight may have lost digits")
        elif rest:
            yield number, rest.splitlines()

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Yield each line's number, counted from 1, and the line without its line end."""
        return chain.from_iterable(enumerate(lines, first) for first, lines in self.batches())

    def skip(self, line: int, reason: str, count: int = 1) -> None:
        """Record that `count` lines could not be read, of which the first has the number `line`.

        `reason` is a clause for the debug log.
        """
        if self._skips_logged < MOST_SKIPS_LOGGED:
            more = f", and {count - 1:,} more like it," if count > 1 else ""
            _log.debug("Line %d of %s%s is skipped: %s.", line, self.name, more, reason)
        elif self._skips_logged == MOST_SKIPS_LOGGED:
            _log.debug("More lines of %s are skipped, and are only counted.", self.name)
        self._skips_logged += 1
        self._first_skipped_line = min(self._first_skipped_line or line, line)
        self.skipped_lines += count

    def all_notices(self) -> list[Notice]:
        """Return the readers' warnings, with those about a damaged file and skipped lines."""
        found = list(self.notices)
        if self._is_damaged_gzip:
            text = f"{self.name} is a gzip file that is cut short or damaged; its start was read."
            found.insert(0, FileNotice("gzip-damaged", text, file_name=self.name))
        # The warning about a damaged file already accounts for its last line.
        explained_lines = 1 if self._is_damaged_gzip else 0
        if self.skipped_lines > explained_lines:
            which = "1 line that could not be read:"
            if self.skipped_lines > 1:
                which = f"{self.skipped_lines:,} lines that could not be read; the first is"
            text = f"{self.name}: skipped {which} line {self._first_skipped_line:,}."
            found.append(FileNotice("lines-skipped", text, file_name=self.name))
        return found

    def limit_error(self, what: str) -> GuestprofError:
        """Return the error for a file that exceeds a limit. `what` says which."""
        return GuestprofError(
            f"{self.name} is beyond guestprof's limits: {what}.",
            "Check that it is the right file, or cut it down.",
        )

    def check_depth(self, depth: int) -> None:
        """Refuse a stack of more than DEEPEST_STACK frames."""
        if depth > DEEPEST_STACK:
            raise self.limit_error(f"a stack is deeper than {DEEPEST_STACK:,} frames")

    def _within_size_limit(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Pass the blocks on, and refuse the file once they add up to more than LARGEST_FILE."""
        size = 0
        for block in blocks:
            size += len(block)
            if size > LARGEST_FILE:
                raise self.limit_error(f"its unpacked size is over {LARGEST_FILE >> 30} GiB")
            yield block

    def _refuse_bomb(self, compressed: bytes) -> None:
        """Refuse a file that decompresses beyond the size limit, before time is spent parsing it.

        The check ends early if the start of the file has an ordinary compression ratio.
        """
        file, size, room = io.BytesIO(compressed), 0, LARGEST_FILE
        for block in self._within_size_limit(self._decompress(file)):
            # JSON is read whole, and the other formats a block at a time.
            if not size and block.lstrip().startswith(b'{"'):
                room = largest_unpacked_size()
            size += len(block)
            if size > room:
                raise MemoryError
            if 8 * _BLOCK < size < _SUSPECT_RATIO * file.tell():
                break

    def _decompress(self, file: io.BytesIO) -> Iterator[bytes]:
        """Yield the content of a gzip file, up to where it is cut short or damaged."""
        block = bytearray()
        try:
            with gzip.open(file) as content:
                # Unlike `read`, `read1` hands over what precedes the damage before it raises.
                while piece := content.read1(_GZIP_PIECE):
                    block += piece
                    if len(block) >= _BLOCK:
                        yield bytes(block)
                        block.clear()
        except EOFError:
            _log.debug("The gzip data of %s ends early, at byte %d.", self.name, file.tell())
            self._is_damaged_gzip = True
        except (gzip.BadGzipFile, zlib.error) as error:
            _log.debug("The gzip data of %s is damaged: %s.", self.name, error)
            self._is_damaged_gzip = True
            if _is_small_and_corrupt(file.getvalue()):
                return
        yield bytes(block)


def _is_small_and_corrupt(compressed: bytes) -> bool:
    """Whether a small gzip file's damage lies in its data, and is not just junk after its end."""
    if len(compressed) > _SMALL_GZIP:
        return False
    try:
        # This checks the first member against its checksum, and ignores whatever follows it.
        zlib.decompress(compressed, wbits=16 + zlib.MAX_WBITS)
    except zlib.error:
        return True
    return False


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return the start of the content, and an iterator that still yields all of it."""
    head = bytearray()
    for block in blocks:
        head += block
        if len(head) >= _BLOCK:
            break
    start = bytes(head)
    return start, chain([start], blocks)


def _encoding_of(head: bytes) -> str | None:
    """Return the codec that the first bytes call for, or None if they need no decoding."""
    marked = (name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark))
    unmarked = (name for pattern, name in _UNMARKED_UTF16 if re.match(pattern, head))
    return next(chain(marked, unmarked), None)


def text_of(data: bytes) -> str:
    """Decode UTF-8, or else Windows-1252: what is not UTF-8 was most likely saved on Windows."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
