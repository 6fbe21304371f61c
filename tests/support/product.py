"""Running guestprof as a user does."""

import json
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from guestprof.errors import GuestprofError
from guestprof.profile.reader import read_recording
from support import forked
from support.guests import UNWIND_FLAGS, build
from support.qemu import HEADLESS, QEMU, Guest, wait_until

GUESTPROF = (sys.executable, "-m", "guestprof")
ENGINES = ("inside", "direct", "stop", "monitor")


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


def script(*lines, name="run.sh"):
    """Write a shell script in the test's folder, and return the word that runs it."""
    Path(name).write_text("\n".join(["#!/bin/sh", *lines, ""]))
    Path(name).chmod(0o755)
    return f"./{name}"


class GrowingRecording:
    """A recording's file, read again each time that its recorder has added to it."""

    def __init__(self, path="guestprof.data", check_recorder=lambda: None):
        self._path, self._check_recorder = Path(path), check_recorder
        self._earlier_inode = None

    def ignore_present_file(self):
        """The file of an earlier recording stays in place until the next has its first sample."""
        with suppress(FileNotFoundError):
            self._earlier_inode = self._path.stat().st_ino

    def wait_for(self, samples=1, until=lambda _: True):
        """Return the profile once it has that many samples and `until(profile)` is true."""
        size_read, read_next_at = 0, 0

        def if_enough():
            nonlocal size_read, read_next_at
            self._check_recorder()
            try:
                now = self._path.stat()
                is_new = now.st_ino != self._earlier_inode and now.st_size > size_read
                if not is_new or time.monotonic() < read_next_at:
                    return None
                size_read, profile = now.st_size, recording(self._path)
            except (FileNotFoundError, GuestprofError):  # The first samples are not yet written.
                return None
            if profile.total < samples:
                # Reading competes with the guest, so it waits until it could find enough.
                about = profile.recording
                seconds = (samples - profile.total) / (about.rate * about.vcpus)
                read_next_at = time.monotonic() + 0.9 * seconds
                return None
            return profile if until(profile) else None

        return wait_until(if_enough, "the recording to have what the test needs", timeout=180)


@contextmanager
def recorder(*arguments, verb="record", path="guestprof.data"):
    """Run a verb that records during the block, and then end it as Ctrl-C does.

    Gives the call, whose `file` is the GrowingRecording and whose `result`, after the block, is
    what `run` would return.
    """
    words = [verb, *map(str, arguments)]

    def check_recorder():
        assert call.is_running, call.stderr

    path = words[words.index("-o") + 1] if "-o" in words else path
    file = GrowingRecording(path, check_recorder)
    file.ignore_present_file()
    with forked.Call(words) as call:
        call.file = file
        yield call
        call.interrupt()
        call.result = call.wait(timeout=120)
    assert call.result.returncode == 0 and "Traceback" not in call.result.stderr, call.result.stderr


def record_until(*arguments, samples=1, until=lambda _: True):
    """Record until there are that many samples and `until(profile)` is true, however slowly.

    Returns what the user was told. The recording may have more samples than were asked for.
    """
    with recorder(*arguments) as call:
        call.file.wait_for(samples, until)
    return call.result.stderr


def record(guest, *arguments, samples=100, until=lambda _: True, seconds=None):
    """As `record_until`, for a running guest. The recording is guestprof.data.

    `seconds` records with -d instead, which on a busy host may give a single sample.
    """
    if seconds is not None:
        return run("record", "--qmp", guest.qmp, "-d", seconds, *arguments).stderr
    return record_until("--qmp", guest.qmp, *arguments, samples=samples, until=until)


def wait_for_samples(samples=1, until=lambda _: True):
    """Wait as `record_until` does, for a recorder that the test started. Returns the profile."""
    return GrowingRecording().wait_for(samples, until)


def without_busy_host_note(told):
    """Return the messages but for the note, true on a busy host, that the sampler fell behind."""
    return re.sub(r"(?m)^note: The sampler fell behind .*\n", "", told)


def wait_until_asleep(pid):
    """Wait until a process has done all that it can do without waiting for something."""
    process = psutil.Process(pid)
    wait_until(lambda: process.status() == psutil.STATUS_SLEEPING, f"process {pid} to wait")


def sampler_of(recorder):
    for each in psutil.Process(recorder.pid).children():
        with suppress(psutil.Error):
            if "guestprof.capture.sampler_main" in each.cmdline():
                return each
    return None
