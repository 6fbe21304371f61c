"""What the `stats` verbs print for --json. The keys are released, and never change."""

import json
from collections.abc import Iterable

from guestprof.counters.catalogue import ListedMetric, ProviderState
from guestprof.counters.changes import CounterDelta
from guestprof.counters.intervals import Interval
from guestprof.counters.linux import ProcessDetails
from guestprof.counters.model import Counter, Reading, Value
from guestprof.counters.workload import CountedRun
from guestprof.guest_os.linux.overview import Memory, Socket, Uptime
from guestprof.guest_os.linux.processes import Process

_THREAD_KEYS = ("tid", "name", "state", "cpu_ns", "waits_in")


def providers_json(states: Iterable[ProviderState]) -> str:
    providers = [
        {
            "name": each.name,
            "about": each.about,
            "available": not each.obstacle,
            "obstacle": each.obstacle,
        }
        for each in states
    ]
    return _document({"providers": providers})


def metrics_json(metrics: Iterable[ListedMetric]) -> str:
    return _document({"metrics": [{"name": each.name, **each._asdict()} for each in metrics]})


def values_json(reading: Reading) -> str:
    return _document({"counters": _values(reading)})


def run_json(run: CountedRun) -> str:
    return _document(
        {
            "command": run.command,
            "status": run.status,
            "seconds": run.seconds,
            "counters": [_delta(each) for each in run.changes],
        }
    )


def interval_json(interval: Interval, processes: Iterable[Process]) -> str:
    """Return one line for an interval, with those of its processes that are to be shown."""
    content = {
        "seconds": interval.elapsed_s,
        "counters": [_delta(each) for each in interval.changes],
        "processes": [
            {**each._asdict(), "cpu": interval.cpu_shares.get(each.pid)} for each in processes
        ],
    }
    return json.dumps(content) + "\n"


def processes_json(processes: Iterable[Process]) -> str:
    return _document({"processes": [each._asdict() for each in processes]})


def process_details_json(details: ProcessDetails) -> str:
    threads = [{key: getattr(each, key) for key in _THREAD_KEYS} for each in details.threads]
    return _document(
        {
            "process": details.process._asdict(),
            "counters": _values(details.reading),
            "threads": threads,
        }
    )


def memory_json(memory: Memory) -> str:
    return _document(memory._asdict())


def uptime_json(uptime: Uptime) -> str:
    return _document(uptime._asdict())


def sockets_json(sockets: Iterable[Socket]) -> str:
    return _document({"sockets": [each._asdict() for each in sockets]})


def _document(content: object) -> str:
    return json.dumps(content, indent=2) + "\n"


def _counter(counter: Counter) -> dict[str, object]:
    return {
        "name": counter.name,
        "provider": counter.provider,
        "metric": counter.metric.name,
        "scope": counter.scope or None,
        "kind": counter.kind,
        "unit": counter.unit,
    }


def _values(reading: Reading) -> list[dict[str, object]]:
    return [
        {
            **_counter(counter),
            "value": value.number if isinstance(value, Value) else None,
            "symbol": value.symbol if isinstance(value, Value) else None,
        }
        for counter, value in reading.items()
    ]


def _delta(delta: CounterDelta) -> dict[str, object]:
    return {
        **_counter(delta.counter),
        "kind": "gauge" if delta.is_gauge else "counter",
        "before": delta.before,
        "after": delta.after,
        "change": delta.amount,
        "rate": delta.rate,
        "seconds": delta.seconds,
        "wraps": delta.wraps,
        "doubt": str(delta.doubt) if delta.doubt else None,
    }
