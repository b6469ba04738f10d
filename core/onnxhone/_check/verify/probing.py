"""Copies of a model that show its rounding noise, and its inner tensors."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._check.running.distance import TOLERANCE
from onnxhone._graph import links
from onnxhone._graph.inference import Inference
from onnxhone._model.io import reading, tensors, traversal
from onnxhone._model.io.tensors import Array

FORCED = "__forced"
# What goes into and out of these is compared where the outputs are too noisy.
_LANDMARKS = ops.PRODUCTS | ops.DISCONTINUOUS | {"Attention", "GRU", "LSTM", "RNN"}
_QUANTIZERS = frozenset({"DynamicQuantizeLinear", "QuantizeLinear"})
_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)


def jitter(array: Array, precision: float, seed: int) -> Array:
    """Each number moved by about a rounding error. Whole numbers stay: they are seldom rounded."""
    steps = np.random.default_rng(seed).integers(-1, 2, array.shape, np.int8).astype(np.float32)
    with np.errstate(all="ignore"):
        moved = (array + array * (steps * precision)).astype(array.dtype)
    return np.where((array == np.round(array)) | ~np.isfinite(moved), array, moved)


def jittered(model: ir.Model, precision: float, seed: int) -> ir.Model:
    def compute(load: Callable[[], Array], seed: int) -> Array:
        return jitter(load(), precision, seed)

    copy = reading.copy(model)
    stored = (
        value for graph in traversal.graphs(copy.graph) for value in graph.initializers.values()
    )
    for place, value in enumerate(stored):
        # The few numbers of a small constant may be scales, on which shapes depend.
        if (tensor := value.const_value) and tensor.dtype in TOLERANCE and tensor.size > 8:
            function = functools.partial(compute, tensor.numpy, 8 * place + seed)
            value.const_value = tensors.Tensor(tensor.dtype, tensor.shape.numpy(), function)
    return copy


def has_steps(inference: Inference) -> bool:
    """Whether a model quantizes what it computes."""
    return any(may_quantize(inference, node) for node in inference.model.graph)


def may_quantize(inference: Inference, node: ir.Node) -> bool:
    """An operator of another domain that has weights in bytes may round its input to bytes too."""
    if not node.inputs or not node.inputs[0] or node.inputs[0] in inference.constants:
        return False
    weights = (inference.constants.get(value) for value in node.inputs if value)
    return node.op_type in _QUANTIZERS or bool(
        node.domain and any(w and w.dtype in _BYTES for w in weights)
    )


def landmarks(inference: Inference) -> list[str]:
    def marks(node: ir.Node) -> bool:
        gives_integers = any(inference.facts[v].dtype not in TOLERANCE for v in node.outputs)
        rounds = gives_integers or may_quantize(inference, node)
        return node.op_type in _LANDMARKS or (rounds and node.op_type not in ("Shape", "Size"))

    nodes = filter(marks, inference.model.graph)
    near = (value for node in nodes for value in (*node.inputs, *node.outputs))
    inner = (v for v in near if v and v.name and v.producer() and not v.is_graph_output())
    return list(dict.fromkeys(value.name or "" for value in inner))


def opened(model: ir.Model, probes: Iterable[tuple[str, ir.DataType]], forced: bool) -> ir.Model:
    """A copy that also returns these tensors. If `forced`, their users read new inputs instead."""
    copy = reading.copy(model)
    by_name = {value.name: value for value in traversal.values(copy.graph)}
    for name, dtype in probes:
        value = by_name[name]
        value.type, value.shape = ir.TensorType(dtype), None
        copy.graph.outputs.append(value)
        if forced:
            given = ir.Value(name=name + FORCED, type=ir.TensorType(dtype))
            copy.graph.inputs.append(given)
            for user, index in list(links.uses(value)):
                links.set_input(user, index, given)
    return copy
