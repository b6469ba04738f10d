"""Ensembles whose result is a plain sum of leaves, and readers for which its last bit matters."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxhone import Graph, MatchResult, NoMatch, PatternOptimization, ops, require
from onnxhone.analysis import is_rounded
from onnxhone_ml.domain import example, named
from onnxhone_ml.steps import width_of
from onnxhone_ml.trees.ensemble import ENSEMBLES, Ensemble
from onnxhone_ml.trees.examples import voting_stump
from onnxhone_ml.trees.reading import ensemble_of
from onnxhone_ml.trees.writing import make_ensemble

REGRESSORS = named("TreeEnsemble", "TreeEnsembleRegressor")
_DECIDING = {"ArgMax", "ArgMin", "Hardmax", "Sign", "TopK", *ops.DISCONTINUOUS}
_DECIDING |= {"Binarizer", "LabelEncoder", "OneHotEncoder"}
_DECIDING |= {name.partition("::")[2] for name in ENSEMBLES}


def summing(g: Graph, node: ir.Node | None) -> Ensemble | None:
    """The ensemble of a node that only sums or averages its leaves, for each row of a matrix."""
    if node is None or g.node_before(node.outputs[0], *REGRESSORS) is None:
        return None
    try:
        ensemble = ensemble_of(g, node)
    except NoMatch:
        return None
    is_plain = ensemble.aggregate in ("SUM", "AVERAGE") and ensemble.transform == "NONE"
    is_precise = g.get_type(node.outputs[0]) != ir.DataType.FLOAT16
    return ensemble if is_plain and is_precise and g.get_rank(node.inputs[0]) == 2 else None


def decides(g: Graph, value: ir.Value) -> bool:
    """Whether a later node picks or compares by this value. Trees' votes often tie exactly."""
    reached, seen = [value], set[ir.Node]()
    for one in reached:
        if g.is_used_by_subgraph(one) or is_rounded(g, one):
            return True
        for node in set(g.next_nodes(one)) - seen:
            if node.op_type in _DECIDING:
                return True
            seen.add(node)
            reached += node.outputs
    return False


class ScoresAlone(PatternOptimization):
    """A tree classifier whose label is not read is a regressor"""

    roots = named("TreeEnsembleClassifier")
    examples = example(f"label, y = {voting_stump()}(x)")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        label, scores = node.outputs
        if g.is_used(label):
            return self.none(node, "its label is read")
        is_real = g.get_type(node.inputs[0]).is_floating_point()
        require(is_real, "the runtime's regressor reads no integers")
        old = ensemble_of(g, node)
        new, forest = replace(old, labels=None), old.forest
        require(old.width > 1 and width_of(g, scores), "it has one class")
        if old.is_binary:
            require(len(forest.roots) == 1, "each class would get a sum of its own")
            require(old.transform == "NONE" and not old.base.size, "the score is transformed")
            score = forest.table(1)
            table = score * [-1, 1] + [not (score < 0).any(), 0]
            new = replace(new, forest=forest.with_table(table))
        elif old.width == 2:
            voted = np.sort(forest.targets[forest.leaves])
            is_whole = voted.shape[1] == 2 and (voted == [0, 1]).all()
            require(is_whole and not old.base.size, "runtimes differ on these two classes")
        require(old.base.size in (0, old.width), "there is no base value for each class")
        x = node.inputs[0]
        return MatchResult(self, [node], lambda g, _: make_ensemble(g, node, x, new, [scores]))
