"""Arithmetic on sizes."""

import functools
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, dims, require


class ShapeFromInputs(PatternOptimization):
    """Sizes are read from the graph's inputs, or from values that already hold them, in fewer nodes"""

    roots = (
        *("Shape", "Size", "Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Cast"),
        *("Add", "Sub", "Mul", "Div", "Min", "Max", "Where", "ReduceProd", "Abs", "Mod", "Expand"),
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        result = node.outputs[0]
        sizes = g.get_symbolic_value(result)
        if sizes is None or g.get_type(result) != ir.DataType.INT64:
            return self.none(node, "it does not give known sizes")
        listed = sizes if isinstance(sizes, tuple) else (sizes,)
        require(any(isinstance(size, dims.Dim) for size in listed), "the sizes are constant")
        # One node on an input is as good as it gets, and lets go of whatever the old ones read.
        better = self._one_node_on_an_input(g, node, sizes)
        return MatchResult(
            self, [node], functools.partial(self.apply, sizes), only_if_smaller=not better
        )

    def _one_node_on_an_input(self, g: Graph, node: ir.Node, sizes: Any) -> bool:
        if not isinstance(sizes, tuple) or (node.op_type == "Shape" and node.inputs[0] in g.inputs):
            return False
        shapes = [g.get_shape(value) for value in g.inputs if g.has_shape(value)]
        if g.main_opset < 15:
            return sizes in shapes
        return any(
            shape[i : i + len(sizes)] == sizes for shape in shapes for i in range(len(shape))
        )

    def apply(self, sizes: Any, g: Builder, node: ir.Node) -> Any:
        if isinstance(sizes, tuple):
            return g.make_shape(sizes)
        return g.make_node("Squeeze", [g.make_shape([sizes])], axes=[0])


PATTERNS: list[PatternOptimization] = [ShapeFromInputs()]
