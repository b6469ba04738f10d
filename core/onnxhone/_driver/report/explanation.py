"""Where a pattern fired, and why it did not elsewhere."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from onnxhone._driver.report.text import printable
from onnxhone._model.io.traversal import label
from onnxhone._rewrite.packs.selection import Entry
from onnxhone._rewrite.patterns.protocol import Miss
from onnxhone._rewrite.record import Conflict, Report, Rewrite
from onnxhone._rewrite.run import Watcher

_MOST_GROUPS = 7


class NearMiss(NamedTuple):
    """The nodes at which a match ended for one reason, after `reached` of `size` nodes."""

    reason: str
    location: str
    reached: int
    size: int
    nodes: Sequence[str]


@dataclass(frozen=True)
class Explanation:
    pattern: str
    fired: Sequence[Rewrite]
    misses: Sequence[NearMiss]
    lost: Sequence[Conflict]
    note: str = ""

    def __str__(self) -> str:
        times = f"fired {len(self.fired)} time{'s' * (len(self.fired) > 1)}"
        verdict = (
            f"{times}, at {_some(r.node for r in self.fired)}" if self.fired else "did not fire"
        )
        lines = [f"{self.pattern} {verdict}", *filter(None, [self.note])]
        for winner, count in Counter(conflict.winner for conflict in self.lost).most_common(3):
            nodes = _some(conflict.node for conflict in self.lost if conflict.winner == winner)
            lines.append(f"{count} of its matches lost to {winner}, at {nodes}")
        lines += ["nearest misses:"] if self.misses else []
        for miss in self.misses[:_MOST_GROUPS]:
            extent = f"matched {miss.reached} of {miss.size} nodes" if miss.size else "root matched"
            place = f" ({os.path.basename(miss.location)})" if miss.location else ""
            lines += [
                f"  {len(miss.nodes)} x {miss.reason[:200]}{place}",
                f"      {extent}, at {_some(miss.nodes)}",
            ]
        if rest := self.misses[_MOST_GROUPS:]:
            lines.append(
                f"  and {sum(len(miss.nodes) for miss in rest)} for {len(rest)} other reasons"
            )
        return "\n".join(map(printable, lines))


class Listener(Watcher):
    """Keeps the last reason that each node gave."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._misses: dict[ir.Node, tuple[str, Miss]] = {}

    def watches(self, entry: Entry) -> bool:
        return any(entry.item is ours.item or str(entry) == str(ours) for ours in self._entries)

    def missed(self, root: ir.Node, miss: Miss) -> None:
        self._misses[root] = label(miss.node or root), miss

    def explanation(self, report: Report) -> Explanation:
        names = list(dict.fromkeys(map(str, self._entries)))
        fired = [
            rewrite for rewrite in report.rewrites if f"{rewrite.pack}:{rewrite.pattern}" in names
        ]
        lost = [
            conflict
            for conflict in report.conflicts
            if conflict.loser in names and conflict.winner not in names
        ]
        # Nodes that have since left the graph tell something only if there are no others.
        current = [found for root, found in self._misses.items() if root.graph is not None]
        groups = defaultdict[tuple[object, ...], list[tuple[str, Miss]]](list)
        for name, miss in current if current or fired else self._misses.values():
            gist = re.sub(r"'[^']*'|\[[^]]*]|-?\d[\d.e-]*", "_", miss.reason)
            groups[gist, miss.location, miss.reached].append((name, miss))
        misses = [
            NearMiss(*some[0][1][1:5], [name for name, _ in some]) for some in groups.values()
        ]
        # A class pattern tells how far it got only by the line at which it gave up.
        misses.sort(key=lambda miss: (-miss.reached, -int(miss.location.rpartition(":")[2] or 0)))
        note = "" if fired or lost or misses else self._why_silent(report)
        return Explanation(", ".join(names), fired, misses, lost, note)

    def _why_silent(self, report: Report) -> str:
        pattern, opset = self._entries[0].item, report.after.opset or 0
        if pattern.min_opset > opset:
            return (
                f"it needs opset {pattern.min_opset}, and the model has {opset}; try --target-opset"
            )
        roots = " or ".join(pattern._root_names())
        if roots and report.after.operators.keys().isdisjoint(pattern._root_names()):
            was_there = not report.before.operators.keys().isdisjoint(pattern._root_names())
            left = "is left" if was_there else "is in the model"
            return f"it starts from {roots}, and no such node {left}"
        return "it gave no reason; return self.none(node, reason) to give one"


def _some(names: Iterable[str]) -> str:
    first, *others = (name if len(name) <= 60 else f"...{name[-57:]}" for name in names)
    return ", ".join([first, *others[:1]]) + (f" and {len(others) - 1} more" if others[1:] else "")
