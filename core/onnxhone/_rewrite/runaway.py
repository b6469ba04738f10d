"""Noticing patterns that undo each other, or that never stop adding nodes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable

import onnx_ir as ir

from onnxhone._graph.commit import Change
from onnxhone._rewrite.packs.selection import USER, Entry

_MOST_REPEATS = 12


class Runaways:
    """Rewrites that shrink the graph, or use up one of its first nodes, must end by themselves.

    So only the others are counted.
    """

    def __init__(self, nodes: Collection[ir.Node], entries: Collection[Entry]) -> None:
        # Who took away which way of computing a value, and by how many nodes that grew the graph.
        self._taken: dict[Hashable, tuple[Entry, int]] = {}
        self._is_mixed = len({entry.distribution for entry in entries}) > 1
        self._first = set(nodes)
        self._most_added, self._most_idle = 2 * len(nodes) + 300, 4 * len(nodes) + 300
        self._added, self._idle = Counter[Entry](), Counter[Entry]()
        self._at = defaultdict[ir.Value, Counter[Entry]](Counter)
        self._recent: list[Entry] = []

    def undoing(self, entry: Entry, change: Change) -> tuple[Entry, Entry] | None:
        """Two strangers, if one brought back what the other took. The second is to yield.

        A smaller graph is only a preference, and a pattern that makes it larger has a reason.
        """
        if not self._is_mixed:
            return None
        growth = len(change.added) - len(change.removed)
        earlier = [self._taken.get(_form(node), (entry, 0)) for node in change.added]
        self._taken.update(dict.fromkeys(map(_form, change.removed), (entry, growth)))
        for other, grown in earlier:
            if other.distribution != entry.distribution:
                wins = (growth, entry.pack == USER) > (grown, other.pack == USER)
                return (entry, other) if wins else (other, entry)
        return None

    def note(self, entry: Entry, value: ir.Value | None, change: Change) -> str | None:
        """Why the pattern must be stopped, if it must. `value` is its root's output."""
        self._recent = [*self._recent[-_MOST_REPEATS:], entry]
        growth = len(change.added) - len(change.removed)
        if value is not None and (growth >= 0 or value in self._at):
            self._at[value][entry] += 1
        if growth < 0 or not self._first.isdisjoint(change.removed):
            return None
        self._idle[entry] += 1
        self._added[entry] += growth
        if value is not None and self._at[value][entry] > _MOST_REPEATS:
            others = [other for other, count in self._at.pop(value).items() if count > 2]
        elif self._added[entry] > self._most_added or self._idle[entry] > self._most_idle:
            others = self._recent
        else:
            return None
        partners = " and ".join(sorted({str(other) for other in others if other is not entry}))
        doing = "grows the graph without end" if growth and not partners else "rewrites in a loop"
        return f"{doing}{f' with {partners}' if partners else ''}, and was stopped"


def _form(node: ir.Node) -> Hashable:
    """A constant may have been made anew, so it does not count."""
    inputs = (
        value for value in node.inputs if value and (value.producer() or value.is_graph_input())
    )
    stated = ((a.name, str(a.value)) for a in node.attributes.values())
    return node.op_identifier(), frozenset(inputs), frozenset(stated), tuple(node.outputs)
