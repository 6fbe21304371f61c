"""Runs a benchmark once more while its guest is recorded."""

import threading
import time
from collections.abc import Sequence
from contextlib import closing

from guestprof.bench.lines import Message
from guestprof.bench.model import Side
from guestprof.bench.running import ONE_MARKED_RUN, Agent
from guestprof.capture.messages import Ended
from guestprof.errors import GuestprofError
from guestprof.locate.sysroot import open_sysroot
from guestprof.profile.model import Phase
from guestprof.record.recorder import Recorder
from guestprof.record.settings import Observer, Settings


def record_phases(
    agent: Agent,
    arguments: Sequence[str],
    seconds_per_row: float,
    timeout: float,
    settings: Settings,
    observer: Observer,
) -> list[str]:
    """Record a run with a phase for each row, and return the names of the phases.

    Each row is repeated for `seconds_per_row`, so that even a short one gets enough samples.
    """
    # Without a sysroot of the user's, the agent's own folder serves to name its frames.
    folder = settings.sysroot or (agent.built and agent.built.parent)
    sysroot = open_sysroot(folder, observer.indexed) if folder else None
    phases: list[Phase] = []
    began = 0

    def on_message(message: Message) -> None:
        nonlocal began
        if message.kind == "start":
            began = time.monotonic_ns()
        elif message.kind == "stop":
            phases.append(Phase(message.fields["name"], began, time.monotonic_ns()))

    def keep_pumping() -> None:
        try:
            while not recorder.ended:
                recorder.pump()
        except GuestprofError as error:
            recorder.ended = Ended("error", error)

    with closing(Recorder(settings, observer, sysroot)) as recorder:
        recorder.attach(settings.target)
        while not (recorder.attached or recorder.ended):
            recorder.pump()
        if recorder.attached:
            observer.attached(recorder.attached, False, False)
            recorder.run()
            (pump := threading.Thread(target=keep_pumping, daemon=True)).start()
            try:
                stretch_ms = max(round(1000 * seconds_per_row), 1)
                stretched = [*arguments, "--stretch", str(stretch_ms), *ONE_MARKED_RUN]
                agent.run(stretched, Side(""), timeout + seconds_per_row, on_message)
            finally:
                recorder.finish("command")
                pump.join()
                recorder.let_go()
                recorder.add_phases(phases)
                recorder.complete()
    if recorder.ended and recorder.ended.error:
        raise recorder.ended.error
    return [phase.name for phase in phases]
