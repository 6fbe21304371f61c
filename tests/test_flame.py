"""The flame graph, in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.made_up import write_recording
from support.product import run

HOSTILE = [
    "</script><script>alert(1)</script>",
    "]]>",
    "a&b",
    '"onload="alert(1)',
    "\x1b[31m",
    "f<[u8; 2]>",
]


@pytest.fixture
def open_graph():
    """Gives the page. Any error, alert or further request fails the test."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is needed: run ./dev test"
    faults, answers = [], []

    def on_dialog(dialog):
        if dialog.type != "prompt":
            faults.append(dialog.message)
        dialog.accept(answers.pop() if answers else "")

    def open_graph(stacks, *arguments):
        write_recording(stacks)
        run("flame", "-o", "graph.svg", *arguments)
        page.goto(Path("graph.svg").absolute().as_uri())
        return page, answers

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 1300, "height": 600})
        page.set_default_timeout(20_000)
        page.on("pageerror", faults.append)
        page.on("console", faults.append)
        page.on(
            "request",
            lambda request: request.url.endswith("graph.svg") or faults.append(request.url),
        )
        page.on("dialog", on_dialog)
        yield open_graph
        browser.close()
    assert not faults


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
    assert shown == ["all", *(name.replace("\x1b", "\\x1b") for name in HOSTILE)]
    assert page.locator("#title").text_content() == HOSTILE[0]


def test_the_graph_is_the_same_in_a_locale_that_is_not_utf8(monkeypatch):
    write_recording({("main", "café"): 5})
    usual = run("flame", text=False).stdout
    for name, value in {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}.items():
        monkeypatch.setenv(name, value)
    assert run("flame", text=False).stdout == usual
