"""A recording from start to end, with what goes on round it: the guest, its console, a workload."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Generic, NamedTuple, TypeVar

from guestprof.capture.source import Ended
from guestprof.errors import CommandFailedError, GuestprofError, UsageError
from guestprof.guest.target import Target
from guestprof.notices import Notice, info
from guestprof.profile.model import Circumstances
from guestprof.record.bounds import Bound, run_to_start, set_stop
from guestprof.record.job import Job
from guestprof.record.observer import Beginning, Observer
from guestprof.record.plan import SessionPlan
from guestprof.record.recorder import NamingFiles
from guestprof.record.repeating import doubts_about_repeating
from guestprof.record.workload import Workload
from guestprof.vmm.command_end import CommandEnd
from guestprof.vmm.launching import LaunchedGuest, marker_wait
from guestprof.vmm.markers import Markers
from guestprof.vmm.opening import lacks_console
from guestprof.vmm.start_wait import StartWait

AnyJob = TypeVar("AnyJob", bound=Job)

# With -nographic the firmware clears the screen as it starts, and would take our words with it.
_FIRMWARE_S = 1.0
# How long a VMM gets to exit after its guest has. One that was told to stay never does.
_EXIT_S = 1.0
# If a job has not ended this long after Ctrl-C, the user may cut it short.
_BACKLOG_S = 2.0

_MARKER_UNSEEN, _FUNCTION_UNREACHED = "stop-marker-unseen", "stop-function-unreached"
# The codes of the notices that a recording has ended before the end that was set for it.
END_NOT_REACHED = frozenset({_MARKER_UNSEEN, _FUNCTION_UNREACHED})


class Outcome(NamedTuple):
    """How a session went that collected something."""

    circumstances: Circumstances
    # The samples, or for a trace the events, that were collected.
    collected: int
    # What went wrong after collecting had begun. All until then is stored all the same.
    failure: GuestprofError | None
    # A launched command's exit status, and sentences on what its console showed last if watched.
    status: int = 0
    last_lines: str = ""


class Session(Generic[AnyJob]):
    """Launches or attaches to a guest, and starts and ends a job on it as a plan says.

    `files` are those in which the plan's `start_at` and `stop_at` are looked up.
    """

    # The job, once `run` has opened it.
    job: AnyJob

    def __init__(
        self, plan: SessionPlan, observer: Observer, files: NamingFiles | None = None
    ) -> None:
        self._plan, self._observer, self._files = plan, observer, files or NamingFiles()
        self._markers = Markers(
            plan.start_on, plan.stop_on, plan.send, self._on_start_marker, self._on_stop_marker
        )
        self._launched: LaunchedGuest | None = None
        self._workload: Workload | None = None
        self._marker_wait: StartWait | None = None
        self._command_end: CommandEnd | None = None
        # Before `start_at`, the console's text ends nothing.
        self._heeds_console = not plan.start_at
        self._is_attaching = threading.Event()
        self._interruptions = 0
        self._interruptions_at_offer: int | None = None
        self._deadline = time.monotonic() + (plan.time_limit or float("inf"))
        self._work_has_begun = self._has_started_guest = self._has_hung = False

    def interrupt(self) -> None:
        """End early and keep what there is. Safe in a signal handler."""
        self._interruptions += 1

    def is_interrupted(self) -> bool:
        """Return whether to end early. Every wait asks, so this also raises at the time limit."""
        if not self._interruptions and time.monotonic() > self._deadline:
            raise self._hung()
        return self._interruptions > 0

    def _hung(self) -> GuestprofError:
        self._deadline, self._has_hung = float("inf"), True
        return GuestprofError(
            f"It had not ended after {self._plan.time_limit:g} s, which is --timeout."
        )

    def resume(self) -> None:
        """Set the terminal up for the guest again after Ctrl-Z. Safe in a signal handler."""
        if self._launched:
            self._launched.console.copy_modes()

    def run(self, open_job: Callable[[], AnyJob]) -> Outcome:
        """Open the job and see it through. Raises if it collects nothing."""
        try:
            with self._observer.controlling(self), closing(open_job()) as self.job:
                return self._see_through(self.job)
        except GuestprofError as error:
            if failed := self._checked_failure():
                raise CommandFailedError(error.cause, error.remedy, failed.status) from error
            shown = self._markers.describe_output()
            if (
                self._plan.time_limit
                and not isinstance(error, UsageError)
                and shown not in error.remedy
            ):
                raise GuestprofError(error.cause, f"{error.remedy} {shown}".strip()) from error
            raise

    def _see_through(self, job: AnyJob) -> Outcome:
        with ExitStack() as cleanup:
            cleanup.callback(self._is_attaching.set)
            self._attach(cleanup)
            cleanup.callback(job.let_go)
            cleanup.callback(self._end_workload)
            ended = self._pump_until_ended()
            if error := None if job.count else self._why_guest_was_not_reached(ended):
                raise error
            workload_failure = self._workload_failure()
            job.let_go()
            # Parting with a guest that runs on may take as long as its user likes.
            if runs_on := self._will_run_on(ended):
                job.complete(self._notices(ended))
        # By now the command has ended, and its console has been read out.
        if not job.count:
            raise self._why_nothing_was_collected(ended, workload_failure)
        if not runs_on:
            job.complete(self._notices(ended))
        elif self._command_end and (late := self._command_end.failure_notice()):
            self._observer.notify(late)
        failure = ended.error if ended.reason == "error" else workload_failure
        return Outcome(
            job.circumstances,
            job.count,
            failure or self._checked_failure(),
            status=self._command_end.status if self._command_end else 0,
            last_lines=self._markers.describe_output(),
        )

    def _will_run_on(self, ended: Ended) -> bool:
        if not (self._launched and self._plan.keep_running):
            return False
        if ended.reason == "guest exit":
            deadline = time.monotonic() + _EXIT_S
            self._launched.vmm.wait(lambda: time.monotonic() > deadline)
        return self._launched.vmm.is_running()

    def _attach(self, cleanup: ExitStack) -> None:
        plan, target = self._plan, self._plan.target
        if plan.command:
            keeps_last_lines = plan.time_limit and not lacks_console(plan.command)
            self._launched = LaunchedGuest(
                plan.command,
                watch=self._watch if plan.start_on or plan.stop_on or keeps_last_lines else None,
                will_type=plan.send is not None,
                is_quiet=plan.is_quiet,
                keep_running=plan.keep_running,
                additions=plan.additions,
            )
            cleanup.callback(self._launched.close)
            cleanup.callback(self._part_with_guest, self._launched)
            launched_target = self._launched.vmm.wait_for_target(self.is_interrupted)
            if launched_target is None:
                raise GuestprofError("Interrupted before QEMU had started; nothing was recorded.")
            target = launched_target
            if plan.start_at or plan.stop_at:
                self._set_bounds(self._launched, target)
        self.job.attach(target)
        self._is_attaching.set()

    def _set_bounds(self, launched: LaunchedGuest, target: Target) -> None:
        """Arrange for the end at `stop_at`, and run the guest up to `start_at`."""
        plan, files = self._plan, self._files
        if not launched.vmm.holds_guest:
            flag = "--start-at" if plan.start_at else "--stop-at"
            raise GuestprofError(
                f"{flag} needs a guest that waits for guestprof to start it.",
                "Only QEMU can. Leave out -S, -incoming and -preconfig, and have no wrapper clear "
                "the environment.",
            )
        start = Bound(plan.start_at, files.elves, files.symbols) if plan.start_at else None
        if plan.stop_at:
            set_stop(target, Bound(plan.stop_at, files.elves, files.symbols), start)
        if start:
            notify = self._observer.notify
            run_to_start(target, start, plan.start_timeout, self.is_interrupted, notify)

    def _watch(self, output: bytes) -> None:
        if self._heeds_console:
            self._markers.feed(output)
        else:
            self._markers.keep_tail(output)

    def _on_start_marker(self) -> None:
        """Start the job from the console's thread, so that a busy unwinder cannot delay it."""
        self._is_attaching.wait()
        if not self._plan.while_command:
            self.job.start()

    def _on_stop_marker(self) -> None:
        self._is_attaching.wait()
        self.job.finish("marker")

    def _pump_until_ended(self) -> Ended:
        job, announce_at = self.job, None
        while job.introduction is None and not (job.ended or self.is_interrupted()):
            job.pump()
        if job.introduction is not None:
            announce_at = self._start_guest()
        elif not job.ended:
            return Ended("interrupt")
        was_interrupted, offer_at = False, float("inf")
        while not job.ended:
            if self.is_interrupted() and not was_interrupted:
                was_interrupted, offer_at = True, time.monotonic() + _BACKLOG_S
                job.finish("interrupt")
            elif time.monotonic() > offer_at:
                self._offer_to_cut_short()
            elif self._markers.has_started and not self._work_has_begun:
                self._begin_work()
            elif self._marker_wait and not (self._markers.has_started or was_interrupted):
                self._marker_wait.check()
            job.pump(0.01)
            if announce_at and (job.ended or time.monotonic() > announce_at):
                announce_at = None
                self._announce()
        if self.is_interrupted() and job.ended.reason in ("guest exit", "command"):
            job.ended = Ended("interrupt")  # They got the same Ctrl-C.
        return job.ended

    def _offer_to_cut_short(self) -> None:
        """Say why the end takes long, and end at once if the user then interrupts again.

        Exact counts of instructions come last of all, so such a recording is never cut short.
        """
        if not self.job.count or self.job.circumstances.period:
            return
        if self._interruptions_at_offer is None:
            self._interruptions_at_offer = self._interruptions
            text = "What was collected last is still being worked off."
            remedy = "Ctrl-C again ends the recording without it."
            self._observer.notify(info("working-off-backlog", text, remedy))
        elif self._interruptions > self._interruptions_at_offer:
            self.job.ended = Ended("interrupt")

    def _start_guest(self) -> float | None:
        """Let a launched guest run, and start the job unless it is to wait for something.

        Returns the time at which to tell the observer, if that has not been done at once.
        """
        launched, announce_at = self._launched, None
        if launched:
            launched.console.connect_keyboard()
        if launched and launched.console.ctrl_c_goes_to_guest:
            announce_at = time.monotonic() + _FIRMWARE_S
        else:
            self._announce()
        if text := self._plan.start_on:
            timeout, notify = self._plan.start_timeout, self._observer.notify
            self._marker_wait = marker_wait(self._markers, text, timeout, notify)
        self._heeds_console = True
        if launched:
            self._has_started_guest = launched.vmm.holds_guest
            launched.vmm.start_guest(self.is_interrupted)
        if not self._plan.start_on and not self._plan.while_command:
            self.job.start()
        return announce_at

    def _announce(self) -> None:
        console = self._launched.console if self._launched else None
        beginning = Beginning(
            self.job.circumstances,
            self.job.introduction or [],
            console_has_terminal=bool(console and console.is_on_terminal),
            ctrl_c_goes_to_guest=bool(console and console.ctrl_c_goes_to_guest),
        )
        self._observer.began(beginning)

    def _begin_work(self) -> None:
        """Start the work that is to be recorded, now that both the job and the guest are ready."""
        plan, launched = self._plan, self._launched
        self._work_has_begun = True
        if plan.while_command:
            self.job.start()
            self._workload = Workload(
                plan.while_command,
                has_keyboard=not launched,
                on_exit=lambda: self.job.finish("command"),
            )
        if launched and plan.send is not None:
            if line := self._markers.start_line:
                self._observer.notify(info("line-sent", f"Typing after the line {line!r}."))
            launched.console.type(os.fsencode(plan.send) + b"\r")

    def _end_workload(self) -> None:
        if self._workload:
            self._workload.end()

    def _workload_failure(self) -> GuestprofError | None:
        return self._workload.failure() if self._workload and not self.is_interrupted() else None

    def _part_with_guest(self, launched: LaunchedGuest) -> None:
        """End a launched guest, or leave it running if the plan says so."""
        vmm, notify = launched.vmm, self._observer.notify
        if self._plan.keep_running and vmm.is_running():
            if not launched.console.is_on_terminal:
                notify(
                    info("guest-runs-on", "QEMU runs on.", f"Record it again with --pid {vmm.pid}.")
                )
                launched.leave_running()
                return
            text = "The recording has ended. The console is the guest's until QEMU exits."
            notify(info("console-stays", text))
            before = self._interruptions
            vmm.wait(lambda: self._interruptions > before)
            if vmm.is_running():
                launched.leave_running()
                return
        before = self._interruptions
        deadline, self._deadline = self._deadline, float("inf")

        def is_cancelled() -> bool:
            return self._interruptions > before or self._has_hung or time.monotonic() > deadline

        ending = launched.end(is_cancelled, notify)
        # A command that got the same Ctrl-C as we did has not failed.
        self._command_end = ending._replace(returncode=None) if self.is_interrupted() else ending

    def _checked_failure(self) -> CommandFailedError | None:
        """Return the error for a command that has failed, if the plan says to check that."""
        ending = self._command_end
        if not (self._plan.check and ending and ending.status):
            return None
        return CommandFailedError(f"{ending.describe()}.", "The recording is kept.", ending.status)

    def _notices(self, ended: Ended) -> list[Notice]:
        found = []
        if self._command_end and (failure := self._command_end.failure_notice()):
            found.append(failure)
        if self._plan.stop_on and not self._markers.has_stopped:
            text = f"The console never showed {self._plan.stop_on!r}, so work may be missing."
            found.append(Notice(_MARKER_UNSEEN, text))
        if self._plan.stop_at and ended.reason != "marker":
            text = f"The guest never reached {self._plan.stop_at}, so work may be missing."
            remedy = "It may be inlined into its callers, or loaded at another address."
            found.append(Notice(_FUNCTION_UNREACHED, text, remedy))
        if self._plan.additions.plugin == "count":
            found += doubts_about_repeating(self._plan, self.job.circumstances, ended.reason)
        if ended.reason == "guest paused":
            text = "Someone else paused the guest, which ended the recording."
            found.append(Notice("ended-by-pause", text, "With --qmp it waits."))
        return found

    def _why_guest_was_not_reached(self, ended: Ended) -> GuestprofError | None:
        """Return the error if the job never reached its guest. Ask before the guest is ended."""
        vmm = self._launched.vmm if self._launched else None
        if self.job.introduction is not None:
            return None
        if vmm and (ended.reason == "guest exit" or not vmm.is_running()):
            return vmm.early_exit()
        return ended.error

    def _why_nothing_was_collected(
        self, ended: Ended, workload_failure: GuestprofError | None
    ) -> GuestprofError:
        if ended.error and ended.reason == "error":
            return ended.error
        nothing, has_exited = "so nothing was recorded.", ended.reason == "guest exit"
        ending = self._command_end
        status = f" {ending.describe()}." if has_exited and ending and ending.status else ""
        if not self._markers.has_started:
            cause = f"The console never showed {self._plan.start_on!r}"
            cause += " before the guest ended" if has_exited else ""
            return GuestprofError(f"{cause}, {nothing}{status}", self._markers.describe_output())
        if has_exited:
            return GuestprofError(
                f"The guest ended before its first sample, {nothing}{status}",
                "If it crashed, `-no-reboot -no-shutdown` keeps it there for `guestprof dump`. "
                "If its work is that brief, repeat the work or raise --rate.",
            )
        about = self.job.circumstances
        was_paused = about.paused and not about.duration and not self._has_started_guest
        if ended.reason == "guest paused" or was_paused:
            return GuestprofError(
                f"The guest was paused throughout and is left paused, {nothing}",
                "Resume it with `cont` in its monitor, or start QEMU without -S.",
            )
        return workload_failure or GuestprofError(
            f"The recording ended ({ended.reason}) before its first sample, {nothing}",
            "Record for longer, or raise --rate.",
        )
