"""The views of `report`, and `annotate`, from Python.

Each function returns all rows, hottest first. Idle samples are counted only if `idle` is true.
Asking for what a profile does not have, such as the lines of folded stacks, raises GuestprofError.
"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from guestprof.analysis import report
from guestprof.analysis.annotation import Annotation, AnnotationTarget
from guestprof.analysis.filters import checked_switch
from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.host import HostWeight, host_weights
from guestprof.analysis.locks import LockWeight
from guestprof.analysis.named import named_stacks
from guestprof.analysis.neighbours import Neighbour
from guestprof.analysis.owners import OwnerWeight
from guestprof.analysis.places import AddressWeight, LineWeight, ModuleWeight
from guestprof.analysis.report import ViewName, ViewOptions
from guestprof.analysis.stack_ends import StackEnd
from guestprof.analysis.tree import Branch
from guestprof.api import checks
from guestprof.api.checks import AnyPath
from guestprof.api.notifying import python_warnings
from guestprof.notices import Notify
from guestprof.ops.annotate import annotate_profile
from guestprof.ops.report import report_profile
from guestprof.profile.model import Profile

_View = TypeVar("_View", bound=report.View)


def functions(profile: Profile, *, idle: bool = False) -> list[FunctionWeight]:
    """Return the weight of each function, as `report` does."""
    with python_warnings() as notify:
        return _view(report.FunctionView, "functions", profile, idle, notify).rows


def stacks(profile: Profile, *, idle: bool = False) -> dict[tuple[str, ...], int]:
    """Return the weight of each stack, which is a tuple of function names, root first."""
    checks.instance("profile", profile, Profile)
    return named_stacks(profile, checked_switch("idle", idle)).weights


def tree(profile: Profile, *, inverted: bool = False, idle: bool = False) -> list[Branch]:
    """Return the call tree depth first, as `report --tree` or `report --inverted` does."""
    name: ViewName = "inverted" if checked_switch("inverted", inverted) else "tree"
    with python_warnings() as notify:
        return _view(report.TreeView, name, profile, idle, notify).rows


def callers(profile: Profile, function: str, *, idle: bool = False) -> list[Neighbour]:
    """Return the callers of a function, given its name or a pattern that matches only it."""
    with python_warnings() as notify:
        view = _view(report.CallersView, "callers", profile, idle, notify, function)
    return view.neighbours.callers


def callees(profile: Profile, function: str, *, idle: bool = False) -> list[Neighbour]:
    """Return what a function calls, given its name or a pattern that matches only it."""
    with python_warnings() as notify:
        view = _view(report.CallersView, "callers", profile, idle, notify, function)
    return view.neighbours.callees


def lines(profile: Profile, *, idle: bool = False) -> list[LineWeight]:
    """Return the weight of each source line, as `report --lines` does."""
    with python_warnings() as notify:
        return _view(report.LineView, "lines", profile, idle, notify).rows


def addresses(profile: Profile, *, idle: bool = False) -> list[AddressWeight]:
    """Return the addresses that were sampled, as `report --addresses` does."""
    with python_warnings() as notify:
        return _view(report.AddressView, "addresses", profile, idle, notify).rows


def modules(profile: Profile, *, idle: bool = False) -> list[ModuleWeight]:
    """Return the weight of the kernel's file and of each other, as `report --modules` does."""
    with python_warnings() as notify:
        return _view(report.ModuleView, "modules", profile, idle, notify).rows


def stack_ends(profile: Profile, *, idle: bool = False) -> list[StackEnd]:
    """Return where the stacks end and why, as `report --stack-ends` does."""
    with python_warnings() as notify:
        return _view(report.StackEndView, "stack-ends", profile, idle, notify).rows


def programs(profile: Profile, *, idle: bool = False) -> list[OwnerWeight]:
    """Return the weight of each program, as `report --programs` does."""
    with python_warnings() as notify:
        return _view(report.OwnerView, "programs", profile, idle, notify).rows


def locks(profile: Profile, *, idle: bool = False) -> list[LockWeight]:
    """Return the weight of each lock that was spun on, as `report --locks` does."""
    with python_warnings() as notify:
        return _view(report.LockView, "locks", profile, idle, notify).rows


def threads(profile: Profile, *, idle: bool = False) -> list[OwnerWeight]:
    """Return the weight of each thread, as `report --threads` does."""
    with python_warnings() as notify:
        return _view(report.OwnerView, "threads", profile, idle, notify).rows


def host_activities(profile: Profile, *, idle: bool = False) -> list[HostWeight]:
    """Return the weight of each thing that the host did, in a profile recorded with `host`."""
    checks.instance("profile", profile, Profile)
    return host_weights(profile, checked_switch("idle", idle))


def annotate(
    profile: Profile,
    function: str,
    *,
    source: bool = True,
    asm: bool = True,
    source_dir: AnyPath | Sequence[AnyPath] = (),
    idle: bool = False,
) -> Annotation:
    """Return a function's weight by source line and by instruction, as `annotate` does.

    `function` is a name, or a pattern that matches only one. Source files are looked for first in
    `source_dir`, which is one folder or several.
    """
    checks.instance("profile", profile, Profile)
    target = AnnotationTarget(
        function=checks.instance("function", function, str),
        with_source=checked_switch("source", source),
        with_instructions=checked_switch("asm", asm),
        source_folders=_folders("source_dir", source_dir),
    )
    with_idle = checked_switch("idle", idle)
    with python_warnings() as notify:
        annotation = annotate_profile(profile, target, notify, with_idle=with_idle)
        for note in annotation.notes:
            notify(note)
    return annotation


def _view(
    kind: type[_View],
    name: ViewName,
    profile: Profile,
    idle: bool,
    notify: Notify,
    function: str = "",
) -> _View:
    """Check the caller's arguments, and return the view `name`, whose class is `kind`."""
    checks.instance("profile", profile, Profile)
    options = ViewOptions(name=name, function=checks.instance("function", function, str))
    view = report_profile(profile, options, notify, with_idle=checked_switch("idle", idle)).view
    assert isinstance(view, kind)
    return view


def _folders(name: str, value: object) -> tuple[Path, ...]:
    """Accept one folder or several, each of which must exist."""
    if isinstance(value, str | bytes | os.PathLike) or not isinstance(value, Iterable):
        value = [value]
    folders = tuple(checks.path(name, each) for each in value)
    for folder in folders:
        if not folder.is_dir():
            raise ValueError(f"{name} must be a folder, and {folder} is not one")
    return folders
