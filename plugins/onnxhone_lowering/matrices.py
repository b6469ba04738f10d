"""Products and Trilu."""

from typing import Any

from onnxhone import Graph, op, require
from onnxhone.captures import Integral, Tensor
from onnxhone_lowering.elements import BOOL, is_finite
from onnxhone_lowering.positions import positions
from onnxhone_lowering.stage import LAST_RESORT, SECOND_CHOICE, lowering


@lowering(
    lambda a, b, alpha, beta, turn_a, turn_b, c=None: op.Gemm(
        a, b, c, alpha=alpha, beta=beta, transA=turn_a, transB=turn_b
    ),
    assumes="no_overflow",
)
def lower_gemm(
    a: Tensor, b: Tensor, c: Tensor | None, alpha: Any, beta: Any, turn_a: Any, turn_b: Any
) -> Tensor:
    """Gemm(a, b, c) = alpha * (a @ b) + beta * c"""
    plain = alpha == 1 and (c is None or beta in (0, 1))
    require(plain or a.dtype.is_floating_point(), "integers are scaled by a float")
    require(not (turn_a or turn_b) or a.rank == b.rank == 2, "it transposes what is no matrix")
    a, b = (op.Transpose(x, perm=[1, 0]) if turn else x for x, turn in ((a, turn_a), (b, turn_b)))
    product = a @ b if alpha == 1 else (a @ b) * alpha
    # As in BLAS, an addend with a factor of 0 is not read.
    return product if c is None or beta == 0 else product + (c if beta == 1 else c * beta)


@lowering(lambda a, b: a @ b, benefit=LAST_RESORT, min_opset=11)
def lower_product_of_integers(g: Graph, a: Integral, b: Tensor) -> Tensor:
    """a @ b = the sum of a[..., None] * b[..., None, :, :], for integers"""
    require(a.rank > 1 and b.rank > 1, "a factor is a vector")
    require(g.at_least(a.shape[-1], 1), "the sum may be empty")
    terms = op.Unsqueeze(a, axes=[a.rank]) * op.Unsqueeze(b, axes=[b.rank - 2])
    axis = max(a.rank, b.rank) - 1
    return op.Gather(op.CumSum(terms, axis), -1, axis=axis)  # ReduceSum may not wrap around.


def _outside(x: Tensor, k: Tensor | None, upper: int) -> Tensor:
    diagonal = op.Sub(positions(x.shape[-1]), positions(x.shape[-2], trailing=1))
    edge = 0 if k is None else k
    return diagonal < edge if upper else diagonal > edge


@lowering(lambda x, upper, k=None: op.Trilu(x, k, upper=upper), min_opset=11)
def lower_trilu(x: Tensor, k: Tensor | None, upper: Any) -> Tensor:
    """Trilu(x, k) = Where(column - row lies beyond k, 0, x)"""
    require(x.dtype.is_floating_point() or x.dtype.is_integer(), "it does not hold numbers")
    return op.Where(_outside(x, k, upper), 0, x)


@lowering(lambda x, upper, k=None: op.Trilu(x, k, upper=upper), min_opset=11, benefit=SECOND_CHOICE)
def lower_trilu_by_product(g: Graph, x: Tensor, k: Tensor | None, upper: Any) -> Tensor:
    """Trilu(x, k) = x * a triangle of ones, for finite x"""
    require(is_finite(g, x), "an element may be infinite or NaN")
    inside = op.Not(_outside(x, k, upper))
    return x & inside if x.dtype == BOOL else x * op.Cast(inside, to=x.dtype)
