"""Which patterns are worth trying on a node."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone._operators.custom import operator_key, operator_name
from onnxhone._packs.selection import Entry
from onnxhone._patterns.nearby import nearby, operands
from onnxhone._patterns.rule import Rule

_FEW_RULES = 24  # With more left on a node, looking further around it first pays.


class Index:
    """Patterns by their root's operator; rules also by what that root must read.

    A pattern in `watched` is tried on all its roots, so that it can say why it fails there.
    """

    def __init__(self, entries: Sequence[Entry], watched: set[Entry]) -> None:
        self._anywhere = [entry for entry in entries if not entry.item.roots]
        self._rooted = defaultdict[tuple[str, str], list[Entry]](self._anywhere.copy)
        for entry in entries:
            for key in dict.fromkeys(map(operator_key, entry.item._root_names())):
                self._rooted[key].append(entry)
        self._rules = {e for e in entries if isinstance(e.item, Rule) and e not in watched}
        self._ruled = {
            key for key, some in self._rooted.items() if not self._rules.isdisjoint(some)
        }
        self._by_operands: dict[Hashable, tuple[list[Entry], bool]] = {}
        self._by_surroundings: dict[Hashable, list[Entry]] = {}

    def candidates(self, g: Graph, node: ir.Node) -> list[Entry]:
        root, rules = (node.domain, node.op_type), self._rules
        if root not in self._ruled:
            return self._rooted.get(root, self._anywhere)
        g._scope = node.graph  # type: ignore[assignment]
        return [
            e for e in self._by_kind(g, node, root) if e not in rules or e.item._may_match(g, node)
        ]

    def _by_kind(self, g: Graph, node: ir.Node, root: tuple[str, str]) -> list[Entry]:
        key = root, read = root, operands(g, node)
        if key not in self._by_operands:
            name = operator_name(node)
            some = [
                e for e in self._rooted[root] if e not in self._rules or e.item._reads(name, read)
            ]
            self._by_operands[key] = some, len(self._rules.intersection(some)) > _FEW_RULES
        some, crowded = self._by_operands[key]
        if not crowded:
            return some
        wider = key, around = key, nearby(g, node)
        if wider not in self._by_surroundings:
            admitted = [e for e in some if e not in self._rules or e.item._admits(around)]
            self._by_surroundings[wider] = admitted
        return self._by_surroundings[wider]
