"""The text of Motor OS's rnetbench, crossbench, fs-bench and wake-bench, as rows of ours."""

import re

from guestprof.bench.model import MB, Run, Side

_N = r"([0-9]{1,15}(?:\.[0-9]{1,9})?)"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text.replace(" ", r"\s*").replace("#", _N))


_ROUND_TRIP = _pattern(r"RR done: # iterations/sec; # usec/iteration")
_THROUGHPUT = _pattern(r"Throughput (client|server) => (?:client|server) done: #MB sent; # MiB/sec")
_FLOWS = _pattern(
    r"Flow completion done: # flows of # bytes; p50 # usec; p90 #; p99 #; min #; max #"
)
_FS = _pattern(r"== (\w{1,40}): # ops(?:, # MB)? in # ms: # us/op")
_WAKE = _pattern(r"(unaffined|same cpu|diff cpu) (?:\([0-9, ]*\))? (\S.{0,60}?) # ns/roundtrip")
_WAKE_HEAD = _pattern(r"wake-bench: # roundtrips per row, # cpus")
_SEQUENTIAL = _pattern(r"Sequential (write|read) throughput: # MB/sec")
_LATENCY = _pattern(r"\b(Mean|StdDev|Min|Max|50th|90th|99th|99\.9th|99\.99th)(?: \(Median\))?: #")
_PLACEMENTS = {"unaffined": "unpinned", "samecpu": "one_cpu", "diffcpu": "two_cpus"}


class MotorReader:
    def __init__(self, side: Side) -> None:
        self._side = side
        self._latencies: dict[str, float] | None = None

    def feed(self, line: str) -> None:
        if found := _ROUND_TRIP.search(line):
            self._add("net", "round_trip", Run(1, 1e3 * float(found[2])))
        elif found := _THROUGHPUT.search(line):
            name = "client_to_server" if found[1] == "client" else "server_to_client"
            self._add_rate("net", name, float(found[3]))
        elif found := _FLOWS.search(line):
            names = ("p50_ns", "p90_ns", "p99_ns", "min_ns", "max_ns")
            times = {n: 1e3 * float(t) for n, t in zip(names, found.groups()[2:], strict=True)}
            run = Run(float(found[1]), 0, facts={"flow_bytes": found[2]}, figures=times)
            self._add("net", "flow", run)
        elif found := _FS.search(line):
            ops, each, whole = float(found[2]), found[5], found[4]
            # Both are rounded, so the one with more digits is taken.
            ns = 1e6 * float(whole) if float(whole) > float(each) else 1e3 * float(each) * ops
            self._add("fs", found[1], Run(ops, ns, MB * float(found[3] or 0)))
        elif found := _WAKE_HEAD.search(line):
            self._side.system["cpus"] = found[2]
        elif found := _WAKE.search(line):
            name = f"{_PLACEMENTS[''.join(found[1].split())]}_{_shape(found[2])}"
            self._add("wake", name, Run(1, float(found[3]), facts={"mechanism": found[2].strip()}))
        elif found := _SEQUENTIAL.search(line):
            self._latencies = None
            self._add_rate("cross", f"seq_{found[1]}", float(found[2]))
        elif "Random Access Latency" in line:
            self._latencies = {}
        elif self._latencies is not None and (found := _LATENCY.search(line)):
            self._take_latency(found[1].lower(), 1e3 * float(found[2]), self._latencies)

    def _take_latency(self, label: str, ns: float, latencies: dict[str, float]) -> None:
        latencies[f"p{label[:-2]}_ns" if label.endswith("th") else f"{label}_ns"] = ns
        if label == "mean":  # The lines that follow add to its figures.
            self._add("cross", "rand_read", Run(1, ns, 4096, figures=latencies))

    def _add_rate(self, family: str, name: str, megabytes: float) -> None:
        if megabytes:
            self._add(family, name, Run(0, 1e9, MB * megabytes))

    def _add(self, family: str, name: str, run: Run) -> None:
        self._side.system.setdefault("name", "Motor OS's own tools")
        self._side.row(family, name).runs.append(run)


def _shape(call: str) -> str:
    return "hand_over" if "swap" in call else "wake_wait" if "+" in call else "one_call"
