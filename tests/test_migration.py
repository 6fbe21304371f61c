"""A migration goes as it would without us: the source stays stopped, and sends "running" along."""

import os
import random
import select
import signal
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support.phases import phases_kernel
from support.ports import port_guest, port_kernel
from support.product import ENGINES, fails, record, recorder, recording, run
from support.qemu import Guest, wait_until
from support.qemu_releases import on_releases

from guestprof.errors import GuestGoneError
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.host import new_threads
from guestprof.host.children import is_alive
from guestprof.vmm.qemu.vm import Vm

SLOW = pytest.mark.slow
WAYS = {"qmp": ["qmp"], "gdb": ["gdb"], "both": ["qmp", "gdb"]}


def guest_with_disk(*arguments, **options):
    """QEMU 10 aborts if a guest with a virtio disk is started in a migration's last stage."""
    disk = Path("disk").absolute()
    disk.write_bytes(bytes(65536))
    drive = "-drive", f"file={disk},format=raw,if=virtio"
    return Guest(
        "-kernel", phases_kernel(), "-m", 16, "-vga", "none", *drive, *arguments, **options
    )


def wait_for_migration(guest, status):
    def has_status():
        return guest.monitor.execute("query-migrate").get("status") == status

    wait_until(has_status, f"the migration to be {status}")


def begin_migration(guest):
    guest.monitor.execute("migrate", uri=f"exec:cat >{Path('stream').absolute()}")


def finish_migration(guest):
    wait_for_migration(guest, "completed")
    wait_until(lambda: guest.status != "finish-migrate", "the last stage to end")


def state_that_was_sent():
    """The section `globalstate` has a length and then the name of the run state."""

    def section():
        return Path("stream").read_bytes().partition(b"\x0bglobalstate")[2][:112]

    wait_until(lambda: len(section()) == 112, "the stream's end")
    return section()[12:].partition(b"\0")[0].decode()


@contextmanager
def lasting_migration(guest):
    """A migration that is under way throughout the block, and then finishes."""
    guest.monitor.execute("migrate-set-parameters", **{"max-bandwidth": 10, "downtime-limit": 1})
    begin_migration(guest)
    yield
    assert guest.monitor.execute("query-migrate")["status"] in ("setup", "active")
    fast = {"max-bandwidth": 1 << 30, "downtime-limit": 2000}
    guest.monitor.execute("migrate-set-parameters", **fast)
    finish_migration(guest)


@contextmanager
def held(guest, way):
    """Stop the guest as a sample does: through QMP, the stub alone, or the stub beside QMP."""
    target = Target(**{each: Address(str(getattr(guest, each))) for each in WAYS[way]})
    with Vm(target) as vm, vm.held() if way == "qmp" else vm.stub().held():
        yield


@pytest.fixture
def no_tracing(monkeypatch):
    """This process may not trace QEMU, as under Yama, and so cannot delay a migration."""
    monkeypatch.setattr(new_threads, "_seize", lambda _: False)


@contextmanager
def relayed(path, on_request=lambda _: None, on_reply=lambda _: None):
    """Give a socket that leads to one of QEMU's, as a tunnel from another machine does."""

    def serve():
        with suppress(OSError), listener.accept()[0] as near, socket.socket(socket.AF_UNIX) as far:
            far.connect(str(path))
            while ready := select.select([near, far], [], [], 60)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    break
                watcher, receiver = (on_request, far) if ready[0] is near else (on_reply, near)
                watcher(data)
                receiver.sendall(data)

    address = f"relay-{path.name}"
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        listener.settimeout(60)
        threading.Thread(target=serve, daemon=True).start()
        yield address


@pytest.mark.parametrize("engine", ENGINES)
def test_a_recording_waits_out_a_migration_and_goes_on_if_the_source_is_resumed(engine):
    with guest_with_disk() as guest:
        with recorder("--qmp", guest.qmp, "--engine", engine, "-r", 1000) as call:
            call.file.wait_for(samples=1)
            with lasting_migration(guest):
                if engine == "stop":
                    wait_until(lambda: "while the guest migrates" in call.stderr, "the notice")
            wait_until(lambda: "The guest is paused" in call.stderr, "the notice")
            assert guest.status == "postmigrate" and state_that_was_sent() == "running"
            before = recording().total
            guest.monitor.execute("cont")
            call.file.wait_for(samples=before + 1)
        assert guest.status == "running"
    codes = [each.code for each in recording().recording.notices]
    assert ("aside-for-migration" in codes) == (engine == "stop")


def test_every_verb_reads_a_migrating_arm_guest_without_a_stop():
    """Its registers would otherwise come through the stub."""
    log = Path("changes").absolute()
    kernel = port_kernel("aarch64", "spans.c")
    flags = "-m", 16, "-trace", "runstate_set", "-D", log
    with port_guest("aarch64", kernel, *flags, ready="spans: done") as guest:
        with lasting_migration(guest):
            before = log.read_text()
            assert "The guest is running" in run("dump", "--qmp", guest.qmp).stdout
            assert int(run("stats", "get", "symbol:traps", "--qmp", guest.qmp).stdout) > 0
            assert "Wrote" in run("trace", "--qmp", guest.qmp, "-d", 0.1).stderr
            assert "Using engine direct" in record(guest, samples=1)
            assert "running" in before and log.read_text() == before
        assert guest.status == "postmigrate" and state_that_was_sent() == "running"


def test_engine_stop_is_refused_during_a_migration():
    with guest_with_disk() as guest:
        with lasting_migration(guest):
            assert "migrating" in fails("record", "--qmp", guest.qmp, "--engine", "stop")
        assert guest.status == "postmigrate" and state_that_was_sent() == "running"


def test_with_the_stub_alone_a_migration_ends_the_recording(start):
    with guest_with_disk(gdb=True) as guest:
        process = start("record", "--gdb", guest.gdb, "--engine", "stop")
        wait_until(lambda: Path("guestprof.data").exists(), "the first samples")
        with lasting_migration(guest):
            assert process.wait(timeout=60) == 1 and "migrating" in Path("log").read_text()
        assert guest.status == "postmigrate" and state_that_was_sent() == "running"
    assert recording().total


@on_releases(10)
@pytest.mark.parametrize("way", WAYS)
def test_a_migration_that_begins_within_a_hold_waits_for_its_end(way, release):
    with guest_with_disk(gdb=True) as guest:
        with held(guest, way):
            begin_migration(guest)
            time.sleep(0.1)
            assert guest.monitor.execute("query-migrate")["status"] == "setup"
        finish_migration(guest)
        assert guest.status == "postmigrate" and state_that_was_sent() == "running"


def test_a_thread_that_qemu_waits_for_is_let_go_within_a_hold():
    """QEMU starts a vCPU's thread, or one that flushes a disk, and does nothing until that runs."""
    with (
        guest_with_disk("-smp", "1,maxcpus=2") as guest,
        Vm(Target(qmp=Address(str(guest.qmp)))) as vm,
        vm.held(),
    ):
        slot = guest.monitor.execute("query-hotpluggable-cpus")[0]
        vm.qmp.execute("device_add", {"driver": slot["type"], **slot["props"]})
        assert len(vm.qmp.execute("query-cpus-fast")) == 2


def test_a_signal_reaches_qemu_within_a_hold():
    with guest_with_disk() as guest, suppress(GuestGoneError), held(guest, "qmp"):
        guest.process.terminate()
        wait_until(lambda: not is_alive(psutil.Process(guest.pid)), "QEMU to end")


@pytest.mark.parametrize("release", [10], indirect=True)
@pytest.mark.parametrize("way", ["gdb", "both"])
@pytest.mark.parametrize(
    ("before", "stage", "state", "code"),
    [
        ("cont", "postmigrate", "paused", "resumed-after-migration"),
        ("cont", "finish-migrate", "postmigrate", "migrated-while-stopped"),
        pytest.param(
            "info status", "postmigrate", "postmigrate", "migrated-while-stopped", marks=SLOW
        ),
    ],
)
def test_a_migration_that_cannot_be_delayed_ends_with_the_source_stopped_and_a_warning(
    before, stage, state, code, way, release
):
    """The migration gets to `stage` just before QEMU is given the command `before`."""

    def migrate_once(request):
        if is_due.is_set() and before.encode().hex().encode() in request:
            is_due.clear()
            begin_migration(guest)
            wait_until(lambda: guest.status == stage, stage)
            has_migrated.set()

    def note_reply(_):
        if has_migrated.is_set():
            has_answered.set()

    is_due, has_migrated, has_answered = (threading.Event() for _ in range(3))
    with guest_with_disk(gdb=True) as guest, ExitStack() as relays:
        wait = {"capability": "pause-before-switchover", "state": stage == "finish-migrate"}
        guest.monitor.execute("migrate-set-capabilities", capabilities=[wait])
        flags = ["--gdb", relays.enter_context(relayed(guest.gdb, migrate_once, note_reply))]
        if way == "both":
            flags += ["--qmp", relays.enter_context(relayed(guest.qmp))]
        with recorder(*flags, "--engine", "stop", "-e", phases_kernel()) as call:
            call.file.wait_for(samples=1)
            is_due.set()
            assert has_answered.wait(60)
            if stage == "finish-migrate":
                assert guest.status == stage
                wait_for_migration(guest, "pre-switchover")
                guest.monitor.execute("migrate-continue", state="pre-switchover")
                finish_migration(guest)
            wait_until(lambda: "A migration " in call.stderr, "the warning")
            if way == "gdb":
                call.wait(timeout=60)
        assert guest.status == state
    assert code in [each.code for each in recording().recording.notices]


@on_releases(10)
@pytest.mark.parametrize("way", WAYS)
def test_a_whole_migration_within_a_hold_is_not_undone(way, release, no_tracing):
    with guest_with_disk(gdb=True) as guest:
        with held(guest, way):
            begin_migration(guest)
            finish_migration(guest)
        assert guest.status == guest.status == "postmigrate"


@on_releases(10)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("stage", ["finish-migrate", "postmigrate"])
def test_the_watchdog_does_not_resume_a_guest_that_has_migrated(way, stage, release, no_tracing):
    with guest_with_disk(gdb=True) as guest:
        child = os.fork()
        if child == 0:
            try:
                with held(guest, way):
                    Path("holding").touch()
                    time.sleep(60)
            finally:
                os._exit(1)
        try:
            wait_until(Path("holding").exists, "the hold")
            watchdogs = psutil.Process(child).children()
            wait = {"capability": "pause-before-switchover", "state": stage == "finish-migrate"}
            guest.monitor.execute("migrate-set-capabilities", capabilities=[wait])
            begin_migration(guest)
            wait_until(lambda: guest.status == stage, stage)
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        wait_until(lambda: not any(map(is_alive, watchdogs)), "the watchdogs to finish")
        assert watchdogs and guest.status == stage


@pytest.mark.parametrize("release", [10], indirect=True)
@pytest.mark.parametrize(
    ("engine", "rounds"),
    [("stop", 5), *(pytest.param(each, 100, marks=SLOW) for each in ENGINES)],
)
def test_migrations_at_full_speed(engine, rounds, release):
    def wait_for_more_stops():
        enough = len(log.read_text().splitlines()) + 12
        wait_until(
            lambda: len(log.read_text().splitlines()) > enough or not call.is_running, "samples"
        )

    chance, endings, log = random.Random(1), Counter(), Path("changes").absolute()
    with (
        guest_with_disk("-trace", "runstate_set", "-D", log) as guest,
        recorder("--qmp", guest.qmp, "--engine", engine) as call,
    ):
        call.file.wait_for(samples=1)
        for _ in range(rounds):
            if engine == "stop":
                wait_for_more_stops()
            assert call.is_running, call.stderr
            time.sleep(chance.uniform(0, 0.02))
            begin_migration(guest)
            finish_migration(guest)
            time.sleep(0.05)
            endings[guest.status, state_that_was_sent()] += 1
            guest.monitor.execute("cont")
    print(f"{recording().total} samples; the source's state and the one that it sent: {endings}")
    assert endings == {("postmigrate", "running"): rounds}
