"""Attention, with no value above rank 4."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, analysis, build, op, require
from onnxhone.captures import Tensor, reshaped
from onnxhone.dims import Size
from onnxhone_lowering import elements
from onnxhone_lowering.elements import BOOL, INT64, number
from onnxhone_lowering.positions import positions, shifted, size_as
from onnxhone_lowering.stage import Lowering, operands

_SWAP = [0, 2, 1, 3]
_HEADER = '<ir_version: 11, opset_import: ["": 24]>'


class LowerAttention(Lowering):
    """Attention(Q, K, V, mask) = Softmax(scale * Q @ K^T + mask) @ V, and 0 in a masked row

    As in ONNX Runtime, a row is also masked if it holds only the type's lowest number.
    Scores that are not finite give NaN, as specified, where that runtime may give 0.
    """

    roots = ("Attention",)
    min_opset = 11
    assumes = "finite"
    examples = (
        _HEADER + "g (float[1,1,2,1] q, float[1,1,2,1] k, float[1,1,2,1] v, bool[2,2] m) => (y)"
        "{ y = Attention(q, k, v, m) }",
        _HEADER + "g (float[1,2,2] q, float[1,2,1] k, float[1,2,1] v) => (y)"
        "{ y = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>(q, k, v) }",
        _HEADER + "g (float[1,1,1,1] q, float[1,1,1,1] k, float[1,1,1,1] v, float[1,2] m,"
        "float[1,1,1,1] pk, float[1,1,1,1] pv) => (y, nk, nv)"
        "{ y, nk, nv = Attention<scale = 0.5, softcap = 2.0>(q, k, v, m, pk, pv) }",
    )

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        query, key, value, _, past_key, past_value, _ = operands(node, 7)
        given = functools.partial(g.get_attribute, node)
        dtype, merged = g.get_type(query), g.get_rank(query) == 3
        query = _split(g, query, given("q_num_heads"))
        key, value = (
            _after(g, past, _split(g, new, given("kv_num_heads")))
            for past, new in ((past_key, key), (past_value, value))
        )
        batch, heads, queries, depth = g.get_shape(query)
        scale, cap = given("scale"), given("softcap")
        require(not cap or cap > 0, "runtimes differ on a negative cap")
        require(not scale or scale > 0, "ONNX takes the root of the scale, and kernels do not")
        if scale is None:
            wide = elements.widened(dtype)
            scale = elements.cast(1 / op.Sqrt(size_as(depth, wide)), wide, dtype)
        scaled = query if isinstance(scale, float) and scale == 1 else op.Mul(query, scale)
        keys = op.Transpose(_repeated(g, key, heads), perm=[0, 1, 3, 2])
        scores = op.MatMul(scaled, keys)
        capped = op.Tanh(scores / cap) * cap if cap > 0 else scores
        bias, may_block = _bias(g, node, queries, g.get_shape(key)[2])
        biased = capped if bias is None else capped + bias
        asked = ir.DataType(given("softmax_precision", dtype))
        precision = asked if asked.itemsize > dtype.itemsize else dtype  # Kernels do not narrow.
        weights = op.Softmax(elements.cast(biased, dtype, precision), axis=-1)
        weights = elements.cast(weights, precision, dtype)
        y = elements.cast(weights, dtype, g.get_type(value)) @ _repeated(g, value, heads)
        y = elements.cast(y, g.get_type(value), dtype)
        if may_block:
            lowest = number(dtype.min, dtype)
            above_lowest = np.nextafter(lowest, number(0, dtype))
            blocked = op.Greater(above_lowest, op.ReduceMax(bias, axes=[-1]))
            y, weights = op.Where(blocked, 0, y), op.Where(blocked, 0, weights)
        if merged:
            width = heads * g.get_shape(value)[3]
            y = reshaped(op.Transpose(y, perm=_SWAP), [batch, queries, width])
        return [y, key, value, (scores, capped, biased, weights)[given("qk_matmul_output_mode")]]


def _split(g: Builder, x: ir.Value, heads: int) -> Any:
    if g.get_rank(x) == 4:
        return x
    batch, length, width = g.get_shape(x)
    return build(g, op.Transpose(reshaped(x, [batch, length, heads, width // heads]), perm=_SWAP))


def _after(g: Builder, past: ir.Value | None, new: ir.Value) -> Any:
    return new if past is None else build(g, op.Concat(past, new, axis=2))


def _repeated(g: Builder, x: ir.Value, heads: Size) -> Any:
    """Keys or values, with a head for each of the query's."""
    own = g.get_shape(x)[1]
    if own in (1, heads):
        return x
    if isinstance(own, int) and isinstance(heads, int):
        return op.Gather(x, np.arange(own).repeat(heads // own), axis=1)
    return op.Gather(
        x, op.Div(op.Mul(positions(heads), size_as(own, INT64)), size_as(heads, INT64)), axis=1
    )


def _bias(g: Builder, node: ir.Node, queries: Size, keys: Size) -> tuple[Any, bool]:
    """What is added to the scores, if anything, and whether it may mask a whole row."""
    query, _, _, mask, past, _, lengths = operands(node, 7)
    dtype = g.get_type(query)
    zero, never = number(0, dtype), number(-np.inf, dtype)
    bias, may_block = None, lengths is not None
    if mask is not None:
        require(g.get_rank(mask), "the mask is a scalar")
        is_flag, held = g.get_type(mask) == BOOL, analysis.range_of(g, mask)
        bias = op.Where(mask, zero, never) if is_flag else mask
        bias = bias if is_flag else elements.cast(mask, g.get_type(mask), dtype)
        may_block |= is_flag or held.floor <= float(dtype.min)
        if g.main_opset >= 24 and (missing := keys - g.get_shape(mask)[-1]) != 0:
            bias = op.Pad(bias, [*[0] * (2 * g.get_rank(mask) - 1), missing], never)
            may_block = True

    column, row = positions(keys), positions(queries, trailing=1)
    hidden: list[Tensor] = []
    if lengths is not None:
        lengths = op.Unsqueeze(lengths, axes=[1, 2, 3])
        hidden.append(op.Greater(column, lengths - 1))
    if past is not None:
        row = shifted(row, g.get_shape(past)[2])
    elif lengths is not None:
        row = op.Add(row, lengths - queries)
    left, right = (g.get_attribute(node, f"{side}_window_size", -1) for side in ("left", "right"))
    if (right := 0 if g.get_attribute(node, "is_causal") else right) >= 0:
        hidden.append(op.Greater(column, shifted(row, right)))
    if left >= 0:
        hidden.append(op.Greater(shifted(row, -left), column))
        may_block = True
    if hidden:
        places = op.Where(functools.reduce(op.Or, hidden), never, zero)
        bias = places if bias is None else op.Add(bias, places)
    return bias, may_block
