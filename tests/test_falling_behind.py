"""A sampler or a recorder that cannot keep up with the rate stays in its user's hands."""

import time

from guestprof.capture.source import Ended
from guestprof.profile.model import Circumstances
from guestprof.record.observer import Observer
from guestprof.record.plan import SessionPlan
from guestprof.record.session import Session
from guestprof.vmm.qemu.inside.pairing import Pairing
from guestprof.vmm.qemu.inside.records import Glimpse, Visit


class Rings:
    """Stands in for the memory that the library shares, for a guest with two vCPUs."""

    def __init__(self):
        self.glimpses, self.visits = [], []

    def tick(self, number, is_served=True):
        self.glimpses += [Glimpse(number, vcpu, number, (), True) for vcpu in range(2)]
        if is_served:
            self.serve(number)

    def serve(self, number):
        rest = ((), {}, {}, (), (), False, None, (), None)
        self.visits += [Visit(vcpu, number, *rest) for vcpu in range(2)]

    def take_glimpses(self):
        taken, self.glimpses = self.glimpses, []
        return taken

    def take_visits(self):
        taken, self.visits = self.visits, []
        return taken


def visits_in(ticks):
    return [[visit and visit.number for _, visit in pairs] for pairs in ticks]


def test_a_full_ring_is_worked_off_in_short_turns_and_no_visit_is_given_up_for_that():
    rings = Rings()
    pairing = Pairing(rings)
    for number in range(1, 6):
        rings.tick(number, is_served=number < 5)
    assert visits_in(pairing.take(overdue_ns=0, most=4)) == [[1, 1], [2, 2]]
    rings.serve(5)
    rings.tick(6)
    # By the clock every visit is overdue now, but that is only because we have been slow.
    assert visits_in(pairing.take(overdue_ns=99, most=5)) == [[3, 3], [4, 4]]
    assert rings.glimpses and not pairing.is_behind
    assert visits_in(pairing.take(overdue_ns=99, most=2)) == [[5, 5]]
    rings.tick(7)
    assert pairing.is_behind and visits_in(pairing.take(overdue_ns=99)) == [[6, 6], [7, 7]]


class SlowJob:
    """A job whose backlog lasts for some seconds. Its user presses Ctrl-C twice at the start."""

    introduction, count, ended, is_complete = (), 1, None, False

    def __init__(self, session, seconds, period=0):
        self._session, self._done_at = session, time.monotonic() + seconds
        self.circumstances = Circumstances(period=period)

    def start(self):
        self._session.interrupt()
        self._session.interrupt()

    def pump(self, timeout=0.01):
        time.sleep(timeout)
        if time.monotonic() > self._done_at:
            self.ended = Ended("duration")

    def complete(self, notices=()):
        self.is_complete = True

    def attach(self, *_):
        pass

    finish = let_go = close = attach


def run_slow_job(monkeypatch, seconds, period=0, answers=True):
    monkeypatch.setattr("guestprof.record.session._BACKLOG_S", 0)
    told = []

    def notify(notice):
        told.append(notice.code)
        if answers:
            session.interrupt()

    session = Session(SessionPlan(), Observer(notify))
    session.run(lambda: SlowJob(session, seconds, period))
    assert session.job.is_complete
    return told, session.job.ended.reason


def test_ctrl_c_leaves_a_backlog_out_only_after_that_was_offered(monkeypatch):
    assert run_slow_job(monkeypatch, 60) == (["working-off-backlog"], "interrupt")
    assert run_slow_job(monkeypatch, 0.2, answers=False)[1] == "duration"


def test_exact_counts_are_never_left_out(monkeypatch):
    assert run_slow_job(monkeypatch, 0.2, period=1000) == ([], "duration")
