"""The viewer: a flame graph, a timeline and tables, on one page."""

import base64
import gzip
import json
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from guestprof.analysis.quality import precision_notes, profile_notices
from guestprof.analysis.viewer_data import ViewerData
from guestprof.output.page.shell import asset, html_page
from guestprof.output.summary import headline
from guestprof.output.text import printable
from guestprof.profile.model import CounterSeries, Profile

# The scripts share one scope, and are joined in this order.
_SCRIPTS = ("model", "drawing", "graph", "timeline", "tables", "viewer")
# A counter with more readings than this is thinned out.
_MOST_READINGS = 2000


class Wording(NamedTuple):
    """The words at the top of the page."""

    title: str
    subtitle: str | None = None
    # What the weights count, if the page should say that in place of the profile's unit.
    noun: str | None = None


def viewer_html(
    profile: Profile,
    view: ViewerData,
    with_idle: bool,
    wording: Wording,
    sources: Mapping[tuple[str, int], str],
    starts_inverted: bool = False,
    starts_at_cpu_time: bool = False,
) -> str:
    """Return the viewer's page. `sources` has the text of source lines, by file and number."""
    data = _script_data(profile, view, wording, sources) | {"startsInverted": starts_inverted}
    data["time"] = "cpu" if starts_at_cpu_time and profile.time_kind == "wall" else "wall"
    # Compressed, the data is a fifth of the size, and no name in it can be taken for markup.
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 4, mtime=0)
    body = (
        f'{asset("viewer.html")}<script id="data" type="text/plain">'
        f"{base64.b64encode(packed).decode()}</script>\n"
        f"<script>{''.join(asset(f'{name}.js') for name in _SCRIPTS)}</script>"
    )
    summary = [*filter(None, [wording.subtitle]), headline(profile, with_idle, wording.noun)]
    cautions = [str(notice) for notice in profile_notices(profile)]
    return html_page(
        wording.title, summary=summary, cautions=cautions, body=body, style_sheet="viewer.css"
    )


def _script_data(
    profile: Profile, view: ViewerData, wording: Wording, sources: Mapping[tuple[str, int], str]
) -> dict[str, Any]:
    """Return the values that become the fields of the script's `Model`."""
    lines = {leaf: number for number, leaf in enumerate(dict.fromkeys(view.leaves))}
    return {
        "unit": "counts" if wording.noun else profile.unit,
        "noun": wording.noun and printable(wording.noun),
        "secondsPerWeight": None if wording.noun else profile.seconds_per_weight,
        "hasModes": "privilege" not in profile.lacks,
        "isFiltered": bool(profile.filtered_out),
        "precision": " ".join(map(str, precision_notes(profile))),
        "functions": list(map(printable, view.functions)),
        "files": [printable(view.files.get(name, "")) for name in view.functions],
        **_prefix_coded(view.paths),
        "invertedOrder": view.inverted_order,
        "lineOfPath": [lines[leaf] for leaf in view.leaves],
        "lines": [
            [function, printable(file or ""), line, printable(sources.get((file or "", line), ""))]
            for function, file, line in lines
        ],
        "lanes": list(map(printable, view.lanes)),
        "timeKind": profile.time_kind,
        "samplesInLane": view.samples_in_lane,
        "tickSeconds": view.tick_ns / 1e9,
        "entries": view.entries,
        "phases": [[printable(n), start / 1e9, end / 1e9] for n, start, end in profile.phases],
        "counters": [_counter_track(each) for each in profile.counters if len(each.values) > 1],
        "spans": [[printable(name), *figures] for name, *figures in profile.spans],
    }


def _prefix_coded(paths: list[tuple[int, ...]]) -> dict[str, list[int]]:
    """Encode each sorted path as how many steps it shares with the one before, and the rest."""
    shared, new_steps = [], list[int]()
    for before, path in pairwise([(), *paths]):
        length = 0
        for one, other in zip(before, path, strict=False):
            if one != other:
                break
            length += 1
        shared.append(length)
        new_steps += path[length:]
    return {"lengths": list(map(len, paths)), "shared": shared, "newSteps": new_steps}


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
