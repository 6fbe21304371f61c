"""`record --host` on real QEMU: what the host was doing for the guest at each sample."""

from pathlib import Path

import pytest
from support import forked
from support.activities import (
    PROVOKED,
    activities_by_function,
    activities_kernel,
    has_each_activity,
)
from support.guests import GCC, build
from support.ports import PORTS, port_kernel
from support.product import fails, record_until, recording, run
from support.qemu import HEADLESS, QEMU, Guest, wait_until
from support.qemu_releases import on_releases

from guestprof import api

ENGINES = ("inside", "direct")
LOCK, OTHER_VCPU = "waiting for QEMU's lock", "running another vCPU"


def record_launched(engine, kernel, *qemu_flags, program=QEMU, start="compute", **conditions):
    """A marker on the console would start it while the guest is still using the serial port."""
    qemu = (program, *HEADLESS, "-no-reboot", "-serial", "stdio", "-kernel", kernel, *qemu_flags)
    flags = ("--start-at", start, "--rate", 2000, "--engine", engine)
    record_until("--host", "-e", kernel, *flags, "--", *qemu, **conditions)
    return recording()


def assert_none_is_misplaced(found):
    """Any function may need a TLB fill or a new block. The other activities have one cause each."""
    causes = {activity: {function} for function, activity in PROVOKED.items()}
    causes["device"] = {"read_timer", "read_apic", "poll_serial"}
    causes["helper write_crN"] = causes["helper read_crN"] = {"switch_spaces"}
    causes["invalidating code"] = {"run_new_code"}
    for function, activities in found.items():
        for activity in activities:
            if activity.startswith(("device", "helper", "TLB flush", "invalidating")):
                assert function in causes.get(activity, ()), (function, activities)


@on_releases(7, 11)
@pytest.mark.parametrize("engine", ENGINES)
def test_each_activity_is_found_where_it_is_provoked_and_nowhere_else(engine, release):
    profile = record_launched(engine, activities_kernel(), until=has_each_activity)
    assert_none_is_misplaced(activities_by_function(profile))
    assert "kernel_main;read_timer;[host: device hpet] " in run("export", "--host").stdout
    assert "[host: device hpet] " in run("annotate", "--host", "read_timer").stdout


@pytest.mark.accuracy
@pytest.mark.parametrize("engine", ENGINES)
def test_much_of_each_function_is_the_activity_that_it_provokes(engine):
    """It needs a quiet host, since a vCPU that waits for a core gives one sample many times."""
    profile = record_launched(engine, activities_kernel(), samples=3000)
    found = activities_by_function(profile)
    # Each function has 100 samples or more, and a true share of 60% or more for its kind of
    # activity. The limit is thus five deviations away.
    for function, activity in PROVOKED.items():
        kinds = ("device",) if activity.startswith("device") else ()
        right = sum(n for each, n in found[function].items() if each in (activity, *kinds))
        assert right > 0.35 * found[function].total(), (function, found[function])
    assert sum(each["emulator"] for each in found.values()) < 0.02 * profile.total


@pytest.mark.filterwarnings("ignore::guestprof.api.GuestprofWarning")
def test_an_attached_guest_without_stacks_is_seen_to_wait_for_the_monitor():
    """The monitor's commands run under QEMU's lock, which each access to a device needs."""
    kernel = activities_kernel()
    with Guest("-kernel", kernel, "-accel", "tcg,split-wx=on") as guest:
        Path("guestprof.toml").write_text(f'host = true\nelf = "{kernel}"\n')
        with forked.Call(
            ["top", "--pid", str(guest.pid), "--no-stacks", "--interval", "0.1"]
        ) as top:

            def shows_all():
                guest.monitor.human("info qom-tree")
                return all(each in top.stdout for each in (LOCK, "[host: TLB", "compute"))

            wait_until(shows_all, "the host's frames in the table")
            top.interrupt()
            assert top.wait(timeout=60).returncode == 0
        assert "Leave --host out" in fails("record", "--qmp", guest.qmp, "--engine", "stop")
        until_sampled = "until [ -s guestprof.data ]; do sleep 0.05; done"
        profile = api.record(qmp=guest.qmp, elf=kernel, host=True, while_command=until_sampled)
        assert profile.host_activities and guest.status == "running"


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("cpu", "device", "release"),
    [("aarch64", "pl011", 7), ("aarch64", "pl011", 11), ("riscv64", "serial", 10)],
    indirect=["release"],
)
def test_other_cpus(engine, release, cpu, device):
    def has_both(profile):
        found = activities_by_function(profile)
        return found["phase_ports"][f"device {device}"] > 5 and found["phase_tlb"]["TLB flush"] > 5

    port = PORTS[cpu]
    program = f"qemu-system-{port.qemu}"
    profile = record_launched(
        engine, port_kernel(cpu), *port.machine, program=program, start="level1", until=has_both
    )
    for function, activities in activities_by_function(profile).items():
        assert function == "phase_ports" or f"device {device}" not in activities


def test_vcpus_that_share_a_thread_are_not_given_each_others_work():
    """The second vCPU spins in code that needs no device and no helper. Only `direct` can tell."""

    def has_all(profile):
        first, second = activities_by_function(profile), activities_by_function(profile, cpu=1)
        has_waited = any(each[OTHER_VCPU] for each in first.values()) and second["spin"][OTHER_VCPU]
        return has_waited and second["spin"][""] and first["read_timer"]["device hpet"]

    kernel = build("activities.c", "second_cpu.S", flags=("-DWITH_SECOND_CPU",), compiler=GCC)
    one_thread = ("-smp", 2, "-accel", "tcg,thread=single")
    profile = record_launched("auto", kernel, *one_thread, until=has_all)
    spinning = activities_by_function(profile, cpu=1)["spin"]
    assert not any(each.startswith(("device", "helper", "TLB flush")) for each in spinning)
