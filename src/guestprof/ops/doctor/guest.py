"""The checks of a guest: which engines can sample it, and where its files lie in its memory."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from guestprof.capture.choose import engines_for, try_engine
from guestprof.capture.engine import Engine
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.source import Obstacle
from guestprof.errors import GuestprofError
from guestprof.guest.protocol import Guest
from guestprof.locate.given import GivenFile
from guestprof.locate.kernel_files import KernelFiles
from guestprof.locate.locator import Locator
from guestprof.machine import CodeAddress, Paging, Privilege
from guestprof.ops.doctor.files import check_image
from guestprof.ops.doctor.findings import Findings
from guestprof.ops.doctor.threads import check_threads

# This is long enough for a guest that has just been started to get through its firmware.
_SEARCH_FOR_S = 3.0
_LOOK_EVERY_S = 0.02


def check_guest(
    findings: Findings,
    guest: Guest,
    files: Sequence[GivenFile],
    resources: ExitStack,
    description: str | Path | None,
) -> str | None:
    """Check a guest without recording it, and return the best engine that works, if any does."""
    about, is_running = guest.info, guest.is_running()
    machine = f"{about.cpu}, {about.accelerator}, {about.vcpus} vCPU(s)"
    vmm = f"{about.vmm_name} {about.vmm_version}".strip()
    findings.add("ok", "guest", f"Guest: {vmm}, {machine}.")
    if not is_running:
        text = f"The guest is paused, and is left so. {about.how_to_resume}"
        findings.add("note", "guest-paused", text.strip())
    try:
        kernel_files = KernelFiles(files, guest.cpu, about.boot_files, about.folder)
    except GuestprofError as error:
        findings.add("fail", "symbols", str(error))
        kernel_files = KernelFiles([], guest.cpu, about.boot_files, about.folder)
    resources.callback(kernel_files.close)
    for notice in kernel_files.notices:
        findings.add("fail", "symbols", str(notice))
    for image in (each for each in kernel_files.booted if each.symbols):
        check_image(findings, image)
    has_names = any(image.symbols for image, _ in kernel_files.files)
    is_worth_a_look = bool(kernel_files.files or kernel_files.nearby.prepare())

    best, locator, policy = None, None, CapturePolicy()
    for name in engines_for(guest, policy):
        outcome = try_engine(guest, name, policy)
        if isinstance(outcome, Obstacle):
            text = f"Engine {name} cannot be used: {outcome.cause} {outcome.remedy}"
            findings.add("note", "engine", text.strip())
            continue
        with closing(outcome):
            if is_worth_a_look and locator is None and guest.is_running():
                locator = _locate(outcome, kernel_files)
        findings.add("ok", "engine", f"Engine {name} works: {outcome.summary}.")
        best = best or name

    if locator:
        for image in locator.images[len(kernel_files.files) :]:
            findings.add("ok", "symbols", f"{image.path} was not given, but has the guest's code.")
            check_image(findings, image)
            has_names = True
        for placement in locator.placements:
            text = f"{placement.image.path.name} is at bias {placement.bias:#x}."
            findings.add("ok", "placement", text)
        for notice in locator.notices(saw_unknown_code=True):
            findings.add("fail", notice.code, str(notice))
    if not has_names:
        text = "Functions would have no names. Give the kernel's ELF file with --elf."
        findings.add("note", "symbols", text)
    found = locator.images[len(kernel_files.files) :] if locator else []
    check_threads(findings, guest, [*kernel_files.files, *map(GivenFile, found)], description)
    if best:
        findings.add("ok", "best-engine", f"`record` would use engine {best}.")
    else:
        findings.add("fail", "best-engine", "No engine can sample this guest.")
    return best


def _locate(engine: Engine[Any], files: KernelFiles) -> Locator:
    """Look at the guest until some file and each given one have been found, or time is up."""
    space: Paging | None = None
    locator = Locator(
        files.files,
        lambda address, size: engine.read(space, address, size),
        lambda _: None,
        booted=files.booted,
        nearby=files.nearby,
    )
    missing, has_found = {image for image, _ in files.files if image not in files.booted}, False
    deadline = time.monotonic() + _SEARCH_FOR_S
    while (missing or not has_found) and time.monotonic() < deadline:
        for snapshot in engine.look():
            state = snapshot.state
            space, address = state.paging, CodeAddress(state.pc, state.halted).lookup
            is_kernel = state.privilege is Privilege.KERNEL
            may_be_firmware = engine.guest.cpu.could_be_firmware(state)
            if found := locator.identify(
                address, snapshot.code, search=is_kernel, may_be_firmware=may_be_firmware
            ):
                missing.discard(found.placement.image)
                has_found = True
        time.sleep(_LOOK_EVERY_S)
    return locator
