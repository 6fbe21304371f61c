"""Which given file an address in a text belongs to, and its frames there.

A text has none of the guest's bytes. All that can be checked is that a call precedes a return
address.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from guestprof.arch import CPUS
from guestprof.binary.image import Image
from guestprof.machine import PAGE
from guestprof.profile.model import UNKNOWN, Frame
from guestprof.symbolize.mentions import MOTOR_KERNEL, Mention, Role
from guestprof.symbolize.names import Namer

# Where Motor OS runs the two files that it links at zero and then moves.
_MOTOR_BIASES = {MOTOR_KERNEL: 0x4000_0220_0000, "rt": 0x21FF_0000_0000}


class Answer(NamedTuple):
    image: Image
    # Innermost first.
    frames: tuple[Frame, ...]
    # From the start of the function.
    offset: int
    # The text takes it for a return address, and the file has no call before it.
    is_doubtful: bool


class Resolver:
    def __init__(
        self, files: Sequence[tuple[Image, int | None]], warn: Callable[[str], None]
    ) -> None:
        """Each warning is given once."""
        self._files = files
        self._namers = {image: Namer(image) for image, _ in files}
        self._warn = lru_cache(maxsize=1024)(warn)
        self._answer = lru_cache(maxsize=1 << 16)(self._look_up)

    def resolve(self, mention: Mention, is_motor_os: bool) -> list[Answer]:
        """More than one answer means that the files overlap, and the text does not say which."""
        answers = [
            answer
            for image, bias in self._files_for(mention)
            for each in self._biases(image, bias, mention, is_motor_os)
            # A bias moves the kernel of a list from another boot, but not its modules.
            if not (each and image.module_at(mention.address - each))
            and (answer := self._answer(image, mention.address - each, mention.role))
        ]
        # A list of symbols beside an ELF file is there for what the file lacks.
        answers = [each for each in answers if each.image.machine] or answers
        for answer in answers:
            if answer.is_doubtful and len(answers) == 1:
                self._warn(
                    f"{answer.image.path.name} has no call before a return address, so it may be "
                    "from another build or need @BIAS. If so, all of its names are wrong."
                )
        return answers

    def _files_for(self, mention: Mention) -> Sequence[tuple[Image, int | None]]:
        if mention.program:
            name = PurePosixPath(mention.program).name
            files = self._files_named([name])
            if not files:
                wanted = "rt" if name == "rt.vdso" else name
                self._warn(f"Addresses in {name} have no names. Give a file named {wanted}.")
            return files
        paths = re.findall(r"/([\w.+-]+)(?![\w.+/-])", mention.hint)
        files = self._files_named(paths or re.findall(r"[\w.+-]+", mention.hint))
        if paths and not files:
            self._warn(f"Addresses in {paths[0]} have no names. Give a file named {paths[0]}.")
        if not paths and not files:
            return self._files
        shared = (each for each in self._files if _stem(each[0].path.name) in _MOTOR_BIASES)
        return list(dict.fromkeys([*files, *shared]))

    def _files_named(self, names: list[str]) -> list[tuple[Image, int | None]]:
        """`kernel.debug` will do for `kernel`, and `rt` for `rt.vdso`."""
        stems = set(map(_stem, names))
        return [each for each in self._files if each[0].path.name in names] or [
            each for each in self._files if _stem(each[0].path.name) in stems
        ]

    def _biases(
        self, image: Image, given: int | None, mention: Mention, is_motor_os: bool
    ) -> Iterator[int]:
        if mention.is_rebased:
            yield 0
        elif given is not None:
            yield given
        else:
            usual = _MOTOR_BIASES.get(_stem(image.path.name))
            is_moved = usual is not None and image.is_movable
            if usual and is_moved:
                yield usual
            # A program linked at zero would otherwise put its names on every small number.
            is_small = mention.role is Role.UNSAID and mention.address < PAGE
            if not is_small and not (is_moved and is_motor_os and not mention.program):
                yield 0

    def _look_up(self, image: Image, address: int, role: Role) -> Answer | None:
        address &= ~int(image.has_mode_bit)
        if not image.holds(address) and not image.holds(address - 1):
            return None
        follows_call = _follows_call(image, address)
        if role is Role.UNSAID:
            # A pointer to a function may well follow the last call of the one before.
            here = image.symbols.at(address)
            is_return = bool(follows_call) and not (here and here.start == address)
        else:
            is_return = role is Role.RETURN or (role is not Role.PC and follows_call is not False)
        lookup = address - is_return
        if not image.holds(lookup):
            return None
        frames, symbol = self._namers[image].frames(lookup), image.symbols.at(lookup)
        if frames[-1].function == UNKNOWN:
            return None
        is_doubtful = follows_call is False and role in (Role.RETURN, Role.CALLER)
        return Answer(image, frames, address - symbol.start if symbol else 0, is_doubtful)


def _stem(name: str) -> str:
    return name.partition(".")[0]


def _follows_call(image: Image, address: int) -> bool | None:
    """None if we cannot tell: without the bytes, or without knowing how to decode them."""
    cpus = (cpu for cpu in CPUS if image.machine in cpu.elf_machines)
    sets = [isa for cpu in cpus if (isa := cpu.instruction_set(image.bits))]
    if not image.code or not sets or image.has_mode_bit:
        return None
    piece = image.piece_at(address - 1)
    if piece is None:
        return False
    end = address - piece.start
    return any(
        isa.calls_ending_at(piece.data[max(end - isa.longest_call, 0) : end], address)
        for isa in sets
    )
