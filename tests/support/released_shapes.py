"""The shape of each JSON that a verb prints or writes: its keys, and the types of their values.

A shape maps each path, such as `.functions[].name`, to the types that were seen there. Each
function in `SOURCES` runs verbs for real, and yields the name of an output with one example of it.
The first words of a name are the verb.
"""

import json
import os
import re
import socket
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from support.qemu import Guest
from support.released import DATA, RELEASES, folder_of, saved

# Only root on Linux can show a process's frames, so test_guest_counters.py is this source.
LINUX_GUEST = "Linux guest"

_TYPES = {
    dict: "object",
    list: "list",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
_NOTHING = {"null", "absent"}
# Whether these are there, or null, depends on the machine that runs the test. If they have a value
# its type is checked, and the saved benchmark files hold them to more than that.
_DEPENDS_ON_HOST = {
    "bench": r"\.(warnings|skipped)(\[\].*)?$|\.(facts|counters|per_op)\.(?!host:)|\.cold$",
    "stats pstat": r"\.waits_in$",
    "stats watch": r"\.processes\[\]\.cpu$",
}


def shape_of(values, path=""):
    """Returns the shape of some JSON values. A key that only some have may also be `absent`."""
    if not values:
        return {}
    shape = {path: sorted({_TYPES[type(value)] for value in values})}
    objects = [value for value in values if isinstance(value, dict)]
    for key in dict.fromkeys(key for each in objects for key in each):
        shape |= shape_of([each[key] for each in objects if key in each], f"{path}.{key}")
        if not all(key in each for each in objects):
            shape[f"{path}.{key}"].append("absent")
    elements = [each for value in values if isinstance(value, list) for each in value]
    return shape | shape_of(elements, f"{path}[]")


def shape_breaks(old, new, optional=None):
    """Lists the paths of an old shape that a new one lacks, or has with another type.

    A list that has come out empty lacks its elements' paths, and so fails. Paths that match the
    pattern `optional` may be missing or null.
    """
    breaks = []
    for path, old_types in old.items():
        allowed, found = set(old_types), set(new.get(path, ()))
        if "number" in allowed:
            allowed.add("integer")
        if optional and re.search(optional, path):
            allowed |= {"null", "absent"}
        elif not found:
            breaks.append(f"{path} is missing")
        elif found <= _NOTHING and not allowed <= _NOTHING:
            breaks.append(f"{path} is always null")
        if not set(old_types) <= _NOTHING and not found <= allowed:
            breaks.append(f"{path} is {' or '.join(sorted(found - allowed))}, not {old_types}")
    return breaks


def assert_shape_is_kept(source, name, documents):
    """Fails unless the examples of an output have the shape that each release gave it."""
    optional = next((v for verb, v in _DEPENDS_ON_HOST.items() if name.startswith(verb)), None)
    shapes = [saved(release, "shapes.json").get(source, {}) for release in RELEASES]
    for old in filter(None, (each.get(name) for each in shapes)):
        breaks = shape_breaks(old, shape_of(documents), optional)
        assert not breaks, f"{name}: " + "; ".join(breaks)


def examples_from(source, run):
    """Returns the examples that one of `SOURCES` gives, by the name of their output.

    `run(*arguments, status=0)` runs guestprof and returns its standard output.
    """

    def printed(*arguments, **options):
        return json.loads(run(*arguments, **options))

    examples = defaultdict(list)
    for name, document in source(run, printed):
        examples[name].append(document)
    return examples


_FILES = folder_of("de96ced") / "files"


def _reports(run, printed):
    ours = [_FILES / f"{name}.data" for name in ("stop", "before-1", "wrong-file", "trace")]
    sampled = [*ours[:3], DATA / "version-1" / "samples.data"]
    Path("bare.folded").write_text("main;work 3\nmain 1\n")
    every = [*ours, sampled[-1], "bare.folded"]
    for source in every:
        yield "report", printed("report", source, "--json")
        yield "export --format speedscope", printed("export", source, "--format", "speedscope")
    for view, sources in {
        "--tree": every,
        "--inverted": every,
        "--lines": [_FILES / "stop.data", sampled[-1]],
        "--addresses": sampled,
        "--modules": sampled,
        "--programs": sampled,
        "--threads": [_FILES / "trace.data"],
    }.items():
        for source in sources:
            yield f"report {view}", printed("report", source, view, "--json")
    for source, function in ((_FILES / "before-1.data", "sys_write"), ("bare.folded", "work")):
        yield "report --callers", printed("report", source, "--callers", function, "--json")


def _diffs(run, printed):
    Path("bare.folded").write_text("main;work 3\nmain 1\n")
    yield "diff", printed("diff", "bare.folded", "bare.folded", "--json")
    for names in (("before-1", "after-1"), ("direct", "stop"), ("direct", "idle"), ("trace",) * 2):
        sides = [_FILES / f"{name}.data" for name in names]
        yield "diff", printed("diff", *sides, "--json")
        run("diff", *sides, "-o", "diff.json")
        yield "diff -o", json.loads(Path("diff.json").read_text())


@contextmanager
def _guest():
    """Starts a saved kernel that spins, beside a vCPU that stays in the firmware."""
    with Guest("-kernel", _FILES / "cases.elf", "-append", "last-call", "-smp", 2) as guest:
        yield guest


def _dumps(run, printed):
    with _guest() as guest:
        for files in ((), ("-e", _FILES / "other.elf")):
            dump = ("dump", "--json", "--qmp", guest.qmp, *files)
            yield "dump", printed(*dump)
            yield "dump --repeat", printed(*dump, "--repeat", 3, "--interval", 0.01)


def _counters(run, printed):
    with _guest() as guest:
        flags = ("--json", "--qmp", guest.qmp)
        specs = ("symbol:ticks", "vm:cpu_time:0", "host:memory.available")
        yield "stats providers", printed("stats", "providers", *flags)
        yield "stats list", printed("stats", "list", "symbol", "vm", "host", *flags)
        yield "stats get", printed("stats", "get", *specs, *flags)
        yield "stats run", printed("stats", "run", *specs, *flags, "--", "true")
        tables = run("stats", "watch", *specs, *flags, "--interval", 0.1, "--count", 2)
        for line in tables.splitlines():
            yield "stats watch", json.loads(line)
    # A counter of a process that ends meanwhile has no last value.
    with _sleeper() as pid:
        end = f"kill {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done"
        arguments = (f"host:threads:{pid}", "--json", "--", "sh", "-c", end)
        yield "stats run", printed("stats", "run", *arguments, status=1)


@contextmanager
def _sleeper():
    """Gives the PID of a process whose parent reaps it as soon as it ends."""
    script = "sleep 60 & echo $!; wait"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as shell:
        pid = int(shell.stdout.readline())
        try:
            yield pid
        finally:
            if Path(f"/proc/{pid}").exists():
                os.kill(pid, 9)


def _system(run, printed):
    yield "stats ps", printed("stats", "ps", "--json")
    yield "stats ps", printed("stats", "ps", "--json", "--full")
    with _sleeper() as pid:
        yield "stats pstat", printed("stats", "pstat", pid, "--json")
    yield "stats free", printed("stats", "free", "--json")
    yield "stats uptime", printed("stats", "uptime", "--json")
    with socket.create_server(("127.0.0.1", 0)):
        yield "stats ss", printed("stats", "ss", "--json")


def _saved_benchmarks(run, printed):
    for path in sorted(_FILES.glob("*.bench")):
        yield "bench read", printed("bench", "read", path, "--json")
        yield "bench compare", printed("bench", "compare", path, path, "--json")
        run("bench", "read", path, "-o", "copy.bench")
        yield "bench read -o", json.loads(Path("copy.bench").read_text())


def _live_benchmarks(run, printed):
    brief = ("--runs", 2, "--warmup", 0, "--scale", 0.005)
    for name, arguments in {
        "suite": (*brief, "--counter", "host:page_faults"),
        "suite --vs": ("host", "syscall", *brief),
        "compare --run": ("wake", "host", "host", *brief),
        "wake": ("unpinned", *brief),
        "fs": ("hot_rand", "--dir", ".", *brief),
        "cross": ("--iters", 20, *brief),
        "net": ("-t", 0.02, *brief),
        "net --flow-bytes": (8192, "--flow-count", 20, *brief),
        "probe": ("udp-rebind", 20),
        "time": ("--runs", 3, "--", "sleep", 0.01),
    }.items():
        verb, *flag = name.split()
        output = ("--json", "-o", "live.bench")
        yield f"bench {name}", printed("bench", verb, *output, *flag, *arguments)
        yield f"bench {name} -o", json.loads(Path("live.bench").read_text())


SOURCES = {
    "reports": _reports,
    "diffs": _diffs,
    "dumps": _dumps,
    "counters": _counters,
    "system": _system,
    "saved benchmarks": _saved_benchmarks,
    "live benchmarks": _live_benchmarks,
}
