"""Running a test on x86-64 KVM, on any host.

    @on_kvm
    def test_something():
        with Guest(*KVM, "-kernel", phases_kernel()) as guest:
            record(guest)

Where /dev/kvm works, the test simply runs. Elsewhere, or with GUESTPROF_TEST_KVM=emulated, its
body runs inside the emulated Linux host of `kvm_host`. So it may have parameters that can be
pickled, but no fixtures. It starts in an empty folder, and may use the rest of `support`.

Run `python -m support.kvm` to fetch that host ahead of the tests, if it is needed.
"""

import fcntl
import functools
import os
import platform
from pathlib import Path

import pytest

from support import kvm_host
from support.qemu import Guest

# QEMU's flags for it. SeaBIOS takes half a minute where KVM has to interpret real mode.
KVM = ("-accel", "kvm", "-bios", "qboot.rom")
# The engines that are for a QEMU that uses it, and never stop the machine.
QEMU_ENGINES = ["kvm", "inside"]

_KVM_CREATE_VM = 0xAE01
_EMULATED_TIMEOUT_S = 1200


@functools.cache
def is_emulated():
    """Return whether the tests have to be sent to the emulated host."""
    if os.environ.get("GUESTPROF_TEST_KVM") == "emulated" or platform.machine() != "x86_64":
        return True
    try:
        with open("/dev/kvm", "r+b", buffering=0) as kvm:
            os.close(fcntl.ioctl(kvm, _KVM_CREATE_VM, 0))
    except OSError:
        return True
    return False


def kvm_qemu(engine, *arguments, **options):
    """Return a running QEMU that uses KVM, and for which `auto` takes one of `QEMU_ENGINES`."""
    return Guest(*KVM, *arguments, inside=engine == "inside", **options)


def on_kvm_or_slow(test):
    """As `on_kvm`, but the test is `slow` where it would be emulated, which takes a minute each."""
    return pytest.mark.slow(on_kvm(test)) if is_emulated() else test


def on_kvm(test):
    """Decorate a test that needs KVM. Put this below any marks."""
    return in_emulated_host(test) if is_emulated() else test


def in_emulated_host(test):
    """Decorate a test that runs there even where /dev/kvm works, as one that changes its host."""
    if kvm_host.IS_INSIDE:
        return test

    @functools.wraps(test)
    def send(**parameters):
        module = Path(test.__code__.co_filename).stem
        kvm_host.shared().run(module, test.__name__, parameters, _EMULATED_TIMEOUT_S)

    return pytest.mark.timeout(2 * _EMULATED_TIMEOUT_S)(send)


if __name__ == "__main__" and is_emulated():
    kvm_host.fetch()
