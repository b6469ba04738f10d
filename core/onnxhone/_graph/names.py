"""One allocator of names for a whole model, subgraphs included."""

from collections import Counter
from collections.abc import Iterable

import onnx_ir as ir

from onnxhone._model.io import traversal

_LONGEST_STEM = 200


class Names:
    def __init__(self, taken: Iterable[str | None]) -> None:
        self._holders = Counter(taken)
        self._last_suffix: dict[str, int] = {}

    @classmethod
    def of_values(cls, graphs: Iterable[ir.Graph]) -> "Names":
        return cls(value.name for graph in graphs for value in traversal.values(graph))

    def fresh(self, wish: str) -> str:
        name = stem = wish[:_LONGEST_STEM]
        while self._holders[name]:
            self._last_suffix[stem] = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}_{self._last_suffix[stem]}"
        self._holders[name] = 1
        return name

    def release(self, name: str | None) -> None:
        self._holders[name] -= 1

    def unshared(self, name: str | None) -> str | None:
        """For what moves to another scope: its name, or a new one if that is held twice."""
        if not name or self._holders[name] <= 1:
            return name
        self.release(name)
        return self.fresh(name)
