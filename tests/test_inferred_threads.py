"""Threads that are told apart by their stacks, with no description of the kernel."""

from dataclasses import replace

import numpy as np
import pytest
from support.guests import has_leaves
from support.marks import slow_for
from support.product import fails, record, recording, run
from support.threads import THREADED_CPUS, thread_totals, threads_guest

from guestprof.analysis.inferred_threads import with_inferred_threads
from guestprof.profile import format
from guestprof.profile.reader import read_recording

# In the order of their ids.
BUSY = ["kernel_main", "worker #1", "dispatcher", "worker #2"]


def has_every_thread(profile):
    found = with_inferred_threads(profile, lambda _: None).contexts
    return len(found) > len(BUSY) and has_leaves("work", least=300)(profile)


@pytest.mark.parametrize("cpu", slow_for(THREADED_CPUS, "aarch64", "riscv64"))
def test_threads_are_named_after_their_entry_functions_and_numbered(cpu):
    with threads_guest(cpu, inside=True) as guest:
        record(guest, "-r", 3000, samples=3000, until=has_every_thread)
    assert thread_totals().keys() - {"[kernel]"} == set(BUSY)
    told = run("export", "--split-by", "thread", "--thread", "worker")
    assert "inferred from their stacks" in told.stderr
    assert {line.partition(";")[0] for line in told.stdout.splitlines()} == {BUSY[1], BUSY[3]}
    assert thread_totals("--thread", "worker #2").keys() == {"worker #2"}
    assert thread_totals("--focus", "on_packet").keys() - {"[kernel]"} == {"dispatcher"}
    assert thread_totals("--hide", "worker", "--time", "0.1:").keys() >= set(BUSY)
    assert "It has: " in fails("report", "--thread", "nobody")


def test_an_interrupt_stack_is_no_thread_and_old_or_damaged_files_open():
    with threads_guest("x86_64", "-DTIMER", inside=True) as guest:
        in_handler = has_leaves("on_timer", least=200)
        record(guest, "-r", 3000, until=lambda each: has_every_thread(each) and in_handler(each))
    assert thread_totals().keys() - {"[kernel]"} == set(BUSY)
    assert thread_totals("--focus", "on_timer").keys() & set(BUSY)

    def without(unwanted):
        with open("guestprof.data", "rb") as file:
            chunks = list(format.unpack_chunks(file.read()))
        kept = (format.pack_chunk(*each) for n, each in enumerate(chunks) if not unwanted(n, *each))
        return read_recording(format.HEADER + b"".join(kept), "it")

    notices = []
    old = without(lambda _, kind, content: kind in (format.BASES, format.CALLS))
    threads = {each.thread for each in with_inferred_threads(old, notices.append).contexts}
    assert threads == {None, "kernel_main", "launch"} and old.total == recording().total
    assert [each.code for each in notices] == ["threads-by-entry"]

    bases = iter([False])
    cut = without(lambda _, kind, content: kind == format.BASES and next(bases, True))
    assert np.array_equal(cut.samples.stack_base, recording().samples.stack_base[: cut.total])


def test_a_recording_without_stacks_has_no_threads():
    with threads_guest() as guest:
        record(guest, "--no-stacks", samples=10)
    assert "threads" in fails("report", "--threads")
    profile = recording()
    named = replace(profile, contexts=[profile.contexts[0]._replace(thread="given")])
    assert with_inferred_threads(named, pytest.fail) is named
