"""Compiles the demo kernel with whichever compiler this machine has, and gives QEMU's command."""

import importlib.util
import logging
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from guestprof.errors import GuestprofError
from guestprof.files import built_file, replace_file

_logger = logging.getLogger(__name__)

SOURCE = Path(__file__).with_name("kernel")
# The kernel of `demo --waiting`. It has the boot code of the other.
WAITING_SOURCE = Path(__file__).with_name("waiting")
QEMU = "qemu-system-x86_64"
# What the kernel prints on its console when it begins its work, and when it has finished.
READY, DONE = "demo kernel: running", "demo kernel: done"

_FLAGS = (
    *("-O2", "-g", "-Wall", "-ffreestanding", "-nostdlib", "-static", "-fno-pic", "-fno-pie"),
    *("-fno-stack-protector", "-mno-red-zone", "-mgeneral-regs-only", f"-I{SOURCE}"),
    # zig does not take that to rule these out, and the boot code leaves them switched off.
    *("-mno-sse", "-mno-sse2", "-mno-mmx"),
)
_COMPILE_TIMEOUT_S = 300


def find_compiler() -> list[str]:
    """Return the command of a C compiler for bare x86-64. Raises if there is none."""
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-freestanding-none"]
    is_native = sys.platform == "linux" and platform.machine() == "x86_64"
    for name in ("x86_64-linux-gnu-gcc", "x86_64-elf-gcc", *(["cc"] if is_native else [])):
        if shutil.which(name):
            return [name, "-no-pie"]
    if shutil.which("clang") and shutil.which("ld.lld"):
        return ["clang", "--target=x86_64-none-elf", "-fuse-ld=lld"]
    raise GuestprofError(
        "There is no C compiler for x86-64 here.",
        "Run `pip install ziglang` in guestprof's environment, or install gcc.",
    )


def compile_kernel(
    sources: Sequence[Path],
    output: Path,
    flags: Sequence[str] = (),
    script: Path = SOURCE / "link.ld",
    compiler: Sequence[str] = (),
) -> None:
    """Compile and link a kernel from `sources`, which define kernel_main, and the boot code."""
    inputs = map(str, [SOURCE / "boot.S", *sources])
    command = [*(compiler or find_compiler()), *_FLAGS, *flags, "-T", str(script), *inputs]
    result = subprocess.run(
        [*command, "-o", str(output)],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_COMPILE_TIMEOUT_S,
    )
    if result.returncode:
        lines = result.stderr.splitlines() or ["no message"]
        complaint = next((line for line in lines if "error" in line), lines[0])
        raise GuestprofError(
            f"The kernel did not compile: {complaint}",
            "Run `pip install ziglang` for a compiler that is known to work.",
        )


def demo_kernel(source: Path = SOURCE) -> Path:
    """Return the path of a demo kernel in the cache, compiling it first if it is not there."""
    compiler = find_compiler()
    inputs = sorted({*SOURCE.iterdir(), *source.iterdir()})
    kernel = built_file("demo", f"demo-{source.name}", (compiler, _FLAGS), inputs)
    if kernel.exists():
        _logger.debug("The demo kernel is in the cache, at %s.", kernel)
        return kernel
    _logger.debug("Compiling the demo kernel with `%s`, into %s.", shlex.join(compiler), kernel)
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "kernel")
        compile_kernel(sorted(source.glob("*.c")), built, compiler=compiler)
        replace_file(kernel, built.read_bytes())
    return kernel


def qemu_command(kernel: Path, tree: bool, rounds: int | None = None) -> list[str]:
    """Return the command that runs the demo kernel in QEMU.

    With `tree` the kernel uses its fast look-up, and otherwise the slow one. It stops after
    `rounds` rounds of work, or without `rounds` works for ever.
    """
    if not shutil.which(QEMU):
        raise GuestprofError(
            f"{QEMU} is not installed.",
            "On Debian and Ubuntu it is in the package qemu-system-x86.",
        )
    options = f"regions={'tree' if tree else 'list'}" + (f" rounds={rounds}" if rounds else "")
    return [
        *(QEMU, "-kernel", str(kernel), "-append", options),
        *("-accel", "tcg", "-display", "none", "-serial", "stdio", "-nic", "none", "-no-reboot"),
    ]
