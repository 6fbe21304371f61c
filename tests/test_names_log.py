"""What `--debug` tells a user whose code has no names."""

import re
import shutil
from pathlib import Path

import pytest
from support.guests import address_of, binutil
from support.phases import phases_kernel
from support.product import cases_guest, cases_kernel, own_shares, record, run
from support.programs import link

from guestprof.decisions import DecisionLog

OLD_ID, NEW_ID = "11" * 20, "22" * 20
NO_BUILD_ID = "-Wl,--build-id=none"


def kernel_with_id(build_id, *flags):
    return cases_kernel("eh-frame", f"-Wl,--build-id=0x{build_id}", *flags)


def log_of(guest, *arguments):
    return record(guest, "--debug", *arguments, samples=20)


def test_the_right_file_is_described_and_its_bias_accepted():
    with cases_guest("last-call") as guest:
        log, without_flag = log_of(guest), record(guest, samples=20)
    assert f"debug: binary: Opened {cases_kernel()}, an ELF file: X86_64, 64 bits;" in log
    assert "debug: locate: Accepted bias 0x0 for cases" in log
    assert "No file claims" not in log
    assert "debug:" not in without_flag


def test_another_build_id_is_shown_beside_the_files():
    old = kernel_with_id(OLD_ID)
    with cases_guest("last-call", kernel=kernel_with_id(NEW_ID)) as guest:
        log = log_of(guest, "-e", old)
        assert own_shares() == {"[unknown]": 1}
        record(guest, samples=20)
    differs = f"the build ID differs (the file has {OLD_ID}, and the"
    assert f"Refused bias 0x0 for cases: {differs} guest has {NEW_ID})." in log
    assert f"{differs} recording has {NEW_ID})." in run("report", "--debug", "-e", old).stderr


@pytest.mark.parametrize("has_id", [True, False])
def test_a_file_from_before_an_edit_is_refused_at_the_distance_that_its_code_moved(has_id):
    if has_id:
        old, new = kernel_with_id(OLD_ID), kernel_with_id(NEW_ID, "-DGROWN")
        sign = f"at bias 0x0, the build ID differs (the file has {OLD_ID}, and the guest has"
    else:
        old = cases_kernel("eh-frame", NO_BUILD_ID)
        new = cases_kernel("eh-frame", NO_BUILD_ID, "-DGROWN")
        sign = "this may be an edited build"
    moved = address_of(new, "both_twins") - address_of(old, "both_twins")
    with cases_guest("twins", kernel=new) as guest:
        log = record(guest, "--debug", "-e", old)
    assert own_shares() == {"[unknown]": 1}
    refusal = rf"Refused bias {moved:#x} for cases: only \d+ of \d+ pieces .*{re.escape(sign)}"
    assert re.search(refusal, log), log


def test_another_kernels_file_is_said_to_have_none_of_the_code():
    with cases_guest("twins") as guest:
        log = log_of(guest, "-e", phases_kernel())
    assert own_shares() == {"[unknown]": 1}
    assert re.search(r"No file claims the code at 0x10\w{4}: no piece of it is in phases", log)


def test_a_stale_list_is_refused_for_where_the_guests_calls_land():
    Path("old.map").write_text(binutil("nm", cases_kernel()))
    with cases_guest("twins", kernel=cases_kernel("eh-frame", "-DGROWN")) as guest:
        log = log_of(guest, "--symbols", "old.map")
    assert re.search(r"Refused bias 0x0 for old.map: only \d+ of \d+ call targets", log), log


def test_a_wrong_bias_is_answered_with_the_right_one():
    with cases_guest("far") as guest:
        log = log_of(guest, "-e", f"{cases_kernel()}@0x2000300000")
    assert "the file has such code at bias 0x2000200000" in log


def test_the_places_where_a_debug_file_was_looked_for_are_listed():
    program = link("program", NO_BUILD_ID)
    binutil("objcopy", "--only-keep-debug", program, "program.dbg")
    binutil("objcopy", "--strip-debug", "--add-gnu-debuglink=program.dbg", program)
    shutil.move("program.dbg", "elsewhere")
    log = run("symbolize", "--debug", "-e", program, input="").stderr
    assert f"Looked for program.dbg in {Path.cwd()}" in log and "; no lines;" in log


def test_a_decision_is_logged_once_and_one_subject_cannot_crowd_out_another(caplog):
    log = DecisionLog("guestprof.example", most=3, most_per_subject=2)
    log.debug("%s", lambda: pytest.fail("computed while the log is off"), key="off")
    with caplog.at_level("DEBUG", "guestprof.example"):
        for page in ("a1", "a1", "a2", "a3", "b1", "b2"):
            log.debug("Page %s", page, subject=page[0])
    left_out = "From here on, lines like the last one may be left out."
    assert caplog.messages == ["Page a1", "Page a2", left_out, "Page b1"]
