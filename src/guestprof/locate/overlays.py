"""Telling which of a file's overlays, which share their run addresses, a sample's code is from."""

from collections.abc import Sequence

from guestprof.binary.image import Image
from guestprof.locate.placement import Placement
from guestprof.machine import CODE_WINDOW


class Overlays:
    """The placements of overlays. They may be much alike, so their bytes must match exactly."""

    def __init__(self, images: Sequence[Image]) -> None:
        self._images = images
        self._placements: dict[tuple[Image, int], Placement] = {}

    def covering(self, address: int, placed: Sequence[Placement]) -> list[Placement]:
        """Return the overlays at a run address, each at the bias of its file or else at none."""
        found = []
        for image in (each for each in self._images if each.overlays):
            bias = next((each.bias for each in placed if each.image is image), 0)
            for overlay in (each for each in image.overlays if each.holds(address - bias)):
                new = Placement(overlay, bias, is_certain=True)
                found.append(self._placements.setdefault((overlay, bias), new))
        return found


def is_loaded(overlay: Placement, address: int, window: bytes) -> bool:
    """Return whether the window of code that holds `address` is the overlay's."""
    start = (address & -CODE_WINDOW) - overlay.bias
    pieces = overlay.image.code_in(start, start + len(window))
    return bool(pieces) and all(window.startswith(data, at - start) for at, data in pieces)
