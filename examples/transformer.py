"""Write a small transformer encoder, spelled the way exporters spell one.

python examples/transformer.py transformer.onnx
"""

import sys

import numpy as np
import onnx
import onnx.inliner
from onnxscript import FLOAT, INT64, script
from onnxscript import opset23 as op

VOCABULARY, WIDTH, HEADS = 100, 32, 4
HEAD_WIDTH = WIDTH // HEADS
HEAD_SHAPE = [HEADS, HEAD_WIDTH]
RANDOM = np.random.default_rng(0)


def weight(*shape: int) -> onnx.TensorProto:
    return onnx.numpy_helper.from_array(RANDOM.normal(0, 0.2, shape).astype(np.float32))


EMBEDDING, GAIN = weight(VOCABULARY, WIDTH), weight(WIDTH)
PACKED, UP, DOWN = weight(3 * WIDTH, WIDTH), weight(2 * WIDTH, WIDTH), weight(WIDTH, 2 * WIDTH)


@script()
def norm(x):
    centered = x - op.ReduceMean(x, [-1])
    variance = op.ReduceMean(centered * centered, [-1])
    return centered / op.Sqrt(variance + 1e-5) * op.Constant(value=GAIN)


@script()
def split_heads(x):
    sizes = op.Concat(op.Shape(x, end=2), op.Constant(value_ints=HEAD_SHAPE), axis=0)
    return op.Transpose(op.Reshape(x, sizes), perm=[0, 2, 1, 3])


@script()
def attention(x, mask):
    packed = x @ op.Transpose(op.Constant(value=PACKED))
    query = split_heads(packed[:, :, 0:32])
    key = split_heads(packed[:, :, 32:64])
    value = split_heads(packed[:, :, 64:96])
    scores = query @ op.Transpose(key, perm=[0, 1, 3, 2]) / op.Sqrt(op.Cast(HEAD_WIDTH, to=1))
    mixed = op.Identity(op.Softmax(scores + mask)) @ value
    return op.Reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), op.Shape(x))


@script()
def feed_forward(x):
    up = x @ op.Transpose(op.Constant(value=UP))
    activated = up * 0.5 * (op.Erf(up / 1.4142135) + 1.0)
    return activated @ op.Transpose(op.Constant(value=DOWN))


@script()
def transformer(
    input_ids: INT64["batch", "seq"],  # noqa: F821
    attention_mask: INT64["batch", "seq"],  # noqa: F821
) -> FLOAT["batch", "seq", WIDTH]:  # noqa: F821
    mask = op.Unsqueeze(op.Unsqueeze(1.0 - op.Cast(attention_mask, to=1), [1]), [2]) * -1e9
    x = op.Gather(op.Constant(value=EMBEDDING), input_ids)
    x = x + attention(norm(x), mask)
    x = x + feed_forward(norm(x))
    return norm(x)


def build() -> onnx.ModelProto:
    return onnx.inliner.inline_local_functions(transformer.to_model_proto())


if __name__ == "__main__":
    onnx.save(build(), sys.argv[1])
