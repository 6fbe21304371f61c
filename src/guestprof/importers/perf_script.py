"""The text of `perf script`: for each sample a header, then its frames, innermost first."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from guestprof.importers.builder import Builder, label_for
from guestprof.importers.source import Source, text_of
from guestprof.profile.model import UNKNOWN, Context, Frame, Location, Mapping, Profile

# COMMAND [PID/]TID [CPU] TIME: PERIOD EVENT: with `-F` free to leave any of the last four out.
_HEADER = re.compile(
    rb" *(?P<command>\S.{0,63}?) +(?:-?\d{1,10}/)?(?P<tid>-?\d{1,10})"
    rb"(?: +\[(?P<cpu>-?\d{1,5})\])?(?: +(?P<time>\d{1,9}\.\d{1,9}):)?"
    rb"(?: +(?P<period>\d{1,18})(?= |$))?(?: +(?P<event>[\w./:=,-]{1,200}):(?= |$))?"
    rb"(?(time)|(?(event)|(?= *$)))(?P<rest>(?: .*)?)"
)
_FRAME = re.compile(rb"\s*(?P<address>[0-9a-f]{1,16})(?: (?P<rest>.*))?")
_OFFSET = re.compile(r"\+0x[0-9a-f]+$")
_SOURCE_LINE = re.compile(
    rb"  (\S.*?|)(?::(\d{1,9})|\[[0-9a-f]+\])( \(discriminator \d+\))?( \(inlined\))?"
)
_FIRST_KERNEL_ADDRESS = 0xFF00 << 48
# Linux's entry points for interrupts, on x86 and on Arm.
_INTERRUPT = re.compile(
    r"asm_sysvec_\w+|(?:asm_)?common_interrupt|apic_timer_interrupt|el1h?_(?:64_)?irq"
)
_CLOCKS = (b"cpu-clock", b"task-clock")
_LINES_JUDGED = 2000


class _Header(NamedTuple):
    event: bytes
    period: int
    time_ns: int | None
    cpu: int | None
    context: Context
    is_idle_task: bool


class _Entry(NamedTuple):
    address: int
    frame: Frame
    module: str
    is_inlined: bool


def is_perf_script(head: bytes) -> bool:
    lines = [line for line in head.splitlines() if line[:1] not in b"#"][:_LINES_JUDGED]
    for line, below in zip(lines, [*lines[1:], b""], strict=False):
        if header := _HEADER.fullmatch(line.rstrip()):
            if below[:1].isspace() and _FRAME.fullmatch(below) and not _HEADER.fullmatch(below):
                return True
            if header["time"] and header["event"] and _FRAME.fullmatch(header["rest"]):
                return True
    return False


def read_perf_script(source: Source) -> Profile | None:
    """Each sample counts once. They have a time only if the event is a clock."""
    events: dict[bytes, _Event] = {}
    for header, lines in _samples(source):
        if header.event not in events:
            events[header.event] = _Event()
        events[header.event].add(header, lines)
    if not events:
        return None
    chosen = max(events, key=lambda name: (_measures_time(name), events[name].periods.total()))
    if others := ", ".join(text_of(name) for name in list(events)[:5] if name != chosen):
        source.warnings.append(
            f"{source.name} has several events. {text_of(chosen)} was read, and not {others}."
        )
    return events[chosen].profile(is_clock=chosen.startswith(_CLOCKS))


def _measures_time(event: bytes) -> bool:
    return event.startswith(_CLOCKS) or b"cycles" in event


def _samples(source: Source) -> Iterator[tuple[_Header, tuple[bytes, ...]]]:
    header, frames = None, list[bytes]()
    known: set[bytes] = set()
    number, has_gaps = 0, False
    for number, line in source.lines():
        if header and line in known:
            frames.append(line)
        elif not (text := line.rstrip()):
            if header and frames:
                yield header, tuple(frames)
            header, frames, has_gaps = None, [], True
        elif text.startswith(b"#"):
            continue
        elif not text.startswith(b"\t") and (found := _header_in(text)):
            if header and frames:
                yield header, tuple(frames)
            rest = found["rest"]
            is_frame = rest.endswith(b")") and _FRAME.fullmatch(rest)
            header, frames = _header(found), [rest] if is_frame else []
        elif header and (_is_frame(text) or (frames and _SOURCE_LINE.fullmatch(text))):
            known.add(line)
            frames.append(line)
        else:
            source.skip(number)
        source.check_depth(len(frames))
    # A stack that lost its outer frames would pass for a whole one.
    if header and frames and has_gaps and not source.has_last_line_end:
        source.skip(number)
    elif header and frames:
        yield header, tuple(frames)


def _header_in(line: bytes) -> re.Match[bytes] | None:
    found = _HEADER.fullmatch(line)
    return found if found and (found["time"] or found["event"] or line[:1] != b" ") else None


def _is_frame(line: bytes) -> bool:
    return line[:1].isspace() and bool(_FRAME.fullmatch(line))


def _header(found: re.Match[bytes]) -> _Header:
    command, tid, time_ns = text_of(found["command"]), int(found["tid"]), None
    if found["time"]:
        seconds, _, fraction = found["time"].partition(b".")
        time_ns = int(seconds + fraction.ljust(9, b"0"))
    cpu = int(found["cpu"] or -1)
    return _Header(
        found["event"] or b"",
        int(found["period"] or 0),
        time_ns,
        cpu if cpu >= 0 else None,
        Context(command, f"{command}({tid})"),
        tid == 0,
    )


def _entries(lines: tuple[bytes, ...]) -> list[_Entry]:
    entries: list[_Entry] = []
    for line in map(bytes.rstrip, lines):
        if entries and (place := _SOURCE_LINE.fullmatch(line)):
            last, number = entries[-1], int(place[2] or 0)
            frame = (
                last.frame._replace(file=text_of(place[1]), line=number) if number else last.frame
            )
            entries[-1] = last._replace(frame=frame, is_inlined=last.is_inlined or bool(place[4]))
        elif found := _FRAME.fullmatch(line):
            entries.append(_entry(int(found["address"], 16), found["rest"] or b""))
    return entries


@lru_cache(maxsize=1 << 16)
def _entry(address: int, rest: bytes) -> _Entry:
    symbol, module = _symbol_and_module(text_of(rest).strip())
    is_inlined = module == "inlined"
    module = "" if is_inlined or module == UNKNOWN else module.removesuffix(" (deleted)")
    if (symbol := _OFFSET.sub("", symbol)) in ("", UNKNOWN):
        symbol = label_for(module)
    return _Entry(address, Frame(symbol), module, is_inlined)


def _symbol_and_module(text: str) -> tuple[str, str]:
    """Both may hold spaces and brackets. The module is in the last pair, after a space."""
    depth = 0
    for at in range(len(text) - 1, -1, -1) if text.endswith(")") else ():
        depth += (text[at] == ")") - (text[at] == "(")
        if not depth:
            if at and text[at - 1] != " ":
                break
            return text[:at].rstrip(), text[at + 1 : -1]
    return text, ""


class _Event:
    """The samples of one event."""

    def __init__(self) -> None:
        self.periods = Counter[int]()
        self._builder = Builder("perf script")
        self._lacks: set[str] = set()
        # Each stack's locations, and whether an interrupt is in it.
        self._stacks: dict[tuple[bytes, ...], tuple[tuple[int, ...], bool]] = {}

    def add(self, header: _Header, lines: tuple[bytes, ...]) -> None:
        if lines not in self._stacks:
            self._stacks[lines] = self._stack(_entries(lines))
        locations, is_interrupted = self._stacks[lines]
        if not locations:
            return
        self.periods[header.period] += 1
        self._lacks.update(each for each in ("time_ns", "cpu") if getattr(header, each) is None)
        is_idle = header.is_idle_task and not is_interrupted
        self._builder.add_sample(
            locations, header.time_ns or 0, header.cpu or 0, header.context, is_idle
        )

    def _stack(self, entries: list[_Entry]) -> tuple[tuple[int, ...], bool]:
        locations, frames = [], []
        is_return = has_interrupt = False
        for entry, outer in zip(entries, [*entries[1:], None], strict=False):
            address, frame, module, is_inlined = entry
            frames.append(frame)
            if is_inlined and outer and outer.address == address:
                continue
            mapping = self._builder.mappings[Mapping(module, None, 0)] if module else None
            location = Location(address, is_return, mapping, None, tuple(frames))
            is_kernel = address >= _FIRST_KERNEL_ADDRESS or module.startswith("[kernel")
            locations.append(self._builder.add_location(location, is_kernel))
            frames, is_return = [], not _INTERRUPT.fullmatch(frame.function)
            has_interrupt |= not is_return
        return tuple(locations), has_interrupt

    def profile(self, is_clock: bool) -> Profile:
        profile = self._builder.profile()
        profile.lacks, about = frozenset(self._lacks), profile.recording
        if is_clock and (spent_ns := sum(period * n for period, n in self.periods.items())):
            about.rate = 1e9 * self.periods.total() / spent_ns
            about.ticks = round(about.duration * about.rate) + 1
            about.duration = about.ticks / about.rate
        return profile
