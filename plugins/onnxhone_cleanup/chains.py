"""A linear layer takes in the one before it, where that saves multiplications."""

import math
from typing import Annotated, Any, TypeAlias

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.analysis import PRECISE, is_modest, is_rounded
from onnxhone.captures import Op, Tensor, Weight, one_of
from onnxhone_cleanup.examples import examples

_Conv: TypeAlias = Annotated[Op, one_of("Conv")]


def _check(g: Graph, out: Tensor, w: Weight, bias: Weight | None) -> None:
    require(w.dtype in PRECISE, "the product of the weights would be rounded", rounding=True)
    require(not is_rounded(g, out), "the last bit of the result matters", rounding=True)
    require(
        not bias or is_modest(bias.numpy()), "a large bias may be meant to round", rounding=True
    )
    prefer(not g.is_used_more_than_once(w.value), "the second weight would stay")


@rule(
    lambda x, v, a, w: op.either(op.shared((p := op.shared(x @ v)) + a), p) @ w,
    name="WideningProjection",
    assumes="finite",
    priority=Priority.FINISH,
    examples=[
        f"""g (float[2,1] x) => (y) <float[1,2] v = {{1, -2}}, float[2] a = {{3, 1}},
        float[2,2] w = {{3, 1, -2, 4}}> {{ {nodes} y = MatMul(h, w) }}"""
        for nodes in ("h = MatMul(x, v)", "p = MatMul(x, v) h = Add(p, a)")
    ],
)
def widening_projection(
    g: Graph, out: Tensor, x: Tensor, v: Weight, a: Weight | None, w: Weight
) -> Tensor:
    """(x @ v + a) @ w = x @ (v @ w) + a @ w, if v widens x, as ELECTRA's embedding does

    The projection may stay for its other readers.
    """
    require(v.rank == w.rank == 2, "a weight is no matrix")
    prefer(v.shape[0] < v.shape[1], "the first layer does not widen its input")
    require(a is None or a.shape == v.shape[1:], "the bias is no vector")
    _check(g, out, w, a)
    product: Tensor = x @ (w.T @ v.T).T  # It keeps the name of w.
    return product if a is None else product + (a.reshape(1, -1) @ w).reshape(-1)


@rule(
    lambda first, second, x, v, w, a=None, b=None: second(op.alone(first(x, v, a)), w, b),
    name="ConvConv",
    assumes="finite",
    priority=Priority.FINISH,
    examples=examples(
        "t = Conv(x, w) y = Conv(t, w)", "t = Conv<pads=[1,0]>(x, w, p) y = Conv(t, w, b)"
    ),
)
def conv_conv(
    g: Graph,
    first: _Conv,
    second: _Conv,
    x: Tensor,
    v: Weight,
    w: Weight,
    a: Weight | None,
    b: Weight | None,
) -> Tensor:
    """Conv(Conv(x, v, a), w, b) = Conv(x, w @ v, w @ a + b), if the second is pointwise"""
    require(first["group"] == second["group"] == 1, "the channels are grouped")
    is_pointwise = {*w.shape[2:], *second["strides"]} == {1} and not any(second["pads"] or ())
    require(is_pointwise, "the second has a window, a stride or padding")
    require(v.size and w.size, "a weight is empty")
    is_cheaper = math.prod(v.shape[1:]) * w.shape[0] < v.size + w.size
    prefer(is_cheaper and not g.is_used_more_than_once(v.value), "it is more work")
    _check(g, second.output, w, a)
    mixing = w.reshape(w.shape[:2])
    bias: Any = b
    if a is not None:
        bias = (mixing @ a.reshape(-1, 1)).reshape(-1) + (0 if b is None else b)
    return first(x, (mixing @ v.reshape(v.shape[0], -1)).reshape(-1, *v.shape[1:]), bias)
