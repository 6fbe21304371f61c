"""Reads files of Linux's /proc, on this machine or through a shell, many at a time."""

import fnmatch
import glob
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

from guestprof.errors import GuestprofError
from guestprof.shell.shell import Shell

_logger = logging.getLogger(__name__)

_START, _END = "proc-start", "proc-end"
_TRIES = 3
_SOCKET = r"socket:\[(\d+)\]"
# Every line comes after its file's name, so that no text can pass for another file's. The loop is
# for a system that has a shell and nothing else; it is slower, and drops NULs.
_SCRIPT = (
    "cd /proc || exit; set -- {patterns}; echo {start}; "
    "if command -v grep >/dev/null; then LC_ALL=C grep -as '' /dev/null \"$@\"; "
    'else for f; do while IFS= read -r l || [ -n "$l" ]; do printf \'%s:%s\\n\' "$f" "$l"; l=; '
    'done <"$f"; done 2>/dev/null; fi; echo {end}'
)


class Proc(ABC):
    """The /proc of one Linux system."""

    # What messages call the system.
    name: str
    # The period of the clock that /proc counts CPU time by. Only on Alpha is it another.
    tick_ns = 10_000_000

    @abstractmethod
    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        """Return the text of the files that match some glob patterns, by their paths in /proc.

        Files that are missing, empty or forbidden are left out. The patterns go to a shell as they
        are, so they must never hold a user's text.
        """

    @abstractmethod
    def socket_owners(self) -> dict[int, set[int]]:
        """Return the PIDs that are seen to hold each socket, by its inode."""

    @property
    @abstractmethod
    def word_bits(self) -> int:
        """The width of the kernel's `long`, at which many of its counters wrap."""

    @property
    @abstractmethod
    def page_bytes(self) -> int:
        """The size of a page."""

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Turn the exceptions that malformed text causes in the block into a GuestprofError."""
        try:
            yield
        except (ValueError, LookupError, ArithmeticError) as error:
            raise GuestprofError(
                f"/proc on {self.name} is not as Linux writes it ({error!r})."
            ) from error


class LocalProc(Proc):
    """The /proc of this machine."""

    name = "this machine"

    def __init__(self) -> None:
        if not os.path.exists("/proc/stat"):
            raise GuestprofError(
                "This machine has no /proc of Linux's to read.", "For a guest, give --guest."
            )

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        files = {}
        for path in (each for pattern in patterns for each in glob.glob(pattern, root_dir="/proc")):
            with suppress(OSError), open(f"/proc/{path}", "rb") as file:
                if content := file.read():
                    files[path] = content.decode(errors="replace")
        return files

    def socket_owners(self) -> dict[int, set[int]]:
        owners: dict[int, set[int]] = {}
        for path in glob.glob("[0-9]*/fd/*", root_dir="/proc"):
            with suppress(OSError):
                if found := re.fullmatch(_SOCKET, os.readlink(f"/proc/{path}")):
                    owners.setdefault(int(found[1]), set()).add(int(path.partition("/")[0]))
        return owners

    @property
    def word_bits(self) -> int:
        return _word_bits(os.uname().machine)

    @property
    def page_bytes(self) -> int:
        return os.sysconf("SC_PAGE_SIZE")


class ShellProc(Proc):
    """A guest's /proc, read through its shell. It needs no program but that shell."""

    def __init__(self, shell: Shell) -> None:
        self._shell, self.name = shell, shell.name

    def read(self, patterns: Sequence[str]) -> dict[str, str]:
        script = _SCRIPT.format(patterns=" ".join(patterns), start=_START, end=_END)
        for _ in range(_TRIES):
            files = split_files(self._shell.check(script, "read /proc").text, patterns)
            if files is not None:
                return files
            _logger.debug("Other text fell into what was read from %s.", self.name)
        raise GuestprofError(
            f"Other text keeps falling into what is read from {self.name}.",
            "Quieten the console (`dmesg -n 1`), or use ssh.",
        )

    def socket_owners(self) -> dict[int, set[int]]:
        # A shell cannot read a link by itself, so with no `ls` there are no owners.
        listing = self._shell.run("cd /proc && LC_ALL=C ls -ln [0-9]*/fd self/fd 2>/dev/null").text
        owners: dict[int, set[int]] = {}
        for pid, lines in re.findall(r"^(\d+)/fd:\n((?:.+\n)*)", listing, re.MULTILINE):
            for inode in re.findall(rf" -> '?{_SOCKET}'?$", lines, re.MULTILINE):
                owners.setdefault(int(inode), set()).add(int(pid))
        return owners

    @cached_property
    def word_bits(self) -> int:
        return _word_bits(self._shell.run("uname -m").text.strip() or "64")

    @cached_property
    def page_bytes(self) -> int:
        # A process's size is shown both in bytes and in pages. Their ratio is rounded to a power
        # of two, since the process may grow between the two files.
        files = self.read(["self/stat", "self/statm"])
        with self.parsing():
            size = int(files["self/stat"].rpartition(")")[2].split()[20])
            return 1 << (size * 3 // 2 // int(files["self/statm"].split()[0])).bit_length() - 1


def _word_bits(machine: str) -> int:
    return 64 if "64" in machine or machine == "s390x" else 32


def split_files(output: str, patterns: Sequence[str]) -> dict[str, str] | None:
    """Split the output of _SCRIPT into files, by their paths.

    Returns None if something else, such as a kernel's message, has come between the lines.
    """
    body, end, _ = output.partition(f"{_START}\n")[2].rpartition(f"{_END}\n")
    if not end or (body and not body.endswith("\n")):
        return None
    files: dict[str, list[str]] = {}
    is_wanted = re.compile("|".join(map(fnmatch.translate, patterns))).match
    for line in body.split("\n")[:-1]:
        path, colon, text = line.partition(":")
        # A message may also cut a line in two, and then the second half has no such name.
        if not (colon and is_wanted(path)):
            return None
        files.setdefault(path, []).append(text)
    return {path: "\n".join(lines) + "\n" for path, lines in files.items()}
