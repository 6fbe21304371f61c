"""The demo kernel, and the verb that shows it."""

import re
from pathlib import Path

import pytest
from support.browser import open_viewer
from support.guests import GCC, has_leaves, without_repeats
from support.product import own_shares, record, recorder, recording, report, run
from support.qemu import Guest

from guestprof.demo.build import SOURCE, compile_kernel


def demo(*flags, until):
    """Return what the demo prints when Ctrl-C has ended its recording."""
    with recorder("-d", 1000, *flags, verb="demo") as call:
        call.file.wait_for(samples=500, until=until)
    return call.result.stdout


def test_the_demo_finds_the_linear_search_and_the_tree_mends_it():
    table = demo(until=lambda profile: without_repeats(profile).total >= 300)
    assert "find_region_linear" in table.partition("Function")[2].splitlines()[1]
    assert 'data-name="find_region_linear"' in Path("guestprof.svg").read_text()
    assert without_repeats(recording()).whole_share() > 0.99
    demo("--tree", until=has_leaves("find_region_tree"))
    shares = own_shares()
    assert "find_region_linear" not in shares and 0 < shares["find_region_tree"] < 0.3


def test_the_whole_loop_finds_the_fix(cli):
    shown = run("demo", "--fix", "-d", 2).stdout
    assert "Equal work" in shown and re.search(r"gone .* less +find_region_linear", shown)
    assert "find_region_linear" in Path("demo-diff.html").read_text()
    cli("diff", "demo-fixed.data", "demo-slow.data", "--fail-above", 10, status=1)


def test_the_other_demos_fault_shows_only_in_its_waiting(page):
    with recorder("-d", 1000, "--waiting", verb="demo", path="demo-waiting.data") as call:
        call.file.wait_for(until=lambda profile: profile.waits and len(profile.waits.stack) > 200)
    cpu, waiting = call.result.stdout.split("of waiting time")
    assert "parse_request" in cpu and "write_log" in waiting and "acquire" in waiting
    totals = {
        each["name"]: each["total"]
        for each in report("demo-waiting.data", "--waiting")["functions"]
    }
    assert totals["acquire"] > totals["wait_for_disk"] > 0

    run("flame", "demo-waiting.data", "--idle-function", "idle_loop", "-o", "page.html")
    open_viewer(page, "page.html")
    tracks = page.locator("#tracks button").all_inner_texts()
    assert set(tracks) - {"[kernel]"} == {f"server({n})" for n in range(1, 5)}
    for time, shown in {
        "CPU": (True, False),
        "Waiting": (False, True),
        "Wall": (True, True),
    }.items():
        if time != "CPU":
            page.get_by_role("button", name=time, exact=True).click()
        table = page.inner_text("#functions")
        assert ("parse_request" in table, "[blocked]" in table) == shown


@pytest.mark.parametrize("compiler", [(), GCC], ids=["zig", "gcc"])
def test_the_kernel_compiles_without_warnings_and_boots(compiler):
    kernel = Path("kernel").absolute()
    compile_kernel(sorted(SOURCE.glob("*.c")), kernel, ["-Wextra", "-Werror"], compiler=compiler)
    with Guest("-kernel", kernel) as guest:
        record(guest, samples=300)
    assert own_shares().most_common(1)[0][0] == "find_region_linear"
