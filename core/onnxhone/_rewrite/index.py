"""Which patterns are worth trying on a node."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import onnx_ir as ir

from onnxhone._model.operators.custom import operator_key
from onnxhone._rewrite.packs.selection import Entry
from onnxhone._rewrite.patterns.prefilter import Outlines, may_match
from onnxhone._rewrite.patterns.rule import Rule


class Index:
    """Patterns by their root's operator; rules also by the outline of what that root reads.

    A pattern in `watched` is tried on all its roots, so that it can say why it fails there.
    """

    def __init__(self, entries: Sequence[Entry], watched: set[Entry], outlines: Outlines) -> None:
        self._anywhere = [entry for entry in entries if not entry.item.roots]
        self._rooted = defaultdict[tuple[str, str], list[Entry]](self._anywhere.copy)
        for entry in entries:
            for key in dict.fromkeys(map(operator_key, entry.item._root_names())):
                self._rooted[key].append(entry)
        self._rules = {e for e in entries if isinstance(e.item, Rule) and e not in watched}
        self._outlines, self._admitted = outlines, dict[Hashable, list[Entry]]()

    def candidates(self, node: ir.Node) -> list[Entry]:
        listed = self._rooted.get((node.domain, node.op_type))
        if listed is None or not node.outputs:
            return listed or self._anywhere
        if (outline := self._outlines.of(node.outputs[0])) not in self._admitted:
            self._admitted[outline] = [
                e for e in listed if e not in self._rules or may_match(e.item._outputs[0], outline)
            ]
        return self._admitted[outline]
