"""What every test gets: a folder of its own, ordinary signals, and ways to run guestprof."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from hypothesis import settings
from support import forked
from support.browser import chromium, watched_page
from support.linux import HOME
from support.product import GUESTPROF
from support.qemu import Guest, wait_until
from support.qemu_releases import RELEASES, path_with

from guestprof.cli.main import main

# Fixed now, so that what outlives a test, such as a built guest, is not put in that test's folder.
tempfile.gettempdir()

# numpy's idle threads spin at each start of guestprof, on cores that the guests need.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Tests get a cache of their own, in which zig would build each target's libraries anew.
os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", str(HOME / "zig"))

# The same goes for Go, which builds pprof.
os.environ.setdefault("GOCACHE", str(HOME / "go"))

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


# The files that take longest. They start first, so that no worker is left with one at the end.
LONGEST_FILES = (
    "test_cpus.py",
    "test_programs.py",
    "test_stacks.py",
    "test_inside.py",
    "test_engines.py",
    "test_stepping.py",
    "test_bench_guest.py",
    "test_launch.py",
    "test_safety.py",
    "test_linux.py",
    "test_names.py",
    "test_faults.py",
)


def pytest_addoption(parser):
    parser.addoption(
        "--gates",
        choices=("with", "without", "only"),
        default="with",
        help="whether to run the tests that are marked `accuracy`, apart from what -m selects",
    )
    parser.addoption(
        "--qemu",
        type=int,
        choices=RELEASES,
        help="the major version of QEMU to run the tests on, in place of the one on PATH",
    )


def pytest_configure(config):
    if release := config.getoption("qemu"):
        os.environ["PATH"] = path_with(release)


def pytest_collection_modifyitems(config, items):
    """Apply --gates, and put the longest files first."""
    if (gates := config.getoption("gates")) != "with":
        wants_gates = gates == "only"
        items[:] = [
            each for each in items if bool(each.get_closest_marker("accuracy")) == wants_gates
        ]
    ranks = {name: rank for rank, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def ordinary_signals():
    """Let the processes that tests start receive signals, however pytest itself was started.

    `nohup` ignores SIGHUP, and a script's background job ignores SIGINT and SIGQUIT. A child
    inherits an ignored signal, but one that has a handler goes back to its default. So a handler
    that does nothing keeps this process as it was, and gives its children the defaults.
    """
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        # Some tests press Ctrl-C in this very process.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


@pytest.fixture(scope="session", autouse=True)
def forking(ordinary_signals):
    forked.start()


@pytest.fixture(scope="session")
def cache_home(tmp_path_factory):
    """The product's cache. The workers of one run share it, so that a kernel is indexed once."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"
    folder.mkdir(exist_ok=True)
    return folder


def _started_by_test(mark, earlier_pids):
    """Every process of a test inherits its TMPDIR, whatever becomes of its parent."""
    found = []
    for pid in set(psutil.pids()) - earlier_pids:
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).environ().get("TMPDIR") == mark:
                found.append(process)
    return found


@pytest.fixture(autouse=True)
def private_place(tmp_path, cache_home, monkeypatch):
    """Each test has its own folder, and must leave no process and no temporary file behind."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        left_behind = partial(_started_by_test, folder, set(psutil.pids()))
        yield Path(folder)
        try:
            wait_until(lambda: not left_behind(), "the test's processes to end")
            assert not list(Path(folder).glob("guestprof-*"))
        finally:
            for process in left_behind():
                with suppress(psutil.Error):
                    process.kill()


@pytest.fixture(autouse=True)
def library_for_engine_inside(request, monkeypatch):
    """In a test of engine `inside`, every guest has its library, as a launched one would."""
    engine = request.node.callspec.params.get("engine") if hasattr(request.node, "callspec") else ""
    if str(engine).startswith("inside"):
        monkeypatch.setattr(Guest, "always_has_library", True)


@pytest.fixture
def release(request, monkeypatch):
    """Puts QEMU of a major version first on PATH. See `qemu_releases.on_releases`."""
    monkeypatch.setenv("PATH", path_with(request.param))
    return request.param


@pytest.fixture
def start():
    """Starts guestprof in the background, with its messages in the file `log`."""
    started = []

    def start(*arguments, **options):
        with open("log", "w") as log:
            command = [*GUESTPROF, *map(str, arguments)]
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
            started.append(subprocess.Popen(command, start_new_session=True, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait(timeout=30)


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs a verb in this process, which is ten times as quick as `product.run`."""

    def cli(*arguments, status=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["guestprof", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = capfd.readouterr()
        assert (ending.value.code or 0) == status, printed.err
        if "error: " in printed.err:
            assert len(printed.err.partition("error: ")[2].splitlines()) <= 2, printed.err
        return printed

    return cli


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Any error, alert or request beyond the page itself fails the test."""
    with watched_page(browser) as page:
        yield page
