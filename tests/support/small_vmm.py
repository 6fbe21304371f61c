"""The VMM of guests/vmm.c, for tests that are `on_kvm`."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

from support.guests import SOURCES, UNWIND_FLAGS, build, build_folder
from support.qemu import wait_until

# The offset of `kvm_valid_regs` in `struct kvm_run`.
_VALID = 288


@cache
def vmm_program():
    program = build_folder() / "small-vmm"
    command = ["gcc", "-O1", "-Wall", "-pthread", SOURCES / "vmm.c", "-o", program]
    subprocess.run(command, check=True, timeout=300)
    return program


def exits_kernel():
    return build("exits.c", "second_cpu.S", flags=UNWIND_FLAGS["eh-frame"])


def vmm_command(*words, kernel=None):
    return [str(vmm_program()), "--kernel", str(kernel or exits_kernel()), *words]


def shared_words(pid):
    """Return `kvm_valid_regs` of each vCPU of any VMM, as that sees it."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    starts = [int(each, 16) for each in re.findall(r"(?m)^(\w+)-.* 00000000 .*kvm-vcpu:\d+$", maps)]
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return [os.pread(memory.fileno(), 1, start + _VALID)[0] for start in starts]


class SmallVmm:
    """It runs for the length of a `with`, from when its guest has said that it is running."""

    def __init__(self, *words, kernel=None):
        self._console = Path("console").absolute()
        with self._console.open("w") as console:
            command = vmm_command(*words, kernel=kernel)
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=console)
        self.pid = self.process.pid
        try:
            self.wait_for("running")
        except BaseException:
            self.__exit__()
            raise

    def count(self, text):
        """Return how often the console has shown some text."""
        return self._console.read_text().count(text)

    def wait_for(self, text):
        def has_shown():
            assert self.process.poll() is None
            return self.count(text)

        wait_until(has_shown, f"{text!r} on the console")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait(timeout=30)
