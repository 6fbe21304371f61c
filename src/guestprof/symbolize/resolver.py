"""Which given file an address in a text belongs to, and its frames there.

A text has none of the guest's bytes. All that can be checked is that a call precedes a return
address.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from guestprof.arch import CPUS
from guestprof.binary.image import Image
from guestprof.decisions import DecisionLog
from guestprof.locate.given import GivenFile
from guestprof.machine import PAGE
from guestprof.notices import Notice, Notify
from guestprof.profile.model import UNKNOWN, Frame
from guestprof.symbolize.mentions import MOTOR_KERNEL, Mention, Role
from guestprof.symbolize.names import Namer

# Where Motor OS runs the two files that it links at zero and then moves.
_MOTOR_BIASES = {MOTOR_KERNEL: 0x4000_0220_0000, "rt": 0x21FF_0000_0000}


class Answer(NamedTuple):
    """What one file has at an address."""

    image: Image
    # Innermost first.
    frames: tuple[Frame, ...]
    # The address's distance from the start of the function.
    offset: int
    # The text takes it for a return address, and the file has no call before it.
    is_doubtful: bool


class Resolver:
    """Looks up the addresses of a text in the given files. Each notice is given once."""

    def __init__(self, files: Sequence[GivenFile], notify: Notify) -> None:
        self._files = files
        self._namers = {each.image: Namer(each.image) for each in files}
        self._notify_once = lru_cache(maxsize=1024)(notify)
        self._answer = lru_cache(maxsize=1 << 16)(self._look_up)
        # The subject is the role, so that a log's many plain numbers cannot crowd out a trace.
        self._log = DecisionLog(__name__, most=400, most_per_subject=80)

    def resolve(self, mention: Mention, *, is_motor_os: bool) -> list[Answer]:
        """Return what the files have at an address.

        More than one answer means that the files overlap, and the text does not say which is meant.
        """
        files = self._files_for(mention)
        if mention.symbol:
            return self._resolve_by_name(mention, *mention.symbol, files)
        places = [
            (image, bias)
            for image, given in files
            for bias in self._biases(image, given, mention, is_motor_os=is_motor_os)
        ]
        answers = [
            answer
            for image, bias in places
            # A bias moves the kernel of a list from another boot, but not its modules.
            if not (bias and image.module_at(mention.address - bias))
            and (answer := self._answer(image, mention.address - bias, mention.role))
        ]
        # A list of symbols beside an ELF file is there for what the file lacks.
        answers = [each for each in answers if each.image.machine] or answers
        if not answers:
            self._log.debug(
                "%s has no name: %s.",
                mention.text,
                lambda: _why_unnamed(mention, files, places),
                key=mention,
                subject=mention.role,
            )
        elif len(answers) == 1 and answers[0].is_doubtful:
            name = answers[0].image.path.name
            self._log.debug("%s is doubtful: %s has no call just before it.", mention.text, name)
            self._notify_once(
                Notice(
                    "return-follows-no-call",
                    f"{name} has no call before a return address, so it may be "
                    "from another build or need @BIAS. If so, all of its names are wrong.",
                )
            )
        return answers

    def _resolve_by_name(
        self, mention: Mention, name: str, size: int, files: Sequence[GivenFile]
    ) -> list[Answer]:
        """Return the lines at an offset in a symbol. Its size tells namesakes and builds apart."""
        named = [(image, symbol) for image, _ in files for symbol in image.symbols.named(name)]
        fitting = [
            (image, symbol)
            for image, symbol in named
            if size in (symbol.end - symbol.start, image.symbols.room(symbol))
            and mention.address <= size
        ]
        if named and not fitting:
            text = (
                f"{named[0][0].path.name} has a function with another size than the text gives, so "
                "it may be from another build. Such functions get no line."
            )
            self._notify_once(Notice("symbol-size-differs", text))
        if not fitting:
            self._log.debug("%s has no line: no file has that symbol at that size.", mention.text)
        found = (self._answer(i, each.start + mention.address, mention.role) for i, each in fitting)
        # The text has the name already, so an answer with no line adds nothing.
        return [each for each in found if each and each.frames[-1].file]

    def _files_for(self, mention: Mention) -> Sequence[GivenFile]:
        """Return the files that an address may be in, given what the text says of its program."""
        if mention.program:
            name = PurePosixPath(mention.program).name
            files = self._files_named([name])
            if not files:
                self._notify_once(_no_file_for(name, wanted="rt" if name == "rt.vdso" else name))
            return files
        # The last parts of any paths in the hint, or failing that its words.
        programs = re.findall(r"/([\w.+-]+)(?![\w.+/-])", mention.hint)
        files = self._files_named(programs or re.findall(r"[\w.+-]+", mention.hint))
        if programs and not files:
            self._notify_once(_no_file_for(programs[0], wanted=programs[0]))
        if not programs and not files:
            return self._files
        shared = (each for each in self._files if _stem(each.image.path.name) in _MOTOR_BIASES)
        return list(dict.fromkeys([*files, *shared]))

    def _files_named(self, names: list[str]) -> list[GivenFile]:
        """Return the files with these names, or else these stems, as `rt` is of `rt.vdso`."""
        stems = set(map(_stem, names))
        return [each for each in self._files if each.image.path.name in names] or [
            each for each in self._files if _stem(each.image.path.name) in stems
        ]

    def _biases(
        self, image: Image, given: int | None, mention: Mention, *, is_motor_os: bool
    ) -> Iterator[int]:
        """Yield the biases at which to look an address up in a file."""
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
        """Return the frames at a link address, or for a return address at the call before it."""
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
        offset = address - symbol.start if symbol else 0
        return Answer(image, frames, offset=offset, is_doubtful=is_doubtful)


def _no_file_for(program: str, wanted: str) -> Notice:
    return Notice(
        "program-file-missing",
        f"Addresses in {program} have no names.",
        f"Give a file named {wanted}.",
    )


def _why_unnamed(
    mention: Mention, files: Sequence[GivenFile], places: list[tuple[Image, int]]
) -> str:
    """Return, for the log, why none of the (file, bias) pairs in `places` named an address."""
    if not files:
        program = mention.program or mention.hint.strip()
        return f"the text puts it in {program}, and no given file has that name"
    reasons = []
    for image, bias in places:
        name, link_address = image.path.name, mention.address - bias
        if bias and image.module_at(link_address):
            reasons.append(f"it is in a module of {name}, and a bias does not apply to modules")
        elif image.holds(link_address) and mention.role is not Role.RETURN:
            reasons.append(f"it is in the code of {name}, where no symbol covers it")
        elif image.holds(link_address - 1) and mention.role is Role.RETURN:
            reasons.append(f"it returns into the code of {name}, where no symbol covers it")
        else:
            code = image.describe_code(bias)
            reasons.append(f"it is not in the code of {name}, which at bias {bias:#x} is {code}")
    return "; ".join(reasons) or "nothing says that it is code, or which program's it is"


def _stem(name: str) -> str:
    return name.partition(".")[0].replace("-", "_")  # Linux spells a module's name so.


def _follows_call(image: Image, address: int) -> bool | None:
    """Return whether a call ends at a link address.

    Return None if the file has no code, or if it is not known how to decode it.
    """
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
