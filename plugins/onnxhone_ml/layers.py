"""Nodes that begin with `x @ weights + bias`: linear models, linear SVMs, and products."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, NoMatch, prefer, require
from onnxhone.analysis import is_rounded
from onnxhone_ml.domain import Array, named
from onnxhone_ml.steps import width_of
from onnxhone_ml.vectors import linear_attributes, read_machine

MACHINES = named("SVMClassifier", "SVMRegressor")
CLASSIFIER, REGRESSOR = named("LinearClassifier", "LinearRegressor")
MODELS = (CLASSIFIER, REGRESSOR, *MACHINES)
PRODUCTS = ("Gemm", "MatMul")
_MOST_WEIGHTS = 1 << 24


@dataclass(frozen=True)
class Layer:
    node: ir.Node
    x: ir.Value
    weights: Array
    bias: Array


def read_layer(g: Graph, node: ir.Node | None) -> Layer | None:
    """Only of a float32 matrix, and with finite weights."""
    if node is None or not node.inputs or not g.node_before(node.outputs[0], *MODELS, *PRODUCTS):
        return None
    x = node.inputs[0]
    if x is None or not (width := width_of(g, x)) or g.get_type(x) != ir.DataType.FLOAT:
        return None
    try:
        weights, bias = _of_model(g, node, width) if node.domain else _of_product(g, node)
    except NoMatch:
        return None
    fits = weights.shape == (width, len(bias)) and len(bias)
    is_finite = np.isfinite(weights).all() and np.isfinite(bias).all()
    return Layer(node, x, weights, bias) if fits and is_finite else None


def require_tolerance(g: Graph, layer: Layer) -> None:
    """Ends the match if a reader would make a step of the last bit of the layer's scores."""
    # Converters count a machine's votes again from its scores. That step is the label's own.
    is_exact = layer.node.op_type != "SVMClassifier" and is_rounded(g, layer.node.outputs[-1])
    require(not is_exact, "the last bit of the result matters", rounding=True)


def _of_model(g: Graph, node: ir.Node, width: int) -> tuple[Array, Array]:
    given = g.get_attributes(node)
    if node.op_type.startswith("SVM"):
        machine = read_machine(given)
        require(machine.kernel == "LINEAR")
        return machine.vectors.T @ machine.weights, machine.bias
    weights = np.array(given.get("coefficients", ()))
    require(weights.size and not weights.size % width)
    weights = weights.reshape(-1, width).T
    if node.op_type == "LinearRegressor":
        require(given.get("targets", 1) == weights.shape[1])
        return weights, np.array(given.get("intercepts") or np.zeros(weights.shape[1]))
    return weights, np.array(given.get("intercepts", ()))


def _of_product(g: Graph, node: ir.Node) -> tuple[Array, Array]:
    _, w, c = (*node.inputs, None)[:3]
    require(g.is_constant(w) and g.get_rank(w) in (1, 2) and not g.get_attribute(node, "transA"))
    require(not c or g.is_constant(c))
    prefer(g.at_least(_MOST_WEIGHTS, math.prod(g.get_shape(w))))
    weights = np.array(g.get_computed_constant(w), np.float64) * g.get_attribute(node, "alpha", 1)
    weights = weights.T if g.get_attribute(node, "transB") else weights
    weights = weights if weights.ndim == 2 else weights[:, None]
    bias = np.zeros(()) if c is None else np.array(g.get_computed_constant(c), np.float64)
    require(bias.shape[-1:] in ((), (bias.size,)) and bias.size in (1, weights.shape[1]))
    return weights, np.resize(bias, weights.shape[1]) * g.get_attribute(node, "beta", 1)


def restate(g: Builder, node: ir.Node, x: Any, weights: Array, bias: Array) -> None:
    """Stage that a layer reads `x` with these numbers, and goes on as it did."""
    with np.errstate(over="ignore"):
        weights, bias = weights.astype(np.float32), bias.astype(np.float32)
    require(np.isfinite(weights).all() and np.isfinite(bias).all(), "a weight overflows")
    if node.op_type.startswith("SVM"):
        classes = read_machine(g.get_attributes(node)).classes
        g.remake(node, [x], node.outputs, **linear_attributes(weights, bias, classes))
    elif node.domain:
        g.remake(node, [x], node.outputs, coefficients=weights.T.ravel(), intercepts=bias)
    elif g.get_rank(node.outputs[0]) == 2:
        g.make_node("Gemm", [x, weights, bias], node.outputs)
    else:
        product = g.make_node("MatMul", [x, weights[:, 0]]).outputs[0]
        g.make_node("Add", [product, bias], node.outputs)
