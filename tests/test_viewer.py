"""The HTML page, in a real browser."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.browser import HOSTILE, SPELLED_OUT, open_viewer
from support.folded import write_folded
from support.pages import ROW, two_seconds
from support.simulated import save, shuffled

from guestprof.profile.model import SpanStatistics


@pytest.fixture
def viewer(page, cli):
    save(two_seconds(), Path("guestprof.data"))
    cli("flame", "-o", "page.html")
    open_viewer(page, "page.html")
    return page


def point(page, share, depth):
    """The place in the upright graph."""
    box = page.locator("#graph").bounding_box()
    return box["x"] + share * box["width"], box["y"] + (depth + 0.5) * ROW


def under(page, share, depth):
    page.mouse.move(*point(page, share, depth))
    return page.inner_text("#status")


def table(page, holder):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"{holder} tbody tr").evaluate_all(script)


def colour(page, share, depth):
    script = """(canvas, [share, down]) => [...canvas.getContext("2d")
        .getImageData(share * canvas.width, down, 1, 1).data]"""
    return tuple(page.locator("#graph").evaluate(script, [share, (depth + 0.5) * ROW]))


def test_zoom_and_the_tables_that_follow_it(viewer):
    assert under(viewer, 0.5, 2) == "33.3% (500 samples, 1 s) · write"
    assert under(viewer, 0.5, 3) == "33.3% (500 samples, 1 s) · copy · inlined · mem.c"
    assert under(viewer, 0.9, 1).endswith("shell · user mode")
    viewer.mouse.click(*point(viewer, 0.5, 2))
    assert "write" in under(viewer, 0.02, 2) and "write" in under(viewer, 0.98, 2)
    assert viewer.inner_text("#function").startswith("write\n500 samples")
    assert table(viewer, "#neighbours") == [["100.0%", "main"], ["100.0%", "copy"]]
    viewer.click("#reset")
    assert "read" in under(viewer, 0.02, 2)


def test_kernel_user_and_inlined_frames_look_different_in_both_themes(viewer):
    places = (0.3, 3), (0.6, 3), (0.9, 1)
    light = [colour(viewer, *each) for each in places]
    viewer.click("#theme")
    assert len({*light, *(colour(viewer, *each) for each in places)}) == 6
    assert viewer.locator(".key").all_inner_texts() == ["kernel", "user", "inlined"]


def test_search_counts_each_sample_once(viewer):
    before = colour(viewer, 0.3, 2)
    for text, share, names in [
        ("^(read|copy)$", "66.7", ["copy", "read"]),
        ("((", "0.0", []),
        ("rea", "33.3", ["read"]),
    ]:
        viewer.fill("#search", text)
        assert viewer.inner_text("#matched") == f"Matched: {share}%"
        assert [row[4] for row in table(viewer, "#functions")] == names
    assert colour(viewer, 0.3, 2) != before


def test_dragging_picks_a_time_range(viewer):
    track = viewer.locator("#tracks canvas").nth(1).bounding_box()
    viewer.mouse.move(track["x"] + 0.6 * track["width"], track["y"] + 5)
    viewer.mouse.down()
    viewer.mouse.move(track["x"] + 0.9 * track["width"], track["y"] + 5, steps=3)
    viewer.mouse.up()
    ends = [float(viewer.input_value(each)) for each in ("#from", "#to")]
    assert ends == pytest.approx([1.2, 1.8], abs=0.005)
    assert {row[4] for row in table(viewer, "#functions")} == {"main", "write", "copy"}
    assert under(viewer, 0.02, 2).startswith("100.0% (") and "write" in under(viewer, 0.02, 2)
    viewer.locator("#tracks canvas").first.click(position={"x": 0.9 * track["width"], "y": 5})
    assert viewer.input_value("#from") == "1.5"
    viewer.click("#whole-time")
    viewer.get_by_role("button", name="vCPU 0").click()
    assert [row[4] for row in table(viewer, "#functions")] == ["shell"]
    assert "faults" in viewer.inner_text("#tracks")


def test_a_typed_range_agrees_with_the_time_flag(viewer, cli):
    for name, value in ("#from", "0.75"), ("#to", "1.1"):
        viewer.fill(name, value)
        viewer.keyboard.press("Tab")
    rows = json.loads(cli("report", "--json", "--time", "0.75:1.1").out)["functions"]
    expected = {(str(row["self"]), str(row["total"]), row["name"]) for row in rows}
    assert {tuple(row[:5:2]) for row in table(viewer, "#functions")} == expected


def test_the_keyboard_alone_will_do(viewer):
    viewer.focus("#inverted")
    for key in ("Enter", *["Tab"] * 6, "ArrowDown"):
        viewer.keyboard.press(key)
    assert "66.7% (1,000 samples, 2 s) · copy · inlined in 50.0%" in viewer.inner_text("#status")
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        viewer.keyboard.press(key)
    assert viewer.inner_text("#function").startswith("write") and viewer.is_visible("#reset")
    viewer.keyboard.type("/shell")
    assert viewer.inner_text("#matched") == "Matched: 33.3%"
    viewer.keyboard.press("Escape")
    assert viewer.is_visible("#reset") and viewer.input_value("#search") == ""
    viewer.keyboard.press("Escape")
    assert not viewer.is_visible("#reset")


def test_sorting_and_source_lines(viewer, cli):
    viewer.locator("#functions").get_by_role("button", name="Function").click()
    assert [row[4] for row in table(viewer, "#functions")] == [
        "copy",
        "main",
        "read",
        "shell",
        "write",
    ]
    viewer.get_by_role("button", name="Hot lines").click()
    assert table(viewer, "#code") == [
        ["", "", "1", "first"],
        ["100.0%", "100.0%", "2", " " * 8 + "*to++ = *from++;"],
    ]
    assert table(viewer, "#lines") == [["1,000", "66.7%", "copy", "mem.c:2", "*to++ = *from++;"]]
    cli("flame", "-o", "page.html", "--no-source")
    open_viewer(viewer, "page.html")
    viewer.get_by_role("button", name="Hot lines").click()
    assert table(viewer, "#lines")[0][3:] == ["mem.c:2", ""]
    assert "--no-source" in viewer.inner_text("#code")


def test_the_table_of_a_larger_profile_is_that_of_report(page, cli):
    write_folded(Path("file"), lines=400)
    cli("flame", "file", "-o", "page.html")
    open_viewer(page, "page.html")
    while (more := page.locator("#functions > button")).is_visible():
        more.click()
    rows = json.loads(cli("report", "file", "--json").out)["functions"]
    expected = {(f"{row['self']:,}", f"{row['total']:,}", row["name"]) for row in rows}
    assert {tuple(row[:5:2]) for row in table(page, "#functions")} == expected
    assert not page.is_visible("#timeline")


def test_hostile_names_are_shown_as_text(page, cli):
    profile = replace(shuffled({tuple(HOSTILE): 50}), spans=[SpanStatistics(HOSTILE[0], *[9] * 5)])
    save(profile, Path("guestprof.data"))
    cli("flame", "-o", "page.html", "--title", HOSTILE[0], "--subtitle", HOSTILE[-1])
    open_viewer(page, "page.html")
    assert {row[4] for row in table(page, "#functions")} == set(SPELLED_OUT)
    assert page.inner_text("h1") == table(page, "#spans")[0][-1] == HOSTILE[0]
    assert under(page, 0.5, 1).endswith(HOSTILE[0])


def test_a_range_is_typed_from_left_to_right_and_a_click_keeps_it(viewer):
    for ends in ("0.2", "0.4"), ("1", "1.2"):
        for name, value in zip(("#from", "#to"), ends, strict=True):
            viewer.fill(name, value)
            viewer.keyboard.press("Tab")
    viewer.locator("#tracks canvas").nth(1).click()
    assert [viewer.input_value(each) for each in ("#from", "#to")] == ["1", "1.2"]


def test_a_search_finds_what_focus_does(viewer, cli):
    for text in ("mem.c", "/mem", "write "):
        viewer.fill("#search", text)
        kept = json.loads(cli("report", "--json", "--focus", text.strip()).out)["total"]
        assert kept and viewer.inner_text("#matched") == f"Matched: {kept / 1500:.1%}"


def test_frames_are_ordered_hidden_and_folded(viewer):
    height = viewer.locator("#scroller").bounding_box()["height"]
    viewer.click("#tall")
    assert viewer.locator("#scroller").bounding_box()["height"] > 1.5 * height
    viewer.go_back()
    viewer.click("#inverted")
    assert "copy" in under(viewer, 0.02, 1)
    viewer.click("#fold")
    assert {row[4] for row in table(viewer, "#functions")} == {
        "main",
        "read",
        "copy",
        "write",
        "shell",
    }
    assert under(viewer, 0.9, 1).endswith("write")
    viewer.locator("#functions").get_by_role("button", name="copy").click()
    viewer.click("#hide")
    assert under(viewer, 0.02, 1) == "33.3% (500 samples, 1 s) · read"
    viewer.click("#hidden-functions button")
    assert "copy" in under(viewer, 0.02, 1)


def test_the_widest_frame_comes_first_and_what_has_no_code_says_why(page, cli):
    save(shuffled({"main;a": 10, "main;z": 30, "[user]": 60}), Path("guestprof.data"))
    cli("flame", "-o", "page.html")
    open_viewer(page, "page.html")
    assert page.inner_text("#function code") == "z" and under(page, 0.65, 2).endswith("z")
    page.get_by_role("button", name="By name").click()
    assert under(page, 0.65, 2).endswith("a")
    page.locator("#functions").get_by_role("button", name="[user]").click()
    assert "--sysroot" in page.inner_text("#code")
