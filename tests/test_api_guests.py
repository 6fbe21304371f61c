"""Recording, tracing, dumping and examining real guests from Python."""

import json
import math
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import psutil
import pytest
from support.guests import GCC, binutil, build
from support.phases import phases_kernel
from support.product import (
    cases_guest,
    cases_kernel,
    qemu_command,
    recording,
    run,
    wait_for_samples,
)
from support.programs import ZIG
from support.qemu import HEADLESS, QEMU, wait_until

from guestprof import api

LAST_CALL = ["never_returns", "ends_in_call", "kernel_main", "_start"]
# A workload that ends once the recording has samples, however slow the host is.
UNTIL_SAMPLED = "until [ -s guestprof.data ]; do sleep 0.05; done"


def notices_of(caught):
    return [each.message.notice for each in caught if each.category is api.GuestprofWarning]


def test_record_gives_the_warnings_of_the_command_line():
    with cases_guest("last-call") as guest, pytest.warns(api.GuestprofWarning) as caught:
        profile = api.record(
            qmp=guest.qmp, engine="stop", elf=phases_kernel(), while_command=UNTIL_SAMPLED
        )
    notices = notices_of(caught)
    assert {"biased-engine", "file-mismatch"} <= {each.code for each in notices}
    assert profile.recording.warnings == list(map(str, notices))
    assert {each.filename for each in caught} == {__file__}
    told = run("report").stderr
    assert all(str(each) in told for each in notices)


def test_a_warning_that_is_made_an_error_costs_no_samples():
    with cases_guest("last-call") as guest, warnings.catch_warnings():
        warnings.simplefilter("error", api.GuestprofWarning)
        with pytest.raises(api.GuestprofWarning, match="biased"):
            api.record(qmp=guest.qmp, engine="stop", while_command=UNTIL_SAMPLED)
    assert recording().recording.ended_by == "command"


def test_record_takes_a_symbol_list_and_runs_on_any_thread():
    Path("symbols").write_text(binutil("nm", cases_kernel()))
    found = []

    def record():
        found.append(api.record(qmp=guest.qmp, symbols="symbols", while_command=UNTIL_SAMPLED))

    with cases_guest("last-call") as guest:
        (thread := threading.Thread(target=record, daemon=True)).start()
        thread.join(timeout=120)
    assert api.functions(found[0])[0].name == "never_returns"


@pytest.mark.parametrize("is_launched", [False, True])
def test_ctrl_c_finishes_the_file_and_then_raises_keyboard_interrupt(is_launched):
    program = (
        "import json, sys\n"
        "from guestprof import api\n"
        "try:\n"
        "    api.record(**json.loads(sys.argv[1]))\n"
        "except KeyboardInterrupt:\n"
        "    sys.exit(7)\n"
    )
    with cases_guest("last-call") as guest:
        target = {"command": qemu_command("last-call")} if is_launched else {"qmp": str(guest.qmp)}
        command = [sys.executable, "-c", program, json.dumps(target)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as python:
            try:
                wait_for_samples()
                children = psutil.Process(python.pid).children(recursive=True)
                python.send_signal(signal.SIGINT)
                told = python.communicate(timeout=120)[1]
            finally:
                python.kill()
        assert (python.returncode, guest.status) == (7, "running"), told
    assert "Traceback" not in told and not psutil.wait_procs(children, timeout=60)[1]
    assert recording().recording.ended_by == "interrupt"
    assert "never finished" not in run("report").stderr


def test_a_programs_own_handler_of_ctrl_c_decides_whether_the_recording_ends():
    heard = []
    earlier = signal.signal(signal.SIGINT, lambda *_: heard.append("ctrl-c"))
    try:
        with cases_guest("last-call") as guest:
            profile = api.record(qmp=guest.qmp, while_command=f"kill -INT $PPID; {UNTIL_SAMPLED}")
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert heard == ["ctrl-c"] and profile.recording.ended_by == "command"


@pytest.mark.parametrize(
    ("function", "name", "value", "error"),
    [
        (api.record, "duration", math.inf, ValueError),
        (api.record, "duration", math.nan, ValueError),
        (api.record, "duration", "5", TypeError),
        (api.record, "duration", 0, ValueError),
        (api.record, "rate", math.inf, ValueError),
        (api.record, "rate", -1, ValueError),
        (api.record, "engine", "replay", ValueError),
        (api.record, "stacks", "no", TypeError),
        (api.record, "pid", "12", TypeError),
        (api.record, "qmp", 4444, TypeError),
        (api.record, "elf", 3, TypeError),
        (api.record, "output", None, TypeError),
        (api.record, "while_command", ["make"], TypeError),
        (api.record, "counters", [1], TypeError),
        (api.record, "command", "make run", ValueError),
        (api.record, "command", ["qemu", 64], TypeError),
        (api.trace, "clock_hz", math.inf, ValueError),
        (api.trace, "start_on", b"ready", TypeError),
        (api.dump, "repeat", 0, ValueError),
        (api.dump, "repeat", 1.5, TypeError),
        (api.dump, "after", math.inf, ValueError),
        (api.doctor, "gdb", 1234, TypeError),
    ],
)
def test_a_wrong_argument_is_named(function, name, value, error):
    with pytest.raises(error, match=name):
        function(**{"qmp": "./no-socket", name: value})


def test_dump_has_what_the_verbs_json_has():
    def has_settled():
        return api.dump(qmp=guest.qmp).vcpus[0].frames[0].function == "never_returns"

    with cases_guest("last-call") as guest:
        wait_until(has_settled, "the guest to reach its loop")
        guest.monitor.execute("stop")
        dump = api.dump(qmp=guest.qmp, repeat=2, interval=0.01)
        shown = json.loads(run("dump", "--qmp", guest.qmp, "--json").stdout)
        assert guest.status == dump.state == shown["state"] == "paused"
    (vcpu,), (expected,) = dump.vcpus, shown["vcpus"]
    stack = vcpu.stacks[-1]
    assert [frame.function for frame in vcpu.frames] == LAST_CALL and not stack.is_truncated
    assert (stack.mode, stack.halted, hex(stack.pc), hex(stack.sp)) == tuple(
        expected[key] for key in ("mode", "halted", "pc", "sp")
    )
    assert [(hex(f.address), f.file, f.line, f.is_inlined, f.binary) for f in vcpu.frames] == [
        (f["address"], f["file"], f["line"], f["inlined"], f["binary"]) for f in expected["frames"]
    ]
    assert vcpu.motions == ["still"] * 4 and not vcpu.registers_changed and dump.warnings == []


def test_dump_types_a_line_and_then_looks():
    command = qemu_command("shell", "-serial", "stdio")
    dump = api.dump(command, start_on="prompt> ", send="work", after=0, repeat=40, interval=0.05)
    assert any(f.function == "commanded_work" for each in dump.vcpus[0].stacks for f in each.frames)


def test_doctor_examines_symbol_lists_and_a_sysroot():
    Path("symbols").write_text(binutil("nm", cases_kernel()))
    Path("empty").mkdir()
    good = api.doctor(symbols="symbols", sysroot=cases_kernel().parent)
    assert not good.has_failed and "has 1 file(s) of code" in good.findings[-1].text
    assert "symbols has" in run("doctor", "--symbols", "symbols").stdout
    assert "holds no program" in run("doctor", "--sysroot", "empty", status=1).stdout


def test_dump_warns_of_a_wrong_file():
    with cases_guest("last-call") as guest, pytest.warns(api.GuestprofWarning) as caught:
        dump = api.dump(qmp=guest.qmp, elf=phases_kernel())
    assert dump.warnings == [str(each) for each in notices_of(caught)]
    assert [each.code for each in notices_of(caught)] == ["file-mismatch"]


def test_doctor_finds_what_the_verb_prints():
    with cases_guest("last-call") as guest:
        diagnosis = api.doctor(qmp=guest.qmp)
        printed = run("doctor", "--qmp", guest.qmp).stdout
        wrong = api.doctor(qmp=guest.qmp, elf=phases_kernel())
    assert printed.splitlines() == [f"{f.verdict:<4}  {f.text}" for f in diagnosis.findings]
    assert diagnosis.engine == "direct" and not diagnosis.has_failed
    assert [each.code for each in wrong.findings if each.verdict == "fail"] == ["file-mismatch"]


def test_doctor_finds_unwind_tables_in_a_file_that_has_only_arms():
    Path("a.S").write_text(".globl _start\n_start: .fnstart\nnop\n.cantunwind\n.fnend\n")
    command = [*ZIG, "-target", "arm-freestanding-eabi", "-g", "-nostdlib", "a.S", "-o", "a"]
    subprocess.run(command, check=True, timeout=120)
    (finding,) = (each for each in api.doctor(elf="a").findings if each.code == "unwind-tables")
    assert (finding.verdict, finding.text) == ("ok", "a has unwind tables: .ARM.exidx.")


def test_trace_returns_the_spans_of_a_guest_that_was_built_with_the_header():
    Path("guestprof.h").write_text(api.trace_header())
    kernel = build("spans.c", "second_cpu.S", flags=(f"-I{Path.cwd()}",), compiler=GCC)
    command = [QEMU, *HEADLESS, "-serial", "stdio", "-kernel", kernel]
    profile = api.trace(command, stop_on="spans: done")
    calls = {span.name: span.calls for span in profile.spans}
    assert profile.unit == "nanoseconds" and calls["serve"] == calls["read_block"] == 400
