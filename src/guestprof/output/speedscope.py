"""Writing a profile in speedscope's JSON format."""

import json
from collections.abc import Mapping, Sequence

from guestprof.analysis.regrouping import Lane
from guestprof.profile.model import Unit

# The format's own mark, by which speedscope knows the file. Nothing is fetched from it.
_SCHEMA = "https://www.speedscope.app/file-format-schema.json"


def speedscope(lanes: Sequence[Lane], files: Mapping[str, str], unit: Unit, title: str) -> str:
    """Return the JSON text, with one speedscope profile for each lane. The busiest opens first."""
    paths = dict.fromkeys(path for lane in lanes for path in lane.paths)
    names = dict.fromkeys(name for path in paths for name in path)
    numbers = {name: index for index, name in enumerate(names)}
    numbered = {path: [numbers[name] for name in path] for path in paths}
    totals = [sum(lane.weights) for lane in lanes]
    frames = [
        {"name": name, "file": files[name]} if name in files else {"name": name} for name in names
    ]
    document = {
        "$schema": _SCHEMA,
        "exporter": "guestprof",
        "name": title,
        "activeProfileIndex": totals.index(max(totals)),
        "shared": {"frames": frames},
        "profiles": [
            {
                "type": "sampled",
                "name": lane.name,
                "unit": "nanoseconds" if unit == "nanoseconds" else "none",
                "startValue": 0,
                "endValue": total,
                "samples": [numbered[path] for path in lane.paths],
                "weights": lane.weights,
            }
            for lane, total in zip(lanes, totals, strict=True)
        ],
    }
    return json.dumps(document, separators=(",", ":")) + "\n"
