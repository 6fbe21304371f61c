"""speedscope's schema and viewer, fetched once with npm. Run this file to fetch them."""

import os
import subprocess
import tempfile
from pathlib import Path

_VERSION = "1.25.0"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "guestprof-tests"


def speedscope():
    folder = _CACHE / f"speedscope-{_VERSION}"
    if not folder.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as work:
            for command in (
                ["npm", "pack", "--silent", f"speedscope@{_VERSION}"],
                ["tar", "xzf", f"speedscope-{_VERSION}.tgz"],
            ):
                subprocess.run(command, cwd=work, check=True, capture_output=True, timeout=200)
            Path(work, "package/dist/release").rename(folder)
    return folder


if __name__ == "__main__":
    speedscope()
