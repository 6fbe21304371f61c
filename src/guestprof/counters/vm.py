"""The provider `vm`: what QEMU and the host know about a guest."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import get_args

from guestprof.counters.model import Counter
from guestprof.counters.spec import Spec, is_pattern
from guestprof.counters.tables import chosen_counters, chosen_metrics, parts_of
from guestprof.counters.vm_threads import thread_table
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Metric, Parts, Table, VmmFamily
from guestprof.guest.protocol import GuestView


class VmProvider:
    """A `Provider` of the statistics of a virtual machine monitor, and of its threads."""

    def __init__(self, machine: GuestView) -> None:
        self._machine = machine
        # Each family's reader, by the first word of its metrics. A family is read only if it is
        # wanted, because reading some of them stalls the guest.
        self._families: dict[str, Callable[[], Table]] = {
            family: partial(machine.vmm_metrics, family) for family in get_args(VmmFamily)
        }

    def metrics(self, spec: Spec) -> list[Metric]:
        return chosen_metrics(spec, self._catalogue(spec))

    def select(self, spec: Spec) -> list[Counter]:
        return chosen_counters(spec, self._catalogue(spec))

    def read(self, counters: Sequence[Counter]) -> Mapping[Counter, Parts | GuestprofError]:
        table: Table = {}
        for reader in dict.fromkeys(self._reader_of(each.metric.name) for each in counters):
            table |= reader()
        return {counter: parts_of(counter, table) for counter in counters}

    def _reader_of(self, name: str) -> Callable[[], Table]:
        return self._families.get(name.partition(".")[0], self._threads)

    def _catalogue(self, spec: Spec) -> Table:
        """Return a table to select from: the spec's own family if that has its metric, else all."""
        if spec.metric and not is_pattern(spec.metric):
            table = self._reader_of(spec.metric)()
            if any(f"{each.name}.".startswith(f"{spec.metric}.") for each in table):
                return table
            if not table and (why := self._why_none(spec.metric.partition(".")[0])):
                raise GuestprofError(f"There is no vm:{spec.metric} here.", why)
        readers = (self._threads, *self._families.values())
        return {metric: parts for reader in readers for metric, parts in reader().items()}

    def _why_none(self, family: str) -> str:
        """Return the reason why this guest has no metrics of a family."""
        accelerator = self._machine.info.accelerator
        if family in ("tcg", "kvm") and family != accelerator:
            return f"This guest runs under {accelerator}."
        return {
            "disk": "The guest has no disk.",
            "interrupts": "QEMU does not count for this machine's interrupt controller.",
            "kvm": "KVM's statistics need --qmp, QEMU 7.1 and Linux 5.14.",
        }.get(family, "Threads are counted only where QEMU runs on this machine, under Linux.")

    def _threads(self) -> Table:
        info = self._machine.info
        return thread_table(info.pid, list(info.vcpu_threads)) if info.pid else {}
