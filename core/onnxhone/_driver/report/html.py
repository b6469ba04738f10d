"""A report as one page, with no script and nothing to fetch. Every name in it is escaped."""

import importlib.resources
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from html import escape

from onnxhone._driver.report.drawing import draw
from onnxhone._driver.report.text import outcome, size_text
from onnxhone._rewrite.record import Report, Tally

_MOST_ROWS = 30


class Markup(str):
    """Text that is already HTML. Anything else is escaped on its way into the page."""


def page(report: Report, title: str) -> str:
    style = (
        importlib.resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    )
    sections = {
        "Notes": _tag("ul", *(_tag("li", note) for note in notes))
        if (notes := outcome(report) + report.warnings + report.hints)
        else None,
        "Operators": _operators(report),
        "Packs": _packs(report),
        "Patterns": _patterns(report),
        "Conflicts": _conflicts(report),
        "Verification": _verification(report),
        "A match of each pattern": _tag("div", *map(_example, _by_effect(report))),
    }
    body = (
        _tag("section", _tag("h2", name), content) for name, content in sections.items() if content
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{_tag('title', f'onnxhone: {title}')}<style>{style}</style></head>"
        f"{_tag('body', _tag('h1', title), _headline(report), *body)}</html>\n"
    )


def _tag(name: str, *content: object, style: str = "") -> Markup:
    """`name` may carry a class, as in "td.number"."""
    element, _, kind = name.partition(".")
    attributes = "".join(
        f' {key}="{escape(value)}"' for key, value in (("class", kind), ("style", style)) if value
    )
    inner = "".join(part if isinstance(part, Markup) else escape(str(part)) for part in content)
    return Markup(f"<{element}{attributes}>{inner}</{element}>")


def _table(head: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[int]) -> Markup:
    def row(cells: Sequence[object], element: str) -> Markup:
        texts = (f"{cell:,}" if isinstance(cell, int) else cell for cell in cells)
        return _tag(
            "tr",
            *(_tag(element + ".number" * (i in numbers), text) for i, text in enumerate(texts)),
        )

    return _tag("table", row(head, "th"), *(row(cells, "td") for cells in rows))


def _headline(report: Report) -> Markup:
    sides = report.before, report.after
    figures = {
        "nodes": " → ".join(f"{side.nodes:,}" for side in sides),
        "size": " → ".join(size_text(side.file_bytes or side.weight_bytes) for side in sides),
        "opset": " → ".join(dict.fromkeys(str(side.opset) for side in sides)),
        "rewrites": f"{len(report.rewrites):,} in {report.seconds:.2f} s",
    }
    return _tag(
        "dl", *(_tag("div", _tag("dt", name), _tag("dd", text)) for name, text in figures.items())
    )


def _operators(report: Report) -> Markup:
    before, after = Counter(report.before.operators), Counter(report.after.operators)
    ranked = (before | after).most_common()
    rows = [(name, before[name], after[name]) for name, _ in ranked[:_MOST_ROWS]]
    if rest := [name for name, _ in ranked[_MOST_ROWS:]]:
        rows.append(
            (f"others ({len(rest)})", sum(before[n] for n in rest), sum(after[n] for n in rest))
        )
    longest = max((max(row[1:]) for row in rows), default=1)

    def bars(old: int, new: int) -> Markup:
        sides = ("before", old), ("after", new)
        return _tag(
            "div.bars",
            *(_tag(f"div.{side}", style=f"width:{100 * n / longest:.1f}%") for side, n in sides),
        )

    legend = _tag("span", _tag("span.before", "before"), " ", _tag("span.after", "after"))
    return _table(
        ("operator", "before", "after", legend), ((*row, bars(*row[1:])) for row in rows), (1, 2)
    )


def _by_effect(report: Report) -> list[Tally]:
    return sorted(report.patterns.values(), key=lambda tally: -tally.nodes_saved)


def _totals(tallies: Sequence[Tally]) -> tuple[object, ...]:
    milliseconds = f"{1000 * sum(tally.seconds for tally in tallies):,.1f}"
    return sum(t.fired for t in tallies), sum(t.nodes_saved for t in tallies), milliseconds


def _packs(report: Report) -> Markup:
    packs = defaultdict[str, list[Tally]](list)
    for tally in _by_effect(report):
        packs[tally.pack].append(tally)
    rows = ((pack, *_totals(tallies)) for pack, tallies in packs.items())
    return _table(("pack", "fired", "nodes saved", "ms"), rows, (1, 2, 3))


def _patterns(report: Report) -> Markup:
    rows = ((tally.pattern, tally.pack, *_totals([tally])) for tally in _by_effect(report))
    return _table(("pattern", "pack", "fired", "nodes saved", "ms"), rows, (2, 3, 4))


def _conflicts(report: Report) -> Markup:
    counts = Counter((conflict.loser, conflict.winner) for conflict in report.conflicts)
    first = {
        (conflict.loser, conflict.winner): conflict.node for conflict in reversed(report.conflicts)
    }
    rows = [(*pair, count, first[pair]) for pair, count in counts.most_common()]
    if not rows:
        return _tag("p", "No matches overlapped.")
    return _table(("match of", "lost to", "times", "first at"), rows, (2,))


def _verification(report: Report) -> Markup:
    if report.verification is None:
        return _tag("p", "Not run. --verify compares the result with the original in ONNX Runtime.")
    worst = sorted(report.verification.checks, key=lambda check: (check.inner, -check.error))[:10]
    rows = ((c.output, c.inputs, f"{c.error:.2g}", f"{c.tolerance:.2g}") for c in worst)
    return _tag(
        "div",
        _tag("p", report.verification),
        _table(("output", "input set", "error", "allowed"), rows, (1, 2, 3)),
    )


def _example(tally: Tally) -> Markup:
    heading = _tag("h3", tally.pattern, " ", _tag("small", tally.pack))
    if tally.example is None:
        text = tally.identity or "It works on the whole model."
        return _tag("article", heading, _tag("p", text))
    sides = (
        _tag(
            "figure",
            _tag("figcaption", side),
            Markup(draw(nodes)) if nodes else _tag("p", "no node"),
        )
        for side, nodes in zip(("before", "after"), tally.example)
    )
    return _tag("article", heading, _tag("p", tally.identity), _tag("div.pair", *sides))
