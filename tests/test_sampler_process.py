"""The sampler's process as the recorder sees it: what it logs, and what happens when it is slow."""

import os
import signal
from contextlib import closing

from support.guests import address_of
from support.product import cases_guest, cases_kernel, record
from support.qemu import wait_until

from guestprof.capture import sampler_process
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.sampler import SamplingRequest
from guestprof.capture.source import Attached
from guestprof.guest.address import Address
from guestprof.guest.target import Target
from guestprof.host.ptrace import TracedThread


def test_memory_is_read_again_after_an_answer_came_too_late(monkeypatch):
    first, second = (address_of(cases_kernel(), name) for name in ("spin", "recurse"))
    with (
        cases_guest("last-call") as guest,
        closing(sampler_process.SamplerProcess(SamplingRequest())) as source,
    ):
        source.attach(Target(Address(str(guest.qmp))), CapturePolicy())
        assert isinstance(wait_until(lambda: source.receive(0.1), "the sampler"), Attached)
        expected = source.guest.read(None, second, 16)
        assert len(expected) == 16 and source.guest.read(None, first, 16) != expected
        assert source.notices() == []

        os.kill(source.pid, signal.SIGSTOP)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(sampler_process, "ANSWER_TIMEOUT_S", 0.05)
                assert source.guest.read(None, first, 16) == b""
        finally:
            os.kill(source.pid, signal.SIGCONT)
        # The late answer, which is about `first`, must not be taken for this one.
        assert wait_until(lambda: source.guest.read(None, second, 16), "an answer") == expected
        assert [notice.code for notice in source.notices()] == ["memory-unread"]


def test_debug_says_why_an_engine_was_not_used():
    with cases_guest("last-call") as guest:
        thread = guest.monitor.execute("query-cpus-fast")[0]["thread-id"]
        with closing(TracedThread(guest.pid, thread)):
            told = record(guest, "--debug", samples=1)
            quiet = record(guest, samples=1)
    logged = [line for line in told.splitlines() if line.startswith("debug: capture: ")]
    logged = [line for line in logged if "is passed over" not in line]
    assert "The engines to try, in order: direct, stop, monitor." in logged[0]
    assert "Engine direct cannot be used" in logged[1] and "already tracing" in logged[1]
    assert "Engine stop works. Its samples are biased" in logged[2]
    assert "debug:" not in quiet
