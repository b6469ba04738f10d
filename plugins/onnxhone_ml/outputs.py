"""What converters write around a model: norms, and the look-up of a label."""

from typing import Any

import onnx_ir as ir

from onnxhone import Graph, Priority, op, require, rule
from onnxhone.captures import Constant, Tensor, reshaped
from onnxhone_ml.domain import example, ml, named

_INDICES = (ir.DataType.INT32, ir.DataType.INT64)
_EXACT = 2**24  # Integers within it pass through float32.


@rule(
    lambda p: ml.Normalizer(p, norm="L1"),
    examples=(
        example('p = Softmax(x) y = ml.Normalizer<norm = "L1">(p)'),
        example(
            """l, p = ml.LinearClassifier<coefficients = [1.0, 2.0, -1.0, 0.5],
            intercepts = [0.0, 1.0], classlabels_ints = [0, 1], post_transform = "SOFTMAX">(x)
            y = ml.Normalizer<norm = "L1">(p)"""
        ),
    ),
)
def normalized_softmax(g: Graph, p: Tensor) -> Tensor | None:
    """Normalizer(Softmax(x)) = Softmax(x), for the L1 norm"""
    node = g.node_before(p, "Softmax", *named("LinearClassifier", "TreeEnsembleClassifier"))
    if node is None:
        return None
    require(p.rank == 2 and p.dtype == ir.DataType.FLOAT, "it is no float32 matrix")
    if node.domain:
        has_one = (
            node.op_type == "LinearClassifier" and len(g.get_attribute(node, "intercepts", ())) > 1
        )
        is_applied = has_one or g.at_least(p.shape[1], 3)
        require(g.get_attribute(node, "post_transform") == "SOFTMAX" and is_applied, "no Softmax")
    else:
        require(g.get_axis(node) == 1, "the Softmax is not over each row")
    return p


@rule(
    lambda x: ml.Normalizer(x, norm="L2"),
    priority=Priority.ADAPT,  # Other engines have had it lowered by then.
    min_opset=7,
    assumes="finite",
    examples=example('y = ml.Normalizer<norm = "L2">(x)'),
)
def standard_norm(x: Tensor) -> Tensor:
    """Normalizer(x) = LpNormalization(x), which takes one root for a row, not for each element"""
    require(x.rank == 2 and x.dtype == ir.DataType.FLOAT, "it is no float32 matrix")
    return op.LpNormalization(x, axis=1, p=2)


def _looked_up(labels: Any, x: Any, axis: Any, keep: Any, inner: Any, shape: Any, to: Any) -> Any:
    picked = ml.ArrayFeatureExtractor(labels, op.ArgMax(x, axis=axis, keepdims=keep))
    flat = reshaped(op.optional(op.Cast(picked, to=inner)), shape)
    return op.either(op.Cast(flat, to=to), flat)


@rule(
    _looked_up,
    examples=example(
        "i = ArgMax<axis = 1>(x) p = ml.ArrayFeatureExtractor(labels, i) y = Reshape(p, flat)",
        constants="int64[2] labels = {3, 5}, int64[1] flat = {-1}",
    ),
)
def label_of_best(
    g: Graph, labels: Constant, x: Tensor, axis: int, inner: int | None, out: Tensor
) -> Any:
    """Reshape(ArrayFeatureExtractor(labels, ArgMax(x))) = labels[ArgMax(x)], or just the ArgMax"""
    require(labels.ndim == 1 and x.rank == 2 and out.rank == 1, "it is not one label for each row")
    require(g.at_least(len(labels), x.shape[axis]), "a position may have no label")
    require(labels.dtype.kind == "i" and out.dtype in _INDICES, "the labels are no integers")
    is_small = labels.size and max(-int(labels.min()), int(labels.max())) <= _EXACT
    require(is_small and inner in (None, *_INDICES, ir.DataType.FLOAT), "a Cast may change a label")
    best = op.ArgMax(x, axis=axis, keepdims=0)
    if labels.tolist() == list(range(len(labels))):
        return best if out.dtype == ir.DataType.INT64 else op.Cast(best, to=out.dtype)
    return op.Gather(labels.astype(out.dtype.numpy()), best, axis=0)
