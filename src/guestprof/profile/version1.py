"""What version 1 of the recording file fixed for good, kept apart from the model, which may grow.

Nothing here may change. A new dimension of a sample goes into a new kind of chunk, which older
readers pass over, and never into these rows.
"""

from typing import Generic, NamedTuple, TypeVar

from guestprof import notices
from guestprof.notices import Notice

Cell = TypeVar("Cell")


class SampleRow(NamedTuple, Generic[Cell]):
    """The columns of an SMPL chunk. A cell is one sample's integer, or a whole column of them."""

    microseconds_since_previous: Cell
    cpu: Cell
    privilege: Cell
    idle: Cell
    space: Cell
    # The innermost node of the sample's stack.
    node: Cell
    context: Cell
    weight: Cell


SAMPLE_COLUMNS = len(SampleRow._fields)
# A node's parent, and its location.
NODE_COLUMNS = 2

# The parent of a stack's outermost node says how the stack ended.
WHOLE_ROOT, TRUNCATED_ROOT, NOT_WALKED_ROOT = -1, -2, -3

# The first release stored a warning as a bare sentence. These endings stand for a code.
_CODES_BY_ENDING = {
    "The kernel's functions have no names. Give its ELF file with --elf.": notices.NO_KERNEL_FILE,
    "Give the file that this guest was built from.": notices.FILE_MISMATCH,
    "Give the whole ELF file, or if you are sure, add @BIAS.": notices.SYMBOLS_MISMATCH,
    "Give the file from before `strip`, or link without -s.": notices.KERNEL_FILE_STRIPPED,
}
# It also did not store whether an engine was biased. These are its accelerators and engines that
# were.
_BIASED = {("tcg", "stop"), ("tcg", "monitor")}


def notice_from_sentence(sentence: str) -> Notice:
    """Return the notice for a warning of a file whose INFO has no `notices`."""
    for ending, code in _CODES_BY_ENDING.items():
        if sentence.endswith(ending):
            return Notice(code, sentence)
    return Notice("stored-warning", sentence)


def was_biased(accelerator: str, engine: str) -> bool:
    """Return whether the samples are biased, for a file whose INFO has no `biased`."""
    return (accelerator, engine) in _BIASED
