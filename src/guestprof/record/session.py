"""A recording from start to end, with all that goes on round it: QEMU, its console, a workload."""

import os
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import NamedTuple

from guestprof.capture.messages import Ended
from guestprof.errors import GuestprofError
from guestprof.host.children import end_processes, family_of
from guestprof.locate.sysroot import open_sysroot
from guestprof.profile.model import Circumstances
from guestprof.record.recorder import Recorder
from guestprof.record.settings import Observer, Recording, Settings
from guestprof.vmm.console import Console
from guestprof.vmm.markers import Markers
from guestprof.vmm.qemu.arguments import is_qemu, may_write_to_stdout
from guestprof.vmm.qemu.launch import Launch

_CONSOLE_ADVICE = "It has to be on QEMU's standard output, as with -nographic or -serial stdio."
# With -nographic the firmware clears the screen as it starts, and would take our words with it.
_FIRMWARE_S = 1.0


class Outcome(NamedTuple):
    circumstances: Circumstances
    samples: int
    # What went wrong after sampling had begun. The samples until then are saved all the same.
    failure: GuestprofError | None


class Session:
    def __init__(
        self,
        settings: Settings,
        observer: Observer,
        open_recorder: Callable[[Settings, Observer], Recording] | None = None,
    ) -> None:
        self._settings, self._observer = settings, observer
        self._open_recorder = open_recorder or self._open_sampling_recorder
        self._markers = Markers(
            settings.start_on, settings.stop_on, settings.send, self._on_start, self._on_stop
        )
        self._launch: Launch | None = None
        self._console: Console | None = None
        self._workload: subprocess.Popen[bytes] | None = None
        self._is_attaching = threading.Event()
        self._interruptions = 0
        self._has_begun = False

    def interrupt(self) -> None:
        """End early and keep what there is. Safe in a signal handler."""
        self._interruptions += 1

    @property
    def _is_interrupted(self) -> bool:
        return self._interruptions > 0

    def resume(self) -> None:
        """After Ctrl-Z and `fg`. Safe in a signal handler."""
        if self._console:
            self._console.copy_modes()

    def run(self) -> Outcome:
        with closing(self._open_recorder(self._settings, self._observer)) as self._recorder:
            with ExitStack() as cleanup:
                cleanup.callback(self._is_attaching.set)
                self._attach(cleanup)
                cleanup.callback(self._recorder.let_go)
                cleanup.callback(self._end_workload)
                ended = self._record()
                if not self._recorder.samples:
                    raise self._why_no_samples(ended)
                failure = ended.error if ended.reason == "error" else self._workload_failure()
                self._recorder.let_go()
                if self._settings.keep_running:
                    self._recorder.complete(self._warnings(ended))
            if not self._settings.keep_running:
                self._recorder.complete(self._warnings(ended))
            return Outcome(self._recorder.circumstances, self._recorder.samples, failure)

    def _open_sampling_recorder(self, settings: Settings, observer: Observer) -> Recording:
        folder = settings.sysroot
        sysroot = open_sysroot(folder, self._on_indexed) if folder else None
        return Recorder(settings, observer, sysroot)

    def _on_indexed(self, done: int, total: int) -> None:
        if self._is_interrupted:
            raise GuestprofError("Interrupted while indexing the sysroot; nothing was recorded.")
        self._observer.indexed(done, total)

    def _attach(self, cleanup: ExitStack) -> None:
        settings, target = self._settings, self._settings.target
        if settings.command:
            watch = self._markers.feed if settings.start_on or settings.stop_on else None
            if watch and is_qemu(settings.command[0]) and not may_write_to_stdout(settings.command):
                raise GuestprofError("This QEMU command has no console to watch.", _CONSOLE_ADVICE)
            console = self._console = Console(watch, settings.send is not None, settings.is_quiet)
            cleanup.callback(
                lambda: console.close(bool(self._launch and self._launch.is_running()))
            )
            self._launch = Launch(
                settings.command, settings.keep_running, console.stdin, console.stdout
            )
            cleanup.callback(self._part_with_qemu, self._launch, console)
            launched = self._launch.wait_for_target(lambda: self._is_interrupted)
            if launched is None:
                raise GuestprofError("Interrupted before QEMU had started; nothing was recorded.")
            target = launched
        self._recorder.attach(target)
        self._is_attaching.set()

    def _on_start(self) -> None:
        """On the console's thread, so that a busy unwinder cannot delay it."""
        self._is_attaching.wait()
        if not self._settings.while_command:
            self._recorder.run()

    def _on_stop(self) -> None:
        self._is_attaching.wait()
        self._recorder.finish("marker")

    def _record(self) -> Ended:
        recorder, announce_at = self._recorder, None
        while not (recorder.attached or recorder.ended or self._is_interrupted):
            recorder.pump()
        if recorder.attached:
            if self._console:
                self._console.connect_keyboard()
            if self._console and self._console.ctrl_c_goes_to_guest:
                announce_at = time.monotonic() + _FIRMWARE_S
            else:
                self._announce()
            if self._launch:
                self._launch.start_guest(lambda: self._is_interrupted)
            if not self._settings.start_on and not self._settings.while_command:
                recorder.run()
        elif not recorder.ended:
            return Ended("interrupt")
        was_interrupted = False
        while not recorder.ended:
            if self._is_interrupted and not was_interrupted:
                was_interrupted = True
                recorder.finish("interrupt")
            elif self._markers.has_started and not self._has_begun:
                self._begin()
            recorder.pump(0.01)
            if announce_at and (recorder.ended or time.monotonic() > announce_at):
                announce_at = None
                self._announce()
        if self._is_interrupted and recorder.ended.reason in ("guest exit", "command"):
            recorder.ended = Ended("interrupt")  # They got the same Ctrl-C.
        return recorder.ended

    def _announce(self) -> None:
        attached, console = self._recorder.attached, self._console
        assert attached
        on_terminal = bool(console and console.is_on_terminal)
        self._observer.attached(
            attached, on_terminal, bool(console and console.ctrl_c_goes_to_guest)
        )

    def _begin(self) -> None:
        """The work that is to be recorded starts only when the sampler is ready for it."""
        settings, console = self._settings, self._console
        self._has_begun = True
        if settings.while_command:
            self._recorder.run()
            keyboard = subprocess.DEVNULL if console else None
            self._workload = subprocess.Popen(settings.while_command, shell=True, stdin=keyboard)
            threading.Thread(
                target=self._await_workload, args=[self._workload], daemon=True
            ).start()
        if console and settings.send is not None:
            console.type(os.fsencode(settings.send) + b"\r")

    def _await_workload(self, workload: "subprocess.Popen[bytes]") -> None:
        workload.wait()
        self._recorder.finish("command")

    def _end_workload(self) -> None:
        if self._workload:
            end_processes(family_of(self._workload))

    def _workload_failure(self) -> GuestprofError | None:
        status = self._workload and self._workload.returncode
        if not status or self._is_interrupted:
            return None
        return GuestprofError(
            f"The --while command ended with status {status}.",
            "What was recorded may not be the work that you meant.",
        )

    def _part_with_qemu(self, launch: Launch, console: Console) -> None:
        if self._settings.keep_running and launch.is_running():
            assert launch.qemu
            if not console.is_on_terminal:
                self._observer.note(f"QEMU runs on. Record it again with --pid {launch.qemu.pid}.")
                launch.leave_running()
                return
            self._observer.note(
                "The recording has ended. The console is the guest's until QEMU exits."
            )
            before = self._interruptions
            launch.wait(lambda: self._interruptions > before)
            if launch.is_running():
                launch.leave_running()
                return
        if launch.end():
            self._observer.note(
                "The command went on after its first QEMU, and has been ended. "
                "Only that QEMU was recorded."
            )

    def _warnings(self, ended: Ended) -> list[str]:
        found = []
        if self._settings.stop_on and not self._markers.has_stopped:
            found.append(
                f"The console never showed {self._settings.stop_on!r}, so work may be missing."
            )
        if ended.reason == "guest paused":
            found.append(
                "Someone else paused the guest, which ended the recording. With --qmp it waits."
            )
        return found

    def _why_no_samples(self, ended: Ended) -> GuestprofError:
        launch, recorder = self._launch, self._recorder
        if (
            launch
            and not recorder.attached
            and (ended.reason == "guest exit" or not launch.is_running())
        ):
            return launch.early_exit()
        if ended.error and (ended.reason == "error" or not recorder.attached):
            return ended.error
        nothing = "so nothing was recorded."
        if not self._markers.has_started:
            return GuestprofError(
                f"The console never showed {self._settings.start_on!r}, {nothing}",
                _CONSOLE_ADVICE,
            )
        about = recorder.circumstances
        if ended.reason == "guest paused" or (about.paused and not about.duration):
            return GuestprofError(
                f"The guest was paused throughout and is left paused, {nothing}",
                "Resume it with `cont` in its monitor, or start QEMU without -S.",
            )
        return self._workload_failure() or GuestprofError(
            f"The recording ended ({ended.reason}) before its first sample, {nothing}",
            "Record for longer, or raise --rate.",
        )
