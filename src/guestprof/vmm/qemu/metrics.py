"""What QEMU counts about a guest: its disks, its interrupts, and the work of TCG or KVM."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.metrics import BYTES, NANOSECONDS, Metric, Table, VmmFamily
from guestprof.vmm.qemu.vm import Vm

# By their names in QMP. Source (7.2, 10.0, 11.1): BlockDeviceStats in qapi/block-core.json.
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
# By their labels in `info jit`. Source (7.2, 10.0, 11.1): dump_exec_info in
# accel/tcg/translate-all.c, accel/tcg/monitor.c and accel/tcg/tcg-stats.c respectively.
# tb_flush_count in accel/tcg/tb-context.h has 32 bits.
_TCG = {
    "TB count": Metric("tcg.blocks", "Translated blocks in the cache", "gauge"),
    "gen code size": Metric("tcg.code_bytes", "Host code in the cache", "gauge", BYTES),
    "TB flush count": Metric("tcg.flushes", "Times that the cache was emptied", modulus=1 << 32),
    "TB invalidate count": Metric("tcg.invalidations", "Blocks dropped because code changed"),
    "TLB full flushes": Metric("tcg.tlb_full_flushes", "Flushes of every mode's software TLB"),
    "TLB partial flushes": Metric("tcg.tlb_partial_flushes", "Flushes of some modes' TLBs"),
    "TLB elided flushes": Metric("tcg.tlb_elided_flushes", "Flushes of a TLB that was clean"),
}
# How many lines each controller has. QEMU leaves out one that has never been raised.
_LINES = {"ioapic": 24, "i8259": 16}
# The rest of KVM's statistics are shown only as details.
_MAIN_OF_KVM = ("exits", "io_exits", "mmio_exits", "halt_exits", "irq_injections")


class QemuMetrics:
    """Asks QEMU for one family of metrics at a time, since some of its answers stall the guest."""

    def __init__(self, vm: Vm) -> None:
        self._vm = vm

    def table(self, family: VmmFamily) -> Table:
        """Return the present values of one family. The table is empty if QEMU keeps none."""
        readers: dict[VmmFamily, Callable[[], Table]] = {
            "disk": self._disks,
            "interrupts": self._interrupts,
            "tcg": self._translation,
            "kvm": self._kvm,
        }
        return readers[family]()

    def _disks(self) -> Table:
        if self._vm.qmp:
            disks = disks_in_reply(self._vm.qmp.execute("query-blockstats"))
        else:
            disks = disks_in_text(self._vm.hmp("info blockstats"))
        return {
            metric: {name: stats[key] for name, stats in disks.items()}
            for key, metric in _DISK.items()
            if disks
        }

    def _interrupts(self) -> Table:
        return interrupt_table(self._vm.hmp("info irq"))

    def _translation(self) -> Table:
        text = self._vm.hmp("info jit") if self._vm.accelerator == "tcg" else ""
        return {
            metric: {"": int(found[1])}
            for label, metric in _TCG.items()
            if (found := re.search(rf"^{label} +(\d+)", text, re.MULTILINE))
        }

    @cached_property
    def _kvm_schemas(self) -> list[Any]:
        if self._vm.accelerator != "kvm" or not self._vm.qmp:
            return []
        try:
            return list(self._vm.qmp.execute("query-stats-schemas", {"provider": "kvm"}))
        except GuestGoneError:
            raise
        except GuestprofError:  # The command came with 7.1, as qapi/stats.json says.
            return []

    def _kvm(self) -> Table:
        qmp, table = self._vm.qmp, Table()
        for schema in self._kvm_schemas:
            assert qmp
            results = qmp.execute("query-stats", {"target": schema["target"]})
            table |= kvm_table(schema, results, qmp.execute("query-cpus-fast"))
        return table


def disks_in_reply(reply: list[Any]) -> dict[str, dict[str, int]]:
    """Return each disk's statistics by its name, from the reply to `query-blockstats`.

    A disk made with -blockdev has no name, so its device's id or its node's name serves.
    """
    disks = {}
    for number, disk in enumerate(reply):
        path = disk.get("qdev", "").removeprefix("/machine/peripheral/")
        name = disk.get("device") or path.partition("/")[0] or disk.get("node-name")
        disks[name or f"disk{number}"] = disk["stats"]
    return disks


def disks_in_text(text: str) -> dict[str, dict[str, int]]:
    """Return each disk's statistics by its name, from the output of `info blockstats`.

    Source (7.2, 10.0): hmp_info_blockstats in block/monitor/block-hmp-cmds.c. In 11.1 that prints
    a table instead, in which this finds no disk.
    """
    rows = re.findall(r"^(.*): (rd_bytes=.*)", text, re.MULTILINE)
    return {
        name or f"disk{number}": {key: int(n) for key, n in re.findall(r"(\w+)=(\d+)", fields)}
        for number, (name, fields) in enumerate(rows)
    }


def interrupt_table(text: str) -> Table:
    """Return a metric for each interrupt controller, from the output of `info irq`.

    A PC's devices are wired to both of its controllers, so those are not added up.
    Source (7.2, 10.0, 11.1): qmp_x_query_irq_foreach in hw/core/machine-qmp-cmds.c (7.2:
    monitor/qmp-cmds.c).
    """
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
    """Return KVM's statistics for one target, without the histograms and flags.

    The arguments are one item of the reply to `query-stats-schemas`, and the replies to
    `query-stats` and `query-cpus-fast`. Source (7.2, 10.0, 11.1): StatsSchema in qapi/stats.json.
    """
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
        if unit == "seconds":
            unit, exponent = NANOSECONDS, exponent + 9
        scale = stat.get("base", 10) ** exponent
        metric = Metric(
            f"kvm.{name}",
            "From KVM",
            "counter" if stat["type"] == "cumulative" else "gauge",
            unit,
            "vCPU" if schema["target"] == "vcpu" else "",
            is_detail=name not in _MAIN_OF_KVM,
        )
        if parts := {scope: each[name] * scale for scope, each in values.items() if name in each}:
            table[metric] = parts
    return table
