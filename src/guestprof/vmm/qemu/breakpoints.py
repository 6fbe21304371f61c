"""Running a paused guest up to an address, with breakpoints that its memory never shows.

They are of the kind that gdb calls hardware breakpoints. TCG keeps those in a list of its own, and
KVM in the host's debug registers. They outlive a connection to the stub, so whenever one is set,
the stub's watchdog is ready to remove it.
Source (7.2, 10.0, 11.1): tcg_insert_breakpoint in accel/tcg/tcg-accel-ops.c, and
kvm_insert_breakpoint in accel/kvm/kvm-all.c.
"""

import select
import time
from collections.abc import Callable, Collection

from guestprof.errors import GuestprofError
from guestprof.vmm.qemu.link import REPLY_TIMEOUT_S
from guestprof.vmm.qemu.stub import RESUME, packet, resume_after
from guestprof.vmm.qemu.vm import Vm

_LOOK_EVERY_S = 0.05


def run_to_breakpoint(vm: Vm, addresses: Collection[int], is_cancelled: Callable[[], bool]) -> bool:
    """Run a paused guest until a vCPU is at one of the addresses, and return whether one is.

    Either way, and also if `is_cancelled` raises, the guest is left paused with no breakpoint.
    """
    stub, qmp = vm.stub(), vm.qmp
    assert qmp
    removals = [f"z1,{address:x},1" for address in addresses]
    stub.link.watchdog.arm(resume_after(removals))
    try:
        if any(reply != b"OK" for reply in stub.ask(*(each.capitalize() for each in removals))):
            raise GuestprofError(
                f"QEMU could not set {len(removals)} hardware breakpoint(s).",
                "Use TCG, or give one address or a function whose name is its own.",
            )
        qmp.execute("cont")
        # A pause by the user is another state than "debug", and only prolongs the wait.
        while qmp.is_running() or qmp.run_state() != "debug":
            if is_cancelled():
                return False
            select.select(vm.links(), [], [], _LOOK_EVERY_S)
            vm.drain()
        return True
    finally:
        qmp.execute("stop")
        stub.ask(*removals)
        stub.drain()
        stub.link.watchdog.disarm()


def step(vm: Vm, vcpu: int) -> None:
    """Have one vCPU of a paused guest run one instruction, to get it past a breakpoint's place."""
    stub = vm.stub()
    thread = stub.threads()[vcpu]
    stub.link.watchdog.arm(RESUME)
    stub.is_paused, deadline = False, time.monotonic() + REPLY_TIMEOUT_S
    stub.link.send(packet(f"vCont;s:{thread}"))
    while not stub.is_paused:
        if time.monotonic() > deadline:
            raise GuestprofError("QEMU did not finish a single step.")
        select.select([stub.link], [], [], _LOOK_EVERY_S)
        stub.drain()
    stub.link.watchdog.disarm()
