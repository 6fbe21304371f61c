"""Running guestprof as a user does."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from guestprof.profile.reader import read_recording
from support import forked
from support.guests import UNWIND_FLAGS, build
from support.qemu import HEADLESS, QEMU, Guest, wait_until

GUESTPROF = (sys.executable, "-m", "guestprof")
ENGINES = ("direct", "stop", "monitor")


def run(*arguments, status=0, timeout=120, **options):
    """With any of subprocess's options, and outside the tests, it is a new interpreter."""
    words = list(map(str, arguments))
    if forked.is_started and not options:
        result = forked.run(words, timeout)
    else:
        options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
        options.setdefault("text", True)
        command = [*GUESTPROF, *words]
        result = subprocess.run(command, capture_output=True, timeout=timeout, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in str(result.stderr), result.stderr
    return result


def fails(*arguments, status=1, **options):
    """The error, which is at most two lines: a cause and a remedy."""
    message = run(*arguments, status=status, **options).stderr.partition("error: ")[2]
    assert 1 <= len(message.splitlines()) <= 2, message
    return message


def recording(path="guestprof.data"):
    return read_recording(Path(path).read_bytes(), str(path))


def report(*arguments):
    return json.loads(run("report", "--json", *arguments).stdout)


def own_shares(*arguments):
    own = Counter({row["name"]: row["self"] for row in report(*arguments)["functions"]})
    return Counter({name: count / own.total() for name, count in own.items() if count})


def cases_kernel(unwinding="eh-frame", *flags, compiler=()):
    flags = (*UNWIND_FLAGS[unwinding], *flags)
    return build("cases.c", "twin.c", "stubs.S", flags=flags, compiler=compiler)


def cases_guest(case, *arguments, kernel=None, **options):
    return Guest("-kernel", kernel or cases_kernel(), "-append", case, *arguments, **options)


def qemu_command(case, *arguments):
    return [QEMU, *HEADLESS, "-kernel", str(cases_kernel()), "-append", case, *arguments]


def record(guest, *arguments, seconds=0.6):
    """What the user was told. The recording is guestprof.data."""
    return run("record", "--qmp", guest.qmp, "-d", seconds, *arguments).stderr


def wait_for_samples():
    data = Path("guestprof.data")
    wait_until(lambda: data.exists() and data.stat().st_size, "samples")


def sampler_of(recorder):
    for each in psutil.Process(recorder.pid).children():
        with suppress(psutil.Error):
            if "guestprof.capture.sampler" in each.cmdline():
                return each
    return None
