"""QuantizeLinear and DequantizeLinear, as arithmetic on floats."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, analysis, op, require
from onnxhone_lowering.elements import FLOAT, is_finite
from onnxhone_lowering.positions import unsqueezed
from onnxhone_lowering.stage import Lowering, operands

_T = ir.DataType
_CODES = (_T.INT8, _T.UINT8, _T.INT16, _T.UINT16)
_PAIR = """g (float[2,2] x) => (y) <float{0} s = {{{1}}}, uint8{0} z = {{{2}}}>
    {{ q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }}"""
_EXAMPLES = _PAIR.format("", "0.5", "3"), _PAIR.format("[2]", "0.5, 2", "3, 250")


def _check(g: Graph, node: ir.Node, real: ir.Value | None) -> None:
    require(not g.get_attribute(node, "block_size"), "it quantizes in blocks")
    types = {
        g.get_type(real),
        g.get_type(node.inputs[1]),
        g.get_attribute(node, "precision") or FLOAT,
    }
    require(types == {FLOAT}, "it does not compute in float32")


def _parameters(g: Graph, node: ir.Node) -> tuple[Any, Any]:
    """The scale, and the zero point as a float if there is one, each along the node's axis."""
    x, scale, zero = operands(node, 3)
    zero = None if zero is None else op.Cast(zero, to=FLOAT)
    if not g.get_rank(scale):
        return scale, zero
    if g.get_shape(scale) == (1,):
        return op.Squeeze(scale), None if zero is None else op.Squeeze(zero)
    later = range(1, g.get_rank(x) - g.get_axis(node))
    return unsqueezed(scale, later), None if zero is None else unsqueezed(zero, later)


def _codes(g: Graph, quantizer: ir.Node) -> Any:
    """What a QuantizeLinear gives, as floats."""
    (scale, zero), dtype = _parameters(g, quantizer), g.get_type(quantizer.outputs[0])
    require(dtype in _CODES, "its codes are no integers of 8 or 16 bits")
    steps = op.Round(op.Div(quantizer.inputs[0], scale))
    return op.Clip(steps if zero is None else steps + zero, float(dtype.min), float(dtype.max))


class LowerQuantizer(Lowering):
    """QuantizeLinear(x) = Cast(Clip(Round(x / scale) + zero point))"""

    roots = ("QuantizeLinear",)
    min_opset, quantized, assumes = 11, True, "no_nan"
    examples = _EXAMPLES

    def check(self, g: Graph, node: ir.Node) -> None:
        _check(g, node, node.inputs[0])

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        return [op.Cast(_codes(g, node), to=g.get_type(node.outputs[0]))]


class LowerDequantizer(Lowering):
    """DequantizeLinear(q) = (Cast(q) - zero point) * scale"""

    roots = ("DequantizeLinear",)
    min_opset, quantized = 10, True
    examples: Any = _EXAMPLES

    def check(self, g: Graph, node: ir.Node) -> None:
        _check(g, node, node.outputs[0])
        require(g.get_type(node.inputs[0]).is_integer(), "its codes are no integers")
        zero = operands(node, 3)[2]
        is_short = g.get_type(node.inputs[0]).bitwidth < 32
        require(is_short or zero is None or g.get_uniform(zero) == 0, "the difference may wrap")

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        (scale, zero), codes = _parameters(g, node), self.codes(g, node)
        return [op.Mul(codes if zero is None else codes - zero, scale)]

    def codes(self, g: Graph, node: ir.Node) -> Any:
        return op.Cast(node.inputs[0], to=FLOAT)


class LowerQuantizedPair(LowerDequantizer):
    """The same after a QuantizeLinear, with the codes kept as floats"""

    min_opset, assumes, benefit = 11, "no_nan", 2

    def check(self, g: Graph, node: ir.Node) -> None:
        super().check(g, node)
        quantizer = g.node_before(node.inputs[0], "QuantizeLinear")
        require(quantizer is not None, "its codes come from elsewhere")
        assert quantizer is not None
        _check(g, quantizer, quantizer.inputs[0])
        scale = analysis.range_of(g, quantizer.inputs[1])
        require(scale.low > 0 and is_finite(g, quantizer.inputs[1]), "its scale may give a NaN")

    def codes(self, g: Graph, node: ir.Node) -> Any:
        return _codes(g, node.inputs[0].producer())  # type: ignore[union-attr, arg-type]
