"""Transposes that merge or cancel."""

from typing import Any

from onnxhone import Graph, PatternOptimization, op, require, rule


@rule(lambda x, p, q: op.Transpose(op.Transpose(x, perm=p), perm=q))
def transpose_transpose(x: Any, p: list[int], q: list[int]) -> Any:
    """Two transposes are one, or none"""
    perm = [p[axis] for axis in q]
    return x if perm == sorted(perm) else op.Transpose(x, perm=perm)


@rule(lambda x, perm: op.Transpose(x, perm=perm))
def transpose_no_op(g: Graph, x: Any, perm: list[int]) -> Any:
    """Transpose(x) = x, when it moves no axis, or only swaps axes of size 1"""
    if perm != sorted(perm):
        shape = g.get_shape(x)
        require(
            all(i == axis or shape[i] == shape[axis] == 1 for i, axis in enumerate(perm)),
            "it moves an axis",
        )
    return x


PATTERNS: list[PatternOptimization] = [transpose_transpose, transpose_no_op]
