"""Noticing that a vCPU has been plugged in or taken out."""

import logging
import time

from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.vmm.qemu.vcpus import parse_vcpus
from guestprof.vmm.qemu.vm import Vm

_log = logging.getLogger(__name__)

_ASK_EVERY_S = 0.25


class VcpuWatcher:
    """Keeps the list of vCPUs in a `Vm` up to date.

    QMP has an event for a device that was taken out, but none for one that was plugged in. So the
    monitor is asked a few times a second, though only while the machine has a free slot. Most have
    none, and are asked once.
    Source (7.2, 10.0, 11.1): hmp_hotpluggable_cpus in hw/core/machine-hmp-cmds.c, which prints
    `qom_path` only for a slot that is taken.
    """

    def __init__(self, vm: Vm) -> None:
        self._vm = vm
        self._has_free_slot = True
        self._next_question = 0.0
        self._removals_seen = 0

    def refresh(self, *, at_once: bool) -> bool:
        """Update the list if it may have changed, and return whether it has."""
        vm, now = self._vm, time.monotonic()
        removals = vm.qmp.devices_removed if vm.qmp else 0
        is_due = self._has_free_slot and now >= self._next_question
        if not (at_once or is_due or removals != self._removals_seen):
            return False
        self._next_question, self._removals_seen = now + _ASK_EVERY_S, removals
        try:
            # In this order, a vCPU that takes the last slot meanwhile is not missed.
            slots = vm.hmp("info hotpluggable-cpus")
            numbers, threads = parse_vcpus(vm.hmp("info cpus"))
        except UnavailableError:
            return False  # With only the stub, asking needs a stop, which is not always allowed.
        if not numbers:
            raise GuestGoneError
        self._has_free_slot = slots.count("vcpus_count:") > slots.count("qom_path:")
        if (numbers, threads) == (vm.numbers, vm.threads):
            return False
        _log.debug("The guest's vCPUs were %s, and are now %s.", vm.numbers, numbers)
        vm.numbers, vm.threads = numbers, threads
        vars(vm).pop("stub_registers", None)
        return True
