"""Writing what was inferred onto the values, where files and other tools read it."""

import functools

import onnx
import onnx_ir as ir

from onnxhone._graph.control_flow import guessed_bodies
from onnxhone._graph.inference import Inference
from onnxhone._model.io.traversal import walk
from onnxhone._model.io.types import read_type
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.facts import UNKNOWN, Fact
from onnxhone.dims import Dim, Size


def annotate(inference: Inference, named_sizes: bool = True) -> None:
    """Annotate inner values. What a graph declares of its inputs and outputs stays."""
    guessed = set(guessed_bodies(inference.model))
    for node in walk(inference.model.graph):
        standard = inference.is_standard(node) or operator_name(node) in inference.operators
        for value in node.outputs:
            if not value.is_graph_output() and (standard or value.type is None):
                kind, shape = value.type, value.shape
                publish(value, inference.facts.get(value, UNKNOWN), named_sizes or not standard)
                if node.graph in guessed and shape is None:
                    value.shape = None
                if kind is not None:
                    _keep_denotations(value, kind.denotation, shape)


def _keep_denotations(value: ir.Value, denotation: str | None, shape: ir.Shape | None) -> None:
    if denotation and type(value.type) is ir.TensorType:
        value.type.denotation = denotation
    if shape is not None and value.shape is not None and len(shape) == len(value.shape):
        denotations = [*map(shape.get_denotation, range(len(shape)))]
        if any(denotations):
            value.shape = ir.Shape(value.shape, denotations, frozen=True)


def strip(model: ir.Model) -> None:
    for node in walk(model.graph):
        for value in node.outputs:
            if not value.is_graph_output():
                value.type = value.shape = None


def publish(value: ir.Value, known: Fact, named_sizes: bool = True) -> None:
    if known.other:
        value.type, value.shape = read_type(onnx.TypeProto.FromString(known.other))
    elif known.dtype:
        value.type, value.shape = ir.TensorType(known.dtype), shape_of(known, named_sizes)
    else:
        value.type = value.shape = None


@functools.lru_cache(maxsize=4096)
def shape_of(known: Fact, named_sizes: bool = True) -> ir.Shape | None:
    if known.shape is None:
        return None
    dims = [_text(n) if named_sizes or isinstance(n, int) else None for n in known.shape]
    return ir.Shape(dims, frozen=True)


def _text(size: Size | None) -> int | str | None:
    """Runtimes take equal names for equal sizes, so only unambiguous text is written."""
    if not isinstance(size, Dim):
        return size
    if size.atom and size.atom.kind == "name":
        return str(size)
    plain = all(leaf.kind == "name" and leaf.isidentifier() for leaf in size.leaves)
    return str(size) if plain and "broadcast(" not in str(size) else None
