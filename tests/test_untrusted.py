"""What a guest, a peer or a file holds is not to be trusted."""

import os
import random
import re
import stat
import struct
from contextlib import closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from fuzzing.targets import DATA, TARGETS
from support.guests import build
from support.ports import CPUS, port_kernel
from support.product import qemu_command, record, recording
from support.qemu import Guest, wait_until

import guestprof
from guestprof.binary.image import Image
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.privilege import PrivilegeChecker
from guestprof.capture.stack_copier import StackCopier
from guestprof.capture.surveyor import Surveyor
from guestprof.guest.memory import GuestMemory, Region
from guestprof.locate.catalog import Catalog
from guestprof.locate.given import GivenFile
from guestprof.machine import Snapshot
from guestprof.profile.model import Circumstances
from guestprof.profile.writer import RecordingWriter
from guestprof.record.collector import Collector
from guestprof.record.feedback import PolicyFeedback
from guestprof.vmm.qemu.cpus import qemu_cpu_named

RAM = 1 << 18
# Where the guest's RAM lies in the process that we read.
SHIFT = 0x7F00_0000_0000


@pytest.mark.parametrize("name", TARGETS)
def test_what_fuzzing_found_stays_mended(name):
    target = TARGETS[name]
    target.parse(target.seeds()[0])  # It is whole, so nothing may be raised.
    for path in sorted(DATA.glob(f"finds/{name}/*")):
        target.run(path.read_bytes())


@pytest.mark.parametrize("name", ["x86_64", *CPUS])
def test_random_registers_stacks_and_page_tables_reach_nothing_but_ram(name):
    in_qemu, chance = qemu_cpu_named(name), random.Random(name)
    cpu = in_qemu.arch
    image = Image(build("phases.c") if name == "x86_64" else port_kernel(name))
    text = image.code[0]

    def word(size=8):
        likely = [0, chance.randrange(RAM), chance.randrange(text.start, text.end)]
        # Flags that make entries present, and that turn paging on.
        likely += [
            chance.randrange(RAM) & -4096 | chance.getrandbits(12) | 1,
            chance.randrange(RAM >> 2) | 1,
        ]
        likely += [1 << 31 | 1, 8 << 60 | chance.randrange(64), 0xC010, 25, chance.getrandbits(64)]
        return chance.choice(likely) % (1 << 8 * size)

    ram, reads = struct.pack(f"<{RAM // 8}Q", *(word() for _ in range(RAM // 8))), []

    def source(address, size):
        assert size > 0 and SHIFT <= address <= SHIFT + RAM - size
        reads.append(size)
        return ram[address - SHIFT :][:size]

    memory = GuestMemory(cpu, [Region(0, RAM, SHIFT)], source, False)
    policy = CapturePolicy().with_surveys().with_user_link(8)
    copier, surveyor = StackCopier(policy), Surveyor(cpu, policy, is_rationed=False)
    modes, feedback = PrivilegeChecker(cpu, memory), PolicyFeedback(policy, lambda _: None)
    fields = [field for group in in_qemu.field_groups for field in group if not field.is_skipped]
    sizes = [struct.calcsize(field.code) for field in fields]
    guest = SimpleNamespace(cpu=cpu, read=memory.read, reading=nullcontext)
    with closing(RecordingWriter(Path("data"))) as writer:
        catalog = Catalog([image], None, cpu.elf_machines)
        collector = Collector(guest, [GivenFile(image, 0)], catalog, feedback, writer, print)
        for number in range(400):
            state = in_qemu.state_from_process((chance.random() < 0.1, *map(word, sizes)))
            copier.look_ahead(memory, state)
            state = modes.corrected(state) or state
            survey = surveyor.of_stopped(memory, state) if number % 8 == 0 else None
            taken = memory.code_window(state), copier.copy(memory, state), survey
            collector.add([Snapshot(number, 0, state, number % 2 == 0, *taken)])
        writer.flush(Circumstances())
    assert recording("data").total == 400 and len(reads) > 100


@pytest.mark.parametrize("engine", ["inside", "direct", "stop"])
def test_a_real_guest_that_scrambles_its_stack_and_tables_has_no_device_read(engine):
    trace = Path("trace").absolute()
    with Guest("-kernel", build("scrambler.c"), "-D", trace) as guest:
        guest.monitor.human("trace-event memory_region_ops_read on")
        record(guest, "--engine", engine, "-r", 2000, samples=200)
        assert guest.status == "running" and "memory_region_ops_read" not in trace.read_text()
        guest.monitor.human("xp /1wx 0xfed000f0")
        assert "memory_region_ops_read" in trace.read_text(), (
            "the trace would not have shown a read"
        )
    assert recording().total > 50 and recording().whole_share() < 0.9


def test_private_sockets_are_closed_to_other_users(start, private_place):
    earlier = os.umask(0)
    try:
        recorder = start("record", "--", *qemu_command("last-call"))
    finally:
        os.umask(earlier)
    wait_until(Path("guestprof.data").exists, "samples")
    sockets = [each for each in private_place.rglob("*") if each.is_socket()]
    assert sockets and all(stat.S_IMODE(each.parent.stat().st_mode) == 0o700 for each in sockets)
    recorder.terminate()
    assert recorder.wait(timeout=30) == 0


def test_only_the_channel_to_our_own_sampler_is_pickled():
    source = Path(guestprof.__file__).parent
    runs_data = re.compile(r"\b(pickle|marshal|shelve|allow_pickle)\b")
    users = {
        each.relative_to(source)
        for each in source.rglob("*.py")
        if runs_data.search(each.read_text())
    }
    assert users == {Path("capture/channel.py")}
