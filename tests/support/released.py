"""Where the saved data of each release lies. `released_save.py` says how it is made."""

import json
from pathlib import Path

DATA = Path(__file__).parent.parent / "data"
RELEASES = sorted(folder.name for folder in (DATA / "released").iterdir() if folder.is_dir())


def folder_of(release):
    return DATA / "released" / release


def saved(release, name):
    """Returns the content of one of a release's JSON files."""
    return json.loads((folder_of(release) / name).read_text())
