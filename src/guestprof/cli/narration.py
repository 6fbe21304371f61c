"""What the user sees and can do while a recording runs."""

import os
import signal
import time

from guestprof.analysis.quality import sampling_notes
from guestprof.capture.messages import Attached, Tally
from guestprof.cli import terminal
from guestprof.cli.observing import Notes
from guestprof.output.text import percent
from guestprof.record.session import Outcome, Session
from guestprof.record.settings import Settings
from guestprof.vmm.qemu.connect import ADD_QMP
from guestprof.vmm.qemu.discovery import running_qemus

_STATUS_EVERY_S, _LOG_EVERY_S = 0.2, 10.0
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Narrator(Notes):
    counted = "samples"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._shares_terminal = True  # Until we hear otherwise.
        self._next_progress = time.monotonic() + (0 if terminal.is_terminal(2) else _LOG_EVERY_S)

    def introduce(self, attached: Attached) -> None:
        for engine, cause, remedy in attached.obstacles:
            self.note(f"Not using engine {engine}: {cause} {remedy}".strip())
        self.note(f"Using engine {attached.engine} at {attached.rate:,g} Hz: {attached.summary}.")
        if start_on := self._settings.start_on:
            self.note(f"Sampling starts when the console shows {start_on!r}.")

    def attached(self, attached: Attached, on_terminal: bool, ctrl_c_goes_to_guest: bool) -> None:
        settings = self._settings
        # A line that redraws itself would wipe out what the guest or the workload prints.
        self._shares_terminal = on_terminal or bool(settings.while_command and os.isatty(1))
        self.introduce(attached)
        if ctrl_c_goes_to_guest:
            self.note(
                "Ctrl-C belongs to the guest. To end the recording, quit QEMU (Ctrl-A x) or run "
                f"`kill {os.getpid()}`."
            )
        elif on_terminal and settings.keep_running:
            self.note(
                "Ctrl-C ends QEMU, as it does without guestprof. To end the recording alone, run "
                f"`kill {os.getpid()}`."
            )
        else:
            self.note("Ctrl-C ends the recording.")

    def progress(self, samples: int, tally: Tally) -> None:
        if self._shares_terminal or time.monotonic() < self._next_progress:
            return
        limit = f" of {self._settings.duration:g}" if self._settings.duration else ""
        seconds = (tally.sampling_ns + tally.paused_ns) / 1e9
        text = f"Recording: {seconds:.1f}{limit} s, {samples:,} {self.counted}"
        show, gap = (
            (terminal.status, _STATUS_EVERY_S)
            if terminal.is_terminal(2)
            else (terminal.say, _LOG_EVERY_S)
        )
        show(text)
        self._next_progress = time.monotonic() + gap


def run_session(session: Session) -> Outcome:
    """A signal ends it early, and keeps what there is."""
    # A signal that we were told to ignore, as under nohup, stays ignored.
    wanted = [
        n for n in _ENDING_SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN
    ]
    earlier = {number: signal.signal(number, lambda *_: session.interrupt()) for number in wanted}
    earlier[signal.SIGCONT] = signal.signal(signal.SIGCONT, lambda *_: session.resume())
    try:
        return session.run()
    finally:
        terminal.status("")
        for number, handler in earlier.items():
            signal.signal(number, handler)


def run_recording(settings: Settings) -> Outcome:
    outcome = run_session(Session(settings, Narrator(settings)))
    _summarise(outcome)
    return outcome


def _summarise(outcome: Outcome) -> None:
    about = outcome.circumstances
    terminal.say(
        f"Recorded {outcome.samples:,} samples in {about.duration:.1f} s, "
        f"ended by {about.ended_by}: "
        f"{about.achieved_rate:,.0f} Hz of {about.rate:,g} Hz; "
        f"{about.late:,} late, {about.missed:,} missed, {about.failed:,} failed."
    )
    if about.held:
        terminal.say(
            f"The guest was held for at most {1000 * about.held / about.vcpus:,.0f} ms "
            f"({percent(about.held / about.vcpus, about.duration)}), "
            f"{1e6 * about.held / outcome.samples:,.0f} µs a sample."
        )
    elif about.engine == "monitor":
        terminal.say("The guest was never stopped, though it waits for the monitor at times.")
    else:
        terminal.say("The guest was not held for any sample.")
    for note in sampling_notes(about):
        terminal.tell(note)


def list_qemus(verb: str) -> None:
    qemus = list(running_qemus())
    terminal.say("Running QEMUs:" if qemus else "No QEMU is running.")
    for qemu in qemus:
        arguments = qemu.arguments
        kernel = f"  # {arguments.kernel.name}" if arguments.kernel else ""
        if arguments.addresses("QMP socket") or arguments.addresses("gdb stub"):
            terminal.say(f"  guestprof {verb} --pid {qemu.pid}{kernel}")
        else:
            terminal.say(f"  Process {qemu.pid} has no socket; start it with `{ADD_QMP}`{kernel}")
