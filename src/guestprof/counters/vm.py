"""The provider `vm`: what QEMU and the host know about a guest."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from guestprof.counters.machine import Machine
from guestprof.counters.model import BYTES, NANOSECONDS, Counter, Metric, Parts
from guestprof.counters.spec import Spec, is_pattern
from guestprof.counters.tables import Table, chosen_counters, chosen_metrics, parts_of
from guestprof.counters.vm_threads import thread_table
from guestprof.errors import GuestGoneError, GuestprofError

_DISK = {
    key: Metric(f"disk.{name}", about, unit=unit, scopes="disk")
    for key, name, unit, about in (
        ("rd_operations", "reads", "", "Read requests completed"),
        ("rd_bytes", "read_bytes", BYTES, "Bytes read"),
        ("rd_total_time_ns", "read_time", NANOSECONDS, "Time that reads took, summed"),
        ("wr_operations", "writes", "", "Write requests completed"),
        ("wr_bytes", "write_bytes", BYTES, "Bytes written"),
        ("wr_total_time_ns", "write_time", NANOSECONDS, "Time that writes took, summed"),
        ("flush_operations", "flushes", "", "Flush requests completed"),
        ("flush_total_time_ns", "flush_time", NANOSECONDS, "Time that flushes took, summed"),
    )
}
_TCG = {
    "TB count": Metric("tcg.blocks", "Translated blocks in the cache", "gauge"),
    "gen code size": Metric("tcg.code_bytes", "Host code in the cache", "gauge", BYTES),
    "TB flush count": Metric("tcg.flushes", "Times that the cache was emptied", modulus=1 << 32),
    "TB invalidate count": Metric("tcg.invalidations", "Blocks dropped because code changed"),
    "TLB full flushes": Metric("tcg.tlb_full_flushes", "Flushes of every mode's software TLB"),
    "TLB partial flushes": Metric("tcg.tlb_partial_flushes", "Flushes of some modes' TLBs"),
    "TLB elided flushes": Metric("tcg.tlb_elided_flushes", "Flushes of a TLB that was clean"),
}
# QEMU leaves out a line that has never been raised.
_LINES = {"ioapic": 24, "i8259": 16}
_MAIN_OF_KVM = ("exits", "io_exits", "mmio_exits", "halt_exits", "irq_injections")


class VmProvider:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        # By the first word of their metrics. Each is asked only if wanted: some stall the guest.
        self._families: dict[str, Callable[[], Table]] = {
            "disk": self._disks,
            "interrupts": self._interrupts,
            "tcg": self._translation,
            "kvm": self._kvm,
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
        if spec.metric and not is_pattern(spec.metric):
            table = self._reader_of(spec.metric)()
            if any(f"{each.name}.".startswith(f"{spec.metric}.") for each in table):
                return table
            if not table and (why := self._why_none(spec.metric.partition(".")[0])):
                raise GuestprofError(f"There is no vm:{spec.metric} here.", why)
        readers = (self._threads, *self._families.values())
        return {metric: parts for reader in readers for metric, parts in reader().items()}

    def _why_none(self, family: str) -> str:
        accelerator = self._machine.accelerator
        if family in ("tcg", "kvm") and family != accelerator:
            return f"This guest runs under {accelerator}."
        return {
            "disk": "The guest has no disk.",
            "interrupts": "QEMU does not count for this machine's interrupt controller.",
            "kvm": "KVM's statistics need --qmp, QEMU 7.1 and Linux 5.14.",
        }.get(family, "Threads are counted only where QEMU runs on this machine, under Linux.")

    def _threads(self) -> Table:
        machine = self._machine
        return thread_table(machine.pid, machine.threads) if machine.pid else {}

    def _disks(self) -> Table:
        machine = self._machine
        if machine.has_qmp:
            disks = disks_in_reply(machine.query("query-blockstats"))
        else:
            disks = disks_in_text(machine.human("info blockstats"))
        return {
            metric: {name: stats[key] for name, stats in disks.items()}
            for key, metric in _DISK.items()
            if disks
        }

    def _interrupts(self) -> Table:
        return interrupt_table(self._machine.human("info irq"))

    def _translation(self) -> Table:
        text = self._machine.human("info jit") if self._machine.accelerator == "tcg" else ""
        return {
            metric: {"": int(found[1])}
            for label, metric in _TCG.items()
            if (found := re.search(rf"^{label} +(\d+)", text, re.MULTILINE))
        }

    @cached_property
    def _kvm_schemas(self) -> list[Any]:
        if self._machine.accelerator != "kvm" or not self._machine.has_qmp:
            return []
        try:
            return list(self._machine.query("query-stats-schemas", {"provider": "kvm"}))
        except GuestGoneError:
            raise
        except GuestprofError:  # This QEMU is too old for the command.
            return []

    def _kvm(self) -> Table:
        machine, table = self._machine, Table()
        for schema in self._kvm_schemas:
            results = machine.query("query-stats", {"target": schema["target"]})
            table |= kvm_table(schema, results, machine.query("query-cpus-fast"))
        return table


def disks_in_reply(reply: list[Any]) -> dict[str, dict[str, int]]:
    """A disk made with -blockdev has no name, so its device's id or its node's name serves."""
    disks = {}
    for number, disk in enumerate(reply):
        path = disk.get("qdev", "").removeprefix("/machine/peripheral/")
        name = disk.get("device") or path.partition("/")[0] or disk.get("node-name")
        disks[name or f"disk{number}"] = disk["stats"]
    return disks


def disks_in_text(text: str) -> dict[str, dict[str, int]]:
    rows = re.findall(r"^(.*): (rd_bytes=.*)", text, re.MULTILINE)
    return {
        name or f"disk{number}": {key: int(n) for key, n in re.findall(r"(\w+)=(\d+)", fields)}
        for number, (name, fields) in enumerate(rows)
    }


def interrupt_table(text: str) -> Table:
    """A PC's devices are wired to both of its controllers, so those are not added up."""
    table: Table = {}
    for block in text.split("IRQ statistics for ")[1:]:
        controller = block.partition(":")[0].removeprefix("kvm-").removeprefix("isa-")
        metric = Metric(f"interrupts.{controller}", "Times that a pin was raised", scopes="line")
        lines = dict.fromkeys(map(str, range(_LINES.get(controller, 0))), 0)
        lines |= {n: int(count) for n, count in re.findall(r"^ *(\d+): (\d+)", block, re.MULTILINE)}
        earlier = table.get(metric, {})
        table[metric] = {**earlier, **{n: count + earlier.get(n, 0) for n, count in lines.items()}}
    return table


def kvm_table(schema: Any, results: list[Any], vcpus: list[Any]) -> Table:
    index_of = {each["qom-path"]: str(each["cpu-index"]) for each in vcpus}
    values = {
        index_of.get(result.get("qom-path"), ""): {s["name"]: s["value"] for s in result["stats"]}
        for result in results
        if result["provider"] == "kvm"
    }
    table: Table = {}
    for stat in schema["stats"]:
        name, unit, exponent = stat["name"], stat.get("unit", ""), stat["exponent"]
        if stat["type"].endswith("histogram") or unit == "boolean":
            continue
        scale = stat.get("base", 10) ** (exponent + 9 * (unit == "seconds"))
        metric = Metric(
            f"kvm.{name}",
            "From KVM",
            "counter" if stat["type"] == "cumulative" else "gauge",
            NANOSECONDS if unit == "seconds" else unit,
            "vCPU" if schema["target"] == "vcpu" else "",
            is_detail=name not in _MAIN_OF_KVM,
        )
        if parts := {scope: each[name] * scale for scope, each in values.items() if name in each}:
            table[metric] = parts
    return table
