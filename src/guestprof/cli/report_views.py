"""The views of `report`: for each, which transform feeds which table."""

import shutil
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

from guestprof.analysis import places, tree
from guestprof.analysis.functions import FunctionWeight, chosen_function, hottest_functions
from guestprof.analysis.named import NamedStacks, named_stacks
from guestprof.analysis.neighbours import neighbours
from guestprof.analysis.owners import owner_weights
from guestprof.analysis.places import LineWeight
from guestprof.analysis.quality import precision_notes
from guestprof.analysis.reshaping import least_weight
from guestprof.cli import terminal
from guestprof.errors import GuestprofError
from guestprof.output import report_text
from guestprof.output.emptiness import busy_stacks
from guestprof.output.report_json import json_neighbours, json_rows, report_json
from guestprof.output.scale import Scale
from guestprof.output.summary import headline, how_to_get_lines
from guestprof.output.table import Row, aligned
from guestprof.output.text import printable
from guestprof.profile.model import Profile

_SMALLEST_BRANCH = 0.005
# Wide enough for a pager or a pull request, and for any C name.
_WIDTH_IN_A_PIPE = 200

AnyRow = TypeVar("AnyRow", bound=NamedTuple)
Sortable = TypeVar("Sortable", FunctionWeight, LineWeight)


class Request(NamedTuple):
    view: str
    with_idle: bool
    # 0 is all, and None is the view's own choice.
    limit: int | None
    sort: str = "self"
    function: str = ""
    full_names: bool = False
    as_json: bool = False


class _View(NamedTuple):
    """Only the form that was asked for is made."""

    table: Callable[[], list[Row]]
    json: Callable[[], dict[str, Any]]
    left_out: str = ""


def print_view(profile: Profile, request: Request) -> None:
    views = _Views(profile, request)
    view = views.named(request.view)
    if request.as_json:
        rows = views.functions[: request.limit or None]
        terminal.result(report_json(profile, rows, request.with_idle, view.json()) + "\n")
        return
    lines = [printable(headline(profile, request.with_idle)), ""]
    if views.scale.whole:
        lines += _lines(view.table(), view.left_out, request)
    elif profile.total:
        lines.append("The guest was idle throughout. --idle shows where it waited.")
    else:
        lines.append("The filters leave no samples.")
    if profile.spans and request.view == "functions":
        lines += ["", *_span_lines(profile, request)]
    terminal.result("\n".join([*lines, ""]))


def _lines(table: Sequence[Row], left_out: str, request: Request) -> list[str]:
    width = shutil.get_terminal_size((_WIDTH_IN_A_PIPE, 0)).columns
    heading, *lines = aligned(table[0], table[1:], None if request.full_names else width)
    more = [f"... and {left_out}; `guestprof report -n 0` shows all."] * bool(left_out)
    return [terminal.styled(heading, terminal.BOLD, 1), *lines, *more]


def _span_lines(profile: Profile, request: Request) -> list[str]:
    spans = sorted(profile.spans, key=lambda each: (-each.total_ns, each.name))
    shown = spans[: request.limit or None]
    scope = ["These are of the whole recording, whatever the filters:"] * bool(profile.filtered_out)
    return scope + _lines(report_text.span_table(shown), _more(spans, shown), request)


def _more(rows: Sequence[object], shown: Sequence[object]) -> str:
    return f"{len(rows) - len(shown):,} more" * (len(shown) < len(rows))


class _Views:
    def __init__(self, profile: Profile, request: Request) -> None:
        self._profile, self._request, self._idle = profile, request, request.with_idle
        self.scale = Scale.of(profile, request.with_idle)

    def named(self, name: str) -> _View:
        makers: dict[str, Callable[[], _View]] = {
            "functions": self._functions,
            "tree": lambda: self._tree("tree", self._stacks, report_text.tree_table),
            "inverted": self._inverted,
            "callers": self._callers,
            "lines": self._source_lines,
            "addresses": self._addresses,
            "modules": self._modules,
            "programs": partial(self._owners, "program"),
            "threads": partial(self._owners, "thread"),
        }
        return makers[name]()

    @cached_property
    def _stacks(self) -> NamedStacks:
        return named_stacks(self._profile, self._idle)

    @cached_property
    def functions(self) -> list[FunctionWeight]:
        return self._sorted(hottest_functions(self._stacks))

    def _sorted(self, rows: list[Sortable]) -> list[Sortable]:
        return sorted(rows, key=lambda row: -row.total) if self._request.sort == "total" else rows

    def _listing(
        self, key: str, rows: list[AnyRow], table: Callable[[list[AnyRow], Scale], list[Row]]
    ) -> _View:
        shown = rows[: self._request.limit or None]
        return _View(
            lambda: table(shown, self.scale),
            lambda: {key: json_rows(shown, self.scale)},
            _more(rows, shown),
        )

    def _functions(self) -> _View:
        view = self._listing("functions", self.functions, report_text.function_table)
        return view._replace(json=dict)  # Every report has them.

    def _tree(self, key: str, stacks: NamedStacks, table: Callable[..., list[Row]]) -> _View:
        limit = self._request.limit
        is_pruned = limit is None and not self._request.as_json
        least = least_weight(_SMALLEST_BRANCH, self.scale.whole) if is_pruned else 0
        rows, is_all = tree.branches(tree.call_tree(stacks, least), least, limit or None)
        view = self._listing(key, rows, table)
        what = f"branches under {_SMALLEST_BRANCH:.1%}" if is_pruned else "smaller branches"
        return view._replace(left_out="" if is_all else what)

    def _inverted(self) -> _View:
        return self._tree("inverted", tree.inverted(self._stacks), report_text.inverted_table)

    def _callers(self) -> _View:
        stacks, limit = busy_stacks(self._profile, self._idle), self._request.limit or None
        found = neighbours(stacks, chosen_function(self._request.function, stacks))
        shown = found._replace(callers=found.callers[:limit], callees=found.callees[:limit])
        return _View(
            lambda: report_text.neighbour_table(shown, self.scale),
            lambda: json_neighbours(shown, self.scale),
            _more(found.callers + found.callees, shown.callers + shown.callees),
        )

    def _source_lines(self) -> _View:
        frames = (frame for each in self._profile.locations for frame in each.frames)
        self._require(
            any(frame.line for frame in frames), "source lines", how_to_get_lines(self._profile)
        )
        self._note_precision()
        rows = self._sorted(places.line_weights(self._profile, self._idle))
        return self._listing("lines", rows, report_text.line_table)

    def _addresses(self) -> _View:
        self._require(any(each.address for each in self._profile.locations), "addresses")
        self._note_precision()
        rows = places.address_weights(self._profile, self._idle)
        return self._listing("addresses", rows, report_text.address_table)

    def _modules(self) -> _View:
        self._require(any(each.address for each in self._profile.locations), "modules")
        rows = self._sorted(places.module_weights(self._profile, self._idle))
        return self._listing("modules", rows, report_text.module_table)

    def _owners(self, kind: Literal["program", "thread"]) -> _View:
        is_named = any(getattr(each, kind) for each in self._profile.contexts)
        # Without any program's name, a recording still has the kernel's share.
        is_recording = self._profile.origin == "recording"
        self._require(is_named or (kind == "program" and is_recording), f"{kind}s")
        rows = owner_weights(self._profile, self._idle, kind)
        return self._listing(f"{kind}s", rows, partial(report_text.owner_table, kind.title()))

    def _require(self, is_there: bool, what: str, remedy: str = "") -> None:
        if not is_there:
            raise GuestprofError(
                f"The profile has no {what}.", remedy or f"Leave --{self._request.view} out."
            )

    def _note_precision(self) -> None:
        for note in precision_notes(self._profile):
            terminal.tell(note)
