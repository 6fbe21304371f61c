"""Building the test guests, and reading what a profile says about them."""

import atexit
import shutil
import subprocess
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from guestprof.demo.build import compile_kernel
from guestprof.profile.model import Ending

SOURCES = Path(__file__).parents[1] / "guests"

_NO_TABLES = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
_NO_FRAME_POINTERS = ("-fomit-frame-pointer",)

# Each leaves the unwinder one thing to go by. Debug information would bring .debug_frame with it.
UNWIND_FLAGS = {
    "frame-pointers": ("-fno-omit-frame-pointer", "-momit-leaf-frame-pointer", *_NO_TABLES, "-g0"),
    "eh-frame": (*_NO_FRAME_POINTERS, "-fasynchronous-unwind-tables"),
    "debug-frame": (*_NO_FRAME_POINTERS, *_NO_TABLES),
    "nothing": (*_NO_FRAME_POINTERS, *_NO_TABLES, "-g0"),
}
GCC = ("x86_64-linux-gnu-gcc", "-no-pie", "-fcf-protection=none")


@cache
def build_folder():
    folder = Path(tempfile.mkdtemp(prefix="guests-"))
    atexit.register(shutil.rmtree, folder)
    return folder


@cache
def build(*sources, flags=(), script=None, compiler=()):
    output = Path(tempfile.mkdtemp(dir=build_folder())) / Path(sources[0]).stem
    options = {"script": SOURCES / script} if script else {}
    kept = [flag for flag in flags if flag != "-g0"]  # zig would strip the symbols too.
    compile_kernel([SOURCES / name for name in sources], output, kept, compiler=compiler, **options)
    if "-g0" in flags:
        binutil("objcopy", "--strip-debug", output)
    return output


def binutil(name, *arguments, text=None):
    command = [f"x86_64-linux-gnu-{name}", *map(str, arguments)]
    return subprocess.check_output(command, input=text, text=True, timeout=120)


def address_of(kernel, name):
    with open(kernel, "rb") as file:
        return ELFFile(file).get_section_by_name(".symtab").get_symbol_by_name(name)[0]["st_value"]


def _physical_stack(profile, stack):
    names = (profile.locations[each].frames[-1].function for each in reversed(stack.locations))
    return tuple(names), stack.ending is Ending.WHOLE


def physical_stacks(profile):
    """Counts of busy samples by (functions from the root, is whole), without inlined frames."""
    counts = Counter()
    for stack, weight in zip(profile.stacks, profile.weights(), strict=True):
        counts[_physical_stack(profile, stack)] += weight
    return +counts


def stacks_in_order(profile):
    """Return (functions from the root, is whole) for each busy sample, in the order of time."""
    stacks = [_physical_stack(profile, stack) for stack in profile.stacks]
    return [stacks[each] for each in profile.samples.stack[profile.samples.idle == 0]]


def without_repeats(profile):
    """Return the profile of one vCPU without the samples that are the same as the one before.

    A vCPU that gets no time on a busy host gives one sample many times, so one rare moment could
    make up any share. What is left are as good as independent draws. A guest that is running
    repeats only its commonest stacks, so this never makes a rare fault rarer.
    """
    is_new = np.diff(profile.samples.stack, prepend=-1) != 0
    return replace(profile, samples=profile.samples.where(is_new))


def has_leaves(*names, least=1):
    """Return a condition for `until`: each function has that many samples of its own."""

    def condition(profile):
        counts = Counter()
        for stack, weight in zip(profile.stacks, profile.weights(with_idle=True), strict=True):
            counts[profile.locations[stack.locations[0]].frames[0].function] += weight
        return all(counts[name] >= least for name in names)

    return condition
