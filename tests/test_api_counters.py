"""Reading counters from Python, and its agreement with `stats`."""

import json
import re
import subprocess
import threading
from pathlib import Path

import pytest
from support.guests import GCC, build
from support.qemu import Guest, wait_until

from guestprof import api

EVENTS = 123_457


@pytest.fixture(scope="module")
def guest():
    with Guest("-kernel", build("counts.c"), ready="counts: done", gdb=True) as guest:
        yield guest


def test_values_are_exact_and_those_of_the_verb(cli, guest, capfd):
    specs = ["symbol:hits", "symbol:balance", "symbol:four_bytes"]
    values = api.read_counters(specs, qmp=guest.qmp)
    assert capfd.readouterr() == ("", "")
    assert list(values.values()) == [EVENTS, -EVENTS, 1, 2, 3, 4]
    printed = json.loads(cli("stats", "get", *specs, "--json", "--qmp", guest.qmp).out)
    assert values == {each["name"]: each["value"] for each in printed["counters"]}
    summed = api.read_counters("symbol:by_remainder", scope="sum", gdb=guest.gdb)
    assert summed == {"symbol:by_remainder:sum": EVENTS}
    assert guest.status == "running"


def test_a_launched_guest_is_read_once_its_console_says_so():
    qemu = ["qemu-system-x86_64", "-kernel", build("counts.c"), "-display", "none"]
    qemu += ["-serial", "stdio", "-nic", "none"]
    values = api.read_counters("symbol:hits", command=qemu, start_on="counts: done")
    assert values == {"symbol:hits": EVENTS}


def test_metrics_are_listed_from_a_file_alone_or_from_a_guest(guest):
    (hits,) = api.list_metrics("symbol:hits", elf=build("counts.c"))
    assert (hits.name, hits.kind, hits.about) == ("symbol:hits", None, "8 bytes")
    listed = {each.name: each for each in api.list_metrics(pid=guest.pid)}
    assert "symbol:hits" in listed and listed["vm:qemu.resident"].kind == "gauge"


def test_a_block_gives_changes_and_rates(guest):
    def spins():
        return api.read_counters("symbol:spins", gdb=guest.gdb)["symbol:spins"]

    with api.Counting(["symbol:spins", "symbol:narrow"], qmp=guest.qmp) as counting:
        at_start = spins()
        wait_until(lambda: spins() > at_start + 1000, "the guest to spin")
    change = counting.changes["symbol:spins"]
    assert change.before <= at_start and change.amount == change.after - change.before > 1000
    assert change.rate == change.amount / change.seconds
    assert (counting.changes["symbol:narrow"].amount, change.doubt) == (0, None)


def test_the_manuals_example(guest, capsys):
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text()
    example = re.search(r"## Counters\n\n```python\n(.*?)```", page, re.DOTALL)[1]
    names = {"api": api, "send_work": lambda: None}
    exec(example.replace("/tmp/qmp.sock", str(guest.qmp)), names)
    assert (names["hits"], capsys.readouterr().out) == (EVENTS, "0\n")


def test_an_exception_in_the_block_passes_and_the_guest_is_let_go(guest):
    threads = set(threading.enumerate())
    with pytest.raises(KeyError), api.Counting("symbol:hits", qmp=guest.qmp) as counting:
        raise KeyError
    assert counting.changes["symbol:hits"].after == EVENTS
    assert set(threading.enumerate()) <= threads
    # QEMU serves one client at a time on a socket.
    assert api.read_counters("symbol:hits", qmp=guest.qmp) == {"symbol:hits": EVENTS}


def test_a_lost_counter_warns_at_the_callers_line():
    with subprocess.Popen(["sleep", "60"]) as process:
        name = f"host:page_faults:{process.pid}"
        with pytest.warns(api.GuestprofWarning) as caught, api.Counting(name) as counting:
            process.kill()
            process.wait()
    (warning,) = caught
    assert warning.filename == __file__
    assert warning.message.notice.code == counting.changes[name].doubt.code == "counter-unread"
    assert str(warning.message) == f"{name}: There is no process {process.pid} on this machine."
    assert counting.changes[name].amount is None


def test_a_counter_that_cannot_be_read_raises_the_verbs_error(cli):
    far = build("counts.c", flags=("-DFAR",), compiler=GCC)
    with Guest("-kernel", far, ready="counts: done") as small:
        specs = ["symbol:hits", "symbol:far"]
        printed = cli("stats", "get", *specs, "--qmp", small.qmp, status=1)
        with pytest.raises(api.GuestprofError) as raised:
            api.read_counters(specs, qmp=small.qmp)
    assert str(EVENTS) in printed.out
    assert "far is not mapped" in raised.value.cause and raised.value.cause in printed.err


@pytest.mark.parametrize(
    ("specs", "keywords", "error", "said"),
    [
        (7, {}, TypeError, "specs"),
        ([], {}, ValueError, "specs"),
        ("host:forks", {"scope": 0}, TypeError, "scope"),
        ("host:forks", {"after": float("inf")}, ValueError, "after"),
        ("host:forks", {"start_on": "done"}, ValueError, "start-on"),
        ("guest:forks", {}, ValueError, "needs --guest"),
        ("guest:forks", {"guest": "localhost"}, api.GuestprofError, "does not name a guest"),
        ("host:forkz", {}, api.GuestprofError, "Nearest: forks"),
    ],
)
def test_mistakes_are_named(specs, keywords, error, said):
    with pytest.raises(error, match=said):
        api.read_counters(specs, **keywords)
