"""Where in the guest's memory a file's code has been found."""

from dataclasses import dataclass, field
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.image import Image, Piece
from guestprof.binary.symbols import Symbol
from guestprof.machine import PAGE


@dataclass(eq=False)
class Placement:
    """A file at a bias: all of it, a module's section, or one page that is mapped a second time."""

    image: Image
    bias: int
    # The run address of the page, if only one page is at this bias.
    page: int | None = None
    # Its build ID matched, or the user gave the bias, so functions need no check of their own.
    is_certain: bool = False
    # Whether each function that has been compared matches the guest, by its run address.
    checked: dict[int, bool] = field(default_factory=dict)
    # For a file with no code: how to decode the guest's, and the piece of it that led to this bias.
    isa: InstructionSet | None = None
    witness: Piece | None = None
    # For a module, the link addresses of the one section that is at this bias.
    section: range | None = None

    def covers(self, address: int) -> bool:
        """Return whether a run address lies in the code that is placed here."""
        if self.section is not None:
            return address - self.bias in self.section
        in_page = self.page is None or address & -PAGE == self.page
        return in_page and self.image.holds(address - self.bias)


class LocatedAddress(NamedTuple):
    """The placed file that a run address lies in, and the symbol there if the file has one."""

    placement: Placement
    symbol: Symbol | None
