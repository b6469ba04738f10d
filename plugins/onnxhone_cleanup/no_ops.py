"""Nodes that give back their input."""

from typing import Annotated

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, op, prefer, require, rule
from onnxhone.captures import Op, Tensor, one_of
from onnxhone_cleanup import layout_examples

_ENDLESS = 2**31 - 1  # How exporters write "to the end" with 32-bit indices.
_FIRST = 4  # A benefit above that of the small rewrites that would rebuild such a node.

Merging = Annotated[Op, one_of("Identity", "Concat", "Sum", "Mean", "Min", "Max")]
Resizing = Annotated[Op, one_of("Resize", "Upsample")]
Shaping = Annotated[Op, one_of("Reshape", "Flatten", "Squeeze", "Expand", "Tile")]
# ONNX Runtime's MaxPool turns NaN and minus infinity into the lowest finite number.
Averaging = Annotated[Op, one_of("AveragePool", "GlobalAveragePool")]
Idempotent = Annotated[Op, one_of(f"Reduce{k}" for k in ("Sum", "Mean", "Prod", "Min", "Max"))]


@rule(lambda f, x: f(x), name="IdentityNoOp", benefit=_FIRST)
def identity_no_op(f: Merging, x: Tensor) -> Tensor:
    """Identity(x) = x, and so is Concat, Sum, Mean, Min or Max of one input"""
    return x


@rule(lambda x, to: op.Cast(x, to=to))
def cast_no_op(x: Tensor, to: int) -> Tensor:
    """Cast(x) = x, when x already has the type"""
    require(x.dtype == to, "the type changes")
    require(to != ir.DataType.FLOAT8E5M2, "it saturates the infinities of this type")
    return x


@rule(lambda f, x: f(x), name="DropoutNoOp", benefit=_FIRST)
def dropout_no_op(g: Graph, f: Annotated[Op, one_of("Dropout")], x: Tensor) -> Tensor:
    """Dropout(x) = x, unless it is training with a ratio above 0"""
    prefer(not any(map(g.is_used, f.node.outputs[1:])), "the mask is used")
    require(f["ratio"] == 0 or not g.has_side_effects(f.node), "it may be in training mode")
    return x


@rule(lambda f, x: f(x), name="ReshapeNoOp", benefit=_FIRST)
def reshape_no_op(g: Graph, f: Shaping, x: Tensor, out: Tensor) -> Tensor:
    """Reshape, Flatten, Squeeze, Expand or Tile of x = x, when the shape stays"""
    once = f.name == "Tile" and g.get_uniform(f.inputs[1]) == 1
    require(once or g.same_shape(x, out), "the shape may change")
    return x


@rule(lambda f, x: f(x), name="SliceNoOp", benefit=_FIRST)
def slice_no_op(g: Graph, f: Annotated[Op, one_of("Slice")], x: Tensor, out: Tensor) -> Tensor:
    """x[:] = x"""
    if g.same_shape(x, out):
        steps, axes = f["steps"] or [-1], f["axes"]
        units = axes and len(axes) == len(steps) and [x.shape[axis] == 1 for axis in axes]
        keeps = (step > 0 or (units and units[i]) for i, step in enumerate(steps))
        require(all(keeps), "it may reverse an axis")
    else:
        require(min(f["ends"] or [0]) >= _ENDLESS, "it may stop early")
        require(set(f["starts"] or ()) == {0}, "it may start late")
        require(set(f["steps"] or ()) == {1}, "it may skip")
    return x


@rule(lambda f, x, pads: f(x, pads=pads), name="PadNoOp", benefit=_FIRST)
def pad_no_op(f: Annotated[Op, one_of("Pad")], x: Tensor, pads: list[int]) -> Tensor:
    """Pad(x) = x, when every pad is 0"""
    require(not any(pads), "a pad is not 0")
    return x


@rule(lambda f, x: f(x), name="SplitNoOp", examples=layout_examples.SPLIT_NO_OP, benefit=_FIRST)
def split_no_op(f: Annotated[Op, one_of("Split")], x: Tensor) -> Tensor:
    """Split(x) into one part = x"""
    require(len(f.node.outputs) == 1, "it has several outputs")
    return x


@rule(lambda f, x: f(x), name="PoolNoOp", benefit=_FIRST)
def pool_no_op(f: Averaging, x: Tensor) -> Tensor:
    """AveragePool(x) = x, when each window is one element and none is skipped"""
    require(set(f["kernel_shape"] or x.shape[2:]) == {1}, "the window is larger")
    require(set(f["strides"] or ()) <= {1} and not any(f["pads"] or ()), "it skips or pads")
    return x


@rule(lambda f, x, axes: f(x, axes=axes), name="ReduceNoOp")
def reduce_no_op(f: Idempotent, x: Tensor, axes: list[int]) -> Tensor:
    """A sum, mean, product, minimum or maximum over axes of size 1 only drops those axes"""
    units = {axis for i, size in enumerate(x.shape) if size == 1 for axis in (i, i - x.rank)}
    require(units.issuperset(axes), "an axis may be longer than 1")
    dropped = [] if f["keepdims"] else sorted({axis % x.rank for axis in axes})
    return op.Squeeze(x, axes=dropped) if dropped else x


@rule(lambda f, x: f(x), name="ResizeNoOp", benefit=_FIRST)
def resize_no_op(g: Graph, f: Resizing, x: Tensor, out: Tensor) -> Tensor:
    """Resize(x) = x, when every scale is 1"""
    if len(f.inputs) > 3 and f.inputs[3] is not None:
        require(g.same_shape(x, out), "the shape may change")
        require(f["keep_aspect_ratio_policy"] == "stretch", "the sizes may be rounded")
    else:
        scales = g.get_constant_or_attribute(f.node, "scales", 1 if g.main_opset < 11 else 2)
        require(set(np.ravel(scales or ())) == {1}, "a scale is not 1")
    require("tf_" not in str(f["coordinate_transformation_mode"]), "it shifts or crops")
    return x
