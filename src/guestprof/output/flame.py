"""Drawing a flame graph as one SVG file, which also reads well where scripts do not run."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from html import escape
from importlib.resources import files
from textwrap import wrap
from typing import NamedTuple

from guestprof.analysis.host import activity_in, is_host_frame
from guestprof.analysis.named import is_label
from guestprof.analysis.tree import CallNode
from guestprof.output.amounts import amount
from guestprof.output.text import percent, printable
from guestprof.profile.model import Unit

# All sizes are in pixels.
_MARGIN = 12
# The width of a character in the 12 px monospace font that the style sheet asks for.
_CHARACTER_WIDTH = 7.3
# The height of a line of notes, and the width of a character in it.
_NOTE_HEIGHT, _NOTE_CHARACTER_WIDTH = 16, 6.9


class Style(NamedTuple):
    """The sizes, direction and colours with which a graph is drawn."""

    width: int = 1200
    row_height: int = 18
    # Narrower frames are left out of the file, as a share of the whole.
    smallest_share: float = 1 / 20_000
    # Whether the root is at the top.
    root_at_top: bool = False
    unit: Unit = "samples"
    # What the weights count, in place of the unit.
    noun: str | None = None
    # Gives a frame's colour and figures from its node and whether that is the root.
    paint: Callable[[CallNode, bool], tuple[str, str]] | None = None

    @property
    def graph_width(self) -> int:
        return self.width - 2 * _MARGIN


_DEFAULT_STYLE = Style()


class _Box(NamedTuple):
    """One frame of the graph. `start` is the weight of all that lies to its left."""

    name: str
    depth: int
    start: int
    weight: int
    node: CallNode


def flame_svg(
    root: CallNode,
    title: str,
    subtitle: str,
    notes: Sequence[str] = (),
    style: Style = _DEFAULT_STYLE,
) -> str:
    """Return the SVG file for a call tree. `notes` are printed between subtitle and graph."""
    boxes = list(_boxes(root, style.smallest_share * root.total))
    length = int(style.graph_width / _NOTE_CHARACTER_WIDTH)
    subtitle, *lines = wrap(printable(subtitle), length) or [""]
    note_lines = [("aside", line) for line in lines]
    note_lines += [("note", line) for note in notes for line in wrap(printable(note), length)]
    top = 62 + _NOTE_HEIGHT * len(note_lines)
    bottom = top + style.row_height * (max(box.depth for box in boxes) + 1)
    # The top edge of the frames at each depth.
    tops = range(top, bottom, style.row_height)
    if not style.root_at_top:
        tops = tops[::-1]
    height, right = bottom + 32, style.width - _MARGIN
    sheet, script = (
        (files(__package__) / f"flame.{kind}").read_text("utf-8") for kind in ("css", "js")
    )
    parts = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{style.width}" height="{height}" '
        f'viewBox="0 0 {style.width} {height}">',
        f"<title>{_text(title)}</title>",
        f"<style>{sheet}</style>",
        '<rect id="page" width="100%" height="100%"/>',
        f'<text id="title" x="{_MARGIN}" y="26">{_text(title)}</text>',
        f'<text class="aside" x="{_MARGIN}" y="46">{_text(subtitle)}</text>',
        *(
            f'<text class="{kind}" x="{_MARGIN}" y="{64 + _NOTE_HEIGHT * row}">'
            f"{escape(line)}</text>"
            for row, (kind, line) in enumerate(note_lines)
        ),
        f'<g id="frames" data-left="{_MARGIN}" data-width="{style.graph_width}" '
        f'data-character="{_CHARACTER_WIDTH}" data-comparison="{"yes" if style.paint else ""}">',
        *(_frame(box, root.total, tops[box.depth], style) for box in boxes),
        "</g>",
        # The script keeps this bar at the bottom of the window.
        f'<g id="controls" data-top="{bottom + 4}" transform="translate(0 {bottom + 4})">',
        f'<rect width="100%" height="{height - bottom - 4}"/>',
        f'<text id="details" class="aside" x="{_MARGIN}" y="18"></text><g id="buttons">',
        f'<rect x="{right - 310}" width="330" height="{height - bottom - 4}"/>',
        f'<text id="matched" class="aside" x="{right - 190}" y="18"></text>',
        f'<text id="reset" class="button" x="{right - 90}" y="18" tabindex="0">Reset zoom</text>',
        f'<text id="search" class="button" x="{right}" y="18" tabindex="0">Search (/)</text>',
        "</g></g>",
        f"<script><![CDATA[\n{script}]]></script>",
        "</svg>\n",
    ]
    return "\n".join(parts)


def _boxes(root: CallNode, least: float) -> Iterator[_Box]:
    """Yield the frames that weigh at least `least`, each parent before its children.

    Children lie from left to right in order of name, so that two graphs line up.
    """
    waiting = [(root, 0, 0)]
    while waiting:
        node, depth, start = waiting.pop()
        yield _Box(node.name, depth, start, node.total, node)
        for name in sorted(node.children):
            child = node.children[name]
            if child.total >= least:
                waiting.append((child, depth + 1, start))
            start += child.total


def _frame(box: _Box, whole: int, y: int, style: Style) -> str:
    """Return the markup for one frame, whose top edge is at `y`."""
    x = _MARGIN + style.graph_width * box.start / whole
    width, name = style.graph_width * box.weight / whole, printable(box.name)
    baseline = y + style.row_height // 2 + 4
    if style.paint:
        colour, figures = style.paint(box.node, not box.depth)
    else:
        colour = _colour(box)
        figures = f"{amount(box.weight, style.unit, style.noun)}, {percent(box.weight, whole)}"
    return (
        f'<g data-name="{escape(name)}" data-depth="{box.depth}" data-start="{box.start}" '
        f'data-weight="{box.weight}">'
        f"<title>{escape(name)} ({_text(figures)})</title>"
        f'<rect x="{x:.2f}" y="{y}" width="{width:.2f}" height="{style.row_height - 1}" rx="2" '
        f'fill="{colour}"/>'
        f'<text x="{x + 4:.2f}" y="{baseline}">{escape(_fit(name, width))}</text></g>'
    )


def _fit(name: str, width: float) -> str:
    """Return as much of a name as fits a frame of this width, which may be nothing."""
    room = int((width - 6) / _CHARACTER_WIDTH)
    if len(name) > room and is_host_frame(name):
        name = activity_in(name)  # Its colour says the rest.
    if len(name) <= room:
        return name
    return name[: room - 1] + "…" if room >= 3 else ""


def _colour(box: _Box) -> str:
    """Return a warm colour that depends on the name alone, blue for the host, or grey."""
    if is_host_frame(box.name):
        return "#9dbff2"
    if box.depth == 0 or is_label(box.name):
        return "#c9ced6"
    seed = zlib.crc32(box.name.encode())
    return f"#{240 + seed % 16:02x}{135 + (seed >> 8) % 85:02x}{70 + (seed >> 16) % 45:02x}"


def _text(text: str) -> str:
    return escape(printable(text))
