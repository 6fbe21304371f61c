"""Parses what Motor OS's rnetbench, crossbench, fs-bench and wake-bench print, into our rows."""

import re

from guestprof.bench.model import MB, Run, Side

_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,9})?"


def _pattern(text: str) -> re.Pattern[str]:
    """Compile a pattern in which a space is any white space, and `{name}` is a number's group."""
    spaced = text.replace(" ", r"\s*")
    return re.compile(re.sub(r"\{([a-z]\w*)\}", lambda name: f"(?P<{name[1]}>{_NUMBER})", spaced))


# rnetbench
_ROUND_TRIP = _pattern(r"RR done: {rate} iterations/sec; {us} usec/iteration")
_THROUGHPUT = _pattern(
    r"Throughput (?P<sender>client|server) => (?:client|server) done: {mb}MB sent; {rate} MiB/sec"
)
_FLOWS = _pattern(
    r"Flow completion done: {flows} flows of {bytes} bytes; "
    r"p50 {p50} usec; p90 {p90}; p99 {p99}; min {min}; max {max}"
)
# fs-bench
_FS = _pattern(r"== (?P<name>\w{1,40}): {ops} ops(?:, {mb} MB)? in {total_ms} ms: {each_us} us/op")
# wake-bench
_WAKE_HEADING = _pattern(r"wake-bench: {trips} roundtrips per row, {cpus} cpus")
_WAKE = _pattern(
    r"(?P<placement>unaffined|same cpu|diff cpu) (?:\([0-9, ]*\))? (?P<call>\S.{0,60}?) "
    r"{ns} ns/roundtrip"
)
_PLACEMENTS = {"unaffined": "unpinned", "samecpu": "one_cpu", "diffcpu": "two_cpus"}
# crossbench
_SEQUENTIAL = _pattern(r"Sequential (?P<direction>write|read) throughput: {rate} MB/sec")
_LATENCY = _pattern(
    r"\b(?P<label>Mean|StdDev|Min|Max|50th|90th|99th|99\.9th|99\.99th)(?: \(Median\))?: {us}"
)
_RANDOM_READ_BYTES = 4096


class MotorReader:
    """Adds a run to a side for each result of Motor OS's benchmarks that it is fed."""

    def __init__(self, side: Side) -> None:
        self._side = side
        # The figures of crossbench's block of latencies, while that block is being read.
        self._latencies: dict[str, float] | None = None

    def feed(self, line: str) -> None:
        """Take one line of a log. A line that is no result is ignored."""
        if found := _ROUND_TRIP.search(line):
            self._add("net", "round_trip", Run(ops=1, ns=1e3 * float(found["us"])))
        elif found := _THROUGHPUT.search(line):
            name = "client_to_server" if found["sender"] == "client" else "server_to_client"
            self._add_rate("net", name, float(found["rate"]))
        elif found := _FLOWS.search(line):
            self._add("net", "flow", _flow_run(found))
        elif found := _FS.search(line):
            self._add("fs", found["name"], _fs_run(found))
        elif found := _WAKE_HEADING.search(line):
            self._side.system["cpus"] = found["cpus"]
        elif found := _WAKE.search(line):
            run = Run(ops=1, ns=float(found["ns"]), facts={"mechanism": found["call"].strip()})
            self._add("wake", _wake_row_name(found["placement"], found["call"]), run)
        elif found := _SEQUENTIAL.search(line):
            self._latencies = None
            self._add_rate("cross", f"seq_{found['direction']}", float(found["rate"]))
        elif "Random Access Latency" in line:
            self._latencies = {}
        elif self._latencies is not None and (found := _LATENCY.search(line)):
            self._add_latency(found["label"].lower(), 1e3 * float(found["us"]), self._latencies)

    def _add_latency(self, label: str, ns: float, latencies: dict[str, float]) -> None:
        name = f"p{label.removesuffix('th')}" if label.endswith("th") else label
        latencies[f"{name}_ns"] = ns
        # The run shares `latencies`, so the lines that follow the mean add to its figures.
        if label == "mean":
            run = Run(ops=1, ns=ns, bytes=_RANDOM_READ_BYTES, figures=latencies)
            self._add("cross", "rand_read", run)

    def _add_rate(self, family: str, name: str, mb_per_s: float) -> None:
        """Add a run of one second at this rate, unless the rate is zero."""
        if mb_per_s:
            self._add(family, name, Run(ops=0, ns=1e9, bytes=MB * mb_per_s))

    def _add(self, family: str, name: str, run: Run) -> None:
        self._side.system.setdefault("name", "Motor OS's own tools")
        self._side.find_or_add_row(family, name).runs.append(run)


def _flow_run(found: re.Match[str]) -> Run:
    times = {f"{name}_ns": 1e3 * float(found[name]) for name in ("p50", "p90", "p99", "min", "max")}
    return Run(ops=float(found["flows"]), ns=0, facts={"flow_bytes": found["bytes"]}, figures=times)


def _fs_run(found: re.Match[str]) -> Run:
    ops, total_ms, each_us = (float(found[name]) for name in ("ops", "total_ms", "each_us"))
    # Both times are rounded, so the one with more digits is used.
    ns = 1e6 * total_ms if total_ms > each_us else 1e3 * each_us * ops
    return Run(ops=ops, ns=ns, bytes=MB * float(found["mb"] or 0))


def _wake_row_name(placement: str, call: str) -> str:
    """Return the name of the agent's row that matches one of wake-bench's."""
    if "swap" in call:
        shape = "hand_over"
    elif "+" in call:
        shape = "wake_wait"
    else:
        shape = "one_call"
    return f"{_PLACEMENTS[''.join(placement.split())]}_{shape}"
