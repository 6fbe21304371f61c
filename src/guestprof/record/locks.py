"""Noting which lock a sample was spinning on."""

import re
from contextlib import suppress

from guestprof.arch.disassembly import disassemble
from guestprof.arch.register_names import register_names
from guestprof.arch.spin_loops import LONGEST_LOOP, Spin, repeated_addresses, spin_in
from guestprof.binary.elf import Elf
from guestprof.binary.image import Image
from guestprof.errors import GuestprofError
from guestprof.guest.protocol import GuestView
from guestprof.guest_os.expressions.scope import Scope
from guestprof.guest_os.variables import GuestVariables
from guestprof.locate.code import GuestCode
from guestprof.locate.given import GivenFile
from guestprof.locate.placement import Placement
from guestprof.machine import Flow, Snapshot
from guestprof.profile.model import Lock
from guestprof.profile.sink import Sink
from guestprof.record.leaves import Leaf
from guestprof.record.locations import storable
from guestprof.unwind.prologue import LARGEST_FUNCTION

_MOST_REMEMBERED = 1 << 16
_X86 = "EM_386", "EM_X86_64"
# The word that is spun on lies somewhere in a lock, whose type most often has such a name.
_LOCK_TYPE = re.compile("lock|mutex", re.IGNORECASE)


class Locks:
    """Finds the spins in a kernel's code, and names the words that they wait on."""

    def __init__(self, guest: GuestView, code: GuestCode, sink: Sink) -> None:
        self._guest, self._code, self._sink = guest, code, sink
        self._version = code.version
        self._spins: dict[int, Spin | None] = {}
        # The addresses of each short loop, by the start of its function.
        self._loops: dict[int, list[range]] = {}
        self._numbers: dict[int, int] = {}
        self._scopes: dict[Image, Scope] = {}

    def number_for(self, leaf: Leaf, snapshot: Snapshot) -> int:
        """Return the sink's number for the lock that a vCPU is spinning on, or else 0."""
        pc = snapshot.state.pc
        if not leaf.found or snapshot.state.halted:
            return 0
        if self._version != self._code.version or len(self._spins) > _MOST_REMEMBERED:
            self._version, self._spins, self._loops = self._code.version, {}, {}
        if pc not in self._spins:
            self._spins[pc] = self._spin_at(leaf, snapshot)
        # Once the vCPU has left the loop, its registers may hold anything.
        state = (snapshot.later or snapshot).state
        if not (spin := self._spins[pc]) or state.pc not in spin.addresses:
            return 0
        address = spin.offset + sum(state.registers[n] * factor for n, factor in spin.terms)
        address %= 1 << state.bits
        if address not in self._numbers:
            if len(self._numbers) > _MOST_REMEMBERED:
                self._numbers.clear()
            name = self._name(address, leaf.found.placement)
            self._numbers[address] = self._sink.add_lock(Lock(address, name and storable(name)))
        return self._numbers[address]

    def _spin_at(self, leaf: Leaf, snapshot: Snapshot) -> Spin | None:
        state, isa = snapshot.state, leaf.isa
        if not (isa and leaf.found and (function := self._code.function_at(state.pc))):
            return None
        if function.start not in self._loops:
            body = self._code.read(
                function.start, min(function.end - function.start, LARGEST_FUNCTION)
            )
            self._loops[function.start] = [
                range(each.target, each.end)
                for each in isa.decode(body, function.start)
                if each.flow in (Flow.BRANCH, Flow.JUMP)
                and each.target is not None
                and 0 < each.end - each.target <= LONGEST_LOOP
            ]
        loops = (each for each in self._loops[function.start] if state.pc in each)
        if not (loop := min(loops, key=len, default=None)):
            return None
        machine = leaf.found.placement.image.machine
        if machine in _X86:  # A file of either width may hold code of the other.
            machine = _X86[state.bits == 64]
        code = self._code.read(loop.start, len(loop))
        decoded = list(isa.decode(code, loop.start))
        # A jump back need not make a loop, as when it leads to a return that several paths share.
        if not decoded or not {loop.start, state.pc} <= (repeated := repeated_addresses(decoded)):
            return None
        texts = disassemble(machine, state.bits, bool(isa.mode_bit), code, loop.start)
        body_texts = [each for each in texts if each.address in repeated]
        return spin_in(repeated, body_texts, machine, register_names(machine, isa.word_size))

    def _name(self, address: int, placement: Placement) -> str | None:
        image = placement.image
        if not (isinstance(image.debug, Elf) and image.is_linked):
            return None
        with suppress(GuestprofError):
            if image not in self._scopes:
                self._scopes[image] = Scope(GuestVariables(self._guest, [GivenFile(image)]))
            return self._scopes[image].name_of_part(address - placement.bias, _LOCK_TYPE)
        return None
