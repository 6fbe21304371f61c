"""`record --host` on real QEMU: what the host was doing for the guest at each sample."""

import pytest
from support.activities import (
    PROVOKED,
    activities_by_function,
    activities_kernel,
    has_each_activity,
)
from support.product import record_until, recording
from support.qemu import HEADLESS, QEMU
from support.qemu_releases import on_releases

ENGINES = ("direct",)


def record_activities(engine, *flags, qemu_flags=(), **conditions):
    kernel = activities_kernel()
    command = (QEMU, *HEADLESS, "-no-reboot", "-serial", "stdio", "-kernel", kernel, *qemu_flags)
    start = ("--start-on", "running", "--rate", 2000, "--engine", engine)
    record_until("--host", "-e", kernel, *start, *flags, "--", *command, **conditions)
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


@on_releases(7, 10, 11)
@pytest.mark.parametrize("engine", ENGINES)
def test_each_activity_is_found_where_it_is_provoked_and_nowhere_else(engine, release):
    profile = record_activities(engine, samples=500, until=has_each_activity)
    assert_none_is_misplaced(activities_by_function(profile))
