"""Stating a node in another opset, by renaming and by moving operands.

It makes no new node. What would need one is refused, and so is left to the lowerings.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links, operands
from onnxhone._graph.queries import Graph
from onnxhone._model.io.validation import attribute_type, misuse, schema
from onnxhone._model.operators import folding, signatures
from onnxhone._model.operators.call import Table
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._rewrite.patterns.protocol import require

# How an operator changed between opsets, beyond what a comparison of its schemas shows.
change = Table[Callable[["Conversion"], None]]()


def is_redefined(g: Graph, node: ir.Node, target: int) -> bool:
    old, new = (schema(node.op_type, "", opset) for opset in (g.main_opset, target))
    return (
        not node.domain and old is not None and not (new and new.since_version == old.since_version)
    )


class Conversion:
    """A node in the target opset. An input may be an array. Raises `NoMatch` with the obstacle."""

    def __init__(self, g: Graph, node: ir.Node, target: int) -> None:
        self.g, self.node, self.source, self.target = g, node, g.main_opset, target
        self.op_type, self.outputs = node.op_type, len(node.outputs)
        self.inputs: list[Any] = list(node.inputs)
        self.attributes: dict[str, Any] = dict(node.attributes)
        self.loses_allowzero = False
        if node.op_type in change:
            change[node.op_type](self)
        defined = schema(self.op_type, "", target)
        require(defined, f"opset {target} lacks the operator")
        assert defined is not None
        require(not defined.deprecated, f"it is deprecated in opset {target}")
        self._move_operands()
        self.stated = self._stated(defined)
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()
        while self.outputs > defined.max_output and not g.is_used(node.outputs[self.outputs - 1]):
            self.outputs -= 1
        self._check()

    def rises_past(self, opset: int) -> bool:
        return self.source < opset <= self.target

    def falls_below(self, opset: int) -> bool:
        return self.target < opset <= self.source

    def crosses(self, opset: int) -> bool:
        return self.rises_past(opset) or self.falls_below(opset)

    def get(self, name: str) -> Any:
        """An attribute's value, or its default at the source opset."""
        default = signatures.defaults(self.node.op_type, "", self.source).get(name)
        value = self.attributes.get(name, default)
        return operands.python_value(value) if isinstance(value, ir.Attr) else value

    def input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def set_input(self, position: int, value: Any) -> None:
        self.inputs += [None] * (position + 1 - len(self.inputs))
        self.inputs[position] = value

    def constant(self, position: int, what: str) -> Any:
        if (array := self.g.get_computed_constant(value := self.inputs[position])) is not None:
            return array.tolist()
        known = self.g._facts.get(value, UNKNOWN)
        require(folding.is_evident(known), f"its {what} is not constant")
        return folding.spelled_out(known).numpy().tolist()

    def shape(self, position: int = 0) -> Any:
        return self.g.get_shape(self.inputs[position])

    def dtype(self, position: int = 0) -> ir.DataType:
        given = self.inputs[position]
        is_array = isinstance(given, np.ndarray)
        return ir.DataType.from_numpy(given.dtype) if is_array else self.g.get_type(given)

    def lacks(self, condition: object, what: str) -> None:
        require(not condition, f"opset {self.target} has no {what}")

    def _move_operands(self) -> None:
        for moved in signatures.MOVED.get(self.op_type, ()):
            name = moved.attribute
            if self.rises_past(moved.since) and name in self.attributes:
                like = self.dtype() if moved.dtype is None else None
                array = signatures.as_input(self.op_type, moved, self.get(name), like)
                self.set_input(moved.position, array)
                del self.attributes[name]
            elif self.falls_below(moved.since) and self.input(moved.position) is not None:
                if (value := self.constant(moved.position, name)) != []:
                    self.attributes[name] = np.ravel(value).tolist() if name == "axes" else value
                self.inputs[moved.position] = None

    def _stated(self, defined: onnx.defs.OpSchema) -> list[ir.Attr]:
        """An attribute that the target lacks can go if it asks for what was done without it."""
        earlier = signatures.defaults(self.op_type, "", self.target)
        for name in sorted(self.attributes.keys() - defined.attributes.keys()):
            value = self.get(name)
            is_idle = value == earlier.get(name) or (name == "dilations" and set(value) == {1})
            self.lacks(not is_idle, f"attribute {name} (here {value})")
        return [
            held
            if isinstance(held, ir.Attr)
            else ir.Attr(name, attribute_type(defined, name), held)
            for name, held in self.attributes.items()
            if name in defined.attributes
        ]

    def _check(self) -> None:
        g, op_type, target = self.g, self.op_type, self.target
        node = links.unattached_node("", op_type, self.inputs, self.stated, self.outputs)
        given = [
            self.dtype(i) if isinstance(x, np.ndarray) or g.has_type(x) else None
            for i, x in enumerate(self.inputs)
        ]
        fault = misuse(node, target) or signatures.type_fault(op_type, "", target, given)
        require(not fault, f"it {fault}")
        for value, variable in zip(self.node.outputs, signatures.type_variables(node, target)[1]):
            if variable and g.has_type(value):
                allowed = signatures.allowed_types(op_type, "", target, variable)
                dtype = g.get_type(value)
                require(dtype in allowed, f"it cannot give {dtype.name} in opset {target}")


@change(*ops.SOFTMAXES)
def _softmax(c: Conversion) -> None:
    if c.crosses(13):
        c.attributes["axis"] = axis = c.get("axis")
        is_last = axis == -1 or all(size == 1 for size in c.shape()[axis:][1:])
        require(is_last, "before opset 13 it works on all the axes from `axis` on")


@change("Attention")
def _attention(c: Conversion) -> None:
    if c.crosses(24) and c.target >= 23 and c.input(3) is not None:
        past = 0 if c.input(4) is None else c.shape(4)[2]
        is_whole = c.shape(3)[-1:] == (c.shape(1)[-2] + past,)
        require(is_whole, "a short mask is broadcast in opset 23, and padded from then on")


@change("BatchNormalization")
def _batch_norm(c: Conversion) -> None:
    trains = any(value.name for value in c.node.outputs[1:])
    require(not (trains and c.crosses(14)), "its training outputs changed in opset 14")
    if c.rises_past(9):
        c.lacks(not c.get("spatial"), "spatial=0")
        c.attributes.pop("spatial", None)


@change("Upsample", "Resize")
def _resize(c: Conversion) -> None:
    empty = np.zeros(0, np.float32)
    if c.op_type == "Upsample" and c.target >= 10:
        c.op_type = "Resize"
        if c.source < 9:
            c.set_input(1, np.array(c.get("scales"), np.float32))
            del c.attributes["scales"]
    if c.rises_past(11):
        c.attributes["coordinate_transformation_mode"] = "asymmetric"
        if c.get("mode") == "nearest":
            # ONNX Runtime rounded down when enlarging and up when shrinking.
            scales = [1] if c.node.op_type == "Upsample" else c.constant(1, "scale")
            does_both = min(scales) < 1 < max(scales)
            require(not does_both, "it enlarges and shrinks, which opset 10 rounded differently")
            c.attributes["nearest_mode"] = "ceil" if min(scales) < 1 else "floor"
        c.set_input(2, c.inputs[1])
        c.set_input(1, empty if c.target < 13 else None)
    mode = c.get("coordinate_transformation_mode")
    c.lacks(c.rises_past(13) and mode == "tf_half_pixel_for_nn", mode)
    c.lacks(c.falls_below(19) and mode == "half_pixel_symmetric", mode)
    if c.rises_past(13) and c.input(3) is not None:
        c.inputs[2] = None
    if c.falls_below(13):  # Both were required, and empty where they were not used.
        for position in (1, 2):
            c.set_input(position, c.input(position) or empty)


@change("Scatter", "ScatterElements", "ScatterND")
def _scatter(c: Conversion) -> None:
    if c.op_type == "Scatter" and c.target >= 11:
        c.op_type = "ScatterElements"
    since = {"min": 18, "max": 18, "mean": 29}.get(c.get("reduction"), 0)
    c.lacks(c.falls_below(since), f"reduction {c.get('reduction')}")


@change("Gemm")
def _gemm(c: Conversion) -> None:
    require(not c.falls_below(29) or len(c.shape()) == 2, "it took only matrices before opset 29")


@change("Mod")
def _modulo(c: Conversion) -> None:
    if c.falls_below(28) and not c.get("fmod"):
        require(
            not c.dtype().is_floating_point(), "it took floats only with fmod=1 before opset 28"
        )


@change("Identity")
def _identity(c: Conversion) -> None:
    if c.falls_below(16) and (other := c.g._facts.get(c.inputs[0], UNKNOWN).other):
        is_sequence = onnx.TypeProto.FromString(other).HasField("sequence_type")
        c.lacks(c.falls_below(14) or not is_sequence, "Identity for this kind of value")


@change("MeanVarianceNormalization")
def _mean_variance_norm(c: Conversion) -> None:
    # The function that defines it in earlier opsets does not fill in this default.
    c.attributes["axes"] = c.get("axes")


@change("Scan")
def _scan(c: Conversion) -> None:
    require(not c.rises_past(9), "Scan had a batch axis in opset 8")


@change("RoiAlign")
def _roi_align(c: Conversion) -> None:
    name = "coordinate_transformation_mode"
    if c.rises_past(16):
        c.attributes[name] = "output_half_pixel"
    elif c.falls_below(16):
        c.lacks(c.get(name) != "output_half_pixel", "half_pixel")
        del c.attributes[name]


@change("GridSample")
def _grid_sample(c: Conversion) -> None:
    if c.rises_past(20):
        c.attributes["mode"] = c.get("mode").removeprefix("bi")
    elif c.falls_below(20):
        require(len(c.shape()) == 4, "it sampled only images before opset 20")
        c.attributes["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(
            c.get("mode"), "nearest"
        )


@change("DFT")
def _dft(c: Conversion) -> None:
    if c.rises_past(20):
        c.attributes["axis"] = c.get("axis")
    elif c.falls_below(20) and c.input(2) is None:
        c.attributes["axis"] = len(c.shape()) - 2


@change("GroupNormalization")
def _group_norm(c: Conversion) -> None:
    """Scale and bias were per group before opset 21, and are per channel from then on."""
    c.lacks(c.falls_below(21), "weights for each channel")
    for position in (1, 2) if c.rises_past(21) else ():
        channels, weight = c.shape()[1], c.constant(position, "weight")
        require(isinstance(channels, int), "its number of channels is not known")
        each = np.array(weight, c.dtype(position).numpy())
        c.inputs[position] = each.repeat(channels // c.get("num_groups"))


@change("Split")
def _split(c: Conversion) -> None:
    if c.rises_past(18) and c.input(1) is None and "split" not in c.attributes:
        c.attributes["num_outputs"] = c.outputs
    elif c.falls_below(18) and c.attributes.pop("num_outputs", None) is not None:
        c.lacks(c.shape()[c.get("axis")] % c.outputs != 0, "Split into a number of unequal parts")


@change("Pad")
def _pad(c: Conversion) -> None:
    c.lacks(c.falls_below(19) and c.get("mode") == "wrap", "mode wrap")


@change(*ops.REDUCTIONS)
def _reduce(c: Conversion) -> None:
    if c.falls_below(13 if c.op_type == "ReduceSum" else 18) and c.get("noop_with_empty_axes"):
        if c.input(1) is not None and c.constant(1, "axes"):
            del c.attributes["noop_with_empty_axes"]
        elif c.op_type in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"):
            c.op_type, c.inputs, c.attributes = "Identity", c.inputs[:1], {}


@change("Reshape")
def _reshape(c: Conversion) -> None:
    if not c.falls_below(14) or not c.get("allowzero"):
        return
    del c.attributes["allowzero"]
    data, target = (c.g._facts.get(value, UNKNOWN) for value in c.inputs)
    # Without allowzero a 0 copies the input's size, which does no harm where that is the same size.
    c.loses_allowzero = target.values is None or not all(
        n is not None and (n == -1 or c.g.at_least(n, 1) or (n,) == (data.shape or ())[axis:][:1])
        for axis, n in enumerate(target.values)
    )
    c.lacks(c.loses_allowzero and 0 in (target.values or ()), "Reshape to a size of 0")


@change("Cast", "CastLike")
def _cast(c: Conversion) -> None:
    if c.op_type == "CastLike" and c.falls_below(15):
        c.op_type, c.attributes["to"], c.inputs = "Cast", int(c.dtype(1)), c.inputs[:1]
    # These concern only the 8-bit floats, which the check of types refuses where they are missing.
    for name, since in (("saturate", 19), ("round_mode", 24)):
        if c.falls_below(since):
            c.attributes.pop(name, None)


@change("QuantizeLinear", "DequantizeLinear")
def _quantize(c: Conversion) -> None:
    if c.falls_below(19):
        c.attributes.pop("saturate", None)
    if c.falls_below(13):
        c.lacks(any(size != 1 for size in c.shape(1)), "scale for each channel")
        c.attributes.pop("axis", None)
    quantizes = c.op_type == "QuantizeLinear"
    if c.falls_below(21 if quantizes else 23) and (dtype := c.get("output_dtype")):
        if quantizes and c.input(2) is None:
            require(all(isinstance(n, int) for n in c.shape(1)), "its scale has no fixed shape")
            c.set_input(2, np.zeros(c.shape(1), ir.DataType(dtype).numpy()))
        if dtype == c.dtype(2 if quantizes else 1):
            del c.attributes["output_dtype"]


@change("Dropout")
def _dropout(c: Conversion) -> None:
    if c.rises_past(10):
        is_read = any(map(c.g.is_used, c.node.outputs[1:]))
        require(not is_read, "its mask had the data's type before opset 10")
        c.outputs = 1
    if c.falls_below(12):
        c.lacks(c.input(2) is not None and c.constant(2, "training_mode"), "training mode")
        c.inputs, c.attributes = c.inputs[:1], {}


@change(*ops.POOLS)
def _pool(c: Conversion) -> None:
    """From opset 22 on, `ceil_mode` adds no window that starts in the padding."""
    g, node = c.g, c.node
    if not c.falls_below(22) or not c.get("ceil_mode") or c.get("auto_pad") != "NOTSET":
        return
    kernel, pads, strides = (g.get_attribute(node, n) for n in ("kernel_shape", "pads", "strides"))
    for axis, size in enumerate(c.shape()[2:] if g.has_shape(node.inputs[0]) else ()):
        reach = g.get_attribute(node, "dilations")[axis] * (kernel[axis] - 1) + 1
        if isinstance(size, int):
            start = size + pads[axis]
            last = -(-(start + pads[len(kernel) + axis] - reach) // strides[axis]) * strides[axis]
            require(last < start, "before opset 22 it has one more window, in the padding")


@change("Constant")
def _constant(c: Conversion) -> None:
    if c.falls_below(12) and (tensor := folding.constant_of(c.node)) is not None:
        c.attributes = {"value": ir.AttrTensor("value", tensor)}


@change("HammingWindow")
def _hamming(c: Conversion) -> None:
    """Opset 29 made its coefficients attributes, with other defaults."""
    earlier = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}
    if c.rises_past(29):
        c.attributes |= earlier
    elif c.falls_below(29):
        c.lacks(any(c.get(name) != held for name, held in earlier.items()), "other coefficients")
        c.attributes = {name: held for name, held in c.attributes.items() if name not in earlier}
