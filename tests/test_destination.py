"""A recording is never lost to another recorder, or to a full disk."""

import resource
import signal
from contextlib import closing
from pathlib import Path

import pytest
from support.product import cases_guest, fails, record, recorder, recording

from guestprof.errors import GuestprofError
from guestprof.guest_trace.saving import TraceFile
from guestprof.profile.writer import RecordingWriter


def test_a_second_recorder_is_refused_the_file_that_the_first_is_writing():
    with cases_guest("last-call") as first, cases_guest("thread") as second:
        with recorder("--qmp", first.qmp) as call:
            call.file.wait_for(samples=1)
            assert "Another guestprof is recording" in fails("record", "--qmp", second.qmp, "-d", 1)
        assert "thread_body" not in {each.frames[0].function for each in recording().locations}
        assert [each.name for each in Path().glob("*guestprof.data*")] == ["guestprof.data"]
        record(second, samples=1)
    assert Path("guestprof.data.old").exists()


@pytest.mark.parametrize("first", [RecordingWriter, TraceFile])
@pytest.mark.parametrize("second", [RecordingWriter, TraceFile])
def test_a_file_is_claimed_before_it_has_any_samples(first, second):
    with closing(first(Path("data"))), pytest.raises(GuestprofError, match="Another guestprof"):
        second(Path("data"))
    second(Path("data")).close()
    assert list(Path().iterdir()) == []


def test_a_full_disk_leaves_the_good_recording_under_its_name():
    def leave_no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    with cases_guest("last-call") as guest:
        record(guest, samples=1)
        good = Path("guestprof.data").read_bytes()
        flags = "--qmp", guest.qmp, "-d", 600
        assert "Cannot write guestprof.data" in fails("record", *flags, preexec_fn=leave_no_room)
        assert guest.status == "running"
    assert Path("guestprof.data").read_bytes() == good
    assert [each.name for each in Path().glob("*guestprof.data*")] == ["guestprof.data"]
