"""Reading every thread of a guest that is stopped, as a dump and `doctor` do."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from guestprof.arch.register_names import register_values
from guestprof.capture.threads.reader import ThreadReader
from guestprof.capture.threads.saved_stack import SavedStacks
from guestprof.guest.memory import GuestMemory
from guestprof.machine import CpuState, Paging, Privilege
from guestprof.recipes.steps import RecipeError
from guestprof.recipes.threads import Sleeper, ThreadFacts, ThreadRecipes

# Each vCPU's state, with its special registers by name.
Vcpus = Sequence[tuple[CpuState, Mapping[str, int]]]


class StoppedThreads(NamedTuple):
    """The threads of one moment."""

    threads: list[ThreadFacts]
    # One for each of those that no vCPU runs, in the same order.
    sleepers: list[Sleeper]
    # What was wrong with the lists, each as a clause.
    faults: list[str]


def read_stopped(
    recipes: ThreadRecipes,
    memory: GuestMemory,
    vcpus: Vcpus,
    stacks: SavedStacks | None,
    known_space: Paging | None,
) -> StoppedThreads:
    """Return all threads, with their stacks if `stacks` is given.

    `known_space` is one in which the kernel has been seen, for when no vCPU is in the kernel.
    """
    states = sorted((state for state, _ in vcpus), key=lambda state: state.privilege)
    in_kernel = [each.paging for each in states if each.privilege is Privilege.KERNEL]
    readers = (ThreadReader(recipes, memory, each) for each in (*in_kernel, known_space))
    if not (reader := next((each for each in readers if each.sees_kernel()), None)):
        return StoppedThreads([], [], ["no vCPU's address space has the kernel"])
    running: dict[int, int] = {}
    for cpu, (state, special) in enumerate(vcpus):
        is_usable = state.privilege is Privilege.KERNEL or not recipes.registers_needed
        try:
            if is_usable and (thread := reader.current(cpu, register_values(state, special))):
                running[thread] = cpu
        except RecipeError as error:
            if state.paging or not reader.space:  # Otherwise the kernel has not started it.
                reader.faults.append(f"`current` has no value on vCPU {cpu}, as {error.cause}")
    found = StoppedThreads([], [], reader.faults)
    for listed in filter(None, reader.threads(running)):
        try:
            facts = reader.facts(listed, running)
        except RecipeError as error:
            found.faults.append(f"the thread at {listed.address:#x} is left out, as {error.cause}")
            continue
        found.threads.append(facts)
        if facts.vcpu is None:
            saved = None if facts.is_running else reader.saved(listed.address)
            snapshot = None
            if stacks and saved:
                snapshot = stacks.snapshot(reader, listed.address, saved, states[0])
            found.sleepers.append(Sleeper(0, 1, facts.label, facts.is_ready, snapshot))
    listed_addresses = {each.label.address for each in found.threads}
    for thread, cpu in running.items():
        if thread not in listed_addresses:  # As an idle thread often is not.
            with suppress(RecipeError):
                found.threads.append(ThreadFacts(reader.label(thread), "", True, False, None, cpu))
    return found
