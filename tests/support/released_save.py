"""Saves what a release promises, for tests/test_released*.py to hold later releases to.

Run it once, in a checkout of the release, and commit the folder that it makes:

    PYTHONPATH=src:tests python -m support.released_save NAME

The tests find tests/data/released/NAME by themselves. Never change an earlier release's folder.
Before running it, add what is new in the release to these:

    released_interface.PUBLIC_FIELDS   the fields that docs/python.md makes public
    released_files.make_files          recordings and benchmark files of each kind
    released_figures.COMMANDS          the command lines that read those files
    released_shapes.SOURCES            an example of every JSON output

It needs all that the test suite needs. To make only some parts again, name them after NAME:
interface, files, figures or shapes. The figures are read from the files.
"""

import json
import sys
import tempfile
from contextlib import chdir

from guestprof.cli.main import guestprof
from support import forked, released_figures, released_files, released_interface, released_shapes
from support.product import run
from support.released import folder_of
from support.ssh_guest import SshGuest


def write_json(path, value, *, depth):
    path.write_text(_laid_out(value, depth) + "\n")


def _laid_out(value, depth, indent=""):
    """Returns JSON in which each key of the outer `depth` levels has a line to itself."""
    if not (depth and isinstance(value, dict) and value):
        return json.dumps(value)
    inner = indent + " "
    lines = [f"{inner}{json.dumps(k)}: {_laid_out(v, depth - 1, inner)}" for k, v in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def save_interface(folder):
    write_json(folder / "verbs.json", released_interface.describe_verbs(guestprof), depth=3)
    write_json(folder / "python.json", released_interface.describe_python(), depth=1)
    fields = released_interface.describe_fields()
    assert fields == {name: text.split() for name, text in released_interface.PUBLIC_FIELDS.items()}
    write_json(folder / "fields.json", fields, depth=1)


def save_files(folder):
    released_files.make_files(folder / "files")


def save_figures(folder):
    printed = {}
    with chdir(folder / "files"):
        for command in released_figures.COMMANDS:
            result = run(*command.split())
            stdout, stderr = map(released_figures.made_relative, (result.stdout, result.stderr))
            printed[command] = {"stderr": stderr.splitlines()}
            if stdout.startswith("{"):
                printed[command]["json"] = json.loads(stdout)
            else:
                printed[command]["text"] = stdout
    write_json(folder / "figures.json", printed, depth=2)


def save_shapes(folder):
    def output_of(*arguments, **options):
        return run(*arguments, **options).stdout

    examples = {released_shapes.LINUX_GUEST: {"dump --process": [_dump_of_a_process()]}}
    for title, source in released_shapes.SOURCES.items():
        with tempfile.TemporaryDirectory() as place, chdir(place):
            examples[title] = released_shapes.examples_from(source, output_of)
    shapes = {
        title: {name: released_shapes.shape_of(each) for name, each in outputs.items()}
        for title, outputs in examples.items()
    }
    write_json(folder / "shapes.json", shapes, depth=3)


def _dump_of_a_process():
    with SshGuest() as guest:
        pid = guest.shell("mkfifo /tmp/pipe; cat /tmp/pipe >&- 2>&- <&- & echo $!; sleep 1").strip()
        flags = ("--json", "--guest", guest.ssh, *guest.ssh_flags)
        return json.loads(run("dump", "--process", pid, *flags).stdout)


PARTS = {
    "interface": save_interface,
    "files": save_files,
    "figures": save_figures,
    "shapes": save_shapes,
}

if __name__ == "__main__":
    release, *parts = sys.argv[1:]
    folder_of(release).mkdir(exist_ok=bool(parts))
    forked.start()
    for part in parts or PARTS:
        PARTS[part](folder_of(release))
