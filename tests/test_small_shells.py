"""`--guest` on shells that lack part of what a POSIX shell has."""

import json
from pathlib import Path

import pytest
from support.small_shells import (
    HIGH_DESCRIPTORS,
    NULL_DEVICE,
    PlainShell,
    console,
    install_ssh,
    posix_shell_without,
)

from guestprof.errors import GuestprofError
from guestprof.shell.opening import open_shell
from guestprof.shell.where import parse_where

LACKS = [(), (NULL_DEVICE,), (HIGH_DESCRIPTORS,), (NULL_DEVICE, HIGH_DESCRIPTORS)]


def timed(cli, place, *command):
    """The results of one cold and one hot run, and the shorter of their times with its overhead."""
    found = json.loads(
        cli("bench", "time", "--guest", place, "--runs", 1, "--json", "--", *command).out
    )
    assert [row["name"] for row in found["results"]] == ["cold", "hot"]
    return found, min(
        row["value"] + row["figures"]["overhead_ns"] / 1e9 for row in found["results"]
    )


@pytest.mark.parametrize("lacks", LACKS)
def test_a_console_gives_output_status_and_reason_and_no_input(lacks):
    with console(posix_shell_without(*lacks)) as place, open_shell(parse_where(place)) as shell:
        assert shell.has_null_device == (NULL_DEVICE not in lacks)
        assert shell.run("cat; echo 'a  b'\necho c") == (0, b"a  b\nc\n", "")
        failed = shell.run("echo out; echo why >&2; exit 3")
        assert (failed.status, failed.complaint) == (3, "why")
        assert failed.text == ("out\nwhy\n" if HIGH_DESCRIPTORS in lacks else "out\n")


def test_time_on_a_console_without_descriptors_or_a_null_device(cli):
    with console(posix_shell_without(NULL_DEVICE, HIGH_DESCRIPTORS)) as place:
        _, seconds = timed(cli, place, "sh", "-c", "cat; sleep 0.1; echo ran | tee -a 'a log'")
        assert seconds >= 0.1 and Path("a log").read_text() == "ran\n" * 2
        failing = "sh", "-c", "echo why >&2; exit 3"
        assert (
            "status 3. why" in cli("bench", "time", "--guest", place, "--", *failing, status=1).err
        )


def test_time_over_ssh_without_a_null_device_or_flags_for_uname(cli, monkeypatch):
    place = install_ssh(monkeypatch, one_input=True)
    found, seconds = timed(cli, place, "sh", "-c", "cat; sleep 0.1")
    assert seconds >= 0.1 and found["system"]["name"] == "Small OS"
    said = cli("bench", "suite", "--guest", place, status=1).err
    assert "Small OS on an unknown CPU" in said and "--agent PATH" in said


@pytest.mark.parametrize("one_input", [False, True])
def test_a_job_keeps_its_input_while_another_runs(monkeypatch, one_input):
    with (
        open_shell(parse_where(install_ssh(monkeypatch, one_input=one_input))) as shell,
        shell.start("echo; read -r line && echo heard", keep_stdin=True) as job,
    ):
        assert job.read(30) == b"\n"
        assert shell.run("echo counters").text == "counters\n"
        job.send_newline()
        assert job.finish(30).text == "heard\n"
    connections = set(Path("connections").read_text().splitlines())
    assert len(connections) == (2 if one_input else 1)
    assert not any(Path(each).parent.exists() for each in connections)


@pytest.mark.parametrize(
    ("program", "traits"),
    [
        ("work", {"echoes_at_once": True}),
        ("work", {"drops_quotes": True}),
        ("tease", {}),
        ("tease", {"echoes": False}),
    ],
)
def test_a_plain_shell_is_timed_to_its_true_prompt(cli, program, traits):
    plain = PlainShell(**traits)
    with console(plain) as place:
        found, seconds = timed(cli, place, program, "0.2")
    assert seconds >= 0.2 and plain.ran.count([program, "0.2"]) == 2
    assert any("no exit status" in each and "worked" in each for each in found["warnings"])


def test_a_shell_without_quoting_is_sent_only_echo_and_the_command(cli):
    plain = PlainShell()
    with console(plain) as place:
        found, _ = timed(cli, place, "nonesuch a | b")
        assert any("cannot run nonesuch" in each for each in found["warnings"])
        assert "only `bench time`" in cli("bench", "suite", "--guest", place, status=1).err
    assert {words[0] for words in plain.ran if words} == {"echo", "nonesuch"}


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["rm", "a b"], "no quoting"),
        (["rm a\nb"], "no quoting"),
        (["rm", "a" * 70], "a line of 73"),
    ],
)
def test_a_line_that_a_plain_shell_would_misread_is_never_typed(cli, command, said):
    plain = PlainShell()
    with console(plain) as place:
        assert said in cli("bench", "time", "--guest", place, "--", *command, status=1).err
    assert not any("rm" in words for words in plain.ran)


def test_a_login_prompt_is_no_shell(monkeypatch):
    def ask_for_a_name(client):
        while data := client.recv(4096):
            client.sendall(data + b"login: ")

    monkeypatch.setattr("guestprof.shell.serial_greeting.GREETING_TIMEOUT_S", 0.2)
    with console(ask_for_a_name) as place, pytest.raises(GuestprofError, match="No shell answered"):
        open_shell(parse_where(place))
