"""A Scaler takes in its neighbours, and moves to where a model can take it in."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, prefer, require
from onnxhone.analysis import is_moderate, is_rounded
from onnxhone_ml.domain import DOMAIN, Array, example
from onnxhone_ml.layers import MODELS, read_layer, require_tolerance
from onnxhone_ml.linear import takes_whole
from onnxhone_ml.steps import (
    LARGEST_OFFSET,
    SCALER,
    Scaling,
    picking_before,
    scaling_before,
    width_of,
)
from onnxhone_ml.trees.ensemble import ENSEMBLES
from onnxhone_ml.trees.reading import ensemble_of
from onnxhone_ml.trees.thresholds import unscaled

_SCALER = "s = ml.Scaler<offset = [1.0, -2.0], scale = [2.0, 0.5]>(x)"
_SCALED = "float[2,2] s"  # ONNX infers no shape behind a Scaler.
_ROUNDING = 2.0**-24


def _scaler(g: Builder, x: Any, offset: Array, scale: Array, old: ir.Value) -> None:
    g.make_node("Scaler", [x], [old], domain=DOMAIN, offset=offset, scale=scale)


class MergedScaler(PatternOptimization):
    """Scaler(Scaler(x)) = Scaler(x), and so with a constant term or factor on either side"""

    roots = (SCALER,)
    priority = Priority.FINISH  # Whatever a model can take in has gone by then.
    assumes = "finite"
    examples = example(f"{_SCALER} y = Sub(s, m)", constants=f"{_SCALED}, float[2] m = {{3, 1}}")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        reader = g.next_node(y := node.outputs[0])
        own, after = scaling_before(g, y), scaling_before(g, reader.outputs[0]) if reader else None
        first, second = (own, after) if after else (scaling_before(g, node.inputs[0]), own)
        if first is None or second is None:
            return self.none(node, "no other step scales or shifts its float32 matrix")
        y, scale = second.node.outputs[0], first.scale * second.scale
        moderate = all(map(is_moderate, (first.scale, second.scale, scale))) and scale.all()
        require(moderate, "a factor is extreme", rounding=True)
        require(not is_rounded(g, y), "the last bit of the result matters", rounding=True)
        offset = first.offset + second.offset / first.scale
        with np.errstate(over="ignore"):
            lost = abs((offset.astype(np.float32) - offset) * first.scale)
        is_kept = lost * np.maximum(abs(second.scale), 1) <= LARGEST_OFFSET * _ROUNDING
        require(is_kept.all(), "the merged offset would lose the smaller one", rounding=True)
        x = first.x
        return MatchResult(
            self, [first.node, second.node], lambda g, *_: _scaler(g, x, offset, scale, y)
        )


class ScalerAfterPicking(PatternOptimization):
    """Scaler(x)[:, i] = Scaler(x[:, i])"""

    roots = (SCALER,)
    examples = example(
        f"{_SCALER} y = ml.ArrayFeatureExtractor(s, i)", constants=f"{_SCALED}, int64[1] i = {{1}}"
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        reader, step = g.next_node(node.outputs[0]), scaling_before(g, node.outputs[0])
        picking = picking_before(g, reader.outputs[0]) if reader else None
        if step is None or picking is None:
            return self.none(node, "its only reader does not choose columns")
        columns, old = picking.columns, picking.node
        prefer(len(columns) <= len(step.offset), "there would be more to scale")

        def apply(g: Builder, *_: ir.Node) -> None:
            x = g.remake(old, [step.x, *old.inputs[1:]]).outputs[0]
            _scaler(g, x, step.offset[columns], step.scale[columns], old.outputs[0])

        return MatchResult(self, [node, old], apply)


class ScalerAfterConcat(PatternOptimization):
    """Model(Concat(Scaler(a), b)) = Model(Scaler(Concat(a, b))), whose Scaler the model takes in"""

    roots = (*MODELS, *ENSEMBLES, SCALER)
    priority = Priority.FUSE  # One-hot columns have become lookups by then.
    examples = example(
        f"""{_SCALER} c = Concat<axis = 1>(s, x)
        y = ml.LinearRegressor<coefficients = [1.5, -0.5, 1.0, 2.0]>(c)""",
        constants=_SCALED,
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        # A product is reached from a Scaler, so that those of a network cost no time.
        is_scaler = node.op_type == "Scaler"
        concat = g.next_node(node.outputs[0], "Concat") if is_scaler else None
        concat = concat or g.node_before(node.inputs[0], "Concat")
        if concat is None or g.get_axis(concat) != 1 or not width_of(g, y := concat.outputs[0]):
            return self.none(node, "no columns are joined")
        require(g.get_type(y) == ir.DataType.FLOAT, "they are not float32")
        # A Scaler multiplies, and would round a quotient otherwise.
        steps = [scaling_before(g, x) for x in concat.inputs]
        steps = [step if step and (step.divisor == 1).all() else None for step in steps]
        prefer(any(steps), "no part is scaled")
        inputs, offsets, scales = [], [], []
        for x, step in zip(concat.inputs, steps):
            inputs.append(step.x if step else x)
            offsets.append(step.offset if step else np.zeros(width_of(g, x)))
            scales.append(step.scale if step else np.ones(width_of(g, x)))
        offset, scale = np.concatenate(offsets), np.concatenate(scales)
        require(len(offset) == width_of(g, y), "the width of a part is not known")
        whole = Scaling(node, y, offset, scale, np.ones(len(scale)))
        prefer(_is_taken_in(g, whole), "no model would take it in")

        def apply(g: Builder, *_: ir.Node) -> None:
            _scaler(g, g.remake(concat, inputs).outputs[0], offset, scale, y)

        return MatchResult(self, [*(step.node for step in steps if step), concat], apply)


def _is_taken_in(g: Graph, step: Scaling) -> bool:
    """By the one reader of `step.x`. If it stayed, it would scale more columns than before."""
    if g.is_used_more_than_once(step.x):
        return False
    if trees := g.next_node(step.x, *ENSEMBLES):
        forest = ensemble_of(g, trees).forest
        return forest.feature.max() < len(step.offset) and bool(unscaled(forest, step, np.float32))
    if layer := read_layer(g, g.next_node(step.x)):
        require_tolerance(g, layer)
    return layer is not None and takes_whole(layer, step)
