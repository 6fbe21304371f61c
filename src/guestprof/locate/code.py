"""The guest's code as the unwinder sees it: live bytes, with the files' symbols and tables."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from guestprof.arch.instruction_set import InstructionSet
from guestprof.locate.locator import Locator
from guestprof.locate.placement import LocatedAddress
from guestprof.machine import CODE_WINDOW, PAGE, Function, Read, Rule

_REFRESH_EVERY_S = 2.0
_MOST_REMEMBERED = 1 << 16
# In a stripped file, so many bytes from the entry point are taken for the code that starts it.
_LONGEST_ENTRY_CODE = 64
_NEVER_SAMPLED = None, None, None


class LocatedCode(ABC):
    """Answers the unwinder's questions from the file that `find` says an address lies in."""

    @abstractmethod
    def find(self, address: int) -> LocatedAddress | None:
        """Return the file and the symbol at a run address, if a file claims it."""

    def function_at(self, address: int) -> Function | None:
        """Return the run addresses of the function that holds `address`, if it has a symbol."""
        found = self.find(address)
        if not found or not found.symbol:
            return None
        symbol, bias = found.symbol, found.placement.bias
        # A label and the cold part of a function are entered by a jump, with a frame in place.
        is_called = symbol.is_function and ".cold" not in symbol.name
        return Function(symbol.start + bias, symbol.end + bias, is_called)

    def name_at(self, address: int) -> str | None:
        """Return the name of the symbol that holds the address."""
        found = self.find(address)
        return found.symbol.name if found and found.symbol else None

    def table_rule(self, isa: InstructionSet, address: int) -> Rule | None:
        """Return the rule that the file's unwind tables have for a run address."""
        found = self.find(address)
        return found and found.placement.image.rule_at(isa, address - found.placement.bias)

    def is_entry_point(self, address: int) -> bool:
        """Return whether the address is in the function where its file starts to run."""
        found = self.find(address)
        if not found:
            return False
        entry = found.placement.image.entry
        if not found.symbol:
            return 0 <= address - found.placement.bias - entry < _LONGEST_ENTRY_CODE
        return found.symbol.start <= entry < found.symbol.end

    def is_called(self, address: int) -> bool | None:
        """Return whether its file has a direct call of the address, or None if that is unknown."""
        found = self.find(address)
        return found and found.placement.image.is_called(address - found.placement.bias)


class GuestCode(LocatedCode):
    """The code of a running kernel, with a cache of the pages that have been read.

    Live bytes come before the file's, because kernels rewrite their calls and returns as they run.
    """

    def __init__(self, locator: Locator, read: Read) -> None:
        self.locator = locator
        self._read = read
        self._pages: dict[int, bytes] = {}
        # When each page may next be read again.
        self._next_refresh: dict[int, float] = {}
        # Pages that hold code of no file that we have, such as a module's.
        self._unclaimed: set[int] = set()
        # By address: the window, the locator's version, and the answer that they gave.
        self._sampled: dict[int, tuple[bytes, int, LocatedAddress | None]] = {}
        self._changes = 0

    @property
    def version(self) -> int:
        """A number that goes up whenever an earlier answer may have become wrong."""
        return self._changes + self.locator.version

    def identify_sample(
        self,
        address: int,
        window: bytes,
        search: bool,
        isa: InstructionSet | None = None,
        *,
        may_be_firmware: bool = False,
    ) -> LocatedAddress | None:
        """Take note of code that a vCPU was running, and return which file it is in.

        The arguments are those of `Locator.identify`.
        """
        last_window, last_version, last_answer = self._sampled.get(address, _NEVER_SAMPLED)
        if last_window == window and last_version == self.locator.version:
            return last_answer
        page, at = address & -PAGE, address % PAGE & -CODE_WINDOW
        kept = self._pages.get(page, b"")[at : at + len(window)]
        if not kept:
            kept = window if last_window is None else last_window
        if kept != window:
            self._pages.pop(page, None)
            # A few changed bytes are a patch. If most have changed, this is other code.
            if 2 * sum(a != b for a, b in zip(kept, window, strict=False)) > len(window):
                self.locator.forget_page(page)
                if page in self._unclaimed:
                    self._changes += 1
        found = self.locator.identify(address, window, search, isa, may_be_firmware=may_be_firmware)
        if found is None and search and window:
            self._unclaimed.add(page)
        if len(self._sampled) > _MOST_REMEMBERED:
            self._sampled.clear()
        self._sampled[address] = window, self.locator.version, found
        return found

    def look_again(
        self, isa: InstructionSet, address: int, is_programs: Callable[[int], bool]
    ) -> bool:
        """Read afresh the page of a return address that a walk refused.

        Return whether the walk is worth repeating. `is_programs` says whether a page is user code.
        """
        page, now = (address - 1) & -PAGE, time.monotonic()
        if address < PAGE or now < self._next_refresh.get(page, 0):
            return False
        if len(self._next_refresh) > _MOST_REMEMBERED:
            self._next_refresh.clear()
        self._next_refresh[page] = now + _REFRESH_EVERY_S
        live, before = self._read(page, PAGE), self.version
        if len(live) < PAGE:
            return False
        if self.is_code(address - 1):
            if live != self._pages.get(page, live):
                self._changes += 1
            self._pages[page] = live
        elif isa.calls_ending_at(live[: address - page][-isa.longest_call :], address):
            if is_programs(page):
                return False  # Just after a trap, the link register is still user mode's.
            start = (address - 1) % PAGE & -CODE_WINDOW
            self.identify_sample(
                address - 1, live[start : start + CODE_WINDOW], search=True, isa=isa
            )
        else:
            return False
        return self.version != before or page in self._unclaimed

    def find(self, address: int) -> LocatedAddress | None:
        return self.locator.find(address)

    def is_code(self, address: int) -> bool:
        """Return whether a file covers the address, or the kernel was seen to run in its page."""
        return address & -PAGE in self._unclaimed or any(
            placement.covers(address) for placement in self.locator.placements
        )

    def read(self, address: int, size: int) -> bytes:
        """Return the code at a run address, cut short where it cannot be read."""
        data = b""
        while len(data) < size:
            at = address + len(data)
            piece = self._page(at & -PAGE)[at % PAGE : at % PAGE + size - len(data)]
            if not piece:
                break
            data += piece
        return data

    def _page(self, page: int) -> bytes:
        if page not in self._pages:
            self._pages[page] = self._read(page, PAGE) or self._page_from_files(page)
        return self._pages[page]

    def _page_from_files(self, page: int) -> bytes:
        """Make a page from a placed file, for samples that are unwound after the guest has gone."""
        for placement in self.locator.placements:
            start = page - placement.bias
            # A module's calls lead nowhere until it has been loaded.
            is_usable = placement.image.is_linked and placement.page in (None, page)
            if is_usable and (pieces := placement.image.code_in(start, start + PAGE)):
                content = bytearray(PAGE)
                for piece in pieces:
                    content[piece.start - start : piece.end - start] = piece.data
                return bytes(content)
        return b""
