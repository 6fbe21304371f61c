"""Saved moments of our own guests, through locate, unwind and symbolize, with no QEMU."""

import re
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from support.guests import stacks_in_order
from support.phases import POSSIBLE_STACKS
from support.product import recording
from support.replay import FAR_BIAS, FOLDER, RECIPES, function_at, kernel_of, replay, save

import guestprof
from guestprof.analysis.live import LiveCounts
from guestprof.capture.engines import ENGINES
from guestprof.capture.sampler import SamplingRequest
from guestprof.capture.sampler_process import SamplerProcess
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.saved import SavedGuest
from guestprof.notices import FILE_MISMATCH
from guestprof.profile.writer import RecordingWriter

MAIN = ("_start", "kernel_main")
PHASES = [name for name in RECIPES if name.startswith("phases-")]
DEEP = (*MAIN, *["recurse"] * 61, "spin")


@pytest.fixture
def no_programs(monkeypatch):
    monkeypatch.setenv("PATH", "")


def saved(name):
    """Return a file of moments, and its kernel."""
    return FOLDER / f"{name}.zip", kernel_of(FOLDER / f"{name}.zip", name)


def saved_pcs(moments):
    guest, found = SavedGuest(moments), []
    with suppress(GuestGoneError):
        while True:
            found.append(guest.states()[0].pc)
            guest.advance()
    return found


def leaves_of(profile):
    return [profile.locations[profile.stacks[each].locations[0]] for each in profile.samples.stack]


@pytest.mark.parametrize("name", PHASES)
def test_every_moment_has_a_whole_stack_of_the_call_graph(name, no_programs):
    moments, kernel = saved(name)
    profile, pcs = replay(moments, kernel), saved_pcs(moments)
    stacks = stacks_in_order(profile)
    assert len(stacks) == len(set(pcs)) == RECIPES[name].moments
    assert all(is_whole and path in POSSIBLE_STACKS for path, is_whole in stacks)
    assert [path[-1] for path, _ in stacks] == [function_at(kernel, pc) for pc in pcs]
    assert [leaf.address for leaf in leaves_of(profile)] == pcs
    assert all(leaf.frames[-1].file.endswith("phases.c") for leaf in leaves_of(profile))
    assert profile.recording.warnings == []


def test_code_that_runs_far_from_its_link_address_is_found_from_the_first_moment(no_programs):
    profile = replay(*saved("far"))
    assert stacks_in_order(profile) == [((*MAIN, "far_away", "spin"), True)] * 8
    assert {mapping.bias for mapping in profile.mappings} == {0, FAR_BIAS}


def test_a_deep_stack_is_whole_from_the_fourth_sample(no_programs):
    """It takes 62 KiB. A copy starts at 16, and each sample that is cut nearly doubles it."""
    stacks = stacks_in_order(replay(*saved("deep")))
    assert stacks[3:] == [(DEEP, True)] * 5
    for path, is_whole in stacks[:3]:
        assert not is_whole and path == DEEP[-len(path) :]


def test_a_second_stack_is_followed_from_the_second_sample(no_programs):
    handler = ("common_stub", "serve_timer", "spin")
    right = {
        ((*MAIN, "interrupted", *leaf, *handler), True) for leaf in ((), ("interrupted_leaf",))
    }
    first, *later = stacks_in_order(replay(*saved("own-stack")))
    assert first[0][-3:] == handler and not first[1]
    assert len(later) == 7 and set(later) <= right


def test_another_kernels_file_gives_a_warning_and_no_names(no_programs):
    profile = replay(saved("deep")[0], saved("phases-x86_64")[1])
    assert {path[-1] for path, _ in stacks_in_order(profile)} == {"[unknown]"}
    assert FILE_MISMATCH in [notice.code for notice in profile.recording.notices]


def test_the_three_sinks_are_given_the_same_samples(no_programs):
    moments, kernel = saved("phases-x86_64")
    in_memory, counts = stacks_in_order(replay(moments, kernel)), LiveCounts()
    replay(moments, kernel, sink=RecordingWriter(Path("file")))
    replay(moments, kernel, sink=counts)
    assert stacks_in_order(recording("file")) == in_memory
    own = {row.name: row.own for row in counts.view(everything=True).functions if row.own}
    assert own == Counter(path[-1] for path, _ in in_memory)


def test_the_samplers_own_process_runs_this_engine_like_any_other(no_programs):
    moments, kernel = saved("phases-aarch64")
    profile = replay(moments, kernel, source=SamplerProcess(SamplingRequest()))
    assert profile.recording.engine == "replay"
    assert stacks_in_order(profile) == stacks_in_order(replay(moments, kernel))


def test_a_live_guest_can_be_saved_and_replayed():
    save("deep", Path("moments"))
    assert stacks_in_order(replay(Path("moments"), kernel_of("moments")))[-1] == (DEEP, True)


def test_a_file_that_holds_no_moments_is_refused():
    Path("moments").write_text("not a zip file")
    with pytest.raises(GuestprofError, match="Cannot read the saved moments"):
        replay(Path("moments"), saved("deep")[1])


def test_the_saved_kernels_name_no_folder_of_the_machine_that_built_them():
    for name in RECIPES:
        with zipfile.ZipFile(FOLDER / f"{name}.zip") as archive:
            roots = set(re.findall(rb"\0(/\w{3,})/", archive.read("kernel")))
        assert roots == {b"/src"}, name


@pytest.mark.parametrize("name", [each.name for each in ENGINES])
def test_an_engine_is_one_file_and_one_line_of_a_list(name):
    """No other module imports an engine, or holds its name as a value to compare with."""
    source = Path(guestprof.__file__).parent
    pattern = re.compile(rf"""engines\.{name}\b|(engine [=!]= |EngineEntry\()"{name}\"""")
    naming = {
        str(path.relative_to(source)): len(found)
        for path in source.rglob("*.py")
        if (found := pattern.findall(path.read_text()))
    }
    assert naming == {"capture/engines/__init__.py": 1}
