"""A report as plain text, for a terminal or a log."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from onnxhone._rewrite.record import Report, Tally
from onnxhone._target.passes.advice import grouped

_MOST_OPERATORS = 12


def summary(report: Report) -> str:
    before, after = report.before, report.after
    names = sorted(before.operators | after.operators)
    counts = [(name, before.operators.get(name, 0), after.operators.get(name, 0)) for name in names]
    changed = sorted(
        (row for row in counts if row[1] != row[2]), key=lambda row: -abs(row[1] - row[2])
    )
    rows: list[Sequence[object]] = [("", "before", "after"), *changed[:_MOST_OPERATORS]]
    if rest := [row for row in counts if row not in changed[:_MOST_OPERATORS]]:
        rows.append(("other operators", *(sum(column) for column in list(zip(*rest))[1:])))
    rows.append(("nodes", before.nodes, after.nodes))
    rows.append(("size", *_sizes(report)))
    if before.opset != after.opset:
        rows.append(("opset", before.opset, after.opset))
    by_pack = defaultdict[str, list[Tally]](list)
    for tally in sorted(report.patterns.values(), key=lambda tally: -tally.fired):
        by_pack[tally.pack].append(tally)
    fired = [
        f"{pack}: " + ", ".join(f"{t.pattern} {t.fired}" for t in some)
        for pack, some in sorted(by_pack.items())
    ]
    lines = [
        table(rows),
        "",
        f"{len(report.rewrites):,} rewrites in {report.seconds:.2f} s",
        *map(_wrapped, fired),
    ]
    lines += map(printable, outcome(report))
    lines += [] if report.verification is None else [str(report.verification)]
    return "\n".join([*lines, *(_wrapped(f"hint: {hint}") for hint in report.hints)])


def summaries(reports: Mapping[str, Report]) -> str:
    """A row for each model of a folder, and then what its run says."""
    rows: list[Sequence[object]] = [("model", "nodes", "after", "size", "after", "seconds")]
    lines = []
    for name, report in reports.items():
        nodes = report.before.nodes, report.after.nodes
        rows.append((name, *nodes, *_sizes(report), f"{report.seconds:.2f}"))
        said = [
            *outcome(report),
            *([] if report.verification is None else str(report.verification).splitlines()),
        ]
        said += [f"hint: {hint}" for hint in report.hints]
        lines += ["", printable(name), *(f"  {printable(line)}" for line in said)] if said else []
    return "\n".join([table(rows), *lines])


def _sizes(report: Report) -> list[str]:
    sides = report.before, report.after
    return [size_text(side.file_bytes or side.weight_bytes) for side in sides]


def outcome(report: Report) -> list[str]:
    """What the run says of its backend, narrowing and tuning."""
    lines = [f"the run failed: {report.error}"] if report.error else []
    if report.backend:
        lines.append(f"backend {report.backend}: {len(report.refused) or 'no'} nodes refused")
    if report.fallback:
        lines.append(f"on the CPU: {grouped(report.fallback)}")
    if engine := report.engine:
        lines += [
            f"mended {r.operator} node {r.node!r} and those like it ({r.symptom}): {r.remedy}"
            for r in engine.repairs
        ]
        lines.append(engine.summary)
    for tally in report.patterns.values():
        if tally.tolerance:
            lines.append(f"{tally.pack}:{tally.pattern} is exact only to about {tally.tolerance:g}")
    if report.needs:
        lines.append(f"the result needs {report.needs.replace('@', ' ')} or later")
    for reason, names in report.kept_wide.items():
        more = f" and {len(names) - 1} more" if names[1:] else ""
        lines.append(f"kept wide ({reason}): {names[0]!r}{more}")
    if tuning := report.tuning:
        lines.append(
            f"latency: {tuning.before * 1e3:.3g} ms before, {tuning.after * 1e3:.3g} ms after"
        )
        lines.append(f"without tuning, the same choice is: {tuning.flags}")
        lines += (
            [f"out of time before trying: {', '.join(tuning.untried)}"] if tuning.untried else []
        )
    return lines


def table(rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """Columns in line: the first `left` of them flush left, the others flush right."""
    cells = [
        [f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells)]
    aligned = (
        (
            cell.ljust(width) if i < left else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths))
        )
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def printable(text: str) -> str:
    """Names come from the model, and must not steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def size_text(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.2f} GB"


def _wrapped(line: str) -> str:
    return textwrap.fill(
        printable(line), 100, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )
