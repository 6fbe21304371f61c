"""The views of `report`: for each, the rows that it has and what a profile needs to have them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, TypeVar, assert_never

from guestprof.analysis import places, tree
from guestprof.analysis.functions import FunctionWeight, chosen_function, hottest_functions
from guestprof.analysis.host import HostWeight, host_weights
from guestprof.analysis.inferred_threads import with_inferred_threads
from guestprof.analysis.locks import LockWeight, lock_weights
from guestprof.analysis.named import NamedStacks, named_stacks
from guestprof.analysis.neighbours import Neighbours, neighbours
from guestprof.analysis.owners import OwnerKind, OwnerWeight, owner_weights
from guestprof.analysis.places import AddressWeight, LineWeight, ModuleWeight
from guestprof.analysis.quality import how_to_get_lines, precision_notes
from guestprof.analysis.real_functions import RealFunction, real_functions
from guestprof.analysis.reshaping import least_weight
from guestprof.analysis.stack_ends import StackEnd, stack_ends
from guestprof.errors import GuestprofError
from guestprof.notices import Notify
from guestprof.profile.model import Profile, SpanStatistics

ViewName = Literal[
    "functions",
    "tree",
    "inverted",
    "callers",
    "lines",
    "addresses",
    "modules",
    "programs",
    "threads",
    "stack-ends",
    "locks",
]

Row = TypeVar("Row")
Sortable = TypeVar("Sortable", FunctionWeight, RealFunction, LineWeight, ModuleWeight)


@dataclass(frozen=True, kw_only=True)
class ViewOptions:
    """Which view of a profile to make, and how much of it."""

    name: ViewName = "functions"
    # For the view "functions": whether inlined code counts for the function that holds it.
    groups_inlined: bool = False
    # For the view "callers": a function's name, or a pattern that matches only one.
    function: str = ""
    # The most rows to give. None gives all.
    limit: int | None = None
    # The weight by which functions, lines and modules are ordered.
    sort: Literal["self", "total"] = "self"
    # A tree leaves out branches with less than this share of the whole, from 0 to 1.
    smallest_branch: float = 0.0
    # Whether to list the functions too, whatever the view. JSON always has them.
    with_functions: bool = False


@dataclass(frozen=True)
class Rows(Generic[Row]):
    """The first rows of a list, and how many more it has beyond the limit."""

    rows: list[Row]
    omitted: int


class FunctionView(Rows[FunctionWeight]):
    """The hottest functions."""


class RealFunctionView(Rows[RealFunction]):
    """The hottest real functions, each with the hottest code that was inlined into it."""


class LineView(Rows[LineWeight]):
    """The hottest source lines."""


class AddressView(Rows[AddressWeight]):
    """The addresses that were sampled most."""


class ModuleView(Rows[ModuleWeight]):
    """The kernel, and each program's and library's file."""


class LockView(Rows[LockWeight]):
    """The locks that were spun on, each with its callers."""


class StackEndView(Rows[StackEnd]):
    """The functions in which stacks end, each with the reason."""


@dataclass(frozen=True)
class OwnerView(Rows[OwnerWeight]):
    """The programs, or the threads."""

    kind: OwnerKind


@dataclass(frozen=True, kw_only=True)
class TreeView:
    """The call tree, or the inverted tree, depth first."""

    rows: list[tree.Branch]
    is_inverted: bool
    # False if the limit or `smallest_branch` left branches out.
    is_complete: bool
    smallest_branch: float


@dataclass(frozen=True)
class CallersView:
    """One function's callers and callees, and how many of them are beyond the limit."""

    neighbours: Neighbours
    omitted: int


View = (
    FunctionView
    | RealFunctionView
    | TreeView
    | CallersView
    | LineView
    | AddressView
    | ModuleView
    | OwnerView
    | StackEndView
    | LockView
)


@dataclass(frozen=True, kw_only=True)
class Report:
    """One view of a profile, with what is shown around it."""

    profile: Profile
    with_idle: bool
    view: View
    # This is empty unless `ViewOptions.with_functions` asked for it.
    functions: list[FunctionWeight]
    # The spans of a trace, longest total first. Filters do not apply to them.
    spans: Rows[SpanStatistics]
    # What the host was doing, heaviest first. None unless the profile shows that.
    host: list[HostWeight] | None = None


def make_report(profile: Profile, with_idle: bool, options: ViewOptions, notify: Notify) -> Report:
    """Return a view of a profile. One that the profile has no data for raises GuestprofError."""
    maker = _ViewMaker(profile, with_idle, options, notify)
    spans = sorted(profile.spans, key=lambda each: (-each.total_ns, each.name))
    return Report(
        profile=profile,
        with_idle=with_idle,
        view=maker.view(),
        functions=maker.functions.rows if options.with_functions else [],
        spans=Rows(*_limited(spans, options.limit)),
        host=host_weights(profile, with_idle) if profile.shows_host else None,
    )


def _limited(rows: list[Row], limit: int | None) -> tuple[list[Row], int]:
    """Return the rows that are within the limit, and the number of the others."""
    shown = rows[:limit]
    return shown, len(rows) - len(shown)


class _ViewMaker:
    """Makes the views of one profile. They share its named stacks, which are slow to make."""

    def __init__(
        self, profile: Profile, with_idle: bool, options: ViewOptions, notify: Notify
    ) -> None:
        self._profile = profile
        self._with_idle = with_idle
        self._options = options
        self._notify = notify

    def view(self) -> View:
        """Return the view that the options name."""
        match name := self._options.name:
            case "functions":
                return self._real_functions() if self._groups_inlined() else self.functions
            case "tree" | "inverted":
                return self._tree(is_inverted=name == "inverted")
            case "callers":
                return self._callers()
            case "lines":
                return self._lines()
            case "addresses":
                return self._addresses()
            case "modules":
                return self._modules()
            case "programs":
                return self._owners("program")
            case "threads":
                return self._owners("thread")
            case "stack-ends":
                return self._stack_ends()
            case "locks":
                return self._locks()
            case _:
                assert_never(name)

    @cached_property
    def _stacks(self) -> NamedStacks:
        return named_stacks(self._profile, self._with_idle)

    @cached_property
    def functions(self) -> FunctionView:
        rows = self._sorted(hottest_functions(self._stacks))
        return FunctionView(*_limited(rows, self._options.limit))

    def _groups_inlined(self) -> bool:
        locations = self._profile.locations
        return self._options.groups_inlined and any(len(each.frames) > 1 for each in locations)

    def _real_functions(self) -> RealFunctionView:
        rows = self._sorted(real_functions(self._profile, self._with_idle))
        return RealFunctionView(*_limited(rows, self._options.limit))

    def _tree(self, *, is_inverted: bool) -> TreeView:
        stacks = tree.inverted(self._stacks) if is_inverted else self._stacks
        least = least_weight(self._options.smallest_branch, sum(stacks.weights.values()))
        rows, is_complete = tree.branches(tree.call_tree(stacks, least), least, self._options.limit)
        return TreeView(
            rows=rows,
            is_inverted=is_inverted,
            is_complete=is_complete,
            smallest_branch=self._options.smallest_branch,
        )

    def _callers(self) -> CallersView:
        found = neighbours(self._stacks, chosen_function(self._options.function, self._stacks))
        callers, more_callers = _limited(found.callers, self._options.limit)
        callees, more_callees = _limited(found.callees, self._options.limit)
        return CallersView(
            Neighbours(found.function, callers, callees), omitted=more_callers + more_callees
        )

    def _lines(self) -> LineView:
        if not any(frame.line for each in self._profile.locations for frame in each.frames):
            raise self._lacking("source lines", how_to_get_lines(self._profile))
        self._note_precision()
        rows = self._sorted(places.line_weights(self._profile, self._with_idle))
        return LineView(*_limited(rows, self._options.limit))

    def _addresses(self) -> AddressView:
        if not self._has_addresses():
            raise self._lacking("addresses")
        self._note_precision()
        rows = places.address_weights(self._profile, self._with_idle)
        return AddressView(*_limited(rows, self._options.limit))

    def _modules(self) -> ModuleView:
        if not self._has_addresses():
            raise self._lacking("modules")
        rows = self._sorted(places.module_weights(self._profile, self._with_idle))
        return ModuleView(*_limited(rows, self._options.limit))

    def _owners(self, kind: OwnerKind) -> OwnerView:
        profile = self._profile
        if kind == "thread":
            profile = with_inferred_threads(profile, self._notify)
        is_any_named = any(getattr(each, kind) for each in profile.contexts)
        # Without any program's name, a recording still has the kernel's share.
        has_kernel_row = kind == "program" and self._profile.origin == "recording"
        if not (is_any_named or has_kernel_row):
            raise self._lacking(f"{kind}s")
        rows = owner_weights(profile, self._with_idle, kind)
        return OwnerView(*_limited(rows, self._options.limit), kind=kind)

    def _stack_ends(self) -> StackEndView:
        if self._profile.origin != "recording" or not self._profile.recording.stacks:
            raise self._lacking("stacks that guestprof walked")
        rows = stack_ends(self._profile, self._with_idle)
        return StackEndView(*_limited(rows, self._options.limit))

    def _locks(self) -> LockView:
        if not self._profile.recording.locks:
            raise GuestprofError(
                "This profile does not say which locks were spun on.",
                "Make a new one with `guestprof record`.",
            )
        return LockView(
            *_limited(lock_weights(self._profile, self._with_idle), self._options.limit)
        )

    def _sorted(self, rows: list[Sortable]) -> list[Sortable]:
        """Return rows, which come hottest self first, in the order that was asked for."""
        return sorted(rows, key=lambda row: -row.total) if self._options.sort == "total" else rows

    def _has_addresses(self) -> bool:
        return any(each.address for each in self._profile.locations)

    def _lacking(self, what: str, remedy: str = "") -> GuestprofError:
        return GuestprofError(
            f"The profile has no {what}.", remedy or f"Leave --{self._options.name} out."
        )

    def _note_precision(self) -> None:
        for note in precision_notes(self._profile):
            self._notify(note)
