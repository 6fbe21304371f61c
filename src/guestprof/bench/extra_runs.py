"""Further passes of a benchmark, apart from the timed ones: with counters, and recorded."""

import threading
import time
from collections.abc import Sequence
from contextlib import closing

from guestprof.bench.lines import Message
from guestprof.bench.model import Side
from guestprof.bench.running import Agent
from guestprof.capture.messages import Ended
from guestprof.counters.changes import Change, changes
from guestprof.counters.model import Reading
from guestprof.counters.opening import Counters
from guestprof.errors import GuestprofError
from guestprof.locate.sysroot import open_sysroot
from guestprof.profile.model import Phase
from guestprof.record.recorder import Recorder
from guestprof.record.settings import Observer, Settings

_ONCE = ("--runs", "1", "--warmup", "0", "--marks")


def count_per_op(
    agent: Agent, arguments: Sequence[str], side: Side, silence: float, counters: Counters
) -> None:
    scratch, opening, found = Side(side.place), Reading(), dict[str, list[Change]]()

    def hear(message: Message) -> None:
        if message.kind == "start":
            opening.update(counters.read())
        elif message.kind == "stop":
            found[message.fields["name"]] = changes([opening, counters.read(is_closing=True)])

    agent.run([*arguments, *_ONCE], scratch, silence, hear)
    for row in (each for each in scratch.rows if each.runs and each.runs[0].ops):
        for change in found.get(row.name, ()):
            amount = None if change.amount is None else change.amount / row.runs[0].ops
            side.row(*row.key).per_op[change.name] = amount
            side.warnings += [f"{change.name}: {change.doubt}"] * bool(change.doubt)


def record_phases(
    agent: Agent,
    arguments: Sequence[str],
    silence: float,
    settings: Settings,
    observer: Observer,
) -> list[str]:
    """Each row is a phase of the recording. Returns their names."""
    # Without a sysroot of the user's, the agent's own folder serves to name its frames.
    folder = settings.sysroot or (agent.built and agent.built.parent)
    sysroot = open_sysroot(folder, observer.indexed) if folder else None
    phases: list[Phase] = []
    began = 0

    def hear(message: Message) -> None:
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
                agent.run([*arguments, *_ONCE], Side(""), silence, hear)
            finally:
                recorder.finish("command")
                pump.join()
                recorder.let_go()
                recorder.add_phases(phases)
                recorder.complete()
    if recorder.ended and recorder.ended.error:
        raise recorder.ended.error
    return [phase.name for phase in phases]
