"""What the three operators of trees have in common, and where runtimes differ on it."""

from dataclasses import dataclass, replace

import numpy as np

from onnxhone import require
from onnxhone_ml.domain import Array, named
from onnxhone_ml.trees.forest import EQUAL, Forest

ENSEMBLES = named("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
# TreeEnsemble has numbers where the others have these names.
MODES = (*(f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")), "LEAF")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


@dataclass(frozen=True)
class Ensemble:
    forest: Forest
    width: int  # The number of targets or classes.
    base: Array
    aggregate: str = "SUM"
    transform: str = "NONE"
    labels: Array | None = None

    @property
    def bias(self) -> Array:
        """What is added to each target."""
        require(self.base.size in (0, self.width), "there is no base value for each target")
        return self.base if self.base.size else np.zeros(self.width)

    @property
    def votes_for_all(self) -> bool:
        """Whether each target gets a vote, whichever leaves are reached."""
        forest = self.forest
        votes = replace(forest, weights=np.ones_like(forest.weights)).table(self.width) > 0
        always = np.ones((len(forest.roots), self.width), bool)
        np.logical_and.at(always, forest.tree[forest.leaves], votes)
        return bool(always.any(0).all())

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, for which the votes give one score."""
        return self.labels is not None and self.width == 2 and not self.forest.votes[0].any()


def require_agreed(ensemble: Ensemble) -> None:
    """Ends the match where ONNX Runtime departs from the specification."""
    forest = ensemble.forest
    one_each = forest.targets.shape[1] == 1 and len(forest.votes[0]) == len(forest.leaves)
    require(ensemble.width > 1 or one_each, "runtimes differ unless each leaf has one vote")
    is_added = ensemble.labels is not None or not ensemble.base.any() or ensemble.votes_for_all
    require(is_added, "runtimes differ on the base value of a target without a vote")
    require(not _is_confused(forest), "the runtime would take two categories' subtrees for one")


def _is_confused(forest: Forest) -> bool:
    """It joins a run of tests for equality if the first weights of their subtrees agree."""
    first = forest.splits[forest.test[forest.splits] == EQUAL]
    second = forest.no[first]
    is_run = (forest.test[second] == EQUAL) & (forest.feature[first] == forest.feature[second])
    first, second = first[is_run], second[is_run]
    if not first.size:
        return False
    weights = forest.weights[np.arange(len(forest.test)), (forest.targets >= 0).argmax(1), None]
    blank = np.zeros_like(forest.missing)
    seen = replace(forest, missing=blank, targets=blank[:, None], weights=weights)
    sides = forest.yes[first], forest.yes[second]
    is_right = forest.alike(*sides) & (forest.missing[first] | ~forest.missing[second])
    return bool((seen.alike(*sides) & ~is_right).any())
