"""The viewer and the comparison page, in Chromium and in Firefox, in windows of three widths."""

from pathlib import Path

import pytest
from support.pages import ROW, two_seconds
from support.simulated import save, shuffled
from support.windows import chromium_window, firefox_window

WIDTHS = pytest.mark.parametrize("width", [640, 960, 1366])
# Of 32 letters, as many of a kernel's functions have.
LONG = "native_queued_spin_lock_slowpath"
FUNCTIONS = "#functions td.name"


@pytest.fixture(scope="module")
def windows():
    with chromium_window() as chromium, firefox_window() as firefox:
        yield {"chromium": chromium, "firefox": firefox}


@pytest.fixture(params=["chromium", "firefox"])
def window(request, windows):
    return windows[request.param]


def page_address(cli, *arguments):
    cli(*arguments, "-o", "page.html")
    return Path("page.html").absolute().as_uri()


@pytest.fixture
def viewer(cli):
    return page_address(cli, "flame", save(two_seconds(), Path("guestprof.data")))


def under(window, share, depth):
    window.point("#graph", share, (depth + 0.5) * ROW)
    return window.text("#tooltip b")


def is_in_sight(window, selector):
    script = """const box = document.querySelector(given[0]).getBoundingClientRect();
        return box.height > 0 && box.left >= 0 && box.top >= 0
            && box.right <= innerWidth && box.bottom <= innerHeight"""
    return window.run(script, selector)


def is_anything_cut(window, selector):
    script = """return document.documentElement.scrollWidth > innerWidth
        || [...document.querySelectorAll(given[0])].some(e => e.scrollWidth > e.clientWidth)"""
    return window.run(script, selector)


@WIDTHS
def test_each_control_of_the_viewer_and_back(window, viewer, width):
    window.open(viewer, width)
    everything = {"main", "read", "write", "copy", "shell"}
    assert set(window.texts(FUNCTIONS)) == everything
    assert under(window, 0.5, 2) == "write"
    assert all(is_in_sight(window, each) for each in ("#tooltip", "#search", "#inverted"))
    for clicks, left in [
        ([("#tracks button",)], {"shell"}),
        ([("#tracks canvas", 0.9)], {"main", "write", "copy"}),
        ([("#threads summary",), ("#threads label",)], {"main", "read", "copy"}),
    ]:
        for each in clicks:
            window.click(*each)
        assert set(window.texts(FUNCTIONS)) == left
        window.back()
        assert set(window.texts(FUNCTIONS)) == everything
    window.escape()
    window.click("#lists [value=spans]")
    assert window.texts("#spans td") == ["8 µs", "2 µs", "2 µs", "2 µs", "4", "fork"]


@WIDTHS
def test_a_copied_address_restores_the_view_in_another_browser(windows, window, viewer, width):
    window.open(viewer, width)
    window.click("#tracks button:nth-of-type(2)")
    window.click("#inverted")
    window.click("#graph", 0.9, 2.5 * ROW)
    window.click("#search")
    window.type("wri")

    def seen(each):
        words = [each.text(part) for part in ("#selection", "#matched", "#function code")]
        return [*words, under(each, 0.02, 2), each.texts("[aria-pressed=true]")]

    pressed = ["vCPU 0", "Inverted", "By weight", "Functions"]
    view = ["1,000 samples, 2 s (66.7% of all)", "Matched: 50.0%", "write", "write", pressed]
    assert seen(window) == view
    other = next(each for each in windows.values() if each is not window)
    other.open(window.address(), width)
    assert seen(other) == view


@WIDTHS
def test_the_comparison_leads_with_its_verdict_and_names_give_way_last(window, cli, width):
    for name, count in ("before", 3000), ("after", 1000):
        save(shuffled({f"main;{LONG}": count, "main;other": 1000}), Path(name))
    window.open(page_address(cli, "diff", "before", "after"), width)
    assert "faster" in window.text("#conclusion") and is_in_sight(window, "#conclusion")
    assert LONG in window.texts("td.name") and not is_anything_cut(window, "td.name button")
    window.click("#search")
    window.type("slowpath")
    assert window.text("#matched") == "Matched: 75.0% before, 50.0% after"
    window.click("#graph", 0.5, 2.5 * ROW)
    assert under(window, 0.98, 2) == LONG
    window.open(window.address(), width)
    assert under(window, 0.98, 2) == LONG
    window.escape()
    assert under(window, 0.9, 2) == "other" and window.text("#matched")

    window.open(page_address(cli, "flame", "before"), width)
    assert LONG in window.texts(FUNCTIONS) and not is_anything_cut(window, f"{FUNCTIONS} button")
