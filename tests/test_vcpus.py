"""Every vCPU is sampled, in any cluster and whenever it is plugged in, or a warning says not."""

import json
import re
from contextlib import closing

import pytest
from support.guests import GCC, address_of, build, has_leaves
from support.ports import port_guest, port_kernel
from support.product import ENGINES, record, recorder, recording, run
from support.qemu import QEMU, Guest, major_version, wait_until
from support.qemu_releases import NEWEST, on_releases

from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.vmm.opening import open_guest

# For each machine, the function that each vCPU ends up in. None is for one that is powered off.
# On xlnx-zcu102 two Cortex-R5s follow, which are of another architecture.
FUNCTIONS = {
    "sifive_u": ["first_works", "second_sleeps", "others_work"],
    "mps2-an521": ["first_works", "others_work"],
    "xlnx-zcu102": ["first_works", None, None, None],
}
NEVER_SAMPLED = "vCPUs 4, 5 were never sampled"


def clustered(machine):
    """Return the machine's guest and its kernel. The guest has no console to wait for."""
    kernel = port_kernel(machine, source=None)
    # One of them has a sound device, which would otherwise look for the host's.
    silent = ("-audio", "none") if major_version(QEMU) > 7 else ("-audiodev", "none,id=silent")
    return port_guest(machine, kernel, *silent, ready=None), kernel


def function_at(kernel, address):
    starts = {address_of(kernel, name) & ~1: name for name in FUNCTIONS["sifive_u"]}
    return starts.get(max((each for each in starts if each <= address), default=None))


def last_samples(profile):
    """Return the address of each vCPU's last sample, or None if that found it idle."""
    samples = profile.samples
    last = dict(zip(samples.cpu.tolist(), range(len(samples.cpu)), strict=True))
    return {
        cpu: None
        if samples.idle[index]
        else profile.locations[profile.stacks[samples.stack[index]].locations[0]].address
        for cpu, index in sorted(last.items())
    }


@on_releases(NEWEST)
@pytest.mark.parametrize("engine", ["inside", "direct", "stop"])
@pytest.mark.parametrize("machine", FUNCTIONS)
def test_every_cluster_is_sampled(machine, engine, release):
    if (machine, engine, release) == ("sifive_u", "direct", 7):
        engine = "auto"  # It has to fall back.
    expected = [None if each == "second_sleeps" else each for each in FUNCTIONS[machine]]

    def all_are_in_place(profile):
        found = [at and function_at(kernel, at) for at in last_samples(profile).values()]
        return found == expected

    guest, kernel = clustered(machine)
    with guest:
        told = record(guest, "--engine", engine, "-e", kernel, samples=30, until=all_are_in_place)
    assert all_are_in_place(recording())
    assert (NEVER_SAMPLED in told) if machine == "xlnx-zcu102" else ("never sampled" not in told)


@on_releases(NEWEST)
@pytest.mark.parametrize("machine", FUNCTIONS)
def test_every_cluster_is_dumped(machine, release):
    guest, kernel = clustered(machine)

    def have_started():
        pcs = re.findall(
            r"(?:\bpc +|R15=|PC=)([0-9a-f]+)", guest.monitor.human("info registers -a")
        )
        pairs = zip(pcs, FUNCTIONS[machine], strict=False)
        return all(name in (None, function_at(kernel, int(pc, 16))) for pc, name in pairs)

    with guest:
        wait_until(have_started, "every vCPU to reach its function")
        dump = json.loads(run("dump", "--json", "--qmp", guest.qmp, "-e", kernel).stdout)
    for vcpu, name in zip(dump["vcpus"], FUNCTIONS[machine], strict=True):
        assert name in (None, function_at(kernel, int(vcpu["frames"][0]["address"], 16)))
    assert (NEVER_SAMPLED in str(dump["warnings"])) == (machine == "xlnx-zcu102")


def test_a_vcpu_that_was_never_sampled_is_a_warning_in_every_view(cli):
    guest, kernel = clustered("xlnx-zcu102")
    with guest:
        record(guest, "-e", kernel, "-r", 1000, samples=400)
        top = run("top", "--qmp", guest.qmp, "-e", kernel, "-d", 1, "-r", 10)
    assert NEVER_SAMPLED in top.stdout + top.stderr
    for words in (
        ["report"],
        ["report", "--json"],
        ["annotate", "first_works"],
        ["flame", "-o", "flame.svg"],
        ["export", "-o", "stacks.folded"],
        ["diff", "guestprof.data", "guestprof.data"],
    ):
        assert NEVER_SAMPLED in "".join(cli(*words)), words


def pluggable_guest(*arguments):
    kernel = build("plugged.c", "second_cpu.S", compiler=GCC)
    return Guest("-kernel", kernel, "-smp", "1,sockets=4,maxcpus=4", *arguments)


def plug(guest, socket):
    place = {"socket-id": socket, "core-id": 0, "thread-id": 0}
    guest.monitor.execute("device_add", driver="qemu64-x86_64-cpu", id=f"cpu{socket}", **place)


def unplug(guest, socket):
    """Ask for a vCPU's removal, and agree to it as the guest's ACPI code would."""
    guest.monitor.human("o/w 0xaf00 0")  # This selects the interface that can do so.
    guest.monitor.execute("device_del", id=f"cpu{socket}")
    guest.monitor.human(f"o/w 0xaf00 {socket}")
    guest.monitor.human("o/b 0xaf04 8")
    assert f"CPU #{socket}" not in guest.monitor.human("info cpus")


def leaves_of(profile, cpu):
    samples = profile.samples
    stacks = {
        profile.stacks[each] for each in samples.stack[(samples.cpu == cpu) & (samples.idle == 0)]
    }
    return {profile.locations[each.locations[0]].frames[-1].function for each in stacks}


@on_releases(NEWEST)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_vcpu_that_is_plugged_in_is_sampled_under_qemus_number(engine, release):
    with pluggable_guest() as guest, recorder("--qmp", guest.qmp, "--engine", engine) as call:
        call.file.wait_for(samples=1)
        plug(guest, 2)
        call.file.wait_for(until=lambda profile: "latecomer_works" in leaves_of(profile, 2))
    profile = recording()
    assert set(profile.samples.cpu) == {0, 2} and profile.recording.vcpus == 2
    assert "latecomer_works" not in leaves_of(profile, 0)
    assert "never sampled" not in call.result.stderr


@on_releases(NEWEST)
@pytest.mark.parametrize("engine", ["inside", "direct", "direct --no-stacks", "stop"])
def test_the_recording_goes_on_when_a_vcpu_is_taken_out(engine, release):
    def only_the_first_is_left(profile):
        return not profile.samples.cpu[-20:].any()

    with pluggable_guest("-append", "alone") as guest:
        plug(guest, 1)
        with recorder("--qmp", guest.qmp, "--engine", *engine.split()) as call:
            call.file.wait_for(until=lambda profile: 1 in profile.samples.cpu)
            unplug(guest, 1)
            call.file.wait_for(samples=40, until=only_the_first_is_left)
    assert recording().recording.ended_by == "interrupt"


@on_releases(NEWEST)
def test_the_stub_can_be_asked_about_a_vcpu_that_has_just_been_taken_out(release):
    with pluggable_guest("-append", "alone") as running:
        plug(running, 1)
        with closing(open_guest(Target(Address(str(running.qmp))))) as guest:
            stub, registers = guest.vm.stub(), guest.vm.stub_registers
            unplug(running, 1)
            with stub.held(registers.requests) as replies:
                first, second = registers.read(replies)
    assert first and second is None


def test_no_file_is_blamed_for_code_that_cannot_be_read():
    guest, kernel = clustered("mps2-an521")
    with guest:
        told = record(guest, samples=20)
        assert "cannot be read from outside" in told and "does not match" not in told
        record(guest, "-e", f"{kernel}@0", until=has_leaves("first_works"))
