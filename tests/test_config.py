"""guestprof.toml, `guestprof init`, and telling a verb's words from its command's."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.guests import physical_stacks
from support.phases import phases_kernel
from support.product import (
    cases_guest,
    cases_kernel,
    fails,
    qemu_command,
    record_until,
    recording,
    run,
)
from support.qemu import HEADLESS, QEMU

from guestprof.cli.config.values import command_words
from guestprof.cli.main import guestprof
from guestprof.config import read_config

LAST_CALL = ("_start", "kernel_main", "ends_in_call", "never_returns")
FOLDED = "main;work 3\nmain;scheduler 7\nmain;rest 1\n"


def configure(text, path="guestprof.toml"):
    Path(path).write_text(text)


def names_in_report(cli, *flags):
    Path("a.folded").write_text(FOLDED)
    rows = json.loads(cli("report", "--json", *flags, "a.folded").out)["functions"]
    return [row["name"] for row in rows if row["self"]]


@pytest.fixture
def project():
    """A folder whose `make qemu` builds a kernel, which is not there yet, and boots it stripped."""
    Path("sub folder").mkdir()
    boot = shlex.join([QEMU, *HEADLESS, "-serial", "stdio", "-append", "last-call"])
    Path("Makefile").write_text(
        f"qemu:\n\tmkdir -p out\n\tcp {cases_kernel()} out/_kernel\n"
        f"\tx86_64-linux-gnu-strip -o image out/_kernel\n\t{boot} -kernel image\n"
    )


def test_after_init_the_verbs_need_no_flags_in_any_folder_of_the_project(project, monkeypatch):
    told = run("init", "-e", "out/_*").stderr
    assert "`make qemu`" in told and "Next: guestprof record" in told
    assert tomllib.loads(Path("guestprof.toml").read_text()) == {
        "command": "make qemu",
        "elf": ["out/_*"],
    }
    assert "exists already" in fails("init")
    monkeypatch.chdir("sub folder")
    told = record_until(until=lambda profile: (LAST_CALL, True) in physical_stacks(profile))
    assert told.startswith("Using ../guestprof.toml.\n") and "warning" not in told
    shown = run("report")
    assert "never_returns" in shown.stdout and "warning" not in shown.stderr
    shutil.rmtree("../out")
    assert "_kernel is at bias 0x0" in run("doctor").stdout
    shutil.rmtree("../out")
    dump = json.loads(run("dump", "--json", "--start-on", "running", "--after", 0.2).stdout)
    assert dump["vcpus"][0]["frames"][-1]["binary"].endswith("out/_kernel")


def test_a_file_that_the_command_rebuilds_is_read_after_the_build(project):
    Path("out").mkdir()
    shutil.copy(phases_kernel(), "out/_kernel")
    told = record_until("-e", "out/_kernel", "--start-on", "running", "--", "make", "qemu")
    assert "warning" not in told and not recording().recording.warnings


def test_a_target_among_the_flags_replaces_the_command_and_all_that_needs_one():
    configure('command = "touch ran"\nstart-on = "never"\nsend = "x"\nengine = "stop"\n')
    with cases_guest("last-call") as guest:
        assert "Using engine stop" in record_until("--qmp", guest.qmp)
        assert "Using engine direct" in record_until("--qmp", guest.qmp, "--engine", "direct")
    assert not Path("ran").exists()


def test_a_socket_is_relative_to_the_file_and_a_shell_for_other_verbs_is_left_alone():
    with cases_guest("last-call") as guest:
        path = guest.folder / "other.toml"
        configure('qmp = "unix:qmp"\ncommand = "touch ran"\nguest = "serial:nowhere"\n', path)
        assert "never_returns" in run("dump", "--config", path, "--after", 0.2).stdout
        assert f"Using {path}." in record_until("--config", path)
        assert not (guest.folder / "ran").exists()


def test_the_projects_files_name_only_a_recording_that_asks_for_them(cli):
    subprocess.run(["x86_64-linux-gnu-strip", "-o", "image", cases_kernel()], check=True)
    with cases_guest("last-call", kernel=Path("image").absolute()) as guest:
        record_until("--qmp", guest.qmp, "-o", "unnamed")
        record_until("--qmp", guest.qmp, "-o", "named", "-e", cases_kernel())
    configure(f'elf = "{cases_kernel()}"\nsysroot = "."\n')
    assert "never_returns" in cli("report", "unnamed").out
    configure('elf = "since-deleted"\n')
    printed = cli("report", "named")
    assert "never_returns" in printed.out and "warning" not in printed.err
    assert names_in_report(cli) == ["scheduler", "work", "rest"]


def test_flags_win_and_a_verbs_table_comes_next(cli):
    configure('idle-function = ["scheduler"]\nignore = "work"\n[flame]\nignore = []\n')
    assert names_in_report(cli) == ["rest"]
    assert names_in_report(cli, "--ignore", "rest") == ["work"]
    assert names_in_report(cli, "--no-config") == ["scheduler", "work", "rest"]
    assert ">work" in cli("flame", "a.folded").out
    assert "not both" in cli("report", "--config", "x", "--no-config", status=2).err


def test_a_key_with_two_meanings_serves_the_verbs_that_its_type_fits(cli):
    configure("after = 5\n")
    Path("a.folded").write_text(FOLDED)
    assert json.loads(cli("diff", "--json", "a.folded", "a.folded").out)["functions"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('# A comment.\n\nelff = "k"\n', ["line 3", "'elff'", "nearest is 'elf'"]),
        ('idle_function = "a"\n', ["line 1", "nearest is 'idle-function'"]),
        ('"comand" = "make"\n', ["line 1", "nearest is 'command'"]),
        ("rate = 1\n[record]\nrate = 2\nlimit = 3\n", ["line 4", "for `guestprof record`"]),
        ("[bench.net]\nprot = 3\n", ["line 2", "nearest is 'port'"]),
        ("limit = 1\nrecord = { durration = 3 }\n", ["line 2", "nearest is 'duration'"]),
        ("\n[recrod]\n", ["line 2", "no table", "nearest is 'record'"]),
        ("record = true\n", ["line 1", "must be a table"]),
        ('\nrate = "fast"\n', ["line 2", "rate must be a number, and not 'fast'"]),
        ("rate = true\n", ["line 1", "and not true"]),
        ("limit = 1.5\n", ["line 1", "a whole number"]),
        ('json = "yes"\n', ["line 1", "true or false"]),
        ("elf = [\n  3,\n]\n", ["line 1", "text in quotes, or a list"]),
        ("command = 3\n", ["line 1", "command must be text"]),
        ("\nlimit = -1\n", ["line 2", "limit has a wrong value"]),
        ('sort = "size"\n', ["line 1", "'self', 'total'"]),
        ("command = make qemu\n", ["not valid TOML", "line 1"]),
        ("limit = 1\nlimit = 2\n", ["not valid TOML", "line 2"]),
        pytest.param("#" * (1 << 20) + "\n", ["larger than 1 MiB"], id="huge"),
        pytest.param("a = " + "[" * 5000, ["not valid TOML"], id="deep"),
    ],
)
def test_a_mistake_is_an_error_that_names_its_line(cli, text, expected):
    configure(text)
    told = cli("report", "a.folded", status=1).err.partition("error: ")[2]
    assert told.startswith("guestprof.toml") and all(each in told for each in expected), told


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbfignore = "work"\r\n',
        b"\tignore='work'  # caf\xc3\xa9",
        b'report.ignore = ["work",]\n\n',
    ],
)
def test_a_file_is_read_as_editors_save_it(cli, content):
    Path("guestprof.toml").write_bytes(content)
    assert names_in_report(cli) == ["scheduler", "rest"]


def test_a_file_that_cannot_be_read_is_an_error_with_a_remedy(cli):
    Path("guestprof.toml").write_bytes('ignore = "work"'.encode("utf-16"))
    assert "Save it as UTF-8" in cli("report", status=1).err
    assert "Cannot read missing.toml" in cli("report", "--config", "missing.toml", status=1).err


def test_another_users_file_is_used_only_when_it_is_named(cli, monkeypatch):
    configure('ignore = "work"\n')
    monkeypatch.delenv("SUDO_UID", raising=False)
    if os.getuid() == 0:
        os.chown("guestprof.toml", 4321, -1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: 4321)
    assert "work" in names_in_report(cli)
    assert "belongs to another user" in cli("report", "a.folded").err
    assert "work" not in names_in_report(cli, "--config", "guestprof.toml")


def test_init_without_a_guest_writes_only_examples_and_they_are_valid(cli):
    assert "set its key `command`" in cli("init").err
    text = Path("guestprof.toml").read_text()
    assert tomllib.loads(text) == {}
    examples = [line[2:] for line in text.splitlines() if " = " in line or line.startswith("# [")]
    configure("\n".join(examples))
    assert len(examples) == 6 and names_in_report(cli) == ["work", "rest"]


@given(st.lists(st.text("ab '\"\\$;é\n=-", min_size=1, max_size=5), min_size=1, max_size=3))
def test_the_command_that_init_writes_runs_with_the_same_words(words):
    printer = [sys.executable, "-ISc", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    path = Path("guestprof.toml")
    path.unlink(missing_ok=True)
    guestprof.main(["init", "--", *printer, *words], standalone_mode=False)
    config = read_config(path.absolute())
    command = command_words(config, ("command",), config.content["command"])
    assert json.loads(subprocess.check_output(command, timeout=60)) == words


def parsed(*words):
    root = guestprof.make_context("guestprof", ["record"])
    context = guestprof.get_command(root, "record").make_context("record", list(words), root)
    return context.params["elves"], context.params["command"]


def test_a_shells_pattern_after_elf_gives_files_and_never_a_command():
    Path("user").mkdir()
    files = tuple(shutil.copy(cases_kernel(), f"user/_{name}") for name in ("cat", "rm", "sh"))
    assert parsed("-e", *files, "--", "make", "--", "x") == (files, ("make", "--", "x"))
    assert parsed(f"--elf={files[0]}", *files[1:], "-d", "1", "--", "make") == (files, ("make",))
    assert parsed("-e", *files, "--qmp", "socket") == parsed("-e", *files) == (files, ())
    assert parsed("--send", "--", "make") == ((), ("make",))
    # With no `--`, the command still begins at the first word that is no flag's.
    Path("run.sh").touch()
    qemu = shutil.which(QEMU)
    assert parsed("-e", files[0], "./run.sh", "-e") == (files[:1], ("./run.sh", "-e"))
    assert parsed("-e", files[0], qemu, "-m", "8") == (files[:1], (qemu, "-m", "8"))
    for words in (["rm", "x", "--", "make"], ["-e", files[0], "missing", "--", "make"]):
        with pytest.raises(click.UsageError, match="nothing before `--` is run"):
            parsed(*words)


def test_a_pattern_that_matches_nothing_is_an_error():
    assert "No file matches user/_*" in fails("record", "-e", "user/_*", "--", *qemu_command("x"))
