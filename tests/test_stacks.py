"""Stacks from real guests whose call graphs are known."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from support.guests import GCC, UNWIND_FLAGS, physical_stacks
from support.phases import assert_direct_misplaces_little, assert_stacks_are_right, phases_kernel
from support.product import cases_guest, cases_kernel, record, recording, run
from support.qemu import Guest

from guestprof.binary.image import Image

MAIN = ("_start", "kernel_main")


def share(stacks, *paths, whole=True):
    return sum(stacks[path, whole] for path in paths) / stacks.total()


def stacks_of(case, *arguments, kernel=None, seconds=0.6):
    with cases_guest(case, kernel=kernel) as guest:
        record(guest, *arguments, seconds=seconds)
    return physical_stacks(recording())


@pytest.mark.parametrize("compiler", [(), GCC], ids=["clang", "gcc"])
@pytest.mark.parametrize("unwinding", UNWIND_FLAGS)
@pytest.mark.parametrize(
    ("engine", "rate", "least"), [("direct", 2000, 0.99), ("stop", 500, 0.995)]
)
def test_stacks_are_exactly_right(engine, rate, least, unwinding, compiler):
    with Guest("-kernel", phases_kernel(unwinding, compiler)) as guest:
        assert_stacks_are_right(guest, least, "--engine", engine, "-r", rate, seconds=1)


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


def test_direct_puts_time_where_the_guest_spent_it():
    kernel = phases_kernel()
    with Guest("-kernel", kernel) as guest:
        assert_direct_misplaces_little(guest, kernel)


@pytest.mark.parametrize("engine", ["direct", "stop"])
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
    def in_handler(stacks):
        return Counter({key: n for key, n in stacks.items() if key[0][-1] == handler[-1]})

    # The way to a second stack has to be learned from the first samples.
    learning_s = 2 if case == "own-stack" else 0
    right = {(*MAIN, "interrupted", *more, *handler) for more in ((), ("interrupted_leaf",))}
    kernel, later = cases_kernel(unwinding), Counter()
    # On a busy host, quick stops leave the guest's timer too little time to fire.
    for rate, seconds in (1000, 1), (200, 3), (100, 10):
        flags = "--engine", engine, "-r", rate
        every = in_handler(stacks_of(case, *flags, kernel=kernel, seconds=learning_s + seconds))
        assert {path for path, is_whole in every if is_whole} <= right
        profile = recording()
        samples = profile.samples.where(profile.samples.time_ns >= learning_s * 1e9)
        later += in_handler(physical_stacks(replace(profile, samples=samples)))
        if later.total() >= 10:
            break
    assert later.total() >= 10 and share(later, *right) >= 0.98


def test_a_gap_that_cannot_be_crossed_is_marked():
    stacks = stacks_of("switching-stub", "-r", 1000)
    assert {key for key in stacks if "spin" in key[0]} == {
        (("switching_stub", "serve_timer", "spin"), False)
    }
    assert "[truncated];switching_stub;serve_timer;spin " in run("export").stdout


@pytest.mark.parametrize("unwinding", UNWIND_FLAGS)
def test_a_call_that_ends_its_function_belongs_to_that_function(unwinding):
    stacks = stacks_of("last-call", kernel=cases_kernel(unwinding, compiler=GCC), seconds=0.2)
    assert share(stacks, (*MAIN, "ends_in_call", "never_returns")) == 1


def test_a_deep_stack_is_copied_further_once_that_is_known():
    stacks = stacks_of("deep", seconds=1.5)
    whole = (*MAIN, *["recurse"] * 61, "spin")
    assert share(stacks, whole) > 0.6
    assert {path for path, is_whole in stacks if is_whole and path[-1] == "spin"} == {whole}


def test_a_thread_ends_at_the_null_that_its_stack_was_seeded_with():
    assert share(stacks_of("thread"), ("thread_body", "spin"), ("thread_body",)) > 0.99


def test_an_assembly_label_names_its_code_and_keeps_its_caller():
    stacks = stacks_of("label")
    assert share(stacks, (*MAIN, "label_without_size")) > 0.95


@pytest.mark.parametrize("engine", ["direct", "stop"])
@pytest.mark.parametrize("case", ["chain-loops", "chain-unmapped", "chain-device", "stack-device"])
def test_a_broken_chain_is_truncated_and_no_device_is_read(case, engine):
    trace = Path("trace").absolute()
    with cases_guest(case, "-D", trace) as guest:
        guest.monitor.human("trace-event memory_region_ops_read on")
        record(guest, "--engine", engine, seconds=0.3)
        assert "hpet" not in trace.read_text()
        guest.monitor.human("xp /1wx 0xfed000f0")
        assert "hpet" in trace.read_text(), "the trace would not have shown a read"
    expected = (
        ("spin_on_stack",) if case == "stack-device" else ("spin_with_frame", "spin_with_bad_frame")
    )
    assert share(physical_stacks(recording()), expected, whole=False) == 1
