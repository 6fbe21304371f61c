"""Scripts written for qprofiler move over by changing one word."""

import os
import re
from contextlib import nullcontext

from support.guests import SOURCES
from support.product import cases_guest, cases_kernel, fails, run

from guestprof.ops.qprofiler import QprofilerOptions, qprofiler
from guestprof.output.qprofiler import qprofiler_rows
from guestprof.record.observer import Observer


class UntilEnough(Observer):
    """Ends a recording once it has 1,000 samples."""

    def controlling(self, controls):
        self._controls = controls
        return nullcontext()

    def progress(self, progress):
        if progress.collected >= 1000:
            self._controls.interrupt()


def rows_of(text):
    rows = [re.fullmatch(r"([ \d]{8}) (.+) at (\S+):(\d+)", line) for line in text.splitlines()]
    assert all(rows), text
    return [(int(row[1]), row[2], row[3], int(row[4])) for row in rows]


def test_rows_are_lines_with_counts_hottest_first():
    with cases_guest("twins") as guest:
        flags = f"--path={guest.qmp}", "--duration=1", "--frequency=0.002"
        result = run("qprofiler", *flags, f"--filename={cases_kernel()}")
        assert guest.status == "running"
    rows = rows_of(result.stdout)
    counts = [count for count, *_ in rows]
    assert counts == sorted(counts, reverse=True)
    assert f"Recorded {sum(counts):,} samples" in result.stderr and "of 500 Hz" in result.stderr
    assert not os.listdir()


def test_twins_and_inlined_code_have_rows_of_their_own():
    with cases_guest("twins") as guest:
        options = QprofilerOptions(qmp=str(guest.qmp), duration=180, interval=0.0005)
        rows = rows_of(qprofiler_rows(qprofiler(options, UntilEnough()).lines))
    counts = [count for count, *_ in rows]
    assert counts == sorted(counts, reverse=True)
    places = {(function, file) for _, function, file, _ in rows}
    assert places >= {("twin", "cases.c"), ("twin", "twin.c"), ("inlined_from_header", "twin.h")}
    line = next(line for _, _, file, line in rows if file == "twin.h")
    assert re.search("for|sink", (SOURCES / "twin.h").read_text().splitlines()[line - 1])
    assert len({row[1:] for row in rows}) == len(rows)


def test_halted_vcpus_and_nameless_code_keep_the_form_of_a_row():
    with cases_guest("last-call", "-smp", 2) as guest:
        result = run("qprofiler", f"--path={guest.qmp}", "--duration=0.5")
    assert ("[firmware]", "??", 0) in [row[1:] for row in rows_of(result.stdout)]
    assert "50.0% of the samples are of halted vCPUs" in result.stderr
    assert "of 20 Hz" in result.stderr


def test_mistakes():
    assert "--path" in fails("qprofiler", status=2)
    assert "--frequency=0.01" in fails("qprofiler", "--path=x", "--frequency=100", status=2)
    assert "--frequency" in fails("qprofiler", "--path=x", "--frequency=0", status=2)
    assert "Cannot read missing" in fails("qprofiler", "--path=x", "--filename=missing")
