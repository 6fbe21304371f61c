"""Reading the text of `perf script`: for each sample a header, then its frames, innermost first."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from guestprof.errors import GuestprofError
from guestprof.importers.builder import ProfileBuilder, label_for
from guestprof.importers.source import Source, text_of
from guestprof.notices import FileNotice
from guestprof.profile.model import UNKNOWN, Context, Frame, Location, Mapping, Profile

_log = logging.getLogger(__name__)

# A header is `COMMAND [PID/]TID [CPU] TIME: PERIOD EVENT:`. `-F` can omit any of the last four.
_HEADER = re.compile(
    rb" *(?P<command>\S.{0,63}?) +(?:-?\d{1,10}/)?(?P<tid>-?\d{1,10})"
    rb"(?: +\[(?P<cpu>-?\d{1,5})\])?(?: +(?P<time>\d{1,9}\.\d{1,9}):)?"
    rb"(?: +(?P<period>\d{1,18})(?= |$))?(?: +(?P<event>[\w./:=,-]{1,200}):(?= |$))?"
    rb"(?(time)|(?(event)|(?= *$)))(?P<rest>(?: .*)?)"
)
_FRAME = re.compile(rb"\s*(?P<address>[0-9a-f]{1,16})(?: (?P<rest>.*))?")
_OFFSET = re.compile(r"\+0x[0-9a-f]+$")
# The line that `-F +srcline` puts below a frame.
_SOURCE_LINE = re.compile(
    rb"  (?P<file>\S.*?|)(?::(?P<line>\d{1,9})|\[[0-9a-f]+\])"
    rb"(?: \(discriminator \d+\))?(?P<inlined> \(inlined\))?"
)
_FIRST_KERNEL_ADDRESS = 0xFF00 << 48
# Linux's entry points for interrupts, on x86 and on Arm.
_INTERRUPT = re.compile(
    r"asm_sysvec_\w+|(?:asm_)?common_interrupt|apic_timer_interrupt|el1h?_(?:64_)?irq"
)
_CLOCKS = ("cpu-clock", "task-clock")
# The units that count for the cores of Intel's and Arm's CPUs, with an event and its modifiers.
_ON_ONE_KIND_OF_CORE = re.compile(r"(?:cpu|armv\d|apple)\w*/([^/]+)/(\w*)")
_LARGEST_SUM = (1 << 63) - 1
_LINES_JUDGED = 2000


class _Header(NamedTuple):
    """What the first line of a sample says. The time and the CPU are None if it omits them."""

    event: str
    period: int
    time_ns: int | None
    cpu: int | None
    context: Context
    is_idle_task: bool


class _FrameLine(NamedTuple):
    """What the line of one frame says, with its source line if one follows."""

    address: int
    frame: Frame
    module: str
    is_inlined: bool


def is_perf_script(head: bytes) -> bool:
    """Whether the start of a file has a sample's header, with a frame below it or on its line."""
    lines = [line for line in head.splitlines() if line and not _is_comment(line)][:_LINES_JUDGED]
    for line, below in zip(lines, [*lines[1:], b""], strict=False):
        if header := _HEADER.fullmatch(line.rstrip()):
            is_plain = below[:1].isspace() or header["time"] or header["event"]
            if is_plain and _is_frame(below.rstrip()) and not _HEADER.fullmatch(below):
                return True
            if header["time"] and header["event"] and _FRAME.fullmatch(header["rest"]):
                return True
    return False


def read_perf_script(source: Source, wanted: str | None = None) -> Profile | None:
    """Return the profile of one event, or None if the text holds no sample.

    Unless one is `wanted`, an event that measures time is preferred, and then the one with the most
    samples. Where a CPU has several kinds of core, their events of one name count as one.
    """
    events: dict[str, _EventSamples] = {}
    for header, lines in _samples(source):
        name = header.event if wanted == header.event else _plain_event(header.event)
        if name not in events:
            events[name] = _EventSamples()
        events[name].add(header, lines)
    if not events:
        return None
    if wanted:
        chosen = next((name for name in events if wanted in (name, name.partition(":")[0])), None)
        if chosen is None:
            raise GuestprofError(
                f"{source.name} has no event {wanted}.", f"It has {', '.join(list(events)[:9])}."
            )
    else:
        chosen = max(events, key=lambda name: (_measures_time(name), events[name].periods.total()))
    if others := ", ".join(name for name in list(events)[:5] if name != chosen and not wanted):
        _log.debug(
            "The event %s of %s is read: events that measure time come first, and then the one "
            "with the most samples.",
            chosen,
            source.name,
        )
        text = f"{source.name} has several events. {chosen} was read, and not {others}."
        remedy = "--perf-event picks another."
        source.notices.append(
            FileNotice("perf-several-events", text, remedy, file_name=source.name)
        )
    if events[chosen].spent > _LARGEST_SUM:
        raise source.limit_error("its periods add up to more than 2**63")
    is_clock = chosen.startswith(_CLOCKS)
    if not is_clock:
        _log.debug("The event of %s is not a clock, so its samples stand for no time.", source.name)
    return events[chosen].profile(is_clock=is_clock)


@lru_cache(maxsize=64)
def _plain_event(event: str) -> str:
    """Return an event's name without its kind of core: `cycles:P` for `cpu_atom/cycles/P`."""
    found = _ON_ONE_KIND_OF_CORE.fullmatch(event)
    return ":".join(filter(None, found.groups())) if found else event


def _measures_time(event: str) -> bool:
    return event.startswith(_CLOCKS) or "cycles" in event


def _is_comment(line: bytes) -> bool:
    """Return whether a line is a comment of perf's. A thread's name may begin with `#` too."""
    if not line.startswith(b"#"):
        return False
    found = _HEADER.fullmatch(line.rstrip())
    return not (found and found["time"] and found["event"])


def _samples(source: Source) -> Iterator[tuple[_Header, tuple[bytes, ...]]]:
    """Yield each sample's header and the lines of its frames, which are not parsed yet."""
    header, frames = None, list[bytes]()
    # Most lines repeat, so those that have been recognised as frames are not matched again.
    known: set[bytes] = set()
    number, has_blank_lines = 0, False
    for number, line in source.lines():
        if header and line in known:
            frames.append(line)
        elif not (text := line.rstrip()):
            if header and frames:
                yield header, tuple(frames)
            header, frames, has_blank_lines = None, [], True
        elif _is_comment(text):
            continue
        elif not text.startswith(b"\t") and (found := _match_header(text)):
            if header and frames:
                yield header, tuple(frames)
            rest = found["rest"]
            is_frame = rest.endswith(b")") and _FRAME.fullmatch(rest)
            header, frames = _parse_header(found), [rest] if is_frame else []
        elif header and (_is_frame(text) or (frames and _SOURCE_LINE.fullmatch(text))):
            known.add(line)
            frames.append(line)
        else:
            source.skip(number, "it is neither a sample's header nor a frame below one")
        source.check_depth(len(frames))
    # A last sample that was cut off is skipped: without its outer frames it would pass for whole.
    if header and frames and has_blank_lines and not source.has_last_line_end:
        source.skip(number, "the file ends in the middle of its sample, which is left out")
    elif header and frames:
        yield header, tuple(frames)


def _match_header(line: bytes) -> re.Match[bytes] | None:
    """Match a header. An indented line needs a time or an event, or it could be a frame."""
    found = _HEADER.fullmatch(line)
    return found if found and (found["time"] or found["event"] or line[:1] != b" ") else None


def _is_frame(line: bytes) -> bool:
    """Return whether a line is a frame. With no indent, a word such as `added` is no address."""
    found = _FRAME.fullmatch(line)
    if not found or line[:1].isspace():
        return bool(found)
    return bool(found["rest"]) and (line.endswith(b")") or not found["address"].isalpha())


def _parse_header(found: re.Match[bytes]) -> _Header:
    command, tid, time_ns = text_of(found["command"]), int(found["tid"]), None
    if found["time"]:
        seconds, _, fraction = found["time"].partition(b".")
        time_ns = int(seconds + fraction.ljust(9, b"0"))
    cpu = int(found["cpu"] or -1)
    return _Header(
        event=text_of(found["event"] or b""),
        period=int(found["period"] or 0),
        time_ns=time_ns,
        cpu=cpu if cpu >= 0 else None,
        context=Context(program=command, thread=f"{command}({tid})"),
        is_idle_task=tid == 0,
    )


def _parse_frames(lines: tuple[bytes, ...]) -> list[_FrameLine]:
    entries: list[_FrameLine] = []
    for line in map(bytes.rstrip, lines):
        if entries and (place := _SOURCE_LINE.fullmatch(line)):
            last = entries[-1]
            frame = last.frame
            if number := int(place["line"] or 0):
                frame = frame._replace(file=text_of(place["file"]), line=number)
            is_inlined = last.is_inlined or bool(place["inlined"])
            entries[-1] = last._replace(frame=frame, is_inlined=is_inlined)
        elif found := _FRAME.fullmatch(line):
            entries.append(_parse_frame(int(found["address"], 16), found["rest"] or b""))
    return entries


@lru_cache(maxsize=1 << 16)
def _parse_frame(address: int, rest: bytes) -> _FrameLine:
    """Parse the `symbol+offset (module)` that follows a frame's address."""
    symbol, module = _symbol_and_module(text_of(rest).strip())
    is_inlined = module == "inlined"
    module = "" if is_inlined or module == UNKNOWN else module.removesuffix(" (deleted)")
    if (symbol := _OFFSET.sub("", symbol)) in ("", UNKNOWN):
        symbol = label_for(module)
    return _FrameLine(address, Frame(symbol), module, is_inlined)


def _symbol_and_module(text: str) -> tuple[str, str]:
    """Split `symbol (module)`. The module is empty if there is none.

    Both may hold spaces and parentheses. The module is in the last pair, which follows a space.
    """
    if not text.endswith(")"):
        return text, ""
    depth = 0
    for at in reversed(range(len(text))):
        depth += (text[at] == ")") - (text[at] == "(")
        if not depth:
            if at and text[at - 1] != " ":
                break
            return text[:at].rstrip(), text[at + 1 : -1]
    return text, ""


class _EventSamples:
    """Collects the samples of one perf event, such as cpu-clock, into a profile."""

    def __init__(self) -> None:
        # The number of samples with each period.
        self.periods = Counter[int]()
        self._builder = ProfileBuilder("perf script")
        self._lacks: set[str] = set()
        # Each stack's locations, and whether an interrupt is in it.
        self._stacks: dict[tuple[bytes, ...], tuple[tuple[int, ...], bool]] = {}

    def add(self, header: _Header, lines: tuple[bytes, ...]) -> None:
        if lines not in self._stacks:
            self._stacks[lines] = self._stack(_parse_frames(lines))
        locations, is_interrupted = self._stacks[lines]
        if not locations:
            return
        self.periods[header.period] += 1
        self._lacks.update(each for each in ("time_ns", "cpu") if getattr(header, each) is None)
        is_idle = header.is_idle_task and not is_interrupted
        self._builder.add_sample(
            locations,
            time_ns=header.time_ns or 0,
            cpu=header.cpu or 0,
            context=header.context,
            is_idle=is_idle,
            weight=header.period,
        )

    @property
    def spent(self) -> int:
        """The sum of all samples' periods."""
        return sum(period * count for period, count in self.periods.items())

    def _stack(self, entries: list[_FrameLine]) -> tuple[tuple[int, ...], bool]:
        """Return the numbers of a stack's locations, and whether an interrupt is in it."""
        locations, frames = [], []
        is_return = has_interrupt = False
        for entry, outer in zip(entries, [*entries[1:], None], strict=False):
            address, frame, module, is_inlined = entry
            frames.append(frame)
            if is_inlined and outer and outer.address == address:
                continue
            mapping = (
                self._builder.mappings[Mapping(module, build_id=None, bias=0)] if module else None
            )
            location = Location(address, is_return, mapping, code=None, frames=tuple(frames))
            is_kernel = address >= _FIRST_KERNEL_ADDRESS or module.startswith("[kernel")
            locations.append(self._builder.add_location(location, is_kernel=is_kernel))
            # Outside an interrupt's entry lies the interrupted instruction, and not a call.
            frames, is_return = [], not _INTERRUPT.fullmatch(frame.function)
            has_interrupt |= not is_return
        return tuple(locations), has_interrupt

    def profile(self, *, is_clock: bool) -> Profile:
        """Return the profile. Samples count once each if all have one period, and else by theirs.

        A clock's periods are nanoseconds, which give the sampling rate.
        """
        profile = self._builder.profile()
        profile.lacks = frozenset(self._lacks)
        recording = profile.recording
        if len(self.periods) > 1 and 0 not in self.periods:
            profile.unit = "nanoseconds" if is_clock else "events"
            return profile
        profile.samples.weight[:] = 1
        if is_clock and self.spent:
            recording.rate = 1e9 * self.periods.total() / self.spent
            recording.ticks = round(recording.duration * recording.rate) + 1
            recording.duration = recording.ticks / recording.rate
        return profile
