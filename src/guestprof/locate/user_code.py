"""The code of one user address space, as the unwinder sees it."""

from collections.abc import Sequence

from guestprof.binary.image import Image
from guestprof.locate.catalog import Catalog
from guestprof.locate.code import LocatedCode
from guestprof.locate.placement import LocatedAddress, Placement
from guestprof.locate.programs import LoadedFile

_MOST_REMEMBERED = 1 << 12


class UserCode(LocatedCode):
    """Answers from the loaded files alone, since the process may be gone by now."""

    def __init__(self, catalog: Catalog, loaded: Sequence[LoadedFile]) -> None:
        self._catalog = catalog
        self._loaded = [(each.addresses, each) for each in loaded]
        # The files never change, so an answer holds for good.
        self._found: dict[int, LocatedAddress | None] = {}

    def _file_at(self, address: int) -> tuple[Image, int] | None:
        """Return the file that has code at a run address, with its bias."""
        for addresses, loaded in self._loaded:
            if address in addresses and (image := self._catalog.image(loaded.files[0])):
                return (image, loaded.bias) if image.holds(address - loaded.bias) else None
        return None

    def find(self, address: int) -> LocatedAddress | None:
        if address not in self._found:
            if len(self._found) >= _MOST_REMEMBERED:
                self._found.clear()
            self._found[address] = self._find(address)
        return self._found[address]

    def _find(self, address: int) -> LocatedAddress | None:
        if not (place := self._file_at(address)):
            return None
        image, bias = place
        return LocatedAddress(Placement(image, bias), image.symbols.at(address - bias))

    def is_code(self, address: int) -> bool:
        return self.find(address) is not None

    def read(self, address: int, size: int) -> bytes:
        """Return the file's code at a run address, cut short where its section ends."""
        if not (place := self._file_at(address)):
            return b""
        image, bias = place
        return image.code_in(address - bias, address - bias + size)[0].data if size > 0 else b""
