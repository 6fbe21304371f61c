"""Stacks from real guests whose call graphs are known."""

from pathlib import Path

import pytest
from support.guests import (
    GCC,
    UNWIND_FLAGS,
    has_leaves,
    physical_stacks,
    stacks_in_order,
)
from support.learning import record_after_learning
from support.marks import slow_for
from support.phases import assert_direct_is_accurate, assert_stacks_are_right, phases_kernel
from support.product import cases_guest, cases_kernel, record, recording, run
from support.qemu import Guest

from guestprof.binary.image import Image

MAIN = ("_start", "kernel_main")


def share(stacks, *paths, whole=True):
    return sum(stacks[path, whole] for path in paths) / stacks.total()


def stacks_of(case, *arguments, kernel=None, **enough):
    with cases_guest(case, kernel=kernel) as guest:
        record(guest, *arguments, **enough)
    return physical_stacks(recording())


@pytest.mark.parametrize("compiler", [(), GCC], ids=["clang", "gcc"])
@pytest.mark.parametrize("unwinding", slow_for(UNWIND_FLAGS, "eh-frame", "debug-frame", "nothing"))
def test_stacks_are_exactly_right(unwinding, compiler):
    with Guest("-kernel", phases_kernel(unwinding, compiler)) as guest:
        assert_stacks_are_right(guest, "direct", least=0.99)
        assert_stacks_are_right(guest, "stop", least=0.995)


@pytest.mark.parametrize("compiler", [(), GCC], ids=["clang", "gcc"])
@pytest.mark.parametrize(
    ("unwinding", "tables"),
    [
        ("frame-pointers", []),
        ("nothing", []),
        ("eh-frame", [".eh_frame"]),
        ("debug-frame", [".debug_frame"]),
    ],
)
def test_each_build_has_only_the_tables_that_it_is_meant_to(unwinding, tables, compiler):
    image = Image(phases_kernel(unwinding, compiler))
    sizes = {
        name: len((image.section(name) or (0, b""))[1]) for name in (".eh_frame", ".debug_frame")
    }
    assert [name for name, size in sizes.items() if size > 100] == tables


@pytest.mark.accuracy
def test_direct_puts_time_where_the_guest_spent_it():
    kernel = phases_kernel()
    with Guest("-kernel", kernel) as guest:
        assert_direct_is_accurate(guest, kernel)


@pytest.mark.parametrize("engine", slow_for(["inside", "direct", "stop"], "stop"))
@pytest.mark.parametrize("unwinding", ["eh-frame", "frame-pointers"])
@pytest.mark.parametrize(
    ("case", "handler"),
    [
        ("bare-stub", ("common_stub", "serve_timer", "spin")),
        ("described-stub", ("described_stub", "serve_timer", "spin")),
        ("own-stack", ("common_stub", "serve_timer", "spin")),
        ("compiled-handler", ("compiled_handler",)),
    ],
)
def test_a_stack_goes_on_through_an_interrupt(case, handler, unwinding, engine):
    right = {
        ((*MAIN, "interrupted", *more, *handler), True) for more in ((), ("interrupted_leaf",))
    }

    def in_handler(profile):
        return [
            (path, is_whole)
            for path, is_whole in stacks_in_order(profile)
            if path[-1] == handler[-1]
        ]

    def is_enough(profile):
        return len(in_handler(profile)) >= 20

    # The guest's timer stands still during a stop, so quick stops would leave it no time to fire.
    flags = "--engine", engine, "-r", 200 if engine == "stop" else 1000
    with cases_guest(case, kernel=cases_kernel(unwinding)) as guest:
        if case == "own-stack":  # The way to a second stack has to be learned.
            _, counted = record_after_learning(
                guest, *flags, select=in_handler, learns_from=1, until=is_enough
            )
        else:
            record(guest, *flags, samples=1, until=is_enough)
            counted = recording()
    assert {(path, is_whole) for path, is_whole in in_handler(recording()) if is_whole} <= right
    stacks = in_handler(counted)
    assert sum(each in right for each in stacks) >= 0.98 * len(stacks)


def test_a_gap_that_cannot_be_crossed_is_marked():
    stacks = stacks_of("switching-stub", "-r", 1000, until=has_leaves("spin", least=30))
    assert {key for key in stacks if "spin" in key[0]} == {
        (("switching_stub", "serve_timer", "spin"), False)
    }
    assert "[truncated];switching_stub;serve_timer;spin " in run("export").stdout


@pytest.mark.parametrize("unwinding", UNWIND_FLAGS)
def test_a_call_that_ends_its_function_belongs_to_that_function(unwinding):
    stacks = stacks_of("last-call", kernel=cases_kernel(unwinding, compiler=GCC), samples=1)
    assert share(stacks, (*MAIN, "ends_in_call", "never_returns")) == 1


def test_a_deep_stack_is_copied_further_once_that_is_known():
    whole = ((*MAIN, *["recurse"] * 61, "spin"), True)

    def in_leaf(profile):
        return [
            (path, is_whole) for path, is_whole in stacks_in_order(profile) if path[-1] == "spin"
        ]

    with cases_guest("deep") as guest:
        # The stack has 62 KiB. The first copies have 16, and each that falls short doubles that.
        _, later = record_after_learning(
            guest,
            select=in_leaf,
            learns_from=1,
            rounds=2,
            until=lambda profile: len(in_leaf(profile)) >= 100,
        )
    assert {(path, is_whole) for path, is_whole in in_leaf(recording()) if is_whole} == {whole}
    assert set(in_leaf(later)) == {whole}


def test_a_thread_ends_at_the_null_that_its_stack_was_seeded_with():
    assert (
        share(
            stacks_of("thread", "-r", 2000, samples=1000), ("thread_body", "spin"), ("thread_body",)
        )
        > 0.99
    )


def test_an_assembly_label_names_its_code_and_keeps_its_caller():
    stacks = stacks_of("label", "-r", 2000, samples=1000)
    assert share(stacks, (*MAIN, "label_without_size")) > 0.95


@pytest.mark.parametrize("engine", ["inside", "direct", "stop"])
@pytest.mark.parametrize("case", ["chain-loops", "chain-unmapped", "chain-device", "stack-device"])
def test_a_broken_chain_is_truncated_and_no_device_is_read(case, engine):
    trace = Path("trace").absolute()
    with cases_guest(case, "-D", trace) as guest:
        guest.monitor.human("trace-event memory_region_ops_read on")
        record(guest, "--engine", engine, samples=20)
        assert "hpet" not in trace.read_text()
        guest.monitor.human("xp /1wx 0xfed000f0")
        assert "hpet" in trace.read_text(), "the trace would not have shown a read"
    expected = (
        ("spin_on_stack",) if case == "stack-device" else ("spin_with_frame", "spin_with_bad_frame")
    )
    assert share(physical_stacks(recording()), expected, whole=False) == 1
