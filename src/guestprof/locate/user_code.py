"""The code of one address space as the unwinder sees it. It is read from the files."""

from collections.abc import Sequence

from guestprof.binary.image import Image
from guestprof.locate.catalog import Catalog
from guestprof.locate.code import LocatedCode
from guestprof.locate.placement import LocatedAddress, Placement
from guestprof.locate.programs import LoadedFile


class UserCode(LocatedCode):
    def __init__(self, catalog: Catalog, loaded: Sequence[LoadedFile]) -> None:
        self._catalog = catalog
        self._loaded = [(each.addresses, each) for each in loaded]

    def _file_at(self, address: int) -> tuple[Image, int] | None:
        for span, (files, bias, _) in self._loaded:
            if address in span and (image := self._catalog.image(files[0])):
                return (image, bias) if image.holds(address - bias) else None
        return None

    def find(self, address: int) -> LocatedAddress | None:
        if not (place := self._file_at(address)):
            return None
        image, bias = place
        return LocatedAddress(Placement(image, bias), image.symbols.at(address - bias))

    def is_code(self, address: int) -> bool:
        return self._file_at(address) is not None

    def read(self, address: int, size: int) -> bytes:
        if not (place := self._file_at(address)):
            return b""
        image, bias = place
        return image.code_in(address - bias, address - bias + size)[0].data if size > 0 else b""
