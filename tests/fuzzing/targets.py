"""Each target takes any bytes, and may raise nothing but GuestprofError."""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from support.guests import build

from guestprof.analysis.diff.comparing import compare
from guestprof.analysis.diff.runs import ComparedRun
from guestprof.arch import cpu_named
from guestprof.bench.model import Results
from guestprof.bench.reading import read_results
from guestprof.bench.report import assess
from guestprof.binary.cfi import CfiTable
from guestprof.binary.image import Image
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.importers.load import load_profile
from guestprof.notices import ignore
from guestprof.ops.export import export_profile
from guestprof.ops.flame import draw_profile
from guestprof.ops.report import ViewOptions, report_profile
from guestprof.output.bench import as_json as bench_json
from guestprof.output.bench.plot import report_svg
from guestprof.output.bench.text import report_text
from guestprof.output.diff.forms import comparison_as
from guestprof.output.drawing import Drawing
from guestprof.output.report_json import report_json
from guestprof.profile import format
from guestprof.vmm.qemu.cpus import qemu_cpu_named
from guestprof.vmm.qemu.registers import StubRegisters
from guestprof.vmm.qemu.stub import Stub, packet

DATA = Path(__file__).parents[1] / "data"
# Between the parts of one input.
CUT = b"\n--cut--\n"


class Target(NamedTuple):
    parse: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]

    def run(self, data):
        with suppress(GuestprofError):
            self.parse(data)


def _stub_that_says(data):
    pieces = iter(data.split(CUT))

    def receive(*_):
        if (piece := next(pieces, None)) is None:
            raise GuestGoneError
        return piece

    watchdog = SimpleNamespace(arm=len, disarm=list)
    link = SimpleNamespace(send=len, receive=receive, poll=bytes, watchdog=watchdog, address="a")
    return Stub(link)


def gdb_packets(data):
    # The description by itself too, so that an input reaches it without all that comes before.
    with suppress(GuestprofError):
        if (stub := _stub_that_says(data)).greet(0):
            stub.describe()
    if (stub := _stub_that_says(data)).greet(0):
        registers = StubRegisters(stub, qemu_cpu_named("riscv64"))
        registers.read(stub.ask(*registers.requests))
        assert len(stub.read_physical(0, 4)) <= 4
        stub.hmp("info")


def _gdb_seeds():
    names = qemu_cpu_named("riscv64").stub_registers
    xml = "".join(f'<reg name="{name}" bitsize="64"/>' for name in names)
    greeting, description = "PacketSize=1000", f"l<architecture>riscv</architecture>{xml}"
    general = ["OK", "00" * 8 * len(names)]
    replies = [greeting, "E22", "T05thread:01;", "QC01", "m01", "l", "OK", "QC01"]
    replies += [*general, description, *general]
    replies += ["52756e6e696e67", "OK", "01020304", "OK", "O41", "OK"]
    return [
        CUT.join(map(packet, replies)),
        CUT.join(map(packet, [greeting, description])),
    ]


def unwind_tables(data):
    first, _, second = data.partition(CUT)
    x86, arm = cpu_named("x86_64").instruction_set(64), cpu_named("arm").instruction_set(32)
    sections = dict.fromkeys(
        (".eh_frame", ".debug_frame", ".orc_unwind_ip", ".ARM.exidx"), (0x100000, first)
    )
    sections |= dict.fromkeys((".orc_unwind", ".ARM.extab", ".eh_frame_hdr"), (0x101000, second))
    found = [CfiTable(x86, name, sections.get) for name in (".eh_frame", ".debug_frame")]
    for table in (*found, *x86.own_tables(sections.get), *arm.own_tables(sections.get)):
        for address in range(0xFF000, 0x101000, 0x101):
            table.rule_at(address)


def _table_seeds():
    files = (build("phases.c", flags=(f"-f{no}asynchronous-unwind-tables",)) for no in ("", "no-"))
    found = (Image(each).section(name) for each in files for name in (".eh_frame", ".debug_frame"))
    return [each[1][:1500] for each in found if each] + [bytes(range(48)) + CUT + bytes(range(72))]


def _show(profile):
    json.loads(report_json(report_profile(profile, ViewOptions(with_functions=True), ignore)))
    for form in ("folded", "pprof", "speedscope"):
        export_profile(profile, form, ignore, with_idle=True)
    draw_profile(profile, Drawing(), with_idle=True)
    draw_profile(profile, Drawing(no_source=True), as_page=True, with_idle=True)


def recordings(data):
    """The checksums are made right, or nothing would get past them."""
    chunks = (format.pack_chunk(each[:4].ljust(4), each[4:]) for each in data.split(CUT))
    _show(profile := load_profile(format.HEADER + b"".join(chunks)))
    comparison_as("table", compare([ComparedRun("a", profile)], [ComparedRun("b", profile)]), None)


def _recording_seeds():
    files = (each.read_bytes() for each in sorted(DATA.glob("version-1/*.data")))
    return [CUT.join(kind + content for kind, content in format.unpack_chunks(f)) for f in files]


def importers(data):
    _show(load_profile(data))


def _importer_seeds():
    from test_importers import MAPPED, SAMPLE, TEXTS, perfcore

    return [text.encode() for text in (*TEXTS.values(), perfcore(MAPPED, SAMPLE, SAMPLE))]


def agent_lines(data):
    """A line that starts with `!` gets a right checksum."""
    from test_bench_results import line

    lines = data.decode("latin-1").split("\n")
    text = "".join(line(each[1:]) if each[:1] == "!" else f"{each}\n" for each in lines)
    side = read_results(io.BytesIO(text.encode()).read, "log").sides[-1]
    report_text(assess(Results([side])))
    report = assess(Results([side, side]))
    report_text(report)
    json.loads(bench_json.report_json(report))
    report_svg(report)


def _agent_seeds():
    from test_bench_results import LOG, MOTOR

    unchecked = "".join(f"!{each[5:-11]}\n" for each in LOG)
    return [unchecked.encode(), MOTOR.encode(), (DATA / "version-1/bench.json").read_bytes()]


TARGETS = {
    "gdb-packets": Target(gdb_packets, _gdb_seeds),
    "unwind-tables": Target(unwind_tables, _table_seeds),
    "recordings": Target(recordings, _recording_seeds),
    "importers": Target(importers, _importer_seeds),
    "agent-lines": Target(agent_lines, _agent_seeds),
}
