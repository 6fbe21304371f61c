"""speedscope's JSON."""

import json
from collections.abc import Mapping, Sequence

from guestprof.analysis.regrouping import Lane
from guestprof.profile.model import Unit

# The format's own mark, by which speedscope knows the file. Nothing is fetched from it.
_SCHEMA = "https://www.speedscope.app/file-format-schema.json"


def speedscope(lanes: Sequence[Lane], files: Mapping[str, str], unit: Unit, title: str) -> str:
    """The busiest lane is the one that opens."""
    paths = dict.fromkeys(path for lane in lanes for path in lane.paths)
    names = dict.fromkeys(name for path in paths for name in path)
    numbers = {name: index for index, name in enumerate(names)}
    numbered = {path: [numbers[name] for name in path] for path in paths}
    totals = [sum(lane.weights) for lane in lanes]
    document = {
        "$schema": _SCHEMA,
        "exporter": "guestprof",
        "name": title,
        "activeProfileIndex": totals.index(max(totals)),
        "shared": {
            "frames": [{"name": n, **({"file": files[n]} if n in files else {})} for n in names]
        },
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
