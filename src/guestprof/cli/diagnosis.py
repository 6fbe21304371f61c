"""The findings of `doctor`, a line each."""

import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from guestprof.arch import CPUS
from guestprof.binary.image import Image, is_elf
from guestprof.capture.choose import ENGINES
from guestprof.cli import terminal
from guestprof.demo.build import find_compiler
from guestprof.errors import GuestprofError
from guestprof.guest.target import Target
from guestprof.host.process import tracing_obstacle
from guestprof.locate.given import GivenFile
from guestprof.ops.checkup import check_guest
from guestprof.output.text import printable
from guestprof.vmm.console import Console
from guestprof.vmm.qemu.launch import Launch
from guestprof.vmm.qemu.vm import Vm

_STYLES = {"ok": "32", "note": terminal.YELLOW, "fail": terminal.RED}
_TABLES = (".orc_unwind", ".eh_frame", ".debug_frame")


class Diagnosis:
    def __init__(self) -> None:
        self.has_failed = False

    def _say(self, verdict: str, text: object) -> None:
        self.has_failed |= verdict == "fail"
        terminal.result(
            f"{terminal.styled(f'{verdict:<4}', _STYLES[verdict], 1)}  {printable(str(text))}\n"
        )

    def check_host(self, needs_qemu: bool) -> None:
        self._say(
            "ok", f"Host: {platform.system()} on {platform.machine()}, {psutil.cpu_count()} cores."
        )
        versions = {name: _version_of(name) for name in dict.fromkeys(cpu.program for cpu in CPUS)}
        for name, version in versions.items():
            if version:
                self._say("ok", f"{name}: {version}.")
        if not any(versions.values()):
            self._say(
                "fail" if needs_qemu else "note", "No qemu-system-* is on PATH. Install QEMU."
            )
        if obstacle := tracing_obstacle():
            self._say("note", obstacle)
        else:
            self._say("ok", "Tracing is allowed, which engine direct needs.")
        try:
            compiler = find_compiler()
            name = "zig" if compiler[0] == sys.executable else compiler[0]
            self._say("ok", f"The demo kernel can be compiled with {name}.")
        except GuestprofError as error:
            self._say("note", f"Only for `demo`: {error}")

    def check_file(self, path: Path, bias: int | None = None) -> GivenFile | None:
        try:
            image = Image(path)
        except GuestprofError as error:
            self._say("fail", error)
            return None
        self._say("ok", f"{path.name} has {len(image.symbols):,} code symbols.")
        if not image.has_lines:
            self._say("note", f"{path.name} has no lines or inlined frames. Build it with -g.")
        if tables := [name for name in _TABLES if image.section(name)]:
            self._say("ok", f"{path.name} has unwind tables: {', '.join(tables)}.")
        else:
            self._say(
                "note", f"{path.name} has no unwind tables, so its instructions are read instead."
            )
        return GivenFile(image, bias)

    def check_command(self, command: Sequence[str], files: list[GivenFile]) -> None:
        console = Console(None, will_type=False, is_quiet=True)
        try:
            launch = Launch(command, False, console.stdin, console.stdout)
            try:
                if target := launch.wait_for_target(lambda: False):
                    launch.start_guest(lambda: False)
                    self.check_target(target, files)
            finally:
                launch.end()
        finally:
            console.close(qemu_lives_on=False)

    def check_target(self, target: Target, files: list[GivenFile]) -> None:
        with Vm(target) as vm:
            version, is_running = ".".join(map(str, vm.version)), vm.is_running()
            about = f"QEMU {version}, {vm.cpu.name}, {vm.accelerator}, {len(vm.threads)} vCPU(s)"
            self._say("ok", f"Guest: {about}.")
            if not is_running:
                self._say("note", "The guest is paused, and is left so.")
            kernel = vm.local.arguments.kernel if vm.local else None
            if not files and kernel and is_elf(kernel) and (given := self.check_file(kernel)):
                files = [given]
            checkup = check_guest(vm, files)
        for name, obstacle in checkup.obstacles.items():
            if obstacle:
                self._say(
                    "note",
                    f"Engine {name} cannot be used: {obstacle.cause} {obstacle.remedy}".strip(),
                )
            else:
                self._say("ok", f"Engine {name} works: {ENGINES[name].summary}.")
        for placement in checkup.placements or ():
            self._say("ok", f"{placement.image.path.name} is at bias {placement.bias:#x}.")
        for warning in checkup.warnings:
            self._say("fail", warning)
        if not files:
            self._say(
                "note", "Functions would have no names. Give the kernel's ELF file with --elf."
            )
        if best := next(
            (name for name, obstacle in checkup.obstacles.items() if not obstacle), None
        ):
            self._say("ok", f"`record` would use engine {best}.")
        else:
            self._say("fail", "No engine can sample this guest.")


def _version_of(program: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        if shutil.which(program):
            answer = subprocess.run(
                [program, "--version"], capture_output=True, text=True, timeout=10
            )
            return answer.stdout.partition("\n")[0].removeprefix("QEMU emulator ")
    return None
