"""The viewer: a flame graph, a timeline and tables, on one page."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from numpy.typing import NDArray

from guestprof.analysis.annotation import Annotation
from guestprof.analysis.quality import how_to_get_lines, precision_notes
from guestprof.analysis.viewer_data import ViewerData
from guestprof.notices import Notice
from guestprof.output.annotation import tables_of
from guestprof.output.page.packing import function_values, scripts_with_data
from guestprof.output.page.shell import asset, html_page
from guestprof.output.summary import headline
from guestprof.output.text import printable
from guestprof.profile import model
from guestprof.profile.model import CounterSeries, Profile

_SCRIPTS = ("model", "timeline", "threads", "tables", "viewer")
# A counter with more readings than this is thinned out.
_MOST_READINGS = 2000
# How many lines and instructions are shown on each side of one with samples.
_CONTEXT = 3
_LONGEST_LINE = 200

# What the panel of a chosen function says of a frame that has no code to show.
_LABELS = {
    model.USER: "This is user code of no known file. Record with --sysroot or --elf to name it.",
    model.UNKNOWN: "This is kernel code of no known file. Give that file with --elf.",
    model.FIRMWARE: "This is code of no known file that ran with paging off, such as a BIOS.",
    model.TRUNCATED: "These stacks lack their outer frames. `report --stack-ends` says why.",
    model.BLOCKED: "The thread was waiting for an event, in the function that calls this frame.",
    model.READY: "The thread could have run, and was waiting for a CPU.",
    model.HIDDEN: "Every frame of these stacks is hidden.",
}


class Wording(NamedTuple):
    """The words at the top of the page."""

    title: str
    subtitle: str | None = None
    # What the weights count, if the page should say that in place of the profile's unit.
    noun: str | None = None


class Code(NamedTuple):
    """What the page shows of the guest's code."""

    # The text of source lines, by file and number.
    lines: Mapping[tuple[str, int], str]
    annotations: Sequence[Annotation]
    # Whether the user has asked to leave all of it out.
    is_withheld: bool = False


def viewer_html(
    profile: Profile,
    view: ViewerData,
    with_idle: bool,
    wording: Wording,
    code: Code,
    *,
    notices: Sequence[Notice] = (),
    starts_inverted: bool = False,
    starts_at_cpu_time: bool = False,
) -> str:
    """Return the viewer's page. `notices` are those that arose as the profile was opened."""
    values = _values(profile, view, wording) | _code_values(profile, view, code)
    values["startsInverted"] = starts_inverted
    values["firstTime"] = "cpu" if starts_at_cpu_time and profile.time_kind == "wall" else "wall"
    arrays: dict[str, NDArray[Any]] = {"steps": view.paths.steps, "lengths": view.paths.lengths}
    arrays |= {"lineOfPath": view.line_of_path, **view.entries}
    body = asset("viewer.html").replace("<!--graph-->", asset("graph.html"))
    return html_page(
        wording.title,
        summary=[*filter(None, [wording.subtitle]), headline(profile, with_idle, wording.noun)],
        cautions=list(dict.fromkeys(notices)),
        body=body + scripts_with_data(_SCRIPTS, values, arrays),
        style_sheet="viewer.css",
    )


def _values(profile: Profile, view: ViewerData, wording: Wording) -> dict[str, Any]:
    """Return the values that become fields of the script's `Model`."""
    return function_values(view.paths, view.files, view.places) | {
        "unit": "counts" if wording.noun else profile.unit,
        "noun": wording.noun and printable(wording.noun),
        "secondsPerWeight": None if wording.noun else profile.seconds_per_weight,
        "hasModes": "privilege" not in profile.lacks,
        "isFiltered": bool(profile.filtered_out),
        "precision": " ".join(map(str, precision_notes(profile))),
        "lanes": list(map(printable, view.lanes)),
        "threads": list(map(printable, view.threads)),
        "timeKind": profile.time_kind,
        "samplesInLane": view.samples_in_lane,
        "tickSeconds": view.tick_ns / 1e9,
        "phases": [[printable(n), start / 1e9, end / 1e9] for n, start, end in profile.phases],
        "counters": [_counter_track(each) for each in profile.counters if len(each.values) > 1],
        "spans": [[printable(name), *figures] for name, *figures in profile.spans],
    }


def _code_values(profile: Profile, view: ViewerData, code: Code) -> dict[str, Any]:
    """Return the fields that have source lines and instructions, or say why there are none."""
    ids = {name: number for number, name in enumerate(view.paths.functions)}
    why = how_to_get_lines(profile)
    if code.is_withheld:
        why = "The page was made with --no-source."
    elif code.annotations:
        why = "The page has the code of the hottest functions. `guestprof annotate` shows any."
    return {
        "lines": [
            [
                ids[name],
                printable(file or ""),
                line,
                printable(code.lines.get((file or "", line), "")),
            ]
            for name, file, line in view.lines
        ],
        "code": {
            ids[each.function.name]: [each.function.total, _listings(each)]
            for each in code.annotations
        },
        "whyNoCode": f"There is no source and no instruction to show. {why}",
        "labels": _LABELS,
    }


def _listings(annotation: Annotation) -> list[Any]:
    """Return a function's tables of source lines and instructions, as tables.js takes them."""
    tables = list(tables_of(annotation, _CONTEXT))
    # Where the source is missing, its bare line numbers would only push the instructions down.
    with_text = [each for each in tables if any(row and row.text for row in each.entries)]
    return [
        [
            printable(table.title),
            [
                row and row._replace(text=printable(row.text[:_LONGEST_LINE]))
                for row in table.entries
            ],
        ]
        for table in with_text or tables
    ]


def _counter_track(series: CounterSeries) -> dict[str, Any]:
    """Return a level for each stretch between readings: a gauge's value, or any other's rate."""
    readings = list(dict(zip(series.times_ns, series.values, strict=True)).items())
    *earlier_readings, last = readings
    readings = [*earlier_readings[:: len(readings) // _MOST_READINGS + 1], last]
    levels = [
        value if series.is_gauge else (value - earlier) * 1e9 / (time - then)
        for (then, earlier), (time, value) in pairwise(readings)
    ]
    peak = max(levels, default=0)
    unit = f" {series.unit}".rstrip() + ("" if series.is_gauge else "/s")
    return {
        "name": printable(series.name),
        "times": [time / 1e9 for time, _ in readings],
        "levels": levels,
        "peak": printable(f"up to {peak:,.{0 if abs(peak) >= 100 else 2}f}{unit}"),
    }
