"""guestprof as a user gets it."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
from support.flag_reference import verbs
from support.phases import phases_kernel
from support.product import GUESTPROF, run
from support.qemu import Guest

ROOT = Path(__file__).parents[1]


def output(*command, **options):
    options = {"capture_output": True, "text": True, "timeout": 600, **options}
    result = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.timeout(900)
@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_it_works_in_a_new_environment_as_a_user_who_is_not_root(way):
    pip = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        home, user = Path(name), pwd.getpwnam("nobody") if os.getuid() == 0 else None
        wanted = f"git+file://{ROOT}#egg=guestprof[zig]"
        if way == "wheel":  # From a copy, since building leaves files behind.
            unwanted = shutil.ignore_patterns(".*", "tests", "*.egg-info", "__pycache__")
            shutil.copytree(ROOT, "copy", ignore=unwanted)
            output(*pip, "wheel", "--no-deps", "./copy")
            (wanted,) = Path().absolute().glob("*.whl")
        # Root's own interpreter may be closed to others.
        python = (
            "/usr/bin/python3" if user and sys.base_prefix.startswith("/root") else sys.executable
        )
        output(python, "-m", "venv", "--without-pip", home / "env")
        plain = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        output(*pip, "--python", home / "env/bin/python", "install", wanted, env=plain)
        options = {"cwd": home, "env": {"HOME": name, "PATH": "/usr/bin:/bin", "TMPDIR": name}}
        if user:
            os.chown(home, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

        def installed(*arguments):
            return output(home / "env/bin/guestprof", *arguments, **options)

        assert (
            "find_region_linear"
            in installed("demo", "-d", 1).partition("Function")[2].splitlines()[1]
        )
        report = json.loads(installed("report", "--json"))
        assert report["recording"]["engine"] == "inside"
        installed("flame", "-o", "x.html")
        assert "class Timeline" in (home / "x.html").read_text()
        suite = installed("bench", "suite", "--runs", 1, "--scale", 0.02, "--json")
        assert len(json.loads(suite)["results"]) == 7
        assert "GUESTPROF_BLOCK" in installed("trace", "--header")
        assert not list(home.glob("guestprof-*"))


def test_every_help_has_an_example(cli):
    for path, _ in verbs():
        shown = cli(*path, "--help").out
        assert f"\n  {' '.join(('guestprof', *path))} " in shown.replace("\n", " \n"), path
    assert cli("--version").out.startswith("guestprof 0.")


def test_bash_completes_verbs_flags_and_files(cli):
    Path("script").write_text(cli("completion", "bash").out)
    program = Path("guestprof")
    program.write_text(f'#!/bin/sh\nexec {" ".join(GUESTPROF)} "$@"\n')
    program.chmod(0o755)

    def completed(line):
        script = (
            f'compopt() {{ echo "$*"; }}; . ./script; COMP_WORDS=(guestprof {line}); '
            "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _guestprof_completion ./guestprof; "
            'echo "${COMPREPLY[@]}"'
        )
        return output("bash", "-c", script).split()

    assert completed("re") == ["record", "report"] and completed("record --eng") == ["--engine"]
    assert completed("report gue") == ["-o", "default"]


def test_with_nothing_of_linuxs_stop_and_the_reading_verbs_still_run():
    """As near to macOS as this machine gets."""
    Path("sitecustomize.py").write_text(
        "import os, sys, select, capstone, psutil, subprocess, symbolic._lowlevel, uuid\n"
        "sys.platform = 'darwin'\n"
        "for module in (os, select):\n"
        "    for name in dir(module):\n"
        "        if name.lower().startswith(('sched_', 'epoll', 'pidfd', 'memfd', 'pipe2')):\n"
        "            delattr(module, name)\n"
    )
    path = f"{Path().absolute()}:{os.environ.get('PYTHONPATH', '')}"
    as_macos = partial(run, env={**os.environ, "PYTHONPATH": path})
    with Guest("-kernel", phases_kernel()) as guest:
        for engine in ("monitor", "auto"):
            told = as_macos("record", "--qmp", guest.qmp, "-d", 0.3, "--engine", engine).stderr
    assert "Only a Linux host" in told and "Using engine stop" in told
    assert "_start;kernel_main;level1;" in run("export").stdout
    for verb in ("flame -o x.html", "diff", "annotate level2"):
        as_macos(*verb.split())
