"""Transposes that merge or cancel."""

from onnxhone import op, require, rule
from onnxhone.captures import Tensor


@rule(lambda x, p, q: op.Transpose(op.Transpose(x, perm=p), perm=q))
def transpose_transpose(x: Tensor, p: list[int], q: list[int]) -> Tensor:
    """Two transposes are one, or none"""
    perm = [p[axis] for axis in q]
    return x if perm == sorted(perm) else op.Transpose(x, perm=perm)


@rule(lambda x, perm: op.Transpose(x, perm=perm))
def transpose_no_op(x: Tensor, perm: list[int]) -> Tensor:
    """Transpose(x) = x, when it moves no axis, or only swaps axes of size 1"""
    require(all(i == axis or x.shape[i] == 1 for i, axis in enumerate(perm)), "it moves an axis")
    return x
