"""Which files an address space runs, and which of them is its program."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from guestprof.locate.catalog import Catalog
from guestprof.locate.sysroot import IndexedFile
from guestprof.machine import CODE_WINDOW, PAGE, Survey

_MOST_SURVEYS = 2048
_WITNESSES_PER_TIE = 4
_MOST_STRANGE = 8
# Fewer distinct bytes than this could be in any program.
_TELLING = 16


class LoadedFile(NamedTuple):
    """A file at a bias. There are several files if what was seen does not tell them apart."""

    files: tuple[IndexedFile, ...]
    bias: int
    # None if they go by different names.
    name: str | None

    @property
    def addresses(self) -> range:
        return _span(self.files[0], self.bias)

    @property
    def header(self) -> int:
        """GNU ld may give it a page of its own, below the span."""
        first = self.files[0].extents[0]
        return first.address - first.offset + self.bias


class ProcessMap(NamedTuple):
    loaded: tuple[LoadedFile, ...] = ()
    program: str | None = None
    # (start, end) of all that user mode was seen to be allowed to run.
    code: tuple[tuple[int, int], ...] = ()
    # The surveyed pages that no file accounts for.
    strange: tuple[tuple[int, bytes], ...] = ()

    def loaded_at(self, address: int) -> LoadedFile | None:
        return next((each for each in self.loaded if address in each.addresses), None)

    def may_run(self, address: int) -> bool:
        return _is_in(self.code, address) or any(
            each.files[0].has_code_in(address - each.bias) for each in self.loaded
        )


class _Claim(NamedTuple):
    file: IndexedFile
    bias: int
    # The surveyed pages that it accounts for, and those that speak against it.
    pages: list[int]
    against: list[int]


class ProgramFinder:
    def __init__(self, catalog: Catalog, ask_for_witness: Callable[[int], None]) -> None:
        self._catalog, self._ask_for_witness = catalog, ask_for_witness
        self._spaces: dict[int, ProcessMap] = {}
        self._asked_for: set[int] = set()

    def process_map(self, survey: Survey | None) -> ProcessMap:
        if survey is None:
            return ProcessMap()
        if survey.pages is not None and survey.number not in self._spaces:
            if len(self._spaces) >= _MOST_SURVEYS:
                del self._spaces[next(iter(self._spaces))]
            self._spaces[survey.number] = self._resolve(survey, dict(survey.pages))
        return self._spaces.get(survey.number, ProcessMap())

    def confirm(self, loaded: LoadedFile, pc: int, window: bytes) -> LoadedFile | None:
        """Keep those of the files that have the bytes which a sample brought."""
        files = tuple(
            file
            for file in loaded.files
            if file.has_code_in(pc - loaded.bias)
            if self._catalog.has_at(file, (pc & -CODE_WINDOW) - loaded.bias, window)
        )
        return loaded._replace(files=files) if files else None

    def find_by_code(self, space: ProcessMap, pc: int, window: bytes) -> LoadedFile | None:
        """For code that no survey has seen."""
        start = pc & -CODE_WINDOW
        places = [
            (file, start - at)
            for file, at in self._catalog.sources_of(window, start % PAGE)
            if (file.is_movable or at == start) and file.has_code_in(at + pc - start)
            # A sibling of the file may have the same code under other names.
            if all(self._catalog.has_at(file, a - start + at, page) for a, page in space.strange)
        ]
        if len({bias for _, bias in places}) != 1 or len(set(window)) < _TELLING:
            return None
        return self._loaded([file for file, _ in places], places[0][1])

    def _resolve(self, survey: Survey, pages: dict[int, bytes]) -> ProcessMap:
        claims = sorted(self._claims(survey, pages), key=lambda c: (-len(c.pages), c.bias))
        loaded, taken, witnessed = [], list[range](), []
        for claim in (each for each in claims if not each.against):
            span = _span(claim.file, claim.bias)
            if any(_overlap(span, other) for other in taken):
                continue
            taken.append(span)
            rivals = [each for each in claims if _overlap(span, _span(each.file, each.bias))]
            if found := self._settle(claim, rivals, survey.witnesses):
                loaded.append(found)
                witnessed += claim.pages
        loaded.sort(key=lambda each: each.addresses.start)
        # A program lies below its libraries as a rule, so unknown pages there are the program's.
        is_lowest_known = not survey.witnesses or survey.witnesses[0] in witnessed
        programs = (
            each.name
            for each in loaded
            if not each.files[0].is_library
            if any(page in each.addresses or page == each.header for page in survey.witnesses[:1])
            or (is_lowest_known and any(start in each.addresses for start, _ in survey.code))
        )
        strange = tuple(each for each in pages.items() if each[0] not in witnessed)
        return ProcessMap(tuple(loaded), next(programs, None), survey.code, strange[:_MOST_STRANGE])

    def _claims(self, survey: Survey, pages: dict[int, bytes]) -> Iterator[_Claim]:
        places = dict.fromkeys(
            (file, address - at)
            for address, content in pages.items()
            for file, at in self._catalog.sources_of(content, 0)
            if file.is_movable or at == address
        )
        for file, bias in places:
            span = _span(file, bias)
            inside = [at for at in pages if span.start - PAGE < at < span.stop]
            against = [
                at
                for at in inside
                if not self._catalog.has_at(file, at - bias, pages[at])
                # lld has one page of a file mapped several times, each for another purpose.
                or (file.has_code_in(at - bias, PAGE) and not _is_in(survey.code, at))
            ]
            yield _Claim(file, bias, inside, against)

    def _settle(
        self, best: _Claim, rivals: list[_Claim], witnesses: tuple[int, ...]
    ) -> LoadedFile | None:
        equals = [
            each for each in rivals if not each.against and len(each.pages) >= len(best.pages)
        ]
        # Where every page may be run, only their order tells those mappings apart.
        equals = [each for each in equals if each is best or each.file is not best.file]
        if any(each.bias != best.bias for each in equals):
            return None
        if best.file.is_movable:
            return self._loaded([each.file for each in equals], best.bias)
        # Only the witnesses are read for each sample. Where they are the same, the other program
        # may have taken this one's place since the survey.
        unrefuted = [
            each
            for each in rivals
            if each.against and each.bias == best.bias and not set(each.against) & set(witnesses)
        ]
        found = self._loaded([each.file for each in equals + unrefuted], best.bias)
        wanted = [each.against[0] for each in unrefuted]
        for other in found.files[1:] if not wanted else ():
            wanted += self._catalog.differences(found.files[0], other)
        for page in set(wanted[:_WITNESSES_PER_TIE]) - self._asked_for:
            self._asked_for.add(page)
            self._ask_for_witness(page)
        return found

    def _loaded(self, files: list[IndexedFile], bias: int) -> LoadedFile:
        """Of copies of one program, only the one that tells most is kept."""

        def merit(file: IndexedFile) -> tuple[bool, int]:
            return self._catalog.is_given(file), file.detail

        kept: list[IndexedFile] = []
        names = set()
        for file in sorted(files, key=merit, reverse=True):
            copy = next((each for each in kept if not self._catalog.differences(each, file)), None)
            kept += [] if copy else [file]
            names |= {file.path.name} if not copy or merit(copy) == merit(file) else set()
        return LoadedFile(tuple(kept), bias, names.pop() if len(names) == 1 else None)


def _span(file: IndexedFile, bias: int) -> range:
    first, last = file.extents[0], file.extents[-1]
    return range(first.address + bias & -PAGE, last.address + last.size + bias)


def _is_in(ranges: tuple[tuple[int, int], ...], address: int) -> bool:
    return any(start <= address < end for start, end in ranges)


def _overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop
