"""guestprof in a process that is forked with its imports done, which saves most of each start."""

import multiprocessing
import multiprocessing.forkserver
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

import guestprof

_context = multiprocessing.get_context("forkserver")
is_started = False


def start():
    global is_started
    modules = (each.name for each in pkgutil.walk_packages(guestprof.__path__, "guestprof."))
    _context.set_forkserver_preload([name for name in modules if not name.endswith("__main__")])
    multiprocessing.forkserver.ensure_running()
    is_started = True


def _main(arguments, environment, outputs):
    from guestprof.cli.main import main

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


def run(arguments, timeout):
    """As `subprocess.run` with no input and with its output captured as text."""
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
        names = out.name, err.name
        process = _context.Process(target=_main, args=(arguments, dict(os.environ), names))
        process.start()
        try:
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(arguments, timeout)
        finally:
            process.kill()
        texts = (Path(name).read_text() for name in names)
        return subprocess.CompletedProcess(arguments, process.exitcode, *texts)
