"""Recognising a loop that spins on one word of memory, and finding that word's address.

Such a loop is short, calls nothing, and gets nowhere by itself: it only loads, compares, and tries
an atomic exchange. Any instruction that is not known to be of that kind makes it no spin, so that a
search or a copy is never taken for one.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from guestprof.arch.disassembly import InstructionText
from guestprof.machine import Flow, Instruction

# No spin is longer than this many bytes.
LONGEST_LOOP = 64


class Spin(NamedTuple):
    """A loop, and the word that it waits on: `offset` plus each register times its factor."""

    addresses: Collection[int]
    terms: tuple[tuple[int, int], ...]
    offset: int


class _Syntax(NamedTuple):
    """The instructions of one CPU, by their mnemonics as capstone spells them."""

    # These read or exchange memory, if they name any.
    loads: str
    atomics: str
    # These change no register, and these change only their first operand.
    tests: str
    moves: str
    # These tell the CPU that it is spinning. A loop that has one may also count its turns.
    hints: str
    counts: str


_X86 = _Syntax(
    loads="mov|movzx|movsxd?|cmp|test|bt",
    atomics="(lock )?xchg|lock (cmpxchg|bts|btr)",
    tests="cmp|test|bt|j\\w+|nop|[lm]fence|lock (bts|btr)|sti|cli",
    moves="mov|movabs|movzx|movsxd?|cdqe|and|x?or|s[ah][lr]|set\\w+",
    hints="pause",
    counts="add|sub|inc|dec",
)
_CONDITION = "(eq|ne|cs|cc|hs|lo|mi|pl|hi|ls|ge|lt|gt|le)"
_ARM = _Syntax(
    loads="ld(u?r|ar?|apr)s?[bhw]?",
    atomics="(lda?xr|stl?xr|ldrex|strex|ldaex|stlex|cas|swp|ldset)\\w*",
    # A conditional return counts among them, as it changes nothing for a loop that goes on.
    tests=f"cmp|cmn|tst|teq|b|(b\\.?|bx|pop){_CONDITION}|[ct]bn?z|it\\w*|nop|[di][ms]b|clrex|sevl?",
    moves="(movs?|[su]xt[bhw]|ands?|orrs?|eors?|ls[lr]s?|[su]bfx)(eq|ne)?|cset",
    hints="yield|wfe\\w*",
    counts="adds?|subs?",
)
_RISCV = _Syntax(
    loads="(c\\.)?l[bhwd]u?",
    atomics="(amoswap|amoor|lr|sc)\\.[\\w.]+",
    tests="(c\\.)?(b\\w+|j|nop)|fence[\\w.]*",
    moves="(c\\.)?(mv|li|andi?|x?ori?|s[lr][la]iw?|sext\\.w|s(eq|ne)z)",
    hints="pause",
    counts="(c\\.)?addiw?",
)
_SYNTAX = {"EM_X86_64": _X86, "EM_386": _X86, "EM_AARCH64": _ARM, "EM_ARM": _ARM}

_PARTS = re.compile(r"(?P<name>(?:lock )?\S+?)(?:\.[wn])?(?: (?P<operands>.*))?")
_MEMORY = re.compile(
    r"(?P<segment>\w+:)?\[(?P<sum>[^]]*)\](?P<after>.*)|(?P<at>-?\w*)\((?P<base>\w+)\)"
)
# The spellings of parts of registers, each with what it has in common with the whole one's name.
_X86_PART = re.compile(r"[re]?([abcd])[xlh]|[re]?(si|di|bp|sp)l?|(r\d+)[dwb]?")
_ARM_ALIASES = {"sb": "r9", "sl": "r10", "ip": "r12"}
# RISC-V's way to sign-extend a word in place.
_EXTENSION = re.compile(r"c\.addiw \w+, 0")


def repeated_addresses(loop: Sequence[Instruction]) -> frozenset[int]:
    """Return the addresses of those instructions of a loop that lead to its last, which jumps back.

    A compiler may put the way out, with the function's return, in the middle of a loop.
    """
    found = {loop[-1].address}
    while (
        more := {
            each.address
            for each in loop
            if (each.flow in (Flow.NEXT, Flow.CALL, Flow.BRANCH) and each.end in found)
            or (each.flow in (Flow.BRANCH, Flow.JUMP) and each.target in found)
        }
        - found
    ):
        found |= more
    return frozenset(found)


def spin_in(
    loop: Collection[int],
    body: Sequence[InstructionText],
    machine: str,
    registers: Mapping[str, int],
) -> Spin | None:
    """Return the spin that a loop is, if it is one. `registers` has the CPU's numbers by name."""
    return _Judge(_SYNTAX.get(machine, _RISCV), registers).spin(loop, body)


class _Judge:
    """Goes through one loop's instructions."""

    def __init__(self, syntax: _Syntax, registers: Mapping[str, int]) -> None:
        self._syntax, self._registers = syntax, registers

    def spin(self, loop: Collection[int], body: Sequence[InstructionText]) -> Spin | None:
        syntax = self._syntax
        parts = [_PARTS.fullmatch(each.text) for each in body]
        may_count = any(each and re.fullmatch(syntax.hints, each["name"]) for each in parts)
        harmless = "|".join(
            [syntax.tests, syntax.moves, syntax.hints, *[syntax.counts] * may_count]
        )
        written: set[int | None] = set()
        words: dict[bool, set[Spin | None]] = {False: set(), True: set()}
        for instruction, found in zip(body, parts, strict=True):
            if not found or _EXTENSION.fullmatch(instruction.text):
                continue
            name, operands = found["name"], found["operands"] or ""
            first, is_atomic = operands.partition(",")[0], bool(re.fullmatch(syntax.atomics, name))
            is_test = re.fullmatch(syntax.tests, name)
            if (memory := _MEMORY.search(operands)) and name != "nop":
                is_load = re.fullmatch(syntax.loads, name) and (is_test or "[" not in first)
                if not (is_atomic or is_load):
                    return None
                words[is_atomic].add(self._word(loop, memory, instruction))
            elif not re.fullmatch(harmless, name):
                return None
            if not is_test:
                written.add(self._number(operands.rpartition(" ")[2] if "[" in first else first))
        wanted = words[True] or words[False]
        if len(wanted) != 1 or None in words[False] or not (word := wanted.pop()):
            return None
        moving = (each for each in (word, *words[False]) if each)
        return None if any(n in written for each in moving for n, _ in each.terms) else word

    def _word(
        self, loop: Collection[int], memory: re.Match[str], at: InstructionText
    ) -> Spin | None:
        """Return the word that an operand names, or None if its address cannot be worked out."""
        if memory["segment"] or (memory["after"] and self._syntax is _ARM):
            return None
        text = memory["sum"] or f"{memory['base']} + {memory['at'] or 0}"
        terms, offset = [], 0
        for term in re.split(r" \+ |, #?", text.replace(" - ", " + -")):
            name, _, factor = term.partition("*")
            if re.fullmatch(r"-?(0x[0-9a-f]+|0|[1-9]\d*)", term):
                offset += int(term, 0)
            elif name == "rip":
                offset += at.address + at.size
            elif name != "pc" and (number := self._number(name)) is not None:
                terms.append((number, int(factor or 1)))
            else:
                return None
        return Spin(loop, tuple(terms), offset)

    def _number(self, name: str) -> int | None:
        """Return the number of a register, or of the one that it is a part of."""
        names = [name, _ARM_ALIASES.get(name, name), re.sub("^w", "x", name)]
        if self._syntax is _X86 and (part := _X86_PART.fullmatch(name)):
            stem = f"{part[1]}x" if part[1] else part[2]
            names = [part[3]] if part[3] else [f"r{stem}", f"e{stem}"]
        return next((self._registers[each] for each in names if each in self._registers), None)
