"""Compiling the agent, and writing its source out."""

import importlib.util
import io
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile

from guestprof.errors import GuestprofError
from guestprof.files import built_file, cannot_write, replace_file

SOURCE = Path(__file__).with_name("agent")
# Every agent has this, in its usage.
MARK = b"Usage: guestprof-agent"

_FLAGS = ("-std=c99", "-Wall", "-Wextra", "-pthread")
_MUSL = ("-static", '-DAGENT_LIBRARY="musl"')
_TIMEOUT_S = 600
# What `uname -m` says, where zig has another word for it.
_CPUS = {"i386": "x86", "i586": "x86", "i686": "x86", "amd64": "x86_64", "arm64": "aarch64"}
_GET_ZIG = "Run `pip install ziglang` in guestprof's environment, or give --cc."


def sources() -> list[Path]:
    return sorted(each for each in SOURCE.iterdir() if each.suffix in (".c", ".h"))


def target_for(system: str, machine: str) -> str | None:
    """From the words of `uname -sm`. None is this machine, by its own compiler."""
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
    is_musl = target and "musl" in target
    # zig would first spend minutes on building the C library.
    if is_musl and shutil.which(f"{target}-gcc"):
        return [f"{target}-gcc", "-g", *_MUSL]
    if importlib.util.find_spec("ziglang"):
        zig = [sys.executable, "-m", "ziglang", "cc", "-g"]
        if target and is_musl:
            return [*zig, "-target", target, *_MUSL]
        return [*zig, *(("-target", target) if target else ())]
    cpu = target and target.partition("-")[0]
    is_native = not target or (sys.platform == "linux" and cpu == platform.machine())
    for name in ["cc", "gcc", "clang"] if is_native else [f"{cpu}-linux-gnu-gcc"]:
        if shutil.which(name):
            return [name, *["-static"] * (sys.platform == "linux")]
    raise GuestprofError(f"There is no C compiler for {target or 'this machine'} here.", _GET_ZIG)


def compile_agent(compiler: Sequence[str]) -> tuple[bytes, str]:
    """The program, and what the compiler said."""
    with tempfile.TemporaryDirectory() as folder:
        made, files = Path(folder, "agent"), (str(f) for f in sources() if f.suffix == ".c")
        level = [] if any(word.startswith("-O") for word in compiler) else ["-O2"]
        command = [*compiler, *level, *_FLAGS, *files, "-o", str(made)]
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GuestprofError(f"Cannot run {compiler[0]}: {error}.", _GET_ZIG) from error
        if result.returncode or not made.exists():
            lines = result.stderr.splitlines() or ["no message"]
            raise GuestprofError(
                f"The agent did not compile: {next((t for t in lines if 'error' in t), lines[0])}",
                "`guestprof bench agent --source DIR` writes its source out for a port.",
            )
        return made.read_bytes(), result.stderr


def cached_agent(target: str | None, on_build: Callable[[], None]) -> Path:
    """It is alone in its folder."""
    compiler = compiler_for(target)
    agent = built_file("agents", "guestprof-agent", (compiler, _FLAGS), sources())
    if not agent.exists():
        on_build()
        replace_file(agent, compile_agent(compiler)[0], is_program=True)
    return agent


def loaded_part(program: bytes) -> bytes:
    """Without its symbols and debug information, which a console would take long to carry."""
    elf = ELFFile(io.BytesIO(program))
    end = max(each["p_offset"] + each["p_filesz"] for each in elf.iter_segments())
    header = elf.header.copy()
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0
    start: bytes = elf.structs.Elf_Ehdr.build(header)
    return start + program[len(start) : end]


def write_source(folder: Path) -> None:
    """A file that differs may be someone's port, so then nothing is written."""
    try:
        for source in sources():
            if (copy := folder / source.name).exists() and copy.read_bytes() != source.read_bytes():
                raise GuestprofError(f"{copy} exists and differs.", "Name another folder.")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error
    for source in sources():
        replace_file(folder / source.name, source.read_bytes())
