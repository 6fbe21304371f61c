"""Putting a page's data into it: JSON and arrays of numbers, compressed. unpack.js reads them."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guestprof.analysis.paths import Paths
from guestprof.output.page.shell import asset
from guestprof.output.text import printable

# The scripts that both pages have. All of a page's scripts share one scope.
_SHARED_SCRIPTS = ("unpack", "formats", "drawing", "address", "paths", "graph", "table", "controls")
# JavaScript's arrays, the smallest first.
_ARRAYS = {"Uint8": "<u1", "Uint16": "<u2", "Int32": "<i4", "Float64": "<f8"}
# Above this size, compressing well would take longer than all else.
_LARGE = 4 << 20


def scripts_with_data(
    scripts: Sequence[str], values: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> str:
    """Return the markup for a page's data and scripts. Each value and array becomes one field.

    Being compressed, no name in the data can be taken for markup.
    """
    layout, parts, size = {}, [], 0
    for name, array in arrays.items():
        kind = _smallest_kind(array)
        content = array.astype(_ARRAYS[kind]).tobytes()
        layout[name] = f"{kind}Array", size, len(array)
        parts.append(content + bytes(-len(content) % 8))
        size += len(parts[-1])
    text = json.dumps({"values": values, "arrays": layout}, separators=(",", ":")).encode()
    # The JSON comes last, and its length after it, so that every array is aligned.
    content = b"".join([*parts, text, len(text).to_bytes(4, "little")])
    packed = gzip.compress(content, 1 if len(content) > _LARGE else 6, mtime=0)
    code = "".join(asset(f"{name}.js") for name in (*_SHARED_SCRIPTS, *scripts))
    return (
        f'<script id="data" type="text/plain">{base64.b64encode(packed).decode()}</script>\n'
        f"<script>{code}</script>"
    )


def _smallest_kind(array: NDArray[Any]) -> str:
    if array.dtype.kind == "i":
        least, most = int(array.min(initial=0)), int(array.max(initial=0))
        for kind, code in _ARRAYS.items():
            if code != "<f8" and np.iinfo(code).min <= least and most <= np.iinfo(code).max:
                return kind
    return "Float64"


def function_values(
    paths: Paths, files: Mapping[str, str], places: Mapping[str, set[str]]
) -> dict[str, Any]:
    """Return the values that paths.js needs about functions. `places` are for searches by file."""
    every = sorted({place for each in places.values() for place in each})
    numbers = {place: number for number, place in enumerate(every)}
    return {
        "functions": list(map(printable, paths.functions)),
        "files": [printable(files.get(name, "")) for name in paths.functions],
        "places": list(map(printable, every)),
        "placesOf": [[numbers[each] for each in places.get(name, ())] for name in paths.functions],
    }
