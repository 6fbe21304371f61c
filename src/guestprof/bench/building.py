"""Compiles the agent, keeps its builds in the cache, and writes out its source for a port."""

import importlib.util
import io
import logging
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from guestprof.errors import GuestprofError
from guestprof.files import built_file, cannot_write, replace_file

_logger = logging.getLogger(__name__)

SOURCE = Path(__file__).with_name("agent")
# Every build of the agent holds these bytes, in its usage message.
MARK = b"Usage: guestprof-agent"

_FLAGS = ("-std=c99", "-Wall", "-Wextra", "-pthread")
_MUSL = ("-static", '-DAGENT_LIBRARY="musl"')
_TIMEOUT_S = 600
# Zig's name for a CPU, by its name in `uname -m`, where the two differ.
_CPUS = {"i386": "x86", "i586": "x86", "i686": "x86", "amd64": "x86_64", "arm64": "aarch64"}
_GET_ZIG = "Run `pip install ziglang` in guestprof's environment, or give --cc."


class Compiled(NamedTuple):
    """A build of the agent."""

    program: bytes
    # What the compiler wrote to standard error.
    warnings: str


def sources() -> list[Path]:
    """Return the agent's C files and headers."""
    return sorted(each for each in SOURCE.iterdir() if each.suffix in (".c", ".h"))


def target_for(system: str, machine: str) -> str | None:
    """Return the target triple for a system and a CPU, as `uname -sm` names them.

    None stands for this machine with its own compiler, where that is not Linux. Raises for any
    other system that is not Linux.
    """
    if system != "Linux":
        if (system, machine) == (platform.system(), platform.machine()):
            return None
        raise GuestprofError(
            f"The guest is {system} on {machine}, and an agent is built by itself only for Linux.",
            "Build one with `guestprof bench agent --cc COMPILER`, put it in the guest, and give "
            "--agent PATH.",
        )
    if machine.startswith("armv"):
        return "arm-linux-musleabi"
    return f"{_CPUS.get(machine, machine)}-linux-musl"


def compiler_for(target: str | None) -> list[str]:
    """Return the command of the best installed compiler for a target, or for None this machine."""
    is_musl = target is not None and "musl" in target
    system = target or "this machine"
    # This comes before zig, which would first spend minutes on building the C library.
    if is_musl and shutil.which(f"{target}-gcc"):
        _logger.debug("The compiler for %s is %s-gcc, which is installed.", system, target)
        return [f"{target}-gcc", "-g", *_MUSL]
    if importlib.util.find_spec("ziglang"):
        _logger.debug("The compiler for %s is zig, from the package ziglang.", system)
        zig = [sys.executable, "-m", "ziglang", "cc", "-g"]
        if target:
            zig += ["-target", target]
        return [*zig, *_MUSL] if is_musl else zig
    cpu = target and target.partition("-")[0]
    is_native = not target or (sys.platform == "linux" and cpu == platform.machine())
    for name in ["cc", "gcc", "clang"] if is_native else [f"{cpu}-linux-gnu-gcc"]:
        if shutil.which(name):
            _logger.debug("The compiler for %s is %s, as ziglang is not installed.", system, name)
            return [name, "-static"] if sys.platform == "linux" else [name]
    raise GuestprofError(f"There is no C compiler for {system} here.", _GET_ZIG)


def compile_agent(compiler: Sequence[str]) -> Compiled:
    """Compile the agent with a compiler's command. It gets -O2 unless it has a level of its own."""
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "agent")
        files = [str(source) for source in sources() if source.suffix == ".c"]
        level = [] if any(word.startswith("-O") for word in compiler) else ["-O2"]
        flags = [*compiler, *level, *_FLAGS]
        _logger.debug("Compiling the agent with `%s`.", shlex.join(flags))
        command = [*flags, *files, "-o", str(made)]
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GuestprofError(f"Cannot run {compiler[0]}: {error}.", _GET_ZIG) from error
        if result.returncode or not made.exists():
            lines = result.stderr.splitlines() or ["no message"]
            complaint = next((line for line in lines if "error" in line), lines[0])
            raise GuestprofError(
                f"The agent did not compile: {complaint}",
                "`guestprof bench agent --source DIR` writes its source out for a port.",
            )
        return Compiled(made.read_bytes(), result.stderr)


def cached_agent(target: str | None, on_build: Callable[[], None]) -> Path:
    """Return the path of the agent for a target, which is alone in its folder of the cache.

    If it is not there yet, `on_build` is called and then it is built.
    """
    compiler = compiler_for(target)
    agent = built_file("agents", "guestprof-agent", (compiler, _FLAGS), sources())
    if agent.exists():
        _logger.debug("The agent is in the cache, at %s.", agent)
    else:
        _logger.debug("The cache has no agent from this compiler and source; it will be %s.", agent)
        on_build()
        replace_file(agent, compile_agent(compiler).program, is_program=True)
    return agent


def strip_program(program: bytes) -> bytes:
    """Return an ELF program without its section table and all that follows its loaded segments.

    That drops its symbols and debug information, which a console would take long to carry.
    """
    elf = ELFFile(io.BytesIO(program))
    end = max(each["p_offset"] + each["p_filesz"] for each in elf.iter_segments())
    header = elf.header.copy()
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0
    start: bytes = elf.structs.Elf_Ehdr.build(header)
    return start + program[len(start) : end]


def write_source(folder: Path) -> None:
    """Copy the agent's source into a folder.

    Raises before writing anything if a file there differs, because it may be someone's port.
    """
    try:
        for source in sources():
            copy = folder / source.name
            if copy.exists() and copy.read_bytes() != source.read_bytes():
                raise GuestprofError(f"{copy} exists and differs.", "Name another folder.")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error
    for source in sources():
        replace_file(folder / source.name, source.read_bytes())
