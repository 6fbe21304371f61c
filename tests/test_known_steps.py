"""A walk that repeats remembered steps is the very walk that judging each step would give."""

import random
from contextlib import closing, suppress

import pytest
from support.replay import FOLDER, RECIPES, kernel_of

from guestprof.binary.image import Image
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.snapshot import SnapshotTaker
from guestprof.errors import GuestGoneError
from guestprof.guest.saved import SavedGuest
from guestprof.locate.code import GuestCode
from guestprof.locate.given import GivenFile
from guestprof.locate.locator import Locator
from guestprof.unwind import known_steps
from guestprof.unwind.stack import Stack
from guestprof.unwind.unwinder import Unwinder
from guestprof.unwind.walk import WalkEnd


class Saved:
    """The snapshots of some saved moments, and two unwinders, of which one remembers no step."""

    def __init__(self, name, image):
        with closing(SavedGuest(FOLDER / f"{name}.zip")) as guest:
            self.snapshots = list(snapshots_of(guest))
            state = self.snapshots[0].state
            self.isa = guest.cpu.instruction_set(state.bits, state.variant)
        locator = Locator([GivenFile(image, RECIPES[name].bias)], no_memory, print)
        code = GuestCode(locator, no_memory)
        self.remembering, self.fresh = Unwinder(self.isa, code), Unwinder(self.isa, code)
        self.fresh.known_steps.add = lambda *_: None

    def walk(self, state, exact, pieces):
        """Return the walk, once both unwinders have agreed on every field of it."""
        walk, fresh = (
            each.walk(state, exact, Stack(pieces, self.isa.word_size))
            for each in (self.remembering, self.fresh)
        )
        assert walk == fresh
        return walk


def no_memory(*_):
    return b""


def snapshots_of(guest):
    taker = SnapshotTaker(guest, CapturePolicy())
    with suppress(GuestGoneError):
        while True:
            yield from taker.take(0, CapturePolicy()).vcpus
            guest.advance()


def open_saved(name):
    return closing(Image(kernel_of(FOLDER / f"{name}.zip")))


def damaged(chance, saved, returns):
    """Return a state and a stack in which words, registers or the copy itself have been changed."""
    snapshot, isa = chance.choice(saved.snapshots), saved.isa
    state, size, (start, data) = snapshot.state, isa.word_size, snapshot.stack[0]
    data, registers = bytearray(data), list(state.registers)

    def near():
        return state.sp + size * chance.randrange(-4, 100)

    def word():
        return chance.choice([0, near(), near(), chance.choice(returns), chance.getrandbits(32)])

    for _ in range(chance.choice([0, 1, 3, 20])):
        if 0 <= (at := near() - start) <= len(data) - size:
            data[at : at + size] = word().to_bytes(size, "little")
    if chance.random() < 0.3:
        registers[chance.choice(isa.frame_bases)] = word()
    if chance.random() < 0.2:
        state = state._replace(pc=chance.choice(saved.snapshots).state.pc)
    data, cut = bytes(data), max(near() - start + chance.choice([0, 0, 1]), 0)
    pieces = chance.choice(
        [
            *[[(start, data)]] * 4,
            [(start, data[:cut])],
            [(start + cut, data[cut:]), (start, data[:cut])],
            [(start + cut, bytes(3 * size)), (start, data)],
        ]
    )
    return state._replace(registers=tuple(registers)), (*pieces, *snapshot.stack[1:])


@pytest.mark.parametrize("name", RECIPES)
def test_saved_and_damaged_stacks_give_the_same_walks_as_without_remembering(name):
    with open_saved(name) as image:
        saved, chance = Saved(name, image), random.Random(name)
        walks = [saved.walk(each.state, True, each.stack) for each in 2 * saved.snapshots]
        returns = [at.address | saved.isa.mode_bit for walk in walks for at in walk.callers]
        for _ in range(300):
            state, pieces = damaged(chance, saved, returns)
            walks.append(saved.walk(state, chance.random() < 0.7, pieces))
        assert saved.remembering.known_steps.count and not saved.fresh.known_steps.count
        assert len({walk.end for walk in walks}) > 2


def test_a_repeated_walk_judges_only_its_last_frame(monkeypatch):
    with open_saved("deep") as image:
        saved, judged = Saved("deep", image), []
        snapshot, judge = saved.snapshots[0], saved.remembering._best_step
        saved.walk(snapshot.state, True, snapshot.stack)
        monkeypatch.setattr(
            saved.remembering, "_best_step", lambda *each: judged.append(each) or judge(*each)
        )
        walk = saved.walk(snapshot.state, True, snapshot.stack)
        assert len(walk.callers) > 60
        assert {site.at for site, *_ in judged} == {walk.callers[-1]}


def test_the_deepest_walk_is_cut_at_the_same_frame(monkeypatch):
    monkeypatch.setattr("guestprof.unwind.unwinder.DEEPEST", 20)
    with open_saved("deep") as image:
        saved = Saved("deep", image)
        for each in saved.snapshots:
            assert saved.walk(each.state, True, each.stack).end is WalkEnd.TOO_DEEP


def test_no_more_steps_are_remembered_than_the_limit(monkeypatch):
    monkeypatch.setattr(known_steps, "MOST_STEPS", 8)
    with open_saved("phases-x86_64") as image:
        saved, counts = Saved("phases-x86_64", image), []
        for each in 2 * saved.snapshots:
            saved.walk(each.state, True, each.stack)
            counts.append(saved.remembering.known_steps.count)
        # The step that reaches the limit may bring a rule with it.
        assert max(counts) <= 9
        assert counts != sorted(counts)
