"""Saves what a release promises, for tests/test_released*.py to hold later releases to.

Run it once for each release, with that release's source first on the path:

    PYTHONPATH=RELEASE/src:tests python -m support.released_save NAME

It writes tests/data/released/NAME, which the tests find by themselves. Never change the folder of
an earlier release. First add any new public fields to `released_interface.PUBLIC_FIELDS`.
"""

import json
import sys

from guestprof.cli.main import guestprof
from support import released_interface
from support.released import folder_of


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


if __name__ == "__main__":
    folder_of(sys.argv[1]).mkdir(exist_ok=True)
    save_interface(folder_of(sys.argv[1]))
