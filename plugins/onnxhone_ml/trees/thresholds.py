"""The steps before an ensemble go into its splits, and no input changes sides."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, Priority, require
from onnxhone_ml.domain import Array, example
from onnxhone_ml.steps import Picking, Scaling, picking_before, scaling_before, width_of
from onnxhone_ml.trees.ensemble import ENSEMBLES
from onnxhone_ml.trees.examples import stump
from onnxhone_ml.trees.forest import AT_MOST, BELOW, EQUAL, Forest
from onnxhone_ml.trees.reading import ensemble_of
from onnxhone_ml.trees.writing import make_ensemble


class StepIntoSplits(PatternOptimization):
    """Trees(Scaler(x)) = Trees(x) with other thresholds; so too for arithmetic and picking"""

    roots = ENSEMBLES
    priority = Priority.FUSE  # Ensembles have merged by then, so it is done once for all.
    examples = (
        example(f"s = ml.Scaler<offset = [1.0, 2.0], scale = [2.0, -0.5]>(x) y = {stump()}(s)"),
        example(f"s = Gather<axis = 1>(x, i) y = {stump()}(s)", constants="int64[1] i = {1}"),
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        y = node.inputs[0]
        step: Scaling | Picking | None = scaling_before(g, y) or picking_before(g, y)
        if step is None:
            return self.none(node, "no step scales or chooses its features")
        old = ensemble_of(g, node)
        require(old.forest.feature.max() < width_of(g, y), "a feature does not exist")
        if isinstance(step, Picking):
            forest = replace(old.forest, feature=step.columns[old.forest.feature])
        else:
            forest = unscaled(old.forest, step, g.get_type(y).numpy())
        new, x = replace(old, forest=forest), step.x
        # The step is not among the nodes: it may stay for other readers, at no cost.
        return MatchResult(self, [node], lambda g, _: make_ensemble(g, node, x, new, node.outputs))


def unscaled(forest: Forest, step: Scaling, dtype: Any) -> Forest:
    """Rounded arithmetic keeps the order of floats, so the inputs of a side are still a range."""
    splits = forest.splits
    test, at, columns = forest.test[splits], forest.threshold[splits], forest.feature[splits]
    offset, factor, divisor = (
        a.astype(dtype)[columns] for a in (step.offset, step.factor, step.divisor)
    )
    require(factor.all(), "a factor of 0 makes NaN of an infinity")
    falls, is_below = (factor < 0) ^ (divisor < 0), test == BELOW

    def scaled(x: Array) -> Array:
        return np.asarray((x - offset) * factor / divisor)

    def is_low(x: Array) -> Array:
        y = scaled(x)
        return np.asarray(np.where(is_below, y < at, y <= at) ^ falls)

    with np.errstate(all="ignore"):
        ends = np.full((2, len(splits)), [[-np.inf], [np.inf]], dtype)
        has_low, has_high = is_low(ends[0]), ~is_low(ends[1])
        last = np.where(has_high, _last(is_low, *ends), ends[1])
        following = np.where(has_low, np.nextafter(last, ends[1]), ends[0])
        is_kept = (offset == 0) & (factor == 1) & (divisor == 1)
    require((is_kept | (test != EQUAL)).all(), "several inputs may equal a threshold once scaled")
    # A split keeps its test if it can, since the runtime is faster if all have the same.
    is_below = (is_below & has_high) | ~has_low
    new, turns = forest.grown(splits[:0]), np.zeros(len(forest.test), bool)
    new.test[splits] = np.where(is_kept, test, np.where(is_below, BELOW, AT_MOST))
    new.threshold[splits] = np.where(is_kept, at, np.where(is_below, following, last))
    turns[splits] = falls
    return new.turned(turns)


def _last(holds: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The last float for which a test holds, as it does at `low` and does not at `high`."""
    dtype, integer = low.dtype, np.iinfo(f"i{low.itemsize}")

    def in_order(bits: Array) -> Array:
        """Negative floats count down in their bits. This is its own inverse."""
        return np.where(bits < 0, bits ^ integer.max, bits)

    low, high = in_order(low.view(integer.dtype)), in_order(high.view(integer.dtype))
    for _ in range(integer.bits):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        is_low = holds(in_order(middle).view(dtype))
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return in_order(low).view(dtype)
