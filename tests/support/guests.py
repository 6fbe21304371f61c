"""Building the test guests, and reading what a profile says about them."""

import atexit
import shutil
import subprocess
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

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


def physical_stacks(profile):
    """Counts of busy samples by (functions from the root, is whole), without inlined frames."""
    counts = Counter()
    for stack, weight in zip(profile.stacks, profile.weights(), strict=True):
        names = (profile.locations[each].frames[-1].function for each in reversed(stack.locations))
        counts[tuple(names), stack.ending is Ending.WHOLE] += weight
    return +counts
