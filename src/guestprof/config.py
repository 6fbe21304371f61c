"""Finding and reading guestprof.toml, which gives a project's flags their defaults."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guestprof.errors import GuestprofError
from guestprof.notices import Notice, Notify

FILE_NAME = "guestprof.toml"

_LARGEST = 1 << 20
# A line that opens a table, or that gives a key its value. Each may be dotted and quoted.
_NAME = r"""[\w\-."' \t]+"""
_TABLE_OR_KEY = re.compile(rf"\s*(?:\[+(?P<table>{_NAME})\]|(?P<key>{_NAME})=)")


@dataclass(frozen=True)
class Config:
    """The content of one guestprof.toml. A key is given as the names of its tables and its own."""

    # As it is shown to the user: relative to the current folder if it was found from there.
    path: Path
    content: dict[str, Any]
    text: str

    @property
    def folder(self) -> Path:
        return self.path.parent

    def resolved(self, path: str) -> str:
        """Return a path of the file's, which is relative to its folder, as one that works here."""
        path = os.path.expanduser(path)
        return path if self.folder == Path() else os.path.join(self.folder, path)

    def error(self, key: tuple[str, ...], cause: str, remedy: str = "") -> GuestprofError:
        """Return an error that starts with the file's name and the key's line."""
        return GuestprofError(f"{self.path}, line {self._line_of(key)}: {cause}", remedy)

    def _line_of(self, wanted: tuple[str, ...]) -> int:
        """Return the first line that names the key, or else the table that it is inline in."""
        table: tuple[str, ...] = ()
        for number, line in enumerate(self.text.split("\n"), 1):
            if found := _TABLE_OR_KEY.match(line):
                names = tuple(
                    part.strip("\"' \t") for part in found[found.lastindex or 0].split(".")
                )
                if found["table"]:
                    table = names
                if (names if found["table"] else table + names)[: len(wanted)] == wanted:
                    return number
        return self._line_of(wanted[:-1]) if len(wanted) > 1 else 1


def find_config(notify: Notify) -> Path | None:
    """Return the guestprof.toml in the current folder or the nearest above it, if there is one.

    A file of another user's is passed over, since it names commands to run and may lie in a
    folder such as /tmp that anyone can write to.
    """
    try:
        depth = len(Path.cwd().parts)
    except OSError:
        return None  # The current folder has been deleted.
    trusted = {0, os.getuid(), int(os.environ.get("SUDO_UID") or 0)}
    for level in range(depth):
        path = Path(*[os.pardir] * level, FILE_NAME)
        if not os.path.isfile(path):
            continue
        if path.stat().st_uid in trusted:
            return path
        text = f"{path} belongs to another user, and is not used."
        notify(Notice("config-untrusted", text, f"If you trust it, give --config {path}."))
    return None


def read_config(path: Path) -> Config:
    """Read a file, without judging its keys. Raises GuestprofError if it is not TOML."""
    import tomllib

    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
        if len(data) > _LARGEST:
            raise GuestprofError(f"{path} is larger than 1 MiB.", f"Name a {FILE_NAME}.")
        text = data.decode("utf-8-sig")
        return Config(path, tomllib.loads(text), text)
    except OSError as error:
        remedy = "Name another file with --config, or give --no-config."
        raise GuestprofError(f"Cannot read {path}: {error.strerror}.", remedy) from error
    except UnicodeDecodeError as error:
        raise GuestprofError(f"{path} is not UTF-8.", "Save it as UTF-8, as TOML asks.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        remedy = 'Each line is KEY = VALUE, with text in quotes, as in command = "make qemu".'
        raise GuestprofError(f"{path} is not valid TOML: {error}.", remedy) from error
