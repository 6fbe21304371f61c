"""The check of a description of threads against the live guest."""

from collections import Counter
from pathlib import Path

from guestprof.capture.threads.stopped import read_stopped
from guestprof.errors import GuestprofError
from guestprof.guest.protocol import Guest
from guestprof.guest_os.loaded_image import PATIENCE_S
from guestprof.guest_os.threads.described import Describer, placed
from guestprof.locate.given import GivenFile
from guestprof.ops.doctor.findings import Findings, Verdict
from guestprof.record.thread_names import thread_name

_MOST_SHOWN = 12


def check_threads(
    findings: Findings, guest: Guest, files: list[GivenFile], wanted: str | Path | None
) -> None:
    """Say which threads a description finds, or what is wrong with it, if there is one."""
    trouble: Verdict = "note" if wanted is None else "fail"
    try:
        describer = Describer(wanted)
        if describer.is_automatic or describer.is_refused:
            if not (compiled := describer.compiled_for(guest, files)):
                return
        else:
            compiled = describer.require(guest, files)
        recipes = placed(compiled, PATIENCE_S)
        with guest.stopped():
            vcpus = guest.states_with_special_registers()
            found = read_stopped(recipes, guest.memory, vcpus, None, compiled.scope.program.space)
    except GuestprofError as error:
        findings.add(trouble, "threads", f"Threads would have no names: {error}")
        return
    name, threads = compiled.description.name, found.threads
    for fault in found.faults:
        findings.add(trouble, "threads", f"In the threads that {name} describes, {fault}.")
    if not threads:
        findings.add(
            "note", "threads", f"{name} finds no thread. The kernel may not have made any yet."
        )
        return
    shown = [f"{thread_name(each.label)} {each.state}".strip() for each in threads[:_MOST_SHOWN]]
    more = ", ..." if len(threads) > _MOST_SHOWN else ""
    findings.add(
        "ok", "threads", f"{name} finds {len(threads):,} thread(s): {', '.join(shown)}{more}."
    )
    ids = Counter(each.label.id for each in threads if each.label.id)
    if repeated := [number for number, count in ids.items() if count > 1]:
        findings.add(
            "note", "threads", f"Several threads have the id {repeated[0]}. Check the key id."
        )
