"""What a VMM is doing for a vCPU, by the exit that it is serving."""

from typing import Protocol

from guestprof.vmm.kvm.run_page import HLT, INTR, IO, MMIO, Exit

# Source (Linux 6.1): the KVM_EXIT_ constants in include/uapi/linux/kvm.h.
_REASONS = {
    3: "hypercall",
    4: "debug",
    7: "interrupt window",
    8: "shutdown",
    9: "failed entry",
    11: "set TPR",
    12: "TPR access",
    17: "internal error",
    24: "system event",
    26: "IOAPIC EOI",
    27: "Hyper-V",
    29: "read MSR",
    30: "write MSR",
    31: "dirty ring full",
    33: "bus lock",
    34: "Xen",
}


class DeviceNames(Protocol):
    """What a VMM can tell of its devices."""

    def at_port(self, port: int) -> str | None: ...

    def at_address(self, address: int) -> str | None: ...


def host_activity(last: Exit, devices: DeviceNames | None) -> str:
    """Return the label for `Snapshot.host`. What KVM serves by itself counts as the guest's own."""
    if last.reason in (INTR, HLT):
        return ""
    if last.reason == IO:
        name = devices.at_port(last.port) if devices else None
        return f"device {name or f'at port {last.port:#x}'}"
    if last.reason == MMIO:
        name = devices.at_address(last.address) if devices else None
        return f"device {name or f'at {last.address:#x}'}"
    return f"exit {_REASONS.get(last.reason, last.reason)}"
