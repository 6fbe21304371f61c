"""What QEMU is doing for a vCPU under TCG, told from the host registers and stack of its thread."""

from guestprof.vmm.qemu.activity.classifier import STACK_BYTES, ActivityClassifier
from guestprof.vmm.qemu.activity.labels import OTHER_VCPU

__all__ = ["OTHER_VCPU", "STACK_BYTES", "ActivityClassifier"]
