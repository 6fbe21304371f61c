"""Notices: what a user should know about a result or about work in progress, as values.

Code that has to tell one notice from another looks at its `code` and never at its words, so that
the words can be improved freely.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    """How much a notice matters."""

    # What is being done or has been found. It casts no doubt on a result.
    INFO = "info"
    # The result is sound, but is easy to misread without knowing this.
    NOTE = "note"
    # Part of the result may be wrong or missing.
    WARNING = "warning"


@dataclass(frozen=True)
class Notice:
    """One thing that a user should know, and what they can do about it."""

    # A few lowercase words joined by hyphens. Recordings store it, so it never changes.
    code: str
    # `text` and `remedy` are whole sentences. The remedy is empty if there is none.
    text: str
    remedy: str = ""
    level: Level = Level.WARNING

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}" if self.remedy else self.text


@dataclass(frozen=True, kw_only=True)
class FileNotice(Notice):
    """A notice whose text starts with the name of the file that it is about."""

    file_name: str


# Receives each notice as it arises, so that none is lost if the operation fails afterwards.
Notify = Callable[[Notice], None]


def ignore(notice: Notice) -> None:
    """Drop a notice. This is the `Notify` of a caller that has no use for them."""


def info(code: str, text: str, remedy: str = "") -> Notice:
    """Return a notice of the level INFO."""
    return Notice(code, text, remedy, Level.INFO)


def note(code: str, text: str, remedy: str = "") -> Notice:
    """Return a notice of the level NOTE."""
    return Notice(code, text, remedy, Level.NOTE)


# The codes that one stage gives and another acts on. Any other is written where it is given.
NO_KERNEL_FILE = "no-kernel-file"
KERNEL_FILE_STRIPPED = "kernel-file-stripped"
FILE_MISMATCH = "file-mismatch"
BUILD_ID_DIFFERS = "build-id-differs"
SYMBOLS_MISMATCH = "symbols-mismatch"

# These ask for the right file, so they lapse when a recording is named again from one that fits.
REQUESTS_FOR_A_FILE = frozenset(
    {NO_KERNEL_FILE, KERNEL_FILE_STRIPPED, FILE_MISMATCH, BUILD_ID_DIFFERS, SYMBOLS_MISMATCH}
)
