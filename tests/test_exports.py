"""pprof and speedscope files, each opened by its real reader."""

import json
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
from support.simulated import save, shuffled
from support.speedscope import speedscope

from guestprof.profile.model import Frame

TRACE = Path(__file__).with_name("data") / "tracing-flame-0.2.0.folded"
INLINED = (Frame("outer", "/src/a.c", 7, "/src/a.c"), Frame("inner", "/src/a.h", 3, "/src/a.h"))
COUNTS = {("main", INLINED): 60, "main;f(int)": 20, "main;f(long)": 12, "shell": 8, "main;halt": 50}


@pytest.fixture(autouse=True)
def data():
    save(shuffled(COUNTS, vcpus=2, idle=[4], user=[3]), Path("guestprof.data"))


def pprof(*flags):
    command = ["go", "tool", "pprof", "-symbolize=none", "-nodefraction=0", *flags, "p.pb.gz"]
    return subprocess.check_output(command, text=True, timeout=120)


def top(*flags):
    rows = re.findall(r"^ *(\S+) +\S+% +\S+% +(\S+) +\S+%  (.*)", pprof("-top", *flags), re.M)
    return {name: (own, total) for own, total, name in rows if own != "flat"}


def test_pprof_has_our_weights_lines_and_labels(cli):
    assert "Left out as idle: 50 samples" in cli("export", "-o", "p.pb.gz").err
    assert top() == {
        "inner (inline)": ("60", "60"),
        "f(int)": ("20", "20"),
        "f(long)": ("12", "12"),
        "shell": ("8", "8"),
        "main": ("0", "92"),
        "outer": ("0", "60"),
    }
    assert top("-sample_index=cpu")["f(int)"] == ("40ms", "40ms")
    assert top("-lines")["inner /src/a.h:3 (inline)"] == ("60", "60")
    assert top("-tagfocus=privilege=user") == {"shell": ("8", "8")}
    assert re.search(r"cpu: Total 100\b", pprof("-tags"))


def test_pprof_of_a_trace_is_in_nanoseconds(cli):
    cli("export", TRACE, "--format", "pprof", "-o", "p.pb.gz")
    assert re.fullmatch(r"4[5-9][.\d]*ms", top()["app::read_block"][0])


@pytest.mark.parametrize(
    ("source", "lanes", "function", "total"),
    [
        ("guestprof.data", ["cpu0", "cpu1"], "f(long)", 100),
        (TRACE, ["ThreadId(1)-main", "ThreadId(2)"], "app::copy out", None),
    ],
)
def test_speedscope_opens_our_file(cli, browser, source, lanes, function, total):
    cli("export", source, "--format", "speedscope", "-o", "p.json")
    document = json.loads(Path("p.json").read_text())
    schema = json.loads((speedscope() / "file-format-schema.json").read_text())
    jsonschema.validate(document, schema)
    names = [each["name"] for each in document["profiles"]]
    assert all(name.startswith(lane) for name, lane in zip(names, lanes, strict=True))
    if total:
        assert sum(sum(each["weights"]) for each in document["profiles"]) == total
    page = browser.new_page()
    page.goto((speedscope() / "index.html").as_uri())
    page.set_input_files("input[type=file]", "p.json")
    page.get_by_text("Sandwich").click()
    assert page.get_by_text(function, exact=True).first.inner_text() == function
    page.close()
