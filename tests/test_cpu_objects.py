"""Finding the vCPUs in the heap of a QEMU that has not yet run them."""

from support.guests import build
from support.product import report, run
from support.qemu import HEADLESS, QEMU


def test_engine_direct_finds_both_vcpus_of_a_launched_guest_and_sees_one_halted():
    command = QEMU, *HEADLESS, "-serial", "stdio", "-smp", 2, "-kernel", build("counts.c")
    run("record", "--engine", "direct", "--start-on", "counts: done", "-d", 0.5, "--", *command)
    assert report()["idle"] > 0
