"""The affine steps before a linear model go into its weights."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, prefer
from onnxhone.analysis import is_moderate
from onnxhone_ml.domain import Array, example
from onnxhone_ml.layers import (
    MACHINES,
    MODELS,
    PRODUCTS,
    REGRESSOR,
    Layer,
    read_layer,
    require_tolerance,
    restate,
)
from onnxhone_ml.steps import LARGEST_OFFSET, SCALER, Scaling, scaling_before
from onnxhone_ml.vectors import read_machine

_SCALER = "s = ml.Scaler<offset = [1.0, -2.0], scale = [2.0, 0.5]>(x)"
_LONGEST_RUN = 16


@dataclass(frozen=True)
class _Folded:
    """`(x - offset) @ weights + bias`, in the place of a layer and of some steps before it."""

    x: ir.Value
    weights: Array
    bias: Array
    offset: Array | None = None


class StepsIntoWeights(PatternOptimization):
    """Linear((x - o) * s) = Linear(x) with other weights; and so for any run of affine steps"""

    roots = (*MODELS, SCALER)
    min_opset = 7
    assumes = "finite"
    examples = (
        example(
            f"{_SCALER} y = ml.LinearRegressor<coefficients = [1.5, -0.5], intercepts = [0.25]>(s)"
        ),
        example(f"{_SCALER} y = MatMul(s, w)", constants="float[2,2] w = {3, 1, -2, 4}"),
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        # Products are reached from their Scaler, so that those of a network cost no time.
        readers = g.next_nodes(node.outputs[0], *PRODUCTS) if node.op_type == "Scaler" else [node]
        layer = next(filter(None, (read_layer(g, reader) for reader in readers)), None)
        if layer is None:
            return self.none(node, "there is no linear layer of a float32 matrix")
        steps = _steps_before(g, layer)
        runs = (_folded(layer, steps[:length]) for length in range(len(steps), 0, -1))
        if (new := next(filter(None, runs), None)) is None:
            return self.none(node, "no step before it folds without a loss of digits")
        require_tolerance(g, layer)

        def apply(g: Builder, *_: ir.Node) -> None:
            x = new.x
            if new.offset is not None:
                x = g.make_node("Sub", [x, new.offset.astype(np.float32)]).outputs[0]
            restate(g, layer.node, x, new.weights, new.bias)

        return MatchResult(self, [layer.node], apply, benefit=2 + len(steps))


def _steps_before(g: Graph, layer: Layer) -> list[Scaling | Layer]:
    """From the last to the first. A product counts if the folded one would be no more work."""
    steps, x, outputs = list[Scaling | Layer](), layer.x, len(layer.bias)
    is_shared = False
    while len(steps) < _LONGEST_RUN:
        is_shared = is_shared or g.is_used_more_than_once(x)
        step: Scaling | Layer | None = scaling_before(g, x)
        if step is None and not is_shared and (step := _plain_layer(g, x)):
            wide, narrow = step.weights.shape
            step = step if wide * outputs <= (wide + outputs) * narrow else None
        if step is None:
            break
        steps.append(step)
        x = step.x
    return steps


def _plain_layer(g: Graph, y: ir.Value) -> Layer | None:
    node = g.node_before(y, *PRODUCTS, REGRESSOR)
    is_plain = node is not None and g.get_attribute(node, "post_transform", "NONE") == "NONE"
    return read_layer(g, node) if is_plain else None


def _folded(layer: Layer, steps: list[Scaling | Layer]) -> _Folded | None:
    """None if an offset would cancel away the digits. The first step's may stay instead.

    Only a scale tells how far the data spread: to about 1, on one of its sides or the other.
    """
    new, unit = _Folded(layer.x, layer.weights, layer.bias), np.inf
    has_scale = any(isinstance(step, Scaling) and np.any(abs(step.scale) != 1) for step in steps)
    for step in steps:
        unit = np.minimum(unit, np.linalg.norm(new.weights, axis=0))
        if isinstance(step, Layer):
            weights, terms = step.weights @ new.weights, step.bias[:, None] * new.weights
        elif is_moderate(step.scale):
            weights = step.scale[:, None] * new.weights
            terms = -step.offset[:, None] * weights
        else:
            return None
        is_small = (np.linalg.norm(terms, axis=0) <= LARGEST_OFFSET * unit).all()
        if isinstance(step, Layer) or not terms.any() or (has_scale and is_small):
            new = _Folded(step.x, weights, new.bias + terms.sum(0))
        elif step is steps[-1] and step.node.domain:
            return replace(new, x=step.x, weights=weights, offset=step.offset)
        else:
            return None
    return new


def takes_whole(layer: Layer, step: Scaling) -> bool:
    """Whether nothing of such a step before the layer would stay."""
    new = _folded(layer, [step])
    return new is not None and new.offset is None


class LinearKernel(PatternOptimization):
    """An SVM with a linear kernel needs one support vector for each decision"""

    roots = MACHINES
    assumes = "finite"
    examples = example(
        """y = ml.SVMRegressor<coefficients = [1.0, -2.0, 0.5], kernel_params = [0.0, 0.0, 0.0],
        n_supports = 3, rho = [0.5], support_vectors = [1.0, 2.0, 0.5, -1.0, 4.0, 2.0]>(x)"""
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if (layer := read_layer(g, node)) is None:
            return self.none(node, "its kernel is not linear")
        count = len(read_machine(g.get_attributes(node)).vectors)
        prefer(count > len(layer.bias) + 1, "it has few vectors")
        require_tolerance(g, layer)
        return MatchResult(
            self, [node], lambda g, _: restate(g, node, layer.x, layer.weights, layer.bias)
        )
