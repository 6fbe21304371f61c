"""Saved moments of our own guests, and playing them back through the recorder with no QEMU.

Each file in tests/data/moments is what `MomentSaver` wrote, with the guest's kernel added as the
member `kernel`. It holds only that kernel's own memory, and so none of the firmware. To save them
again, as after a change to a guest's call graph:

    PYTHONPATH=tests .venv/bin/python -m support.replay [NAME...]
"""

import io
import random
import sys
import time
import zipfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from guestprof.capture.in_process import InProcessSampler
from guestprof.capture.sampler import SamplingRequest
from guestprof.files import GivenPath
from guestprof.guest.address import Address
from guestprof.guest.saved import MomentSaver
from guestprof.guest.target import Target
from guestprof.machine import PAGE
from guestprof.profile.memory_sink import MemoryRecording
from guestprof.record.observer import Observer
from guestprof.record.plan import SessionPlan
from guestprof.record.recorder import NamingFiles
from guestprof.record.sampling import sample_guest
from guestprof.vmm.opening import open_guest
from support.guests import UNWIND_FLAGS, build
from support.ports import CPUS, port_guest, port_kernel
from support.product import cases_guest, cases_kernel
from support.qemu import Guest

FOLDER = Path(__file__).parents[1] / "data" / "moments"
# The bias at which the case "far" runs its code.
FAR_BIAS = 0x2000200000

_ROOT = Path(__file__).parents[2]
_NO_PATHS = (
    f"-ffile-prefix-map={_ROOT}=/src",
    f"-ffile-prefix-map={sys.prefix}=/src/.venv",
    "-fdebug-compilation-dir=/src",
)


class Recipe(NamedTuple):
    """How to build and start a guest, and which of its moments to keep."""

    build: Callable
    start: Callable
    moments: int
    # Only a moment in this function is kept. With None, only one whose PC is new.
    function: str | None = None
    bias: int = 0


def _phases_on(port):
    kernel = partial(port_kernel, port, flags=_NO_PATHS)
    return Recipe(kernel, partial(port_guest, port), moments=24)


def _case(word, function, bias=0):
    kernel = partial(cases_kernel, "eh-frame", *_NO_PATHS)
    return Recipe(kernel, lambda file: cases_guest(word, kernel=file), 8, function, bias)


RECIPES = {
    "phases-x86_64": Recipe(
        partial(build, "phases.c", flags=(*UNWIND_FLAGS["eh-frame"], *_NO_PATHS)),
        partial(Guest, "-kernel"),
        moments=24,
    ),
    **{f"phases-{port}": _phases_on(port) for port in CPUS},
    "deep": _case("deep", "spin"),
    "own-stack": _case("own-stack", "spin"),
    "far": _case("far", "spin", FAR_BIAS),
}


def function_at(kernel, address):
    """Return the function that holds a link address, as pyelftools reads the symbol table."""
    file = ELFFile(io.BytesIO(Path(kernel).read_bytes()))
    thumb_bit = int(file["e_machine"] == "EM_ARM")
    for symbol in file.get_section_by_name(".symtab").iter_symbols():
        start = symbol["st_value"] & ~thumb_bit
        if symbol["st_info"]["type"] == "STT_FUNC" and 0 <= address - start < symbol["st_size"]:
            return symbol.name
    return None


def _own_memory(kernel):
    """Return the physical addresses of the pages that a kernel is loaded into."""
    segments = ELFFile(io.BytesIO(kernel.read_bytes())).iter_segments("PT_LOAD")
    spans = [(each["p_paddr"], each["p_paddr"] + each["p_memsz"]) for each in segments]
    return range(min(spans)[0] & -PAGE, (max(end for _, end in spans) + PAGE - 1) & -PAGE)


def save(name, path):
    """Run the guest of a recipe in QEMU, and save its moments and its kernel."""
    recipe, seen = RECIPES[name], []
    kernel = recipe.build()
    deadline = time.monotonic() + 200
    with (
        recipe.start(kernel) as running,
        closing(open_guest(Target(qmp=Address(str(running.qmp))))) as guest,
    ):
        saver = MomentSaver(guest, [_own_memory(kernel)])
        while len(seen) < recipe.moments:
            assert time.monotonic() < deadline, f"only {len(seen)} moments of {name} were found"
            time.sleep(random.uniform(0, 0.002))
            running.monitor.execute("stop")
            pc = guest.states()[0].pc
            if recipe.function:
                is_wanted = function_at(kernel, pc - recipe.bias) == recipe.function
            else:
                is_wanted = pc not in seen
            if is_wanted:
                saver.add(time_ns=len(seen) * 10_000_000)
                seen.append(pc)
            running.monitor.execute("cont")
        saver.write(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_LZMA) as archive:
        archive.writestr("kernel", kernel.read_bytes())


def kernel_of(moments, destination="kernel"):
    """Unpack the kernel of a file of moments, and return its path."""
    with zipfile.ZipFile(moments) as archive:
        Path(destination).write_bytes(archive.read("kernel"))
    return Path(destination)


def replay(moments, kernel, *, source=None, sink=None):
    """Record saved moments as if they were a live guest. Without a sink, return the profile."""
    recording = MemoryRecording()
    sample_guest(
        SessionPlan(target=Target(saved=moments)),
        source or InProcessSampler(SamplingRequest()),
        sink or recording,
        NamingFiles(elves=[GivenPath(kernel)]),
        Observer(),
    )
    return None if sink else recording.profile()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for each in sys.argv[1:] or RECIPES:
        save(each, FOLDER / f"{each}.zip")
