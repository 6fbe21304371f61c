"""The checks of the host."""

import platform
import sys

import psutil

from guestprof.demo.build import find_compiler
from guestprof.errors import GuestprofError
from guestprof.host.permission import tracing_obstacle
from guestprof.ops.doctor.findings import Findings
from guestprof.vmm.opening import VMM_NAME, installed_vmms


def check_host(findings: Findings, *, needs_vmm: bool) -> None:
    """Check for QEMU, for leave to trace it, and for a compiler for the demo."""
    host = f"{platform.system()} on {platform.machine()}, {psutil.cpu_count()} cores"
    findings.add("ok", "host", f"Host: {host}.")
    versions = installed_vmms()
    for program, version in versions.items():
        findings.add("ok", "vmm", f"{program}: {version}.")
    if not versions:
        text = "No qemu-system-* is on PATH. Install QEMU."
        findings.add("fail" if needs_vmm else "note", "vmm", text)
    if obstacle := tracing_obstacle(VMM_NAME):
        findings.add("note", "tracing", str(obstacle))
    else:
        findings.add("ok", "tracing", "Tracing is allowed, which engines direct and kvm need.")
    try:
        compiler = find_compiler()
    except GuestprofError as error:
        findings.add("note", "compiler", f"Only for `demo`: {error}")
    else:
        name = "zig" if compiler[0] == sys.executable else compiler[0]
        findings.add("ok", "compiler", f"The demo kernel can be compiled with {name}.")
