"""The checks of a guest: which engines can sample it, and where its files lie in its memory."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

from guestprof.binary.image import is_elf
from guestprof.capture.choose import engines_for, try_engine
from guestprof.capture.engine import Engine
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.source import Obstacle
from guestprof.files import GivenPath
from guestprof.guest.protocol import Guest
from guestprof.locate.given import GivenFile
from guestprof.locate.locator import Locator
from guestprof.machine import CodeAddress, Paging, Privilege
from guestprof.ops.doctor.files import check_file
from guestprof.ops.doctor.findings import Findings

# This is long enough for a guest that has just been started to get through its firmware.
_SEARCH_FOR_S = 3.0
_LOOK_EVERY_S = 0.02


def check_guest(
    findings: Findings, guest: Guest, files: Sequence[GivenFile], resources: ExitStack
) -> str | None:
    """Check a guest without recording it, and return the best engine that works, if any does."""
    about, is_running = guest.info, guest.is_running()
    machine = f"{about.cpu}, {about.accelerator}, {about.vcpus} vCPU(s)"
    findings.add("ok", "guest", f"Guest: QEMU {about.vmm_version}, {machine}.")
    if not is_running:
        findings.add("note", "guest-paused", "The guest is paused, and is left so.")
    if not files and about.kernel and is_elf(about.kernel):
        kernel = check_file(findings, GivenPath(about.kernel), resources)
        files = [kernel] if kernel else []

    best, locator, policy = None, None, CapturePolicy()
    for name in engines_for(guest, policy):
        outcome = try_engine(guest, name, policy)
        if isinstance(outcome, Obstacle):
            text = f"Engine {name} cannot be used: {outcome.cause} {outcome.remedy}"
            findings.add("note", "engine", text.strip())
            continue
        with closing(outcome):
            if files and locator is None and guest.is_running():
                locator = _locate(outcome, files)
        findings.add("ok", "engine", f"Engine {name} works: {outcome.summary}.")
        best = best or name

    if locator:
        for placement in locator.placements:
            text = f"{placement.image.path.name} is at bias {placement.bias:#x}."
            findings.add("ok", "placement", text)
        for notice in locator.notices(saw_unknown_code=True):
            findings.add("fail", notice.code, str(notice))
    if not files:
        text = "Functions would have no names. Give the kernel's ELF file with --elf."
        findings.add("note", "symbols", text)
    if best:
        findings.add("ok", "best-engine", f"`record` would use engine {best}.")
    else:
        findings.add("fail", "best-engine", "No engine can sample this guest.")
    return best


def _locate(engine: Engine[Any], files: Sequence[GivenFile]) -> Locator:
    """Look at the guest until each file has been found in it, or time is up."""
    space: Paging | None = None
    locator = Locator(
        files, lambda address, size: engine.read(space, address, size), lambda _: None
    )
    missing = {given.image for given in files}
    deadline = time.monotonic() + _SEARCH_FOR_S
    while missing and time.monotonic() < deadline:
        for snapshot in engine.look():
            state = snapshot.state
            space, address = state.paging, CodeAddress(state.pc, state.halted).lookup
            is_kernel = state.privilege is Privilege.KERNEL
            if found := locator.identify(address, snapshot.code, search=is_kernel):
                missing.discard(found.placement.image)
        time.sleep(_LOOK_EVERY_S)
    return locator
