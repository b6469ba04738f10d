"""RotaryEmbedding."""

from typing import Any, cast

import numpy as np

from onnxhone import op, require
from onnxhone.captures import Tensor, reshaped
from onnxhone_lowering.elements import Real
from onnxhone_lowering.stage import lowering


@lowering(
    lambda x, cos, sin, width, interleaved, heads=None, ids=None: op.RotaryEmbedding(
        x, cos, sin, ids, num_heads=heads, rotary_embedding_dim=width, interleaved=interleaved
    ),
    min_opset=11,
    assumes="no_overflow",
    examples=[
        '<ir_version: 11, opset_import: ["": 23]>' + model
        for model in (
            "g (float[1,2,2,2] x, float[1,2,1] c, float[1,2,1] s) => (y)"
            "{ y = RotaryEmbedding(x, c, s) }",
            "g (float[1,1,6] x, float[2,2] c, float[2,2] s) => (y) <int64[1,1] i = {1}> {"
            "y = RotaryEmbedding<num_heads = 1, interleaved = 1, rotary_embedding_dim = 4>"
            "(x, c, s, i) }",
        )
    ],
)
def lower_rotary_embedding(
    x: Real, cos: Tensor, sin: Tensor, ids: Tensor | None, heads: Any, width: Any, interleaved: Any
) -> Tensor:
    """RotaryEmbedding turns each pair (a, b) of features into (a cos - b sin, a sin + b cos)"""
    require(x.rank == 4 or heads, "the number of heads is not stated")
    size = cast(int, x.shape[-1] if x.rank == 4 else x.shape[-1] // heads)
    require(isinstance(size, int), "the size of a head is not fixed", remedy="--input-shape")
    width = width or size
    require(width % 2 == 0 and width <= size, "the features do not pair up")
    split = x if x.rank == 4 else reshaped(x, [*x.shape[:2], heads, size])
    cos, sin = (
        op.Unsqueeze(table if ids is None else table[ids], axes=[1 if x.rank == 4 else 2])
        for table in (cos, sin)
    )
    if interleaved:
        a, b = split[..., 0:width:2], split[..., 1:width:2]
    else:
        a, b = split[..., : width // 2], split[..., width // 2 : width]
    rest = [split[..., width:]] if width < size else []
    y = op.Concat(a * cos - b * sin, a * sin + b * cos, *rest, axis=3)
    if interleaved:
        y = op.Gather(y, np.r_[np.arange(width).reshape(2, -1).T.ravel(), width:size], axis=3)
    return reshaped(y, x.shape)
