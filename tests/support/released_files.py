"""Makes the recordings, kernels and benchmark files that are kept for a release.

They go into the repository, so they may hold only our own guests' code, and no path of the machine
that made them. `check_files` makes sure of both.
"""

import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from elftools.elf.elffile import ELFFile

import guestprof
from support.guests import GCC, SOURCES, binutil
from support.ports import PORTS, port_guest
from support.product import run
from support.qemu import HEADLESS, QEMU, Guest

# Recordings name their kernels by absolute path, so those are built in a folder of a neutral name.
WORK = Path("/tmp/guestprof-release")

_PACKAGE = Path(guestprof.__file__).parent
_FLAGS = (
    *("-O2", "-g", "-ffreestanding", "-nostdlib", "-static", "-fno-pic", "-fno-stack-protector"),
    *("-I.", f"-ffile-prefix-map={WORK}=/src", "-ffile-prefix-map=/usr/lib/gcc=/gcc"),
)
_FILE_HEADER_SIZE = 16
_CHUNK_HEADER = struct.Struct("<4sII")


def make_files(folder):
    """Fills `folder` with the files that `released_figures.COMMANDS` read."""
    WORK.mkdir()
    before = Path.cwd()
    try:
        os.chdir(WORK)
        _build_kernels()
        _record_each_engine()
        _record_a_fix()
        _record_other_machines()
        _record_without_names()
        _trace()
        _run_benchmarks()
        kept = [*WORK.glob("*.data"), *WORK.glob("*.bench"), WORK / "cases.elf", WORK / "other.elf"]
        check_files(kept, kernels=list(WORK.glob("*.elf")))
        folder.mkdir()
        for path in kept:
            shutil.copyfile(path, folder / path.name)
    finally:
        os.chdir(before)
        shutil.rmtree(WORK)


def _build_kernels():
    shutil.copytree(SOURCES, WORK, dirs_exist_ok=True)
    shutil.copytree(_PACKAGE / "demo" / "kernel", WORK, dirs_exist_ok=True)
    shutil.copy(next(_PACKAGE.rglob("guestprof.h")), WORK)
    cases = ("cases.c", "twin.c", "stubs.S")
    _build_for_pc("cases.elf", *cases)
    _build_for_pc("other.elf", "-O1", *cases)
    _build_for_pc("demo.elf", "main.c", "regions.c")
    _build_for_pc("spans.elf", "spans.c", "second_cpu.S", "-DROUNDS=40")
    _build_for_pc("busy.elf", "spans.c", "second_cpu.S", "-DROUNDS=100000000")
    _build_for_port("aarch64.elf", "aarch64", "phases.c", "-DUSER=0")
    _build_for_port("riscv64.elf", "riscv64-flat", "user.c", "-DUSER=1")
    binutil("objcopy", "--strip-all", "cases.elf", "stripped.elf")
    # Without code or a build ID, only its calls can show that this file is the wrong one.
    _build_for_pc("anonymous.elf", "-O1", "-Wl,--build-id=none", *cases)
    binutil("objcopy", "--only-keep-debug", "anonymous.elf", "other.debug")


def _build_for_pc(name, *inputs):
    flags = ("-fno-pie", "-mno-red-zone", "-mgeneral-regs-only", "-T", "link.ld", "boot.S")
    subprocess.run([*GCC, *_FLAGS, *flags, *inputs, "-o", name], check=True, timeout=200)


def _build_for_port(name, port_name, *inputs):
    port = PORTS[port_name]
    script = Path("ports/link.ld").read_text().replace("BASE;", f"{port.base:#x};")
    Path("port.ld").write_text(script)
    command = [sys.executable, "-m", "ziglang", "cc", *port.flags, *_FLAGS, "-T", "port.ld"]
    subprocess.run([*command, f"ports/{port.boot}", *inputs, "-o", name], check=True, timeout=200)


def _attach(guest, name, *flags):
    run("record", "--qmp", guest.qmp, "-d", 0.5, "-o", name, *flags)


def _qemu(kernel, options):
    return ("--", QEMU, *HEADLESS, "-serial", "stdio", "-kernel", kernel, "-append", options)


def _record_each_engine():
    with Guest("-kernel", WORK / "cases.elf", "-append", "described-stub twins") as guest:
        for engine in ("direct", "stop", "monitor"):
            _attach(guest, f"{engine}.data", "--engine", engine, "-d", 1)
        _attach(guest, "no-stacks.data", "--no-stacks")
    with Guest("-kernel", WORK / "cases.elf", "-append", "ticks", ready="ticking") as guest:
        _attach(guest, "idle.data")


def _record_a_fix():
    flags = ("--start-on", "running", "--stop-on", "done")
    flags += ("--counter", "symbol:faults_served", "--counter", "host:memory.available")
    for side, regions in (("before", "list"), ("after", "tree")):
        for number in (1, 2):
            command = _qemu("demo.elf", f"rounds=30000 regions={regions}")
            run("record", *flags, "-o", f"{side}-{number}.data", *command)


def _record_other_machines():
    with Guest("-kernel", WORK / "busy.elf", "-append", "smp", "-smp", 2) as guest:
        run("stats", "run", "symbol:spent:1", "--qmp", guest.qmp, "--", "sleep", 0.5)
        _attach(guest, "two-vcpus.data")
    with port_guest("aarch64", WORK / "aarch64.elf") as guest:
        _attach(guest, "aarch64.data", "-d", 0.2)
    port = PORTS["riscv64-flat"]
    arguments = (*port.machine, "-kernel", WORK / "riscv64.elf")
    with Guest(*arguments, ready=None, program=f"qemu-system-{port.qemu}") as guest:
        run("stats", "run", "vm:cpu_time", "--qmp", guest.qmp, "--", "sleep", 0.5)
        _attach(guest, "user-mode.data")


def _record_without_names():
    """Makes one recording for each stored warning that asks for the kernel's file."""
    options = "described-stub twins"
    shutil.copy("cases.elf", "gone.elf")
    with Guest("-kernel", WORK / "gone.elf", "-append", options) as guest:
        os.remove("gone.elf")
        _attach(guest, "no-file.data")
        _attach(guest, "wrong-debug-file.data", "-e", "other.debug")
    with Guest("-kernel", WORK / "stripped.elf", "-append", options) as guest:
        _attach(guest, "stripped.data")
    # The marker that never comes adds a warning which no file can mend.
    flags = ("--start-on", "running", "--stop-on", "never", "-d", 0.5, "-e", "other.elf")
    run("record", *flags, "-o", "wrong-file.data", *_qemu("cases.elf", options))


def _trace():
    run("trace", "--stop-on", "spans: done", "-o", "trace.data", *_qemu("spans.elf", "threads"))


def _run_benchmarks():
    brief = ("--runs", 3, "--warmup", 0, "--scale", 0.01)
    for name in ("suite-1.bench", "suite-2.bench"):
        run("bench", "suite", *brief, "--counter", "host:page_faults", "-o", name)
    run("bench", "fs", "cold", *brief, "--dir", ".", "-o", "fs.bench")
    run("bench", "cross", *brief, "--iters", 20, "-o", "cross.bench")
    run("bench", "net", *brief, "--flow-bytes", 8192, "--flow-count", 20, "-o", "flow.bench")
    run("bench", "net", *brief, "-t", 0.02, "-o", "net.bench")
    run("bench", "probe", "udp-rebind", 20, "-o", "probe.bench")
    run("bench", "time", "--runs", 3, "-o", "time.bench", "--", "sleep", 0.01)
    run("bench", "suite", "syscall", *brief, "--vs", "host", "-o", "two-sides.bench")
    # With one CPU, the rows that need two are skipped.
    one_cpu = {min(os.sched_getaffinity(0))}
    pin = {"preexec_fn": lambda: os.sched_setaffinity(0, one_cpu)}
    run("bench", "wake", *brief, "-o", "wake.bench", **pin)


def chunks_of(recording):
    """Yields the kind and the decompressed payload of each chunk, by docs/recording-format.md."""
    data, at = recording.read_bytes(), _FILE_HEADER_SIZE
    while at < len(data):
        kind, length, _ = _CHUNK_HEADER.unpack_from(data, at)
        at += _CHUNK_HEADER.size
        yield kind, zlib.decompress(data[at : at + length])
        at += length


def check_files(paths, kernels):
    """Fails if a file names this machine's folders, or holds code that is in none of `kernels`."""
    folders = (Path.home(), _PACKAGE.parent, SOURCES.parent, Path(sys.prefix))
    private = [os.fsencode(folder) + b"/" for folder in folders]
    private.append(os.fsencode(tempfile.gettempdir()) + b"/")
    segments = [segment for kernel in kernels for segment in _loaded_segments(kernel)]
    for path in paths:
        chunks = list(chunks_of(path)) if path.suffix == ".data" else [(b"", path.read_bytes())]
        for kind, payload in chunks:
            rest = payload.replace(os.fsencode(WORK), b"")
            assert not any(folder in rest for folder in private), f"{path} names this machine"
            for address, text in json.loads(payload).get("code", ()) if kind == b"DEFS" else ():
                assert _is_ours(int(address, 16), bytes.fromhex(text), segments), (path, address)


def _loaded_segments(kernel):
    with open(kernel, "rb") as file:
        return [(each["p_vaddr"], each.data()) for each in ELFFile(file).iter_segments("PT_LOAD")]


def _is_ours(address, code, segments):
    """Whether the bytes are those of a segment at that address, as far as the segment goes."""
    for start, content in segments:
        expected = content[address - start :][: len(code)] if address >= start else b""
        if expected and code.startswith(expected):
            return True
    return False
