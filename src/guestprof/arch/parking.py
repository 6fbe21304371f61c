"""Telling a parked Arm core, which loops round a WFE, from one that works."""

from collections.abc import Callable

from guestprof.machine import CODE_WINDOW, CpuState

# The longest loop, in instructions: a wait, a load, a comparison and a branch.
_LONGEST_LOOP = 4

# Of an instruction: how many instructions back it branches, and whether always. None if no branch.
BranchBack = Callable[[int], tuple[int, bool] | None]


def is_in_waiting_loop(
    state: CpuState, window: bytes, size: int, wait: int, branch_back: BranchBack
) -> bool:
    """Return whether the PC is in a short loop with the instruction `wait`, and has nothing to do.

    That is so if the loop has nothing else, or if the core has never been given a stack. Any other
    such loop may be a spinlock's, whose time matters. Instructions have `size` bytes.
    """
    if wait.to_bytes(size, "little") not in window:
        return False
    words = [int.from_bytes(window[at : at + size], "little") for at in range(0, len(window), size)]
    here = state.pc % CODE_WINDOW // size
    for end in range(here, min(here + _LONGEST_LOOP, len(words))):
        back, is_endless = branch_back(words[end]) or (0, False)
        if 0 < back < _LONGEST_LOOP and 0 <= end - back <= here and wait in words[end - back : end]:
            return (is_endless and back == 1) or state.sp == 0
    return False
