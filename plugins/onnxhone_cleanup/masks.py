"""Tensors known to hold only zeros and ones, or only one number."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, op, require, rule
from onnxhone_cleanup.reshapes import RESHAPING

_UNARY: dict[str, Any] = {"Neg": np.negative, "Abs": np.abs, "Not": np.logical_not, "Exp": np.exp}


def _is_mask(g: Graph, value: Any) -> bool:
    """Whether a value is a truth value that has been cast, and perhaps rearranged."""
    for _ in range(4):
        node = g.node_before(value, "Cast", "Transpose", "Expand", *RESHAPING)
        if node is None:
            return False
        value = node.inputs[0]
        if g.get_type(value) == ir.DataType.BOOL:
            return True
    return False


@rule(lambda x, m: (x * m) * m)
def mask_twice(g: Graph, x: Any, m: Any) -> Any:
    """(x * m) * m = x * m, when m holds only zeros and ones"""
    require(_is_mask(g, m), "the factor may be other than 0 or 1")
    return x * m


@rule(lambda x, m, a, b, c: op.either(x * m + a, b - x * m, x * m - c) * m)
def mask_within_sum(g: Graph, x: Any, m: Any, a: Any, b: Any, c: Any) -> Any:
    """(x * m ± y) * m = (x ± y) * m, when m holds only zeros and ones"""
    require(_is_mask(g, m), "the factor may be other than 0 or 1")
    require(g.get_type(x).bitwidth >= 32, "the sum may overflow where it is masked")
    return (x + a if a is not None else b - x if b is not None else x - c) * m


class FilledUnary(PatternOptimization):
    """f(ConstantOfShape(shape, c)) = ConstantOfShape(shape, f(c)), for Neg, Abs, Not and Exp"""

    roots = tuple(_UNARY)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        filled = g.node_before(node.inputs[0], "ConstantOfShape")
        if filled is None:
            return self.none(node, "the input is not a ConstantOfShape")
        old = g.get_attribute(filled, "value")
        require(old.dtype.kind in "biuf", "the filling is not a plain number")
        with np.errstate(over="ignore"):
            value = _UNARY[node.op_type](old)
        return MatchResult(
            self, [node], lambda g, node: g.make_node("ConstantOfShape", filled.inputs, value=value)
        )


PATTERNS: list[PatternOptimization] = [mask_twice, mask_within_sum, FilledUnary()]
