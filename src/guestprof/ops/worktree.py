"""A second copy of the user's project at another revision, in which one side of `ab` is built."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from guestprof.errors import GuestprofError
from guestprof.files import make_private_directory

_GIT_TIMEOUT_S = 600


class Worktree(NamedTuple):
    """The roots of the user's checkout and of the copy."""

    checkout: Path
    root: Path

    def counterpart(self, path: Path) -> Path:
        """Return where the copy has a path of the checkout. Any other path stays as it is."""
        path = path.resolve()
        if not path.is_relative_to(self.checkout):
            return path
        return self.root / path.relative_to(self.checkout)


@contextmanager
def worktree_at(revision: str) -> Iterator[Worktree]:
    """Check a revision out into a temporary git worktree, for the length of the block."""
    remedy = "--before-rev needs a git checkout. Give --before COMMAND in its place."
    checkout = Path(_git("rev-parse", "--show-toplevel", remedy=remedy)).resolve()
    remedy = f"--before-rev takes a branch, a tag or a commit, and {revision!r} is none."
    commit = _git(
        "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", remedy=remedy
    )
    folder = make_private_directory()
    root = folder / checkout.name
    try:
        _git("worktree", "add", "--detach", "--quiet", str(root), commit)
        yield Worktree(checkout, root)
    finally:
        with suppress(GuestprofError):
            _git("worktree", "remove", "--force", "--force", str(root))
        shutil.rmtree(folder, ignore_errors=True)


def _git(*arguments: str, remedy: str = "") -> str:
    """Return what a git command prints. Raises GuestprofError, with `remedy`, if it fails."""
    try:
        result = subprocess.run(
            ["git", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=_GIT_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GuestprofError(f"git could not be run: {type(error).__name__}.", remedy) from error
    if result.returncode:
        complaint = (result.stderr.splitlines() or ["it gave no reason"])[-1].rstrip(".")
        raise GuestprofError(f"`git {arguments[0]}` failed: {complaint}.", remedy)
    return result.stdout.removesuffix("\n")
