"""What is known while new sizes are carried through a graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone._graph.editor import Editor
from onnxhone._model.io import traversal
from onnxhone._model.operators.facts import UNKNOWN, Fact
from onnxhone._target.passes.resizing import numbers
from onnxhone._target.passes.resizing.numbers import Change, Formula
from onnxhone._target.passes.resizing.regrouping import FixedSizeError
from onnxhone.dims import Size


class Question(NamedTuple):
    """Whether a node's number follows the new size. Nodes go by their labels."""

    node: str
    text: str
    shapes: bool  # Whether the answer decides a shape, so that the graph may force it.


class Carrier:
    def __init__(
        self, editor: Editor, before: Mapping[ir.Value, Fact], answer: Callable[[str], bool | None]
    ) -> None:
        self.editor, self._answer = editor, answer
        self.before: Mapping[Any, Fact] = before
        self.facts: dict[Any, Fact] = editor.inference.facts
        self.questions: dict[str, Question] = {}
        self.merged: dict[Change, list[Change]] = {}  # What a Reshape joined into one axis.
        self.turned = set[ir.Value | None]()  # Such an axis kept its size, and its parts did not.
        self.unseen = set[ir.Value]()  # At or behind a value whose shape may hide a change.
        self.sums: dict[ir.Value | None, list[Formula]] = {}  # For sums over a changed axis.
        self.changed = numbers.ChangedSizes()
        for value in editor.model.graph.inputs:
            self.changed.note(self.axes(value), is_input=True)

    def has_changed(self, value: ir.Value | None) -> bool:
        now = self.facts.get(value, UNKNOWN).shape
        is_hidden = value in self.unseen or value in self.turned
        return is_hidden or self.before.get(value, UNKNOWN).shape != now

    def factors(self, value: ir.Value | None, axes: Iterable[Change]) -> list[Change]:
        """Axes of a value, with those that were merged taken apart."""
        return [
            part
            for axis in axes
            for part in (
                self.merged.get(axis) if axis.old != axis.new or value in self.turned else None
            )
            or [axis]
        ]

    def note_merged(self, value: ir.Value, groups: Iterable[list[Change]]) -> None:
        for group in (group for group in groups if any(old != new for old, new in group)):
            self.merged[whole := numbers.product(group)] = group
            self.turned.update([value] if whole.old == whole.new else [])

    def follows(self, node: ir.Node, text: str, new: object, shapes: bool = True) -> bool:
        """Whether the number in `text` is to become `new`, which is None if it cannot be told."""
        label = traversal.label(node)
        if (answer := self._answer(label)) is None:
            outcome = "" if new is None else f", and would then be {new}"
            question = (
                f"{traversal.describe(node)} {text}, which may stand for an old size{outcome}"
            )
            self.questions.setdefault(label, Question(label, question, shapes and new is not None))
        elif answer and new is None:
            raise FixedSizeError(f"{text}, and it is not clear what that becomes")
        return bool(answer)

    def axes(self, value: ir.Value | None) -> list[Change]:
        """Empty if a rank is not known."""
        old, new = (facts.get(value, UNKNOWN).shape for facts in (self.before, self.facts))
        return [*map(Change, old, new)] if old and new and len(old) == len(new) else []  # type: ignore[arg-type]

    def stated(self, value: ir.Value | None) -> list[tuple[Size, bool]] | None:
        """An operand's elements, each with whether the graph states it and does not compute it."""
        old, new = (facts.get(value, UNKNOWN) for facts in (self.before, self.facts))
        if not old.exact or not new.exact or old.shape != new.shape:
            return None
        return [(b, a == b and isinstance(b, int)) for a, b in zip(old.values, new.values)]  # type: ignore[arg-type, misc]

    def spelled(
        self, node: ir.Node, operand: ir.Value | None, settled: Sequence[int] = ()
    ) -> list[Size] | None:
        """The sizes in an operand, if some equal a size that changed and are to follow it."""
        stated = self.stated(operand) or []
        sizes = [size for size, _ in stated]
        for place, (size, is_stated) in enumerate(stated):
            if is_stated and size in self.changed and place not in settled:
                new = self.changed.now(size, len(stated) - 1 - place)
                if self.follows(node, f"has the size {size}", new) and new is not None:
                    sizes[place] = new
        return None if sizes == [size for size, _ in stated] else sizes
