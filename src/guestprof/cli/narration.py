"""What the user is told before, during and after a recording or a trace."""

import os
import time
from pathlib import Path

from guestprof.cli import terminal
from guestprof.cli.observing import TerminalObserver
from guestprof.ops.common import DEFAULT_RECORDING
from guestprof.ops.sessions import Beginning, Progress, Recorded, SessionOptions
from guestprof.output.recording_summary import cost_summary, sampling_summary

_STATUS_EVERY_S, _LOG_EVERY_S = 0.2, 10.0


class Narrator(TerminalObserver):
    """Says how a session will start and how to end it, and then counts what it collects.

    `activity` is the subject of "starts when", and `counted` is a plural noun.
    """

    def __init__(
        self, session: SessionOptions, activity: str = "Sampling", counted: str = "samples"
    ) -> None:
        super().__init__()
        self._session, self._activity, self._counted = session, activity, counted
        self._shares_terminal = True  # This holds until the session has begun.
        self._next_progress = time.monotonic() + (0 if terminal.is_terminal(2) else _LOG_EVERY_S)

    def began(self, beginning: Beginning) -> None:
        session, has_terminal = self._session, beginning.console_has_terminal
        # A line that redraws itself would wipe out what the guest or the workload prints.
        self._shares_terminal = has_terminal or bool(session.while_command and os.isatty(1))
        for notice in beginning.introduction:
            terminal.tell(notice)
        if session.start_on:
            terminal.say(f"{self._activity} starts when the console shows {session.start_on!r}.")
        if beginning.ctrl_c_goes_to_guest:
            terminal.say(
                "Ctrl-C belongs to the guest. To end the recording, quit QEMU (Ctrl-A x) or run "
                f"`kill {os.getpid()}`."
            )
        elif has_terminal and session.keep_running:
            terminal.say(
                "Ctrl-C ends QEMU, as it does without guestprof. To end the recording alone, run "
                f"`kill {os.getpid()}`."
            )
        else:
            terminal.say("Ctrl-C ends the recording.")

    def progress(self, progress: Progress) -> None:
        if self._shares_terminal or time.monotonic() < self._next_progress:
            return
        limit = f" of {self._session.duration:g}" if self._session.duration else ""
        text = f"Recording: {progress.seconds:.1f}{limit} s, {progress.collected:,} {self._counted}"
        if terminal.is_terminal(2):
            terminal.status(text)
            self._next_progress = time.monotonic() + _STATUS_EVERY_S
        else:
            terminal.say(text)
            self._next_progress = time.monotonic() + _LOG_EVERY_S


def summarise(recorded: Recorded) -> None:
    """Say how sampling went and what it cost the guest, and then give its notices."""
    circumstances, samples = recorded.circumstances, recorded.samples
    terminal.say(sampling_summary(circumstances, samples))
    if not circumstances.period:
        delays_guest = recorded.qualities.delays_guest
        terminal.say(cost_summary(circumstances, samples, delays_guest=delays_guest))
    for notice in recorded.notices:
        terminal.tell(notice)


def say_written(destination: Path, *, with_host: bool = False) -> None:
    """Say where a recording is, and how to read it."""
    name = "" if destination == DEFAULT_RECORDING else f" {terminal.quoted(destination)}"
    terminal.say(
        f"Wrote {destination}. Next: guestprof report{name}{' --host' if with_host else ''}"
    )
