"""What the operators that this pack forms mean, in standard ones. Proofs rest on these.

Each covers the inputs and attributes that the pack gives the operator, and takes no others.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from onnxhone import op, require
from onnxhone.captures import Tensor

# FusedConv's, with their parameters in the order of the kernel.
ACTIVATIONS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "LeakyRelu": ("alpha",),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
}


def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    x = x if bias is None else x + bias
    return x * 0.5 * (1 + op.Erf(x / math.sqrt(2)))


def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    x = x if bias is None else x + bias
    return x * 0.5 * (1 + op.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def quick_gelu(x: Tensor, alpha: float = 1.702) -> Tensor:
    return x * op.Sigmoid(x * alpha)


def fused_matmul(
    a: Tensor, b: Tensor, alpha: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    def swapped(x: Tensor) -> Tensor:
        return op.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])

    return ((swapped(a) if transA else a) @ (swapped(b) if transB else b)) * alpha


def fused_conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    z: Tensor | None = None,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    y = op.Conv(x, w, b, **window)
    y = y if z is None else y + z
    if activation == "Clip":
        return op.Clip(y, *activation_params)
    if activation:
        y = getattr(op, activation)(y, **dict(zip(ACTIVATIONS[activation], activation_params)))
    return y


def _split(x: Tensor, heads: int) -> Tensor:
    """[batch, heads, positions, features], if it is not that already."""
    if x.rank == 4:
        return x
    return op.Transpose(op.Reshape(x, [0, 0, heads, x.shape[2] // heads]), perm=[0, 2, 1, 3])


def _merged(x: Tensor, width: Any) -> Tensor:
    return op.Reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, width])


def _attend(scores: Tensor, bias: Tensor | None, value: Tensor, width: Any) -> Tensor:
    return _merged(op.Softmax(scores if bias is None else scores + bias, axis=3) @ value, width)


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    packed_bias: None = None,
    padding: None = None,
    bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    scale: float,
) -> tuple[Tensor, Tensor, Tensor]:
    require(packed_bias is None and padding is None, "these inputs are not described")
    width = value.shape[-1] * (num_heads if value.rank == 4 else 1)
    q, k, v = (_split(x, num_heads) for x in (query, key, value))
    if past_key is not None:
        k, v = op.Concat(past_key, k, axis=2), op.Concat(past_value, v, axis=2)
    return _attend((q @ op.Transpose(k, perm=[0, 1, 3, 2])) * scale, bias, v, width), k, v


def group_query_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *rest: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float,
    causal: int = 1,
    softcap: float = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """With no past, and lengths that say that nothing is padded."""
    past, cos, bias = map(dict(enumerate(rest)).get, (0, 4, 7))
    require(past is None and cos is None and not causal, "only plain attention is described")
    q, k, v = _split(query, num_heads), _split(key, kv_num_heads), _split(value, kv_num_heads)
    shared = np.arange(num_heads) // (num_heads // kv_num_heads)
    scores = (q @ op.Transpose(op.Gather(k, shared, axis=1), perm=[0, 1, 3, 2])) * scale
    scores = op.Tanh(scores / softcap) * softcap if softcap else scores
    return _attend(scores, bias, op.Gather(v, shared, axis=1), query.shape[2]), k, v


def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """On fixed shapes. A vector of positions holds the first one."""
    pairs, length, width = cast(list[int], [cos.shape[1], *x.shape[-2:]])
    heads = num_heads or width // (2 * pairs)
    size = width if x.rank == 4 else width // heads
    require(rotary_embedding_dim in (0, 2 * pairs), "the tables have another width")
    rows = positions + np.arange(length)[None] if positions.rank == 1 else positions
    cos, sin = (op.Unsqueeze(op.Gather(table, rows), axes=[1]) for table in (cos, sin))
    turned = np.arange(2 * pairs)
    first, second = turned.reshape(-1, 2).T if interleaved else turned.reshape(2, -1)
    rest = np.arange(2 * pairs, size)
    a, b, c = (op.Gather(_split(x, heads), part, axis=3) for part in (first, second, rest))
    joined = op.Concat(a * cos - b * sin, b * cos + a * sin, c, axis=3)
    y = op.Gather(joined, np.argsort([*first, *second, *rest]), axis=3)
    return y if x.rank == 4 else _merged(y, x.shape[2])
