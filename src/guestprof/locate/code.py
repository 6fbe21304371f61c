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


class LocatedCode(ABC):
    """What follows for the unwinder once an address can be traced to its file."""

    @abstractmethod
    def find(self, address: int) -> LocatedAddress | None: ...

    def function_at(self, address: int) -> Function | None:
        found = self.find(address)
        if not found or not found.symbol:
            return None
        symbol, bias = found.symbol, found.placement.bias
        is_called = symbol.is_function and ".cold" not in symbol.name
        return Function(symbol.start + bias, symbol.end + bias, is_called)

    def table_rule(self, isa: InstructionSet, address: int) -> Rule | None:
        found = self.find(address)
        return found and found.placement.image.rule_at(isa, address - found.placement.bias)

    def is_entry_point(self, address: int) -> bool:
        """Whether the address is in the function where its file starts to run."""
        found = self.find(address)
        if not found or not found.symbol:
            return False
        return found.symbol.start <= found.placement.image.entry < found.symbol.end


class GuestCode(LocatedCode):
    """Live bytes come first, because kernels rewrite their calls and returns while they run."""

    def __init__(self, locator: Locator, read: Read) -> None:
        self.locator = locator
        self._read = read
        self._pages: dict[int, bytes] = {}
        self._refreshed: dict[int, float] = {}
        # Pages that hold code of no file that we have, such as a module's.
        self._strangers: set[int] = set()
        self._sampled: dict[int, tuple[bytes, int, LocatedAddress | None]] = {}
        self._changes = 0

    @property
    def version(self) -> int:
        """Goes up whenever an earlier answer may have become wrong."""
        return self._changes + self.locator.version

    def identify_sample(
        self, address: int, window: bytes, search: bool, isa: InstructionSet | None = None
    ) -> LocatedAddress | None:
        """Take note of code that a vCPU was running, and say whose it is."""
        known = self._sampled.get(address)
        if known and known[0] == window and known[1] == self.locator.version:
            return known[2]
        page, at = address & -PAGE, address % PAGE & -CODE_WINDOW
        kept = self._pages.get(page, b"")[at : at + len(window)] or (known[0] if known else window)
        if kept != window:
            self._pages.pop(page, None)
            if 2 * sum(a != b for a, b in zip(kept, window, strict=False)) > len(window):
                self.locator.forget_page(page)
                self._changes += page in self._strangers
        found = self.locator.identify(address, window, search, isa)
        if found is None and search and window:
            self._strangers.add(page)
        if len(self._sampled) > _MOST_REMEMBERED:
            self._sampled.clear()
        self._sampled[address] = window, self.locator.version, found
        return found

    def look_again(
        self, isa: InstructionSet, address: int, is_programs: Callable[[int], bool]
    ) -> bool:
        """A walk refused this return address. Say whether a fresh look may change its mind."""
        page, now = (address - 1) & -PAGE, time.monotonic()
        if address < PAGE or now < self._refreshed.get(page, 0):
            return False
        if len(self._refreshed) > _MOST_REMEMBERED:
            self._refreshed.clear()
        self._refreshed[page] = now + _REFRESH_EVERY_S
        live, before = self._read(page, PAGE), self.version
        if len(live) < PAGE:
            return False
        if self.is_code(address - 1):
            self._changes += live != self._pages.get(page, live)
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
        return self.version != before or page in self._strangers

    def find(self, address: int) -> LocatedAddress | None:
        return self.locator.find(address)

    def is_code(self, address: int) -> bool:
        return address & -PAGE in self._strangers or any(
            placement.covers(address) for placement in self.locator.placements
        )

    def read(self, address: int, size: int) -> bytes:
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
        """For when the guest has gone before its last samples were unwound."""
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
