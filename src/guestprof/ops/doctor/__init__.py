"""The operation `doctor`: finding out what works on this host and with a guest."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

from guestprof.notices import Notify
from guestprof.ops.doctor.files import check_files, check_sysroot
from guestprof.ops.doctor.findings import Diagnosis, Finding, Findings
from guestprof.ops.doctor.guest import check_guest
from guestprof.ops.doctor.host import check_host
from guestprof.ops.sessions import NamingFiles
from guestprof.ops.targets import TargetOptions, list_running_guests, reached
from guestprof.vmm.additions import Additions
from guestprof.vmm.opening import may_build_guest, open_guest

__all__ = ["Diagnosis", "DoctorOptions", "Finding", "doctor"]


@dataclass(frozen=True, kw_only=True)
class DoctorOptions:
    """What to examine beside the host."""

    target: TargetOptions = field(default_factory=TargetOptions)
    files: NamingFiles = field(default_factory=NamingFiles)


def doctor(
    options: DoctorOptions, notify: Notify, on_finding: Callable[[Finding], None] | None = None
) -> Diagnosis:
    """Examine the host, each file and the guest. What does not work is a finding, and no error.

    `on_finding` hears each as it is made, so that none is lost if the guest cannot be reached.
    """
    findings, engine = Findings(on_finding), None
    check_host(findings, needs_vmm=not options.target)
    with ExitStack() as resources:
        is_built_later = may_build_guest(options.target.command)
        check = partial(
            check_files, findings, options.files.elves, options.files.symbols, resources
        )
        files = [] if is_built_later else check()
        if options.files.sysroot:
            check_sysroot(findings, options.files.sysroot)
        if options.target:
            with (
                reached(options.target, additions=Additions(library=True)) as target,
                closing(open_guest(target)) as guest,
            ):
                engine = check_guest(
                    findings,
                    guest,
                    check() if is_built_later else files,
                    resources,
                    options.files.description,
                )
        else:
            list_running_guests("doctor", notify)
    return Diagnosis(findings.made, engine)
