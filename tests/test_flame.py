"""The flame graph, in a real browser."""

import re
import subprocess
import xml.etree.ElementTree as ElementTree
from collections import Counter
from pathlib import Path

import pytest
from support.browser import HOSTILE, SPELLED_OUT, visit
from support.folded import flamegraph_pl, our_totals, their_totals, write_folded
from support.made_up import write_recording
from support.product import run


@pytest.fixture
def open_graph(page, cli):
    def open_graph(stacks, *arguments):
        write_recording(stacks)
        cli("flame", "-o", "graph.svg", *arguments)
        visit(page, "graph.svg")
        return page, page.answers

    return open_graph


def box(page, name):
    return page.locator(f'g[data-name="{name}"] rect').first


def width(page, name):
    return float(box(page, name).get_attribute("width"))


def test_zoom_and_reset(open_graph):
    page, _ = open_graph({("main", "a", "leaf"): 10, ("main", "a"): 10, ("main", "b"): 60})
    whole = width(page, "all")
    assert (width(page, "a"), width(page, "b")) == (whole / 4, whole * 3 / 4)
    assert not page.locator("#reset").is_visible()
    box(page, "a").click()
    assert (width(page, "main"), width(page, "a"), width(page, "leaf")) == (whole, whole, whole / 2)
    assert not box(page, "b").is_visible()
    assert page.locator("#details").text_content() == "a (20 samples, 25.0%)"
    page.locator("#reset").click()
    assert width(page, "a") == whole / 4 and box(page, "b").is_visible()


def test_search_counts_each_sample_once(open_graph):
    page, answers = open_graph(
        {("main", "walk", "walk_more"): 30, ("main", "run"): 60, ("f(int)",): 10}
    )
    for text, matches, share in [
        ("walk", 2, "30.0"),
        ("^(run|walk)$", 2, "90.0"),
        ("f(int)", 1, "10.0"),
        ("((", 0, "0.0"),
    ]:
        answers.append(text)
        page.keyboard.press("/")
        assert page.locator("#matched").text_content() == f"Matched: {share}%"
        assert page.locator(".match").count() == matches
    page.keyboard.press("Escape")
    assert page.locator("#matched").text_content() == ""


def test_hostile_names_are_shown_as_text(open_graph):
    page, _ = open_graph({tuple(HOSTILE): 5}, "--title", HOSTILE[0])
    page.locator("#frames rect").last.click()
    shown = page.locator("#frames text").all_text_contents()
    assert shown == ["all", *SPELLED_OUT]
    assert page.locator("#title").text_content() == HOSTILE[0]


def test_the_graph_is_the_same_in_a_locale_that_is_not_utf8(monkeypatch):
    write_recording({("main", "café"): 5})
    usual = run("flame", text=False).stdout
    for name, value in {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}.items():
        monkeypatch.setenv(name, value)
    assert run("flame", text=False).stdout == usual


def test_frame_totals_agree_with_flamegraph_pl_from_a_pipe_to_a_pipe():
    text = write_folded(Path("file"), lines=300).read_text()
    ours = run("flame", "--minwidth", 0, input=text).stdout
    theirs = subprocess.check_output(
        [*flamegraph_pl(), "--minwidth=0"], input=text, text=True, timeout=60
    )
    assert our_totals(ours) == their_totals(theirs) != Counter()


def test_the_options_of_flamegraph_pl(cli):
    Path("file").write_text("main;a;leaf 990\nmain;b;leaf 10\n")

    def drawn(*flags):
        root = ElementTree.fromstring(cli("flame", "file", *flags).out)
        frames = root.findall(".//*[@data-name]")
        return root, {(g.get("data-name"), int(g.get("data-depth"))): g for g in frames}

    def y(frame):
        return float(frame[1].get("y"))

    root, frames = drawn("--title", "Mine", "--width=800", "--countname", "bytes")
    assert (root[0].text, root.get("width")) == ("Mine", "800")
    assert frames["a", 2][0].text == "a (990 bytes, 99.0%)"
    assert y(frames["a", 2]) < y(frames["main", 1])
    _, frames = drawn("--inverted")
    assert y(frames["a", 2]) > y(frames["main", 1])
    _, frames = drawn("--reverse")
    assert re.match(r"leaf \(1,000 ", frames["leaf", 1][0].text) and ("main", 3) in frames
    for narrowest, has_b in ("11", True), ("12", False), ("1%", True), ("1.1%", False):
        assert (("b", 2) in drawn("--minwidth", narrowest)[1]) == has_b
