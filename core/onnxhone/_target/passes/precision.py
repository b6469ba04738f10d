"""Which values would not survive a narrower type, and why."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._graph.operands import python_value
from onnxhone._graph.policy import is_weight
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._model.io.tensors import Array
from onnxhone._model.io.to_proto import Writer
from onnxhone._model.io.validation import schema
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._target.passes.estimates import ORDINARY, Estimates, stated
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
_SELECTING = ops.MOVING | {"Concat", "Pad", "Where"}
_PLACING = ops.CLAMPING | {"Add", "Concat", "ConstantOfShape", "Pad", "Sub", "Where"}
_LARGEST_BOUND = 8  # Above this, rounding to a whole number is the type's ordinary error.
_STEEP = frozenset({"Acos", "Acosh", "Asin", "Atanh", "Log1p"})  # Near 1 or -1.
_POLES = frozenset({"Div", "Log", "Pow", "Reciprocal"})
_PASSING = ops.MOVING | ops.AFFINE | ops.CLAMPING | {"Abs", "Sqrt"}
_NEAREST = 12  # Values before a pole that are looked at.
_ANGLE, _SCALED_DOWN = "is a large angle", "is scaled down from large numbers"
_WIDE = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
_RING = ops.MOVING | {"Add", "Sub", "Mul", "Neg", "CumSum", "Concat", "Where"}


class Precision:
    """What one limit would harm, each for a reason.

    `unfit` values do not get the narrow type, and `delicate` nodes do not compute in it.
    """

    def __init__(
        self,
        g: Graph,
        limits: Mapping[str, ir.DataType],
        measured: Mapping[ir.Value, Range],
        narrow: ir.DataType,
    ) -> None:
        self._g, self._nodes, self._narrow = g, list(traversal.walk(g._editor.model.graph)), narrow
        real = narrow if narrow.is_floating_point() else None
        self._ranges = Estimates(g, limits, measured, stated(g, self._nodes, real))
        self.unfit: dict[ir.Value, str] = {}
        self.delicate: dict[ir.Node, str] = {}
        self._upstream = set[tuple[ir.Node, bool]]()
        self._has_short_range = narrow != ir.DataType.BFLOAT16
        # How many layers lie before each value. -1 says that it is made of constants and sizes.
        self._depth: dict[ir.Value | None, int] = {}
        self._raw = set[ir.Value | None](g._editor.model.graph.inputs)  # At most rearranged.
        if real is None:
            self._find_integers(narrow)
        else:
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
        """Whether it is a float that the limit is about."""
        dtype = self._g._facts.get(value, UNKNOWN).dtype
        return dtype in _WIDE and dtype is not None and dtype.bitwidth > self._narrow.bitwidth

    def _find_floats(self) -> None:
        for value in filter(self._is_real, self._values()):
            if reason := self._out_of_range(self._ranges[value], self._g.is_constant(value)):
                self.unfit[value] = reason
        self._find_whole_numbers()
        for node in self._nodes:
            depth = max(map(self._depth_of, traversal.all_reads(node)), default=-1)
            depth = -1 if node.op_type in ("Shape", "Size") else depth + self._is_layer(node)
            self._depth.update(dict.fromkeys(node.outputs, depth))
            if node.op_type in _SELECTING | {"Cast", "Split"} and node.inputs[0] in self._raw:
                self._raw.update(node.outputs)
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

    def _depth_of(self, value: ir.Value | None) -> int:
        if value is None or self._g.is_constant(value):
            return int(value is not None and is_weight(self._g._inference.constants[value])) - 1
        return self._depth.get(value, 0)

    def _is_layer(self, node: ir.Node) -> bool:
        constants = self._g._inference.constants
        has_weight = any(is_weight(constants[v]) for v in node.inputs if v in constants)
        return node.op_type in _LAYERS or (has_weight and node.op_type not in ops.ELEMENTWISE)

    def _out_of_range(self, found: Range, constant: bool) -> str | None:
        name, tiny = self._narrow.name.lower(), float(self._narrow.tiny)
        if found.peak > float(self._narrow.max) and (self._has_short_range or found.known):
            return f"may overflow {name}"
        nears_zero = not constant and (0 < found.low < tiny or -tiny < found.high < 0)
        return f"may vanish in {name}" if 0 < found.peak < tiny or nears_zero else None

    def _find_whole_numbers(self) -> None:
        """Counts and indices as floats: a 16-bit type skips whole numbers early."""
        g, counted, large = self._g, set[ir.Value | None](), set[ir.Value | None]()
        most, marked = 2 / float(self._narrow.eps), set[ir.Value | None]()
        for node in self._nodes:
            given = [value for value in node.inputs if value and not g.is_constant(value)]
            is_real = any(map(self._is_real, node.outputs)) and not node.domain
            places = is_real and self._loses_mark(node)
            counts = bool(given) and all(v in counted or not self._is_real(v) for v in given)
            counting = _KEEPS_WHOLE | {"Mul", "CumSum", "Range", "ReduceSum"} - ops.PICKING
            counts = counts and node.op_type in counting
            for value in filter(self._is_real, node.outputs):
                counted.update([value] if counts else [])
                carries = node.op_type in _KEEPS_WHOLE and not large.isdisjoint(given)
                carries = carries and not self._is_relative(node)
                carries = carries or (counts and self._ranges[value].peak > most)
                if carries:
                    large.add(value)
                    self.unfit.setdefault(
                        value, f"holds a mask, or whole numbers beyond {most:.0f}"
                    )
                elif places or (node.op_type in _SELECTING and not marked.isdisjoint(given)):
                    marked.add(value)
                    self.unfit.setdefault(value, "holds a marker or a bound that would be rounded")

    def _is_relative(self, node: ir.Node) -> bool:
        """`x - ReduceMax(x)`, as before a Softmax: what is large there has no weight."""
        top = self._g.node_before(node.inputs[1], "ReduceMax") if node.op_type == "Sub" else None
        return top is not None and top.inputs[0] is node.inputs[0]

    def _loses_mark(self, node: ir.Node) -> bool:
        """Whether a node states a whole number that rounds to another, or one like 0.9999 to 1."""
        if node.op_type not in _PLACING | {"Div", "Mul", "Pow"}:
            return False
        exact, rounded = self._stated(node)
        if node.op_type == "Pow":  # The error of a base grows with the exponent.
            return self._g.is_constant(node.inputs[0]) and bool((exact != rounded).any())
        if node.op_type not in _PLACING:
            return len({*exact}) == 1 and bool(abs(rounded[0]) == 1 != abs(exact[0]))
        is_whole, becomes_whole = (np.round(numbers) == numbers for numbers in (exact, rounded))
        held = np.abs(exact) <= float(self._narrow.max)  # What is not is a matter of range.
        near = becomes_whole & (rounded != 0) & (np.abs(rounded) <= _LARGEST_BOUND)
        return bool(((exact != rounded) & held & (is_whole | near)).any())

    def _stated(self, node: ir.Node) -> tuple[Array, Array]:
        """The few floats that a node reads from constants and attributes, and those rounded."""
        g = self._g
        few = (
            v for v in node.inputs if g.is_constant(v) and self._is_real(v) and _bytes(g, v) <= 64
        )
        numbers: list[Any] = [g.get_computed_constant(value) for value in few]
        numbers += filter(
            None, (g.get_uniform(v) for v in node.inputs if self._is_real(v) and g.is_constant(v))
        )
        named = (node.attributes.get(name) for name in ("min", "max", "value"))
        numbers += [python_value(attribute) for attribute in named if attribute is not None]
        exact = np.concatenate([[], *map(np.ravel, numbers)]).astype(np.float64)
        with np.errstate(over="ignore"):
            return exact, exact.astype(self._narrow.numpy()).astype(np.float64)

    def _inner_fault(self, node: ir.Node) -> str | None:
        name = self._narrow.name.lower()
        if not any(map(self._is_real, (*node.inputs, *node.outputs))):
            return None
        if node.op_type in _LARGE_INSIDE and self._narrow == ir.DataType.FLOAT16:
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
        if self._depth[node.outputs[0]] < 0 and name not in _KEEPS_WHOLE - {"Add", "Sub"}:
            return "is a table that the graph computes"
        if name in ("Sin", "Cos", "Tan"):
            # Deep in a network an angle is an activation. Near the inputs it is a time or a place.
            is_activation = x in self._ranges.assumed and self._depth_of(x) > 1
            return None if is_activation or self._ranges[x].peak <= _LARGEST_ANGLE else _ANGLE
        if name in ops.COMPARISONS:
            exact, rounded = self._stated(node)
            is_coarse = (exact != rounded).any() or (np.abs(exact) > ORDINARY).any()
            return "is compared with a marker or a bound" if is_coarse or name == "Equal" else None
        if self._removes_offset(node):
            return "loses its digits where an offset is subtracted"
        if name in _STEEP or (name in _POLES and self._is_difference(node)):
            return "loses its digits where a function is steep"
        casts = (g.node_before(value, "Cast") for value in node.inputs if name == "Mul")
        if any(
            cast and g.node_before(cast.inputs[0], "MatMulInteger", "ConvInteger") for cast in casts
        ):
            return "scales the sums of a quantized layer"
        if name == "Log" and self._ranges[x].low <= 0 and self._has_short_range:
            return "may vanish before a Log"
        return _SCALED_DOWN if self._scales_down(node) else None

    def _removes_offset(self, node: ir.Node) -> bool:
        """Whether constants say that an input lies far from 0 for its spread, as a year does."""
        g, ranges = self._g, self._ranges
        constants = [value for value in node.inputs if g.is_constant(value)]
        if not constants or not self._raw.issuperset({*node.inputs} - {*constants}):
            return False
        if node.op_type == "BatchNormalization" and len(constants) == 4:
            variance = ranges[constants[3]].low + g.get_attribute(node, "epsilon")
            far = ranges[constants[2]].peak / max(variance, 1e-30) ** 0.5
        elif node.op_type in ("Add", "Sub") and ranges[constants[0]].peak <= float(
            self._narrow.max
        ):
            users = (user for user, _ in links.uses(node.outputs[0]))
            far = ranges[constants[0]].peak * max(map(self._gain, users), default=1)
        else:
            return False
        return bool(4 * far * float(self._narrow.eps) ** 0.5 > 1)

    def _gain(self, node: ir.Node) -> float:
        """The most that a node multiplies by, as far as a constant says."""
        factors = [value for value in node.inputs if self._g.is_constant(value)]
        if node.op_type == "Div" and factors == [node.inputs[1]]:
            return 1 / max(self._ranges[factors[0]].low, float(self._narrow.tiny))
        return self._ranges[factors[0]].peak if node.op_type == "Mul" and factors else 1

    def _is_difference(self, node: ir.Node) -> bool:
        """Whether what a node divides by, or takes the Log of, may be what cancelling has left."""
        g, values = self._g, [node.inputs[node.op_type == "Div"]]
        if node.op_type == "Pow" and self._ranges[node.inputs[1]].low >= 0:
            return False
        for value in itertools.islice(values, _NEAREST):
            if (before := g.node_before(value, *_PASSING)) is None:
                continue
            if before.op_type in ("Add", "Sub"):
                a, b = (self._ranges[operand] for operand in before.inputs)
                b = b.negated() if before.op_type == "Sub" else b
                if not (min(a.low, b.low) >= 0 or max(a.high, b.high) <= 0):
                    return True
            values += filter(self._is_real, before.inputs)
        return False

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
        """As far back as a layer with weights. One that gives large numbers or angles is too."""
        pending, takes_layer = [start], reason in (_ANGLE, _SCALED_DOWN)
        while pending:
            node = pending.pop()
            is_layer = node is not start and self._is_layer(node)
            is_first = self._depth[node.outputs[0]] <= 1 or reason == _SCALED_DOWN
            if (node, takes_layer) in self._upstream or (
                is_layer and not (takes_layer and is_first)
            ):
                continue
            self._upstream.add((node, takes_layer))
            self.delicate.setdefault(node, reason)
            if is_layer and reason == _ANGLE:  # What it reads is an input, or made of one.
                is_layer = False
            if node is start or not (is_layer or node.op_type in ops.NORMALIZATIONS | {"Softmax"}):
                pending += filter(
                    None, (v.producer() for v in node.inputs if v and self._is_real(v))
                )


def _bytes(g: Graph, value: ir.Value | None) -> int:
    return g._inference.constants[value].nbytes  # type: ignore[index]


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
