"""A flame graph as one SVG file, which also reads well where scripts do not run."""

import zlib
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from textwrap import wrap
from typing import NamedTuple

from guestprof.profile.views import CallNode
from guestprof.render.text import percent, printable

_WIDTH, _MARGIN, _ROW = 1200, 12, 18
_GRAPH_WIDTH = _WIDTH - 2 * _MARGIN
# Of the 12 px monospace font that the style sheet asks for.
_CHARACTER = 7.3
# Narrower frames are left out of the file, as a share of the whole.
_SMALLEST = 1 / 20_000
_NOTE_ROW, _NOTE_LENGTH = 16, 170


class _Box(NamedTuple):
    name: str
    depth: int
    start: int
    weight: int


def flame_svg(root: CallNode, title: str, subtitle: str, notes: Sequence[str] = ()) -> str:
    boxes = list(_boxes(root))
    note_lines = [line for note in notes for line in wrap(printable(note), _NOTE_LENGTH)]
    top = 62 + _NOTE_ROW * len(note_lines)
    bottom = top + _ROW * (max(box.depth for box in boxes) + 1)
    height, right = bottom + 32, _WIDTH - _MARGIN
    style, script = (
        (files(__package__) / f"flame.{kind}").read_text("utf-8") for kind in ("css", "js")
    )
    parts = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}">',
        f"<title>{_text(title)}</title>",
        f"<style>{style}</style>",
        '<rect id="page" width="100%" height="100%"/>',
        f'<text id="title" x="{_MARGIN}" y="26">{_text(title)}</text>',
        f'<text class="aside" x="{_MARGIN}" y="46">{_text(subtitle)}</text>',
        *(
            f'<text class="note" x="{_MARGIN}" y="{64 + _NOTE_ROW * row}">{escape(line)}</text>'
            for row, line in enumerate(note_lines)
        ),
        f'<text id="reset" class="button" x="{right - 100}" y="26" tabindex="0">Reset zoom</text>',
        f'<text id="search" class="button" x="{right}" y="26" tabindex="0">Search (/)</text>',
        f'<text id="matched" class="aside" x="{right}" y="46"></text>',
        f'<text id="details" class="aside" x="{_MARGIN}" y="{bottom + 20}"></text>',
        f'<g id="frames" data-left="{_MARGIN}" data-width="{_GRAPH_WIDTH}" '
        f'data-character="{_CHARACTER}">',
        *(_frame(box, root.total, bottom) for box in boxes),
        "</g>",
        f"<script><![CDATA[\n{script}]]></script>",
        "</svg>\n",
    ]
    return "\n".join(parts)


def _boxes(root: CallNode) -> Iterator[_Box]:
    """Parents before their children, and those in order of name so that two graphs line up."""
    waiting = [(root, 0, 0)]
    while waiting:
        node, depth, start = waiting.pop()
        yield _Box(node.name, depth, start, node.total)
        for name in sorted(node.children):
            child = node.children[name]
            if child.total >= _SMALLEST * root.total:
                waiting.append((child, depth + 1, start))
            start += child.total


def _frame(box: _Box, whole: int, bottom: int) -> str:
    x, y = _MARGIN + _GRAPH_WIDTH * box.start / whole, bottom - _ROW * (box.depth + 1)
    width, name = _GRAPH_WIDTH * box.weight / whole, printable(box.name)
    count = f"{box.weight:,} sample{'s' * (box.weight != 1)}"
    return (
        f'<g data-name="{escape(name)}" data-depth="{box.depth}" data-start="{box.start}" '
        f'data-weight="{box.weight}">'
        f"<title>{escape(name)} ({count}, {percent(box.weight, whole)})</title>"
        f'<rect x="{x:.2f}" y="{y}" width="{width:.2f}" height="{_ROW - 1}" rx="2" '
        f'fill="{_colour(box)}"/>'
        f'<text x="{x + 4:.2f}" y="{y + 13}">{escape(_fit(name, width))}</text></g>'
    )


def _fit(name: str, width: float) -> str:
    room = int((width - 6) / _CHARACTER)
    return name if len(name) <= room else name[: room - 1] + "…" if room >= 3 else ""


def _colour(box: _Box) -> str:
    """Warm for functions, the same for a name in every graph. Grey for what is no function."""
    if box.depth == 0 or (box.name.startswith("[") and box.name.endswith("]")):
        return "#c9ced6"
    seed = zlib.crc32(box.name.encode())
    return f"#{240 + seed % 16:02x}{135 + (seed >> 8) % 85:02x}{70 + (seed >> 16) % 45:02x}"


def _text(text: str) -> str:
    return escape(printable(text))
