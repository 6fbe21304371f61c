"""Reading a recording that says what the host was doing."""

import json
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.simulated import sampled, save

from guestprof import api
from guestprof.errors import GuestprofError
from guestprof.profile.model import Circumstances, Ending, Frame, Location
from guestprof.profile.reader import read_recording
from guestprof.profile.writer import RecordingWriter

ACTIVITIES = ["", "device hpet", "device serial", "TLB fill"]
PATHS = [("main", "read_timer"), ("main", "work"), ("main", "spin")]
# How many samples each path has with each activity.
COUNTS = {(0, 0): 10, (0, 1): 300, (1, 0): 400, (1, 2): 50, (1, 3): 40, (2, 0): 100, (2, 3): 100}
FOLDED = """\
main;read_timer 10
main;read_timer;[host: device hpet] 300
main;spin 100
main;spin;[host: TLB fill] 100
main;work 400
main;work;[host: TLB fill] 40
main;work;[host: device serial] 50
"""


def saved(path="guestprof.data", counts=COUNTS, activities=ACTIVITIES):
    rows = np.repeat(list(counts), list(counts.values()), axis=0)
    stacks, host = np.random.default_rng(0).permutation(rows).T
    profile = sampled(PATHS, stacks)
    samples = profile.samples._replace(host=host)
    return save(replace(profile, samples=samples, host_activities=activities), Path(path))


def test_the_frames_are_there_only_with_the_flag(cli):
    saved()
    assert cli("export", "--host").out == FOLDED
    assert cli("export").out == "main;read_timer 310\nmain;spin 200\nmain;work 490\n"
    plain = cli("report").out
    assert "49.0% the emulator's work" in plain.partition("\n\n")[0].replace("\n", " ")
    assert "[host" not in plain
    assert re.search(r"35.0%  devices\n +14.0%  TLB fill\n", cli("report", "--host").out)
    rows = json.loads(cli("report", "--host", "--json").out)["host"]
    totals = [("device hpet", 300), ("TLB fill", 140), ("device serial", 50)]
    assert [(row["name"], row["total"]) for row in rows] == totals
    assert api.host_activities(api.load("guestprof.data")) == totals


@pytest.mark.parametrize(
    "words",
    [
        ("report", "--tree"),
        ("report", "--inverted"),
        ("report", "--addresses"),
        ("report", "--callers", "[host: device hpet]"),
        ("flame", "-o", "-"),
        ("export", "--format", "speedscope", "-o", "-"),
    ],
    ids=" ".join,
)
def test_each_view_has_the_frames(cli, words):
    saved()
    assert "[host: device hpet]" in cli(*words, "--host").out


def test_filters_match_the_frames(cli):
    saved()

    def folded(*flags):
        return cli("export", "--host", *flags).out.splitlines()

    lines = FOLDED.splitlines()
    assert folded("--focus", "[host: TLB fill]") == [each for each in lines if "TLB" in each]
    assert folded("--ignore", "[host:") == [each for each in lines if "[" not in each]
    assert folded("--idle-function", "spin") == [each for each in lines if "spin" not in each]
    assert "48.8% the emulator's work" in cli("report", "--idle-function", "spin").out
    assert "only with --host" in cli("report", "--focus", "[host: TLB fill]").err
    assert "--callers" in cli("annotate", "--host", "[host: TLB fill]", status=1).err


def test_diff_finds_the_activity_that_went_away(cli):
    saved("before.data")
    saved("after.data", {key: count for key, count in COUNTS.items() if key != (0, 1)})
    shown = cli("diff", "--host", "before.data", "after.data").out
    assert re.search(r"gone .* less +\[host: device hpet\]", shown)


def test_a_profile_without_it_refuses_the_flag_but_not_the_key(cli):
    saved("with.data")
    saved("without.data", {(0, 0): 10}, activities=[])
    assert "record --host" in cli("report", "without.data", "--host", status=1).err
    assert "without.data: " in cli("diff", "with.data", "without.data", "--host", status=1).err
    with pytest.raises(GuestprofError, match="does not say"):
        api.host_activities(api.load("without.data"))
    Path("guestprof.toml").write_text("host = true\n")
    assert cli("export", "with.data").out == FOLDED
    assert cli("export", "without.data").out == "main;read_timer 10\n"


def test_a_file_that_is_cut_short_has_no_sample_without_its_activity():
    path, written = Path("guestprof.data"), ["", "TLB fill", "device hpet", "TLB fill"]
    with closing(RecordingWriter(path)) as writer:
        location = writer.add_location(Location(0x1000, False, None, None, (Frame("main"),)))
        stack, sizes = writer.add_stack([location], Ending.WHOLE), []
        for time_ns, activity in enumerate(written):
            writer.note_host(activity)
            writer.add_sample(1000 * time_ns, 0, 0, False, 0, stack)
            writer.flush(Circumstances())
            sizes.append(path.stat().st_size)
    whole, counts = path.read_bytes(), set()
    for size in range(sizes[0], len(whole) + 1):
        profile = read_recording(whole[:size], "the file")
        assert [profile.host_activities[at] for at in profile.samples.host] == written[
            : profile.total
        ]
        counts.add(profile.total)
    assert counts == {1, 2, 3, 4}
