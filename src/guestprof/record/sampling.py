"""Sampling a guest into a sink, either as a session's plan says or while a function runs."""

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from guestprof.capture.policy import FIRST_POLICY, CapturePolicy
from guestprof.capture.sampler import SamplingRequest
from guestprof.capture.sampler_process import SamplerProcess
from guestprof.capture.source import Ended, Qualities, SampleSource
from guestprof.errors import GuestprofError
from guestprof.guest.target import Target
from guestprof.profile.model import Phase
from guestprof.profile.sink import Sink
from guestprof.record.counting import CountingPlan
from guestprof.record.observer import Beginning, Observer
from guestprof.record.plan import SessionPlan
from guestprof.record.recorder import NamingFiles, Recorder
from guestprof.record.session import Outcome, Session
from guestprof.vmm.opening import may_build_guest


class Sampled(NamedTuple):
    """How a recording went that took at least one sample."""

    outcome: Outcome
    qualities: Qualities


def sample_guest(
    plan: SessionPlan,
    source: SampleSource,
    sink: Sink,
    files: NamingFiles,
    observer: Observer,
    *,
    policy: CapturePolicy = FIRST_POLICY,
    on_opened: Callable[[Recorder], None] = lambda _: None,
    counting: CountingPlan | None = None,
) -> Sampled:
    """Run a session that samples a guest, and close the source and the sink.

    `on_opened` gets the recorder before it attaches.
    """
    session = Session[Recorder](plan, observer, files)

    def on_indexed(done: int, total: int) -> None:
        if session.is_interrupted():
            raise GuestprofError("Interrupted while indexing the sysroot; nothing was recorded.")
        observer.indexed(done, total)

    def open_recorder() -> Recorder:
        recorder = Recorder(
            source,
            sink,
            files,
            observer,
            policy=replace(policy, starts_with_guest=plan.starts_with_guest),
            counting=counting,
            opens_files_late=may_build_guest(plan.command),
            on_indexed=on_indexed,
        )
        on_opened(recorder)
        return recorder

    with closing(source), closing(sink):
        outcome = session.run(open_recorder)
    assert session.job.attached
    return Sampled(outcome, session.job.attached.qualities)


def record_during(
    work: Callable[[list[Phase]], None],
    target: Target,
    sink: Sink,
    files: NamingFiles,
    observer: Observer,
) -> list[Phase]:
    """Sample a running guest with the best engine while `work` runs, and close the sink.

    `work` appends to its argument each phase that it goes through, timed on the host's monotonic
    clock. Those are stored even if it raises, and are returned if it does not.
    """
    phases: list[Phase] = []

    def pump_until_ended() -> None:
        try:
            while not recorder.ended:
                recorder.pump()
        except GuestprofError as error:
            recorder.ended = Ended("error", error)

    with (
        closing(SamplerProcess(SamplingRequest())) as source,
        closing(sink),
        closing(Recorder(source, sink, files, observer)) as recorder,
    ):
        recorder.attach(target)
        while not (recorder.attached or recorder.ended):
            recorder.pump()
        if introduction := recorder.introduction:
            observer.began(Beginning(recorder.circumstances, introduction))
            recorder.start()
            pump = threading.Thread(target=pump_until_ended, daemon=True)
            pump.start()
            try:
                work(phases)
            finally:
                recorder.finish("command")
                pump.join()
                recorder.let_go()
                recorder.add_phases(phases)
                recorder.complete()
    if recorder.ended and recorder.ended.error:
        raise recorder.ended.error
    return phases
