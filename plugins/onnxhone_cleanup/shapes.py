"""Arithmetic on sizes."""

import functools
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, dims, prefer, require
from onnxhone_cleanup import layout_examples

_INDEX_TYPES = (ir.DataType.INT64, ir.DataType.INT32)
_MOST_READERS = 16


def _listed(sizes: Any) -> tuple[dims.Size, ...]:
    return sizes if isinstance(sizes, tuple) else (sizes,)


def _input_shapes(g: Graph) -> list[tuple[dims.Size, ...]]:
    return [g.get_shape(value) for value in g.inputs if g.has_shape(value)]


class SizeArithmetic(PatternOptimization):
    """Sizes are read from the graph's inputs, or from values that hold them, in fewer nodes"""

    roots = (
        *("Shape", "Size", "Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Reshape", "Cast"),
        *("Add", "Sub", "Mul", "Div", "Min", "Max", "Where", "ReduceProd", "Abs", "Mod", "Expand"),
    )
    examples = """(float[N,M] x) => (y) <int64 i = {1}>
    { t = Transpose(x) s = Shape(t) c = Cast<to = 6>(s) y = Gather(c, i) }"""

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        sizes = g.get_symbolic_value(node.outputs[0])
        if sizes is None or g.get_type(node.outputs[0]) not in _INDEX_TYPES:
            return self.none(node, "it does not give known sizes")
        prefer(any(isinstance(size, dims.Dim) for size in _listed(sizes)), "they are constant")
        # One node on an input is as good as it gets, and lets go of whatever the old ones read.
        better = self._one_node_on_an_input(g, node, sizes)
        apply = functools.partial(self.apply, sizes, better)
        return MatchResult(self, [node], apply, only_if_smaller=not better)

    def _one_node_on_an_input(self, g: Graph, node: ir.Node, sizes: Any) -> bool:
        if not isinstance(sizes, tuple) or g.get_type(node.outputs[0]) != ir.DataType.INT64:
            return False
        if node.op_type == "Shape" and node.inputs[0] in g.inputs:
            return False
        if g.main_opset < 15:
            return sizes in _input_shapes(g)
        return any(
            shape[i : i + len(sizes)] == sizes
            for shape in _input_shapes(g)
            for i in range(len(shape))
        )

    def apply(self, sizes: Any, in_one_node: bool, g: Builder, node: ir.Node) -> Any:
        made, dtype = g.make_shape(sizes), g.get_type(node.outputs[0])
        # Before a conversion, the sizes are written for the opset that is to come.
        picked = g.node_before(made, "Gather") if in_one_node else None
        prefer(picked is None or picked.graph is not None, "it would take two new nodes")
        return made if dtype == ir.DataType.INT64 else g.make_node("Cast", [made], to=dtype)


class ShapeFromInputs(PatternOptimization):
    """Parts of an inner tensor's shape are read from an input, which frees the tensor for fusion"""

    roots = ("Shape",)
    examples = layout_examples.SHAPE_FROM_INPUTS

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        shape = node.outputs[0]
        prefer(g.node_before(node.inputs[0]), "it is not the shape of an inner tensor")
        prefer(not g.is_output(shape) and not g.is_used_by_subgraph(shape), "all of it is needed")
        readers = g.next_nodes(shape)
        require(readers, "nothing reads it")
        prefer(len(readers) <= _MOST_READERS, "it has too many readers")
        require(all(n.op_type in ("Gather", "Slice") for n in readers), "all of it is needed")
        require(all(n.inputs[0] is shape for n in readers), "it serves as indices")
        parts = [g.get_symbolic_value(reader.outputs[0]) for reader in readers]
        wanted = {size for part in parts for size in _listed(part)}
        require(any(wanted <= set(given) for given in _input_shapes(g)), "no input has the sizes")
        return MatchResult(self, [node, *readers], functools.partial(self.apply, parts))

    def apply(self, parts: list[Any], g: Builder, _: ir.Node, *readers: ir.Node) -> None:
        for reader, sizes in zip(readers, parts):
            g.replace(reader.outputs[0], g.make_shape(sizes))
