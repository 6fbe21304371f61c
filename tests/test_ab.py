"""`ab`, on real QEMU."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support.counted import WORK, counted_command
from support.product import fails, recording, run, script

from guestprof import api
from guestprof.analysis.diff.looks import Looks
from guestprof.demo.build import DONE, READY, demo_kernel, qemu_command
from guestprof.host.children import is_alive

EXACTLY = ("--event", "instructions", "--repeatable", *WORK)
MARKED = ("--start-on", READY, "--stop-on", DONE)


def counted(*defines):
    return counted_command("x86_64", 20_000, *defines)


def demo(rounds, tree=False):
    return shlex.join(qemu_command(demo_kernel(), tree, rounds))


def git(*words):
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    return subprocess.check_output(["git", *identity, *words], text=True, timeout=60)


def test_exact_counts_need_one_run_a_side_and_fail_the_check():
    sides = "--before", shlex.join(counted()), "--after", shlex.join(counted("LONGER=1"))
    result = run("ab", *sides, *EXACTLY, "--fail-above", 0.5, "-o", "verdict.md", status=1)
    assert result.stdout.startswith("After is slower: +0.9% in all")
    assert "A clear regression of more than 0.5%" in result.stderr
    assert Path("verdict.md").read_text().startswith("**After is slower")
    assert sorted(each.name for each in Path("guestprof-ab").glob("*/*.data")) == [
        "after-1.data",
        "before-1.data",
    ]


def test_python_gets_the_same_verdict():
    flags = {"event": "instructions", "repeatable": True, "start_at": WORK[1], "stop_at": WORK[3]}
    comparison = api.ab(counted(), counted("LONGER=1"), keep="kept", **flags)
    assert comparison.whole.verdict == "more" and round(comparison.whole.ratio, 3) == 0.009
    assert len(list(Path("kept").glob("*/*.data"))) == 2
    for wrong, name in ({"before": "make run"}, "before"), ({"after": []}, "after"):
        with pytest.raises(ValueError, match=name):
            api.ab(**{"before": ["true"], "after": ["true"], **wrong})


def test_runs_take_turns_and_are_kept():
    sides = "--before", demo(20_000), "--after", demo(20_000, tree=True)
    result = run("ab", *sides, *MARKED, "--runs", 3, "--json", "--keep", "kept")
    order = re.findall(r"Run (\d) of at most 3, (\w+)", result.stderr)
    assert ["".join(each) for each in order] == [
        *("1before", "1after", "2after", "2before", "3before", "3after")
    ]
    found = json.loads(result.stdout)
    assert found["equal"] == "work" and len(found["before"]) == len(found["after"]) == 3
    (last,) = Path("kept").glob("*/after-3.data")
    assert found["after"][2]["total"] == recording(last).total
    assert found["functions"][0]["name"] == "find_region_linear"


def test_the_side_before_is_built_in_a_worktree_and_the_checkout_is_left_alone():
    git("init", "--quiet")
    Path("os").mkdir()
    shutil.copy(counted()[-1], "os/source")
    command = shlex.join([*counted()[:-1], "kernel"])
    Path("os/guestprof.toml").write_text(f"command = {json.dumps(command)}\n")
    Path(".gitignore").write_text("kernel\n")
    git("add", "."), git("commit", "--quiet", "--message", "First")
    shutil.copy(counted("LONGER=1")[-1], "os/source")
    status = git("status", "--porcelain")
    flags = "--before-rev", "HEAD", "--build", "cp source kernel", *EXACTLY
    assert run("ab", *flags, cwd="os").stdout.startswith("After is slower: +0.9%")
    assert git("status", "--porcelain") == status == " M os/source\n"
    assert len(git("worktree", "list").splitlines()) == 1

    own = shlex.join([*counted()[:-1], str(Path("os/kernel").absolute())])
    assert "from your checkout" in fails("ab", "--before-rev", "HEAD", "--after", own, *EXACTLY)
    assert "'nope' is none" in fails("ab", "--before-rev", "nope", "--after", own)
    message = fails("ab", "--before-rev", "HEAD", "--after", own, "--build", "echo oh no; exit 3")
    assert "side before ended with status 3" in message and "'oh no'" in message
    assert len(git("worktree", "list").splitlines()) == 1


def test_a_side_that_hangs_is_an_error_with_its_last_lines():
    flags = "--start-on", READY, "--stop-on", DONE, "--timeout", 6
    message = fails("ab", "--before", demo(None), "--after", demo(1000), *flags)
    assert "side before has failed: It had not ended after 6 s" in message
    assert "'demo kernel: running'" in message


def test_a_build_that_hangs_is_ended_with_all_that_it_started(cli):
    build = "sleep 600 & echo $! > pid; wait"
    flags = "--before", "true", "--after", "true", "--build", build, "--timeout", 2
    assert "before took more than 2 s" in cli("ab", *flags, status=1).err
    with suppress(psutil.NoSuchProcess):
        assert not is_alive(psutil.Process(int(Path("pid").read_text())))


def test_a_side_that_fails_is_an_error_with_its_last_lines():
    broken = script("echo main.c:3: syntax error", "exit 2")
    message = fails("ab", "--before", broken, "--after", demo(1000), *MARKED)
    assert "side before" in message and "status 2" in message and "syntax error" in message

    exits = shlex.join([*counted("EXIT"), "-device", "isa-debug-exit,iobase=0xf4"])
    flags = "--event", "instructions", "--stop-on", "never"
    message = fails("ab", "--before", exits, "--after", exits, *flags)
    assert "never showed 'never'" in message and "'counted: done'" in message

    other = script(exits, "exit 7", name="other.sh")
    message = fails("ab", "--before", exits, "--after", other, "--event", "instructions")
    assert "side after has failed: It ended with status 7, and the first run with 1" in message


@pytest.mark.parametrize("flags", ["", "--after true", "--before true", '--before "\'" --after x'])
def test_both_sides_are_needed(cli, flags):
    assert "--help" in cli("ab", *shlex.split(flags), status=2).err


def test_the_looks_share_the_risk():
    assert Looks.up_to(30).runs == (4, 6, 9, 13, 20, 30) and Looks.up_to(2).runs == (2,)
    assert all(len(Looks.up_to(n).runs) * Looks.up_to(n).risk <= 0.05 + 1e-12 for n in range(1, 99))
