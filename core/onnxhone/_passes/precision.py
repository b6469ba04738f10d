"""Which values would not survive a narrower type, and why."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._graph.policy import is_weight
from onnxhone._graph.queries import Graph
from onnxhone._io import traversal
from onnxhone._io.tensors import Array
from onnxhone._io.to_proto import Writer
from onnxhone._io.validation import schema
from onnxhone._passes.estimates import Estimates, stated
from onnxhone.analysis import Range

_INSPECTED = 64 << 10  # Bytes up to which each element of a constant is looked at.
_LARGEST_ANGLE = 32
_SIGMAS = 6
_LAYERS = ops.CONVOLUTIONS | {"LSTM", "GRU", "RNN", "Attention"}
_KEEPS_WHOLE = ops.MOVING | ops.CLAMPING | {"Add", "Sub", "Sum", "Concat", "Where", "Cast", "Pad"}
# Kernels for these may square or exponentiate in the narrow type.
_LARGE_INSIDE = frozenset(
    {"GlobalLpPool", "LRN", "LpNormalization", "LpPool", "MeanVarianceNormalization", "Mish"}
    | {"Softplus", "ReduceLogSumExp"}
)
_RING = ops.MOVING | {"Add", "Sub", "Mul", "Neg", "CumSum", "Concat", "Where"}


class Precision:
    """`unfit` values keep their type and `delicate` nodes compute in float32, each for a reason."""

    def __init__(
        self, g: Graph, limits: Mapping[str, ir.DataType], measured: Mapping[ir.Value, Range]
    ) -> None:
        self._g, self._nodes = g, list(traversal.walk(g._editor.model.graph))
        real = limits.get("float")
        self._ranges = Estimates(g, limits, measured, stated(g, self._nodes, real))
        self.unfit: dict[ir.Value, str] = {}
        self.delicate: dict[ir.Node, str] = {}
        self._upstream = set[ir.Node]()
        for kind, limit in limits.items():
            if kind != "float":
                self._find_integers(limit)
        if real is not None and real.bitwidth < 32:
            self._narrow, self._has_short_range = real, real == ir.DataType.FLOAT16
            self._find_floats()

    def _values(self) -> Iterator[ir.Value]:
        graphs = traversal.graphs(self._g._editor.model.graph)
        return (v for graph in graphs for v in traversal.values(graph) if self._g.has_type(v))

    def _find_integers(self, narrow: ir.DataType) -> None:
        g, indices = self._g, self._indices() if narrow.bitwidth >= 32 else set()
        for value in self._values():
            dtype, found = g.get_type(value), self._ranges[value]
            if not dtype.is_integer() or dtype.is_signed() != narrow.is_signed():
                continue
            fits = narrow.min <= found.low and found.high <= narrow.max
            if dtype.bitwidth > narrow.bitwidth and not fits and value not in indices:
                self.unfit[value] = f"may not fit in {narrow.name.lower()}"

    def _indices(self) -> set[ir.Value]:
        """Sums and products that only become indices. Those fit, so they may wrap on the way."""
        found = set[ir.Value]()

        def is_index(user: ir.Node, position: int) -> bool:
            passes = user.op_type in _RING and found.issuperset(user.outputs)
            return (position == 1 and user.op_type in ops.PICKING - {"Slice"}) or passes

        for node in reversed(self._nodes):
            for value in node.outputs if node.op_type in _RING else ():
                uses = links.uses(value)
                if uses and not value.is_graph_output() and all(is_index(*use) for use in uses):
                    found.add(value)
        return found

    def _is_real(self, value: ir.Value | None) -> bool:
        g = self._g
        return g.has_type(value) and g.get_type(value) in (ir.DataType.FLOAT, ir.DataType.DOUBLE)

    def _find_floats(self) -> None:
        for value in filter(self._is_real, self._values()):
            if reason := self._out_of_range(self._ranges[value], self._g.is_constant(value)):
                self.unfit[value] = reason
        self._find_whole_numbers()
        for node in self._nodes:
            reasons = (
                self.unfit.get(v) for v in (*node.outputs, *node.inputs) if v and self._is_real(v)
            )
            if reason := next(filter(None, reasons), None) or self._inner_fault(node):
                self.delicate.setdefault(node, reason)
            if reason := self._needs_exact_input(node):
                self._widen_upstream(node, reason)
        for node in self._nodes:  # Rearranging between two wide nodes is not worth two Casts.
            before = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
            users = [user for value in node.outputs for user, _ in links.uses(value)]
            between = before in self.delicate and users and all(u in self.delicate for u in users)
            if node.op_type in ops.MOVING and before is not None and between:
                self.delicate.setdefault(node, self.delicate[before])

    def _out_of_range(self, found: Range, constant: bool) -> str | None:
        name, tiny = self._narrow.name.lower(), float(self._narrow.tiny)
        if found.peak > float(self._narrow.max) and (self._has_short_range or found.known):
            return f"may overflow {name}"
        nears_zero = not constant and (0 < found.low < tiny or -tiny < found.high < 0)
        return f"may vanish in {name}" if 0 < found.peak < tiny or nears_zero else None

    def _find_whole_numbers(self) -> None:
        """Counts and indices as floats: a 16-bit type skips whole numbers early."""
        g, counted, large = self._g, set[ir.Value | None](), set[ir.Value | None]()
        most = 2 / float(self._narrow.eps)
        for node in self._nodes:
            given = [value for value in node.inputs if value and not g.is_constant(value)]
            counts = bool(given) and all(v in counted or not self._is_real(v) for v in given)
            counts = (
                counts and node.op_type in _KEEPS_WHOLE | {"Mul", "CumSum", "Range"} - ops.PICKING
            )
            for value in filter(self._is_real, node.outputs):
                counted.update([value] if counts else [])
                carries = node.op_type in _KEEPS_WHOLE and not large.isdisjoint(given)
                if carries or (counts and self._ranges[value].peak > most):
                    large.add(value)
                    self.unfit.setdefault(
                        value, f"holds a mask, or whole numbers beyond {most:.0f}"
                    )

    def _inner_fault(self, node: ir.Node) -> str | None:
        name = self._narrow.name.lower()
        if node.op_type in _LARGE_INSIDE and self._has_short_range:
            return f"may overflow {name} inside"
        if not _body_takes(node, self._g.main_opset, self._narrow):
            return f"its function body does not take {name}"
        if node.op_type in ("Mul", "Div", "BatchNormalization") and any(self._tiny_factors(node)):
            return f"has a factor that vanishes in {name}"
        return None

    def _tiny_factors(self, node: ir.Node) -> Iterator[bool]:
        g, is_norm = self._g, node.op_type == "BatchNormalization"
        for value in node.inputs[4:] if is_norm else node.inputs:
            if g.is_constant(value) and self._is_real(value) and _bytes(g, value) <= _INSPECTED:
                sizes = np.abs(g.get_computed_constant(value))  # type: ignore[arg-type]
                sizes = sizes + (g.get_attribute(node, "epsilon") if is_norm else 0)
                yield bool(((sizes > 0) & (sizes < float(self._narrow.tiny))).any())

    def _needs_exact_input(self, node: ir.Node) -> str | None:
        """Why all the arithmetic that leads to a node must stay wide, if it must."""
        g, name, x = self._g, node.op_type, next(iter(node.inputs), None)
        if node.domain or not self._is_real(x):
            return None
        to_integer = name == "Cast" and not g.get_type(node.outputs[0]).is_floating_point()
        if (
            to_integer and g.get_type(node.outputs[0]) != ir.DataType.BOOL
        ) or name in ops.ROUNDING | {"Range", "Mod"}:
            return "becomes a whole number"
        if name in ("Sin", "Cos", "Tan") and x not in self._ranges.assumed:
            return "is a large angle" if self._ranges[x].peak > _LARGEST_ANGLE else None
        casts = (g.node_before(value, "Cast") for value in node.inputs if name == "Mul")
        if any(
            cast and g.node_before(cast.inputs[0], "MatMulInteger", "ConvInteger") for cast in casts
        ):
            return "scales the sums of a quantized layer"
        if name == "Log" and self._ranges[x].low <= 0 and self._has_short_range:
            return "may vanish before a Log"
        return "is scaled down from large numbers" if self._scales_down(node) else None

    def _scales_down(self, node: ir.Node) -> bool:
        """Whether a node's constants say that its input is larger than the narrow type."""
        g, name, largest = self._g, node.op_type, float(self._narrow.max)
        constants = [v for v in node.inputs if g.is_constant(v) and self._is_real(v)]
        if name == "BatchNormalization" and len(constants) == 4:
            mean, variance = (self._ranges[value].peak for value in constants[2:])
            return bool(mean + _SIGMAS * variance**0.5 > largest)
        if name == "Div":
            return g.is_constant(node.inputs[1]) and self._ranges[node.inputs[1]].peak > largest
        is_factor = name == "Mul" or name in ops.PRODUCTS
        return is_factor and any(0 < self._ranges[v].peak < 1 / largest for v in constants[:1])

    def _widen_upstream(self, start: ir.Node, reason: str) -> None:
        """As far back as a layer with weights. One that gives large numbers stays wide itself."""
        g, pending = self._g, [start]
        while pending:
            node = pending.pop()
            constants = (g._knowledge.constants[v] for v in node.inputs if v and g.is_constant(v))
            is_layer = node is not start and (
                node.op_type in _LAYERS or any(map(is_weight, constants))
            )
            if node in self._upstream or (is_layer and "large numbers" not in reason):
                continue
            self._upstream.add(node)
            self.delicate.setdefault(node, reason)
            if node is start or not (is_layer or node.op_type in ops.NORMALIZATIONS | {"Softmax"}):
                pending += filter(
                    None, (v.producer() for v in node.inputs if v and self._is_real(v))
                )


def _bytes(g: Graph, value: ir.Value | None) -> int:
    return g._knowledge.constants[value].nbytes  # type: ignore[index]


def _body_takes(node: ir.Node, opset: int, dtype: ir.DataType) -> bool:
    """ONNX checks some operators through a body, which may hold float32 constants."""
    defined = schema(node.op_type, "", opset) if not node.domain else None
    if defined is None or defined.has_type_and_shape_inference_function or not node.inputs:
        return True
    names = [f"i{i}" * bool(value) for i, value in enumerate(node.inputs)]
    proto = onnx.helper.make_node(node.op_type, names, [f"o{i}" for i in range(len(node.outputs))])
    for attribute in node.attributes.values():
        Writer().attribute(attribute, proto.attribute.add())
    return _infers(proto.SerializeToString(), opset, dtype)


@functools.cache
def _infers(node: bytes, opset: int, dtype: int) -> bool:
    proto = onnx.NodeProto.FromString(node)
    inputs = [onnx.helper.make_tensor_value_info(name, dtype, None) for name in proto.input if name]
    graph = onnx.helper.make_graph([proto], "g", inputs, [])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def clamped(array: Array, narrow: ir.DataType) -> Array:
    """`array` in the narrow float type, with what would overflow at the type's limit instead."""
    with np.errstate(over="ignore"):
        result = array.astype(narrow.numpy())
    over = np.isinf(result) & np.isfinite(array)
    if over.any():
        limit = np.array(narrow.max, narrow.numpy())
        # One step above the lowest number is how a mask tells a fused kernel that it is finite.
        raised = array == np.nextafter(np.finfo(array.dtype).min, array.dtype.type(0))
        result = np.where(over, np.where(array > 0, limit, -limit), result)
        result = np.where(raised, np.nextafter(-limit, limit), result)
    return np.asarray(result, narrow.numpy())
