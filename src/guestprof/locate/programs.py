"""Working out which files an address space runs, and which of them is its program.

The evidence is a survey: some pages of the space, which the sampler has copied. A few of them, the
witnesses, are read again for each sample, to show that the space still holds the same program.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from guestprof.decisions import DecisionLog
from guestprof.locate.catalog import Catalog
from guestprof.locate.sysroot import IndexedFile
from guestprof.machine import CODE_WINDOW, PAGE, Survey

_MOST_SURVEYS = 2048
_WITNESSES_PER_TIE = 4
_MOST_UNCLAIMED = 8
# A window with fewer distinct bytes than this could be in any program.
_LEAST_DISTINCT = 16
# The log has a few unclaimed pages from each region of this size.
_LOGGED_REGION = 1 << 20


class LoadedFile(NamedTuple):
    """A file at a bias. There are several files if what was seen does not tell them apart."""

    files: tuple[IndexedFile, ...]
    bias: int
    # The files' name, or None if they go by different names.
    name: str | None

    @property
    def addresses(self) -> range:
        """The run addresses of its code and constants."""
        return _addresses(self.files[0], self.bias)

    @property
    def header(self) -> int:
        """The run address of its header, which GNU ld may give a page below `addresses`."""
        first = self.files[0].extents[0]
        return first.address - first.offset + self.bias


class ProcessMap(NamedTuple):
    """What is known of the user half of one address space."""

    loaded: tuple[LoadedFile, ...] = ()
    # The name of the loaded file that is the program, if that can be told.
    program: str | None = None
    # (start, end) of all that user mode was seen to be allowed to run.
    code: tuple[tuple[int, int], ...] = ()
    # (address, content) of the surveyed pages that no file accounts for.
    unclaimed: tuple[tuple[int, bytes], ...] = ()
    # Whether the sample's kernel stack is known to serve this space.
    owns_stack: bool = False

    def loaded_at(self, address: int) -> LoadedFile | None:
        return next((each for each in self.loaded if address in each.addresses), None)

    def may_run(self, address: int) -> bool:
        """Return whether the page tables or a loaded file show user code at `address`."""
        return _is_in(self.code, address) or any(
            each.files[0].has_code_in(address - each.bias) for each in self.loaded
        )


class _Claim(NamedTuple):
    """A file that may be loaded at a bias, and what the surveyed pages say to that."""

    file: IndexedFile
    bias: int
    # The surveyed pages that it would cover, and those among them that speak against it.
    pages: list[int]
    against: list[int]


class ProgramFinder:
    """Turns surveys and sampled code into maps of which files are loaded where.

    `ask_for_witness` is called with a page that would tell two programs apart.
    """

    def __init__(self, catalog: Catalog, ask_for_witness: Callable[[int], None]) -> None:
        self._catalog, self._ask_for_witness = catalog, ask_for_witness
        self._maps: dict[int, ProcessMap] = {}
        self._asked_for: set[int] = set()
        self._log = DecisionLog(__name__, most_per_subject=3)

    def process_map(self, survey: Survey | None) -> ProcessMap:
        """Return the map that follows from a survey. It is empty if nothing is known."""
        if survey is None:
            return ProcessMap()
        if survey.pages is not None and survey.number not in self._maps:
            if len(self._maps) >= _MOST_SURVEYS:
                del self._maps[next(iter(self._maps))]
            self._maps[survey.number] = self._resolve(survey, dict(survey.pages))
        known = self._maps.get(survey.number, ProcessMap())
        return known._replace(owns_stack=True) if survey.owns_stack else known

    def confirm(self, loaded: LoadedFile, pc: int, window: bytes) -> LoadedFile | None:
        """Keep those of the files that have the bytes which a sample brought, if any has."""
        files = tuple(
            file
            for file in loaded.files
            if file.has_code_in(pc - loaded.bias)
            if self._catalog.has_at(file, (pc & -CODE_WINDOW) - loaded.bias, window)
        )
        return loaded._replace(files=files) if files else None

    def find_by_code(self, known: ProcessMap, pc: int, window: bytes) -> LoadedFile | None:
        """Return the file that has a sample's code, where no survey has seen that code."""
        start = pc & -CODE_WINDOW
        having = [
            (file, start - at)
            for file, at in self._catalog.sources_of(window, start % PAGE)
            if (file.is_movable or at == start) and file.has_code_in(at + pc - start)
        ]
        # A sibling of the file may have the same code under other names.
        places = [
            (file, bias)
            for file, bias in having
            if all(self._catalog.has_at(file, at - bias, page) for at, page in known.unclaimed)
        ]
        biases = {bias for _, bias in places}
        if len(biases) == 1 and len(set(window)) >= _LEAST_DISTINCT:
            found = self._loaded([file for file, _ in places], biases.pop())
            self._log_found(found, "it has exactly the code of a sample")
            return found
        self._log.debug(
            "No file claims the user-mode code at %#x: %s.",
            pc,
            lambda: self._why_unclaimed(window, having, places),
            key=pc & -PAGE,
            subject=pc // _LOGGED_REGION,
        )
        return None

    def _resolve(self, survey: Survey, pages: dict[int, bytes]) -> ProcessMap:
        """Give each range of addresses to the unrefuted claim that has most pages."""
        claims = sorted(self._claims(survey, pages), key=lambda c: (-len(c.pages), c.bias))
        loaded, taken, claimed = [], list[range](), []
        for claim in (each for each in claims if not each.against):
            addresses = _addresses(claim.file, claim.bias)
            if any(_overlap(addresses, other) for other in taken):
                continue
            taken.append(addresses)
            rivals = [c for c in claims if _overlap(addresses, _addresses(c.file, c.bias))]
            if found := self._settle(claim, rivals, survey.witnesses):
                self._log_found(found, f"it has exactly {len(claim.pages)} page(s) of a process")
                loaded.append(found)
                claimed += claim.pages
        if self._log.is_on:
            self._log_refuted(claims, taken)
        loaded.sort(key=lambda each: each.addresses.start)
        unclaimed = tuple((at, page) for at, page in pages.items() if at not in claimed)
        return ProcessMap(
            loaded=tuple(loaded),
            program=_program_among(loaded, survey, claimed),
            code=survey.code,
            unclaimed=unclaimed[:_MOST_UNCLAIMED],
        )

    def _claims(self, survey: Survey, pages: dict[int, bytes]) -> Iterator[_Claim]:
        """Yield a claim for each file and bias that would explain at least one surveyed page."""
        places = dict.fromkeys(
            (file, address - at)
            for address, content in pages.items()
            for file, at in self._catalog.sources_of(content, 0)
            if file.is_movable or at == address
        )
        for file, bias in places:
            addresses = _addresses(file, bias)
            inside = [at for at in pages if addresses.start - PAGE < at < addresses.stop]
            against = [
                at
                for at in inside
                if not self._catalog.has_at(file, at - bias, pages[at])
                # lld has one page of a file mapped several times, each for another purpose.
                or (file.has_code_in(at - bias, PAGE) and not _is_in(survey.code, at))
            ]
            yield _Claim(file, bias, pages=inside, against=against)

    def _settle(
        self, best: _Claim, rivals: list[_Claim], witnesses: tuple[int, ...]
    ) -> LoadedFile | None:
        """Decide between the best claim and its rivals, and ask for pages that would break a tie.

        Return None if equally good claims disagree about the bias.
        """
        equals = [
            each for each in rivals if not each.against and len(each.pages) >= len(best.pages)
        ]
        # Where every page may be run, only their order tells one file's mappings apart.
        equals = [each for each in equals if each is best or each.file is not best.file]
        if any(each.bias != best.bias for each in equals):
            self._log.debug(
                "%s fit a process equally well at different biases, so none is used.",
                _names(each.file for each in equals),
            )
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
        if not wanted:
            for other in found.files[1:]:
                wanted += self._catalog.differences(found.files[0], other)
        for page in set(wanted[:_WITNESSES_PER_TIE]) - self._asked_for:
            self._asked_for.add(page)
            self._ask_for_witness(page)
        return found

    def _loaded(self, files: list[IndexedFile], bias: int) -> LoadedFile:
        """Return files as one loaded file. Of copies of a program, the most detailed is kept."""

        def merit(file: IndexedFile) -> tuple[bool, int]:
            return self._catalog.is_given(file), file.detail

        kept: list[IndexedFile] = []
        names = set()
        for file in sorted(files, key=merit, reverse=True):
            copy = next((each for each in kept if not self._catalog.differences(each, file)), None)
            if not copy:
                kept.append(file)
            if not copy or merit(copy) == merit(file):
                names.add(file.path.name)
        return LoadedFile(tuple(kept), bias, name=names.pop() if len(names) == 1 else None)

    def _log_found(self, found: LoadedFile, reason: str) -> None:
        """Log a file the first time that it is found. Under ASLR each process has another bias."""
        if not self._log.is_on:
            return
        if found.name is None or len(found.files) > 1:
            reason += ", and nothing that was seen tells it from another file"
        self._log.debug(
            "Accepted bias %#x for %s in user mode: %s.",
            found.bias,
            " or ".join(str(each.path) for each in found.files[:3]),
            reason,
            key=(found.files, found.name),
        )

    def _log_refuted(self, claims: list[_Claim], taken: list[range]) -> None:
        """Log the refuted claims to addresses that no other file got."""
        for claim in claims:
            addresses = _addresses(claim.file, claim.bias)
            if claim.against and not any(_overlap(addresses, other) for other in taken):
                self._log.debug(
                    "Refused bias %#x for %s in user mode: %d of %d pages of the process "
                    "differ from it, the first at %#x.",
                    claim.bias,
                    str(claim.file.path),
                    len(claim.against),
                    len(claim.pages),
                    claim.against[0],
                    key=claim.file,
                )

    def _why_unclaimed(
        self,
        window: bytes,
        having: list[tuple[IndexedFile, int]],
        places: list[tuple[IndexedFile, int]],
    ) -> str:
        """Return, for the log, why `find_by_code` found no file."""
        if not window:
            return "its bytes could not be read from the guest"
        if not having and self._catalog.has_sysroot:
            return "no given file and none in the sysroot has exactly these bytes"
        if not having:
            return "no given file has exactly these bytes (use --elf or --sysroot)"
        names = _names(file for file, _ in places or having)
        if not places:
            return f"it is in {names}, but other pages of the process are not"
        if len(set(window)) < _LEAST_DISTINCT:
            return f"it is in {names}, but is so plain that it could be in any program"
        return f"it is in {names} at more than one bias"


def _program_among(loaded: list[LoadedFile], survey: Survey, claimed: list[int]) -> str | None:
    """Return the name of the loaded file that is the space's program, if that can be told."""
    # A program lies below its libraries as a rule, so unknown pages there are the program's.
    # A lone page of code there is only a trampoline that the kernel has mapped.
    has_loaded = any(at in each.addresses for at in survey.witnesses for each in loaded)
    witnesses = [
        at
        for at in survey.witnesses
        if at in claimed or not has_loaded or (at, at + PAGE) not in survey.code
    ]
    lowest = witnesses[0] if witnesses else None
    is_lowest_known = lowest is None or lowest in claimed
    for each in (each for each in loaded if not each.files[0].is_library):
        has_lowest = lowest is not None and (lowest in each.addresses or lowest == each.header)
        if has_lowest or (
            is_lowest_known and any(start in each.addresses for start, _ in survey.code)
        ):
            return each.name
    return None


def _names(files: Iterable[IndexedFile]) -> str:
    """Return the first few of the files' names, for the log."""
    return ", ".join(sorted({each.path.name for each in files})[:4])


def _addresses(file: IndexedFile, bias: int) -> range:
    """Return the run addresses of a file's code and constants, from the start of a page."""
    first, last = file.extents[0], file.extents[-1]
    return range((first.address + bias) & -PAGE, last.address + last.size + bias)


def _is_in(ranges: tuple[tuple[int, int], ...], address: int) -> bool:
    return any(start <= address < end for start, end in ranges)


def _overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop
