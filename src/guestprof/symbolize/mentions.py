"""The addresses in a backtrace or a log, and what the text round them says that they are."""

import re
from enum import Enum, auto
from typing import NamedTuple

from guestprof.decisions import DecisionLog

_NUMBER = r"0[xX][0-9a-fA-F](?:_?[0-9a-fA-F]){0,15}|[0-9a-fA-F]{16}|[0-9a-fA-F]{8}"
# Not a part of a word, a fraction, a path, a UUID, or the offset in `name+0x1a/0x40`.
_ADDRESS = re.compile(rf"(?<![\w+/])(?<!\d\.)(?:{_NUMBER})(?!\w|\.\w|-[0-9a-fA-F]{{4}}-)")
# How Linux gives an address: a symbol, the offset in it, its size, and perhaps its module.
_SYMBOLIC = re.compile(
    r"(?<![\w.$])([A-Za-z_][\w.$]*)\+0x([0-9a-f]+)/0x([0-9a-f]+)(?: \[([\w-]+)[ \]])?"
)
# Escape sequences, also as logs spell them out, and characters that do not print.
_CONTROL = re.compile(
    r"(?:\x1b|\^\[|#033)\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[()].|\x1b."
    r"|[\x00-\x08\x0e-\x1f\u200b\ufeff]"
)
# The word before an address, as in `RIP=`, `pc : [<`, `RIP: 0010:`, `LR is at` and `#3`.
_LABEL = re.compile(r"(#?\w+)(?:\s+is\s+at|\s+at)?\s*([=:]?)\s*(?:[0-9a-fA-F]{2,4}:)?[\[<(\"'\s]*$")
_LONGEST_LABEL = 48
# The labels of a PC, of a link register, of another register, and of what is never code.
_PC = re.compile(r"[er]?ip|[sm]?epc|pc|elr(_el\d)?|#0+")
_LINK = re.compile(r"lr|ra|x30")
_REGISTER = re.compile(r"[er][a-d]x|[er][sd]i|[rxast]\d+|cr2")
_NOT_CODE = re.compile(
    r"(\w+_)?(size|len|length|count|[er]?flags|efl|err|error|code|mask|[er]?[sb]p|fp|cr[034])"
)
_HEADING = re.compile(r"(back|call|stack)[ _]?trace|call ?stack", re.IGNORECASE)
# How many lines of other text may interrupt a trace.
_LONGEST_GAP = 3

# The lines with which Motor OS starts a trace, or reports a fault.
_THREAD = re.compile(r"# Thread \d+")
_COMMAND = re.compile(r"addr2line(?:\s+-\w+)*?\s+-[a-zA-Z]*e\s+([^\s\\]+)")
_USER_TRACE = re.compile(r"backtrace:\s+(?!0[xX])([^\s\\]+)\s*(?=\\)")
_KILLED = re.compile(r"KILLED:(.*)")
_PAGE_FAULT = re.compile(r"#PF: thread (.*) killed")
# The marks round the part of a Motor OS trace that is in its runtime, rt.vdso.
_ENTER, _LEAVE = r"(?<!\S)--\s+(rt\.vdso)", r"(?<!\S)\^\^\^(?!\^)"
_TOKEN = re.compile(rf"{_ENTER}|{_LEAVE}|{_ADDRESS.pattern}")

MOTOR_KERNEL = "kernel"


class Role(Enum):
    """What the text round an address says that it is."""

    PC = auto()
    RETURN = auto()
    # A return address or an interrupted PC, in a trace that may pass through interrupts.
    CALLER = auto()
    # The first of a trace, which some systems start with a PC.
    FIRST = auto()
    # The text does not say, so it may be any number.
    UNSAID = auto()


class Mention(NamedTuple):
    """One address in a text."""

    # The address as it is written.
    text: str
    address: int
    role: Role
    # The program, where the text says which.
    program: str | None = None
    # The guest has already taken the bias off.
    is_rebased: bool = False
    # Words that may include the program's name.
    hint: str = ""
    # A symbol's name and size, if `address` is an offset in that.
    symbol: tuple[str, int] | None = None


class _MotorTrace:
    """A trace of Motor OS, which prints an address a line as the arguments of a shell command."""

    def __init__(self, program: str | None, *, starts_with_pc: bool, hint: str = "") -> None:
        self._program, self._hint = program, hint
        self._role = Role.PC if starts_with_pc else Role.RETURN
        # The runtime's name, while the trace is between its marks.
        self._second_object: str | None = None
        # Whether the last line asked for another, as by ending in a backslash.
        self.goes_on = True
        # The shape of the log's prefix on the last line.
        self.prefix = ""
        # How many lines of other text have come since then.
        self.gap = 0

    def take(self, prefix: str, rest: str) -> list[Mention]:
        """Take a line, split into the log's prefix and the rest, and return its addresses."""
        found = []
        for token in _TOKEN.finditer(rest):
            if token[1] or token[0] == "^^^":
                self._second_object = token[1]
                continue
            program = self._second_object or self._program
            is_rebased = bool(self._second_object) or program == MOTOR_KERNEL
            address = int(token[0], 16)
            found.append(
                Mention(
                    token[0],
                    address,
                    self._role,
                    program=program,
                    is_rebased=is_rebased,
                    hint=self._hint,
                )
            )
            self._role = Role.RETURN
        self.goes_on = not found or rest.rstrip().endswith("\\")
        self.prefix, self.gap = _shape(prefix), 0
        return found


class MentionReader:
    """Finds the addresses in a text's lines. It needs them in order, to follow a trace."""

    def __init__(self) -> None:
        # Its programs overlap its kernel's link addresses, so knowing the system matters.
        self.is_motor_os = False
        self._trace: _MotorTrace | None = None
        self._follows_thread = False
        self._faulted, self._fault_lines_left = "", 0
        self._role_in_trace, self._trace_lines_left = Role.FIRST, 0
        self._log = DecisionLog(__name__)

    def read(self, line: str) -> list[Mention]:
        """Return the addresses in the next line."""
        line = _CONTROL.sub("", line)
        if not line.strip():
            return []
        found = self._start_motor_trace(line)
        if found is None:
            found = self._continue_motor_trace(line)
        if found is None:
            return self._read_any(line)
        self._trace_lines_left = 0
        return found

    def _start_motor_trace(self, line: str) -> list[Mention] | None:
        """Return a line's addresses if it starts a trace of Motor OS, or else None."""
        if _THREAD.search(line):
            self._trace, self._follows_thread = None, True
        if head := _COMMAND.search(line):
            is_mdbg = self._follows_thread or head[1] != MOTOR_KERNEL
            self._trace = _MotorTrace(head[1], starts_with_pc=is_mdbg)
        elif head := _USER_TRACE.search(line):
            self._trace = _MotorTrace(head[1], starts_with_pc=False)
        elif head := _KILLED.search(line):
            self._trace = _MotorTrace(None, starts_with_pc=True, hint=head[1])
        else:
            return None
        self.is_motor_os, self._follows_thread = True, False
        return self._trace.take(line[: head.start()], line[head.end() :])

    def _continue_motor_trace(self, line: str) -> list[Mention] | None:
        """Return a line's addresses if it continues a trace of Motor OS, or else None."""
        if self._trace is None and re.search(_ENTER, line):
            # The paste began below the trace's first line.
            self._trace, self.is_motor_os = _MotorTrace(None, starts_with_pc=False), True
        if (trace := self._trace) is None:
            return None
        if line.strip() == "\\":  # A stray CR has parted it from its address.
            trace.goes_on = True
            return []
        if split := _split_frame_line(line):
            prefix, rest = split
            # Another CPU's message may also end in an address, but not in a backslash.
            is_near = trace.gap <= (_LONGEST_GAP if trace.goes_on else 0)
            is_alike = is_near and _shape(prefix) in ("", trace.prefix)
            if is_alike or rest.rstrip().endswith("\\") or re.search(_ENTER, rest):
                return trace.take(prefix, rest)
        trace.gap += 1
        if not trace.goes_on:
            self._trace = None
        return None

    def _read_any(self, line: str) -> list[Mention]:
        """Return the addresses in a line of no known format, by their labels and any heading."""
        if fault := _PAGE_FAULT.search(line):
            self.is_motor_os, self._faulted, self._fault_lines_left = True, fault[1], 2
        hint = self._faulted if self._fault_lines_left > 0 else ""
        if _HEADING.search(line):
            self._role_in_trace, self._trace_lines_left = Role.FIRST, _LONGEST_GAP + 1
        found = []
        for number in _ADDRESS.finditer(line):
            before = line[max(number.start() - _LONGEST_LABEL, 0) : number.start()]
            if role := self._role_after(before):
                found.append(Mention(number[0], int(number[0], 16), role, hint=hint))
            else:
                self._log.debug(
                    "%s is not looked up: its label says that it is not code.", number[0]
                )
        if not found:
            found = self._read_symbolic(line)
        if self._trace_lines_left > 0 and any(each.role is not Role.UNSAID for each in found):
            self._role_in_trace, self._trace_lines_left = Role.CALLER, _LONGEST_GAP + 1
        self._trace_lines_left -= 1
        self._fault_lines_left -= 1
        return found

    def _read_symbolic(self, line: str) -> list[Mention]:
        """Return the addresses that a line gives as `name+0x1a/0x40`."""
        found = []
        for each in _SYMBOLIC.finditer(line):
            name, offset, size, module = each.groups()
            before = line[max(each.start() - _LONGEST_LABEL, 0) : each.start()]
            role = Role.PC if self._role_after(before) is Role.PC else Role.UNSAID
            text, symbol = f"{name}+0x{offset}", (name, int(size, 16))
            found.append(Mention(text, int(offset, 16), role, program=module, symbol=symbol))
        return found

    def _role_after(self, before: str) -> Role | None:
        """Return the role of a number that follows `before`, or None if that marks it as data."""
        label = _LABEL.search(before)
        word = label[1].lower() if label else ""
        is_in_trace = self._trace_lines_left > 0
        if _PC.fullmatch(word):
            # Some traces call every frame's address its PC.
            is_outer = is_in_trace and self._role_in_trace is Role.CALLER
            return Role.FIRST if is_outer and not word.startswith("#") else Role.PC
        if _NOT_CODE.fullmatch(word):
            return None
        if _LINK.fullmatch(word) or re.fullmatch(r"#\d+", word):
            return Role.CALLER
        if label and label[2] and _REGISTER.fullmatch(word):
            return Role.UNSAID
        if is_in_trace:
            return self._role_in_trace
        return Role.FIRST if before.endswith("[<") else Role.UNSAID


def _split_frame_line(line: str) -> tuple[str, str] | None:
    """Split a line into a log's prefix and the addresses and marks that end it, if any do."""
    start = len(line)
    for token in reversed(list(_TOKEN.finditer(line))):
        if line[token.end() : start].strip() not in ("", "\\"):
            break
        if start < len(line) and token[0][:2].lower() not in ("0x", "--", "^^"):
            break  # It is the prefix's, such as a time.
        start = token.start()
    return (line[:start], line[start:]) if start < len(line) else None


def _shape(prefix: str) -> str:
    """Return what stays the same in a log's prefix from line to line."""
    return re.sub(r"[\d\s]+", "", prefix)
