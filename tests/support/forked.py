"""guestprof in a process that is forked with its imports done, which saves most of each start."""

import gc
import multiprocessing
import multiprocessing.forkserver
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import guestprof

_context = multiprocessing.get_context("forkserver")
is_started = False


def start():
    """Start the process that has done the imports, from which each call is forked."""
    global is_started
    modules = (each.name for each in pkgutil.walk_packages(guestprof.__path__, "guestprof."))
    _context.set_forkserver_preload([name for name in modules if not name.endswith("__main__")])
    multiprocessing.forkserver.ensure_running()
    is_started = True


def _main(arguments, environment, outputs):
    from guestprof.cli.main import main

    gc.freeze()  # A collection would otherwise visit, and so copy, every page of the imports.
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    for number, path in enumerate((os.devnull, *outputs)):
        os.dup2(
            opened := os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number
        )
        if opened != number:
            os.close(opened)
    sys.argv = ["guestprof", *arguments]
    main()


class Call:
    """One run of guestprof, with no input and with its output captured. Use it in a `with`."""

    def __init__(self, arguments):
        self._arguments = arguments
        self._folder = tempfile.TemporaryDirectory()
        self._outputs = [Path(self._folder.name, name) for name in ("stdout", "stderr")]
        for path in self._outputs:
            path.touch()
        self._process = _context.Process(
            target=_main, args=(arguments, dict(os.environ), self._outputs)
        )
        self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._folder.cleanup()

    @property
    def is_running(self):
        return self._process.is_alive()

    @property
    def stdout(self):
        return self._outputs[0].read_text()

    @property
    def stderr(self):
        return self._outputs[1].read_text()

    def interrupt(self):
        """Send what Ctrl-C does, to guestprof alone."""
        if self.is_running:
            os.kill(self._process.pid, signal.SIGINT)

    def wait(self, timeout):
        """Wait for its end, and return what `subprocess.run` would."""
        self._process.join(timeout)
        status = self._process.exitcode
        if status is None:
            raise subprocess.TimeoutExpired(self._arguments, timeout)
        return subprocess.CompletedProcess(self._arguments, status, self.stdout, self.stderr)


def run(arguments, timeout):
    """As `subprocess.run` with no input and with its output captured as text."""
    with Call(arguments) as call:
        return call.wait(timeout)
