"""A mean, sum or maximum of a tensor, and whether it broadcasts back over the same axes."""

from collections.abc import Sequence

import onnx_ir as ir

from onnxhone import Graph, analysis, ops, require
from onnxhone.captures import Extractor, extractor
from onnxhone_fusions.formulas import is_close, operands, scaling

Axes = tuple[int, ...]  # Counted from the front, and in order.
_MEANS = ("ReduceMean", "GlobalAveragePool")
_MOST_STEPS = 3  # Reshapes and factors after a reduction.


@analysis.query
def lines_up(g: Graph, value: ir.Value, x: ir.Value, axes: Sequence[int]) -> bool:
    """Whether `value` has the shape of `x`, but size 1 on `axes`."""
    wanted = tuple(1 if axis in axes else size for axis, size in enumerate(g.get_shape(x)))
    return analysis.in_rank(g.get_shape(value), len(wanted)) == wanted


def has_at_most(shape: analysis.Shape, elements: int) -> bool:
    return isinstance(count := analysis.count(shape), int) and count <= elements


def _before_reshaping(g: Graph, node: ir.Node | None) -> ir.Node | None:
    for _ in range(_MOST_STEPS):
        if node is not None and node.op_type in ops.RESHAPING and not node.domain:
            node = g.node_before(node.inputs[0])
    return node


def _before_scaling(g: Graph, node: ir.Node | None) -> tuple[ir.Node | None, float]:
    """What computes a value before its reshapes and factors, and their product."""
    factor = 1.0
    for _ in range(_MOST_STEPS):
        node = _before_reshaping(g, node)
        if step := scaling(g, node):
            node, factor = g.node_before(step[0]), factor * step[1]
    return node, factor


def _reduction(*op_types: str, mean: bool = False) -> Extractor:
    """Reads `(x, axes)` from such a reduction in whatever shape; with `mean`, over its count."""

    def reduction(g: Graph, last: ir.Node) -> tuple[ir.Value, Axes] | None:
        node, factor = _before_scaling(g, last) if mean else (_before_reshaping(g, last), 1)
        if node is None or node.domain or node.op_type not in op_types:
            return None
        shape, dtype = g.get_shape(x := operands(node)[0]), g.get_type(x)
        pools = node.op_type == "GlobalAveragePool"
        named = range(2, len(shape)) if pools else g.get_constant_or_attribute(node, "axes")
        if not named or not shape:
            return None
        axes = tuple(sorted({axis % len(shape) for axis in named}))
        count = analysis.count([shape[a] for a in axes if mean and node.op_type not in _MEANS])
        overflows = count != 1 and dtype != ir.DataType.FLOAT
        require(not overflows, "a float16 sum overflows where the mean does not", rounding=True)
        whole = isinstance(count, int) and is_close(dtype, factor * count, 1)
        return (x, axes) if whole else None

    return extractor(*op_types, *ops.RESHAPING, *(("Mul", "Div") if mean else ()))(reduction)


total, largest = _reduction("ReduceSum"), _reduction("ReduceMax")
mean = _reduction(*_MEANS, "ReduceSum", mean=True)
mean_square = _reduction("ReduceSumSquare", mean=True)


def _less(reduction: Extractor) -> Extractor:
    """Reads `(x, axes)` from x - reduction(x)."""

    def difference(g: Graph, node: ir.Node) -> tuple[ir.Value, Axes] | None:
        x, subtracted = operands(node)
        found = reduction.read(g, g.node_before(subtracted))
        return (
            (x, found[1]) if found and found[0] is x and lines_up(g, subtracted, *found) else None
        )

    return extractor("Sub")(difference)


centered, shifted = _less(mean), _less(largest)
