"""A few nodes as an SVG picture, from top to bottom."""

from collections.abc import Sequence
from html import escape

from onnxhone._rewrite.record import Sketch

_WIDTH, _HEIGHT, _ACROSS, _DOWN = 150, 24, 162, 44
_MOST_GIVEN = 12


def draw(nodes: Sequence[Sketch]) -> str:
    """Operators as boxes, under the names of the values that they read from outside."""
    rows = _rows(nodes)
    width = max(map(len, rows)) * _ACROSS
    places = {
        id(box): (
            (width - len(row) * _ACROSS) // 2 + column * _ACROSS + _ACROSS // 2,
            level * _DOWN + 2,
        )
        for level, row in enumerate(rows)
        for column, box in enumerate(row)
    }
    boxes = [box for row in rows for box in row]
    sources = {name: box for box in boxes for name in box.outputs}
    parts = []
    for box in boxes:
        x, y = places[id(box)]
        for x0, y0 in (places[id(sources[name])] for name in box.inputs if name in sources):
            # An edge that skips a row bends aside, so that it does not hide behind that row.
            bend = _WIDTH * 3 // 4 if y - y0 > _DOWN and x == x0 else 0
            curve = f"{x0 + bend} {y0 + _DOWN} {x + bend} {y - _DOWN + _HEIGHT} {x} {y}"
            parts.append(f'<path d="M{x0} {y0 + _HEIGHT}C{curve}"/>')
    for box in boxes:
        (x, y), text = places[id(box)], box.op_type or box.outputs[0]
        shown = text if len(text) <= 22 else f"…{text[-21:]}"
        parts.append(
            f'<g class="{"node" if box.op_type else "given"}">'
            f"<title>{escape(', '.join(box.outputs))}</title>"
            f'<rect x="{x - _WIDTH // 2}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="5"/>'
            f'<text x="{x}" y="{y + 16}">{escape(shown)}</text></g>'
        )
    height = len(rows) * _DOWN - _DOWN + _HEIGHT + 4
    return f'<svg viewBox="0 0 {width} {height}" width="{width}" role="img">{"".join(parts)}</svg>'


def _rows(nodes: Sequence[Sketch]) -> list[list[Sketch]]:
    """Each box as low as its users allow, so that a constant sits just above what reads it."""
    made = {name for node in nodes for name in node.outputs}
    outside = dict.fromkeys(name for node in nodes for name in node.inputs if name not in made)
    waiting = [*nodes, *(Sketch("", (), [name]) for name in list(outside)[:_MOST_GIVEN])]
    rows: list[list[Sketch]] = []
    while waiting:
        read = {name for box in waiting for name in box.inputs}
        last = [box for box in waiting if read.isdisjoint(box.outputs)] or waiting
        below = [name for box in (rows[0] if rows else ()) for name in box.inputs]
        last.sort(
            key=lambda box: min((below.index(n) for n in box.outputs if n in below), default=0)
        )
        rows.insert(0, last)
        waiting = [box for box in waiting if box not in last]
    return rows
