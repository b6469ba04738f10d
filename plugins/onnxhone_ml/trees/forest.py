"""The trees of an ensemble as arrays, on which all work is done a level at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnxhone import require
from onnxhone_ml.domain import Array

LEAF, AT_MOST, BELOW, EQUAL = range(4)
_DEEPEST = 1000


@dataclass(frozen=True)
class Forest:
    """Each array but `roots` has a row for each node. A leaf is its own child.

    A split sends an input to `yes` if its feature passes the `test` against the threshold, or is
    NaN where `missing` holds. A leaf has votes: `weights`, for the `targets` that are not -1.
    """

    roots: Array
    test: Array
    feature: Array
    threshold: Array
    missing: Array
    yes: Array
    no: Array
    targets: Array
    weights: Array

    @cached_property
    def levels(self) -> list[Array]:
        """The nodes at each depth."""
        levels = [self.roots]
        while (splits := levels[-1][self.test[levels[-1]] != LEAF]).size:
            levels.append(np.unique(np.concatenate([self.yes[splits], self.no[splits]])))
            if len(levels) > _DEEPEST:
                break
        require(len(levels) <= _DEEPEST, "a tree is very deep, or has a cycle")
        return levels

    @cached_property
    def tree(self) -> Array:
        """The number of each node's tree, or -1 if no root leads to it."""
        tree = np.full(len(self.test), -1)
        tree[self.roots] = np.arange(len(self.roots))
        for level in self.levels:
            tree[self.yes[level]] = tree[self.no[level]] = tree[level]
        return tree

    @cached_property
    def splits(self) -> Array:
        return np.flatnonzero((self.test != LEAF) & (self.tree >= 0))

    @cached_property
    def leaves(self) -> Array:
        return np.flatnonzero((self.test == LEAF) & (self.tree >= 0))

    @cached_property
    def parents(self) -> Array:
        """How many ways lead to each node. LightGBM's tests of a category share a subtree."""
        reached = [self.roots, self.yes[self.splits], self.no[self.splits]]
        return np.bincount(np.concatenate(reached), minlength=len(self.test))

    @property
    def votes(self) -> tuple[Array, Array]:
        """The targets and the weights of all leaves."""
        targets = self.targets[self.leaves]
        return targets[targets >= 0], self.weights[self.leaves][targets >= 0]

    def table(self, width: int) -> Array:
        """For each of the `leaves`, what it gives each target."""
        table = np.zeros((len(self.leaves), width + 1))
        for targets, weights in zip(self.targets[self.leaves].T, self.weights[self.leaves].T):
            table[np.arange(len(table)), targets] += weights
        return table[:, :width]

    def alike(self, a: Array, b: Array) -> Array:
        """For each pair of subtrees, whether they are equal node by node."""
        alike, pair = np.ones(len(a), bool), np.arange(len(a))
        while pair.size:
            for column in self.test, self.feature, self.threshold, self.missing:
                alike[pair[column[a] != column[b]]] = False
            for column in self.targets, self.weights:
                alike[pair[(column[a] != column[b]).any(1)]] = False
            going = alike[pair] & (self.test[a] != LEAF) & (a != b)
            a, b = (np.concatenate([self.yes[x[going]], self.no[x[going]]]) for x in (a, b))
            pair = np.tile(pair[going], 2)
        return alike

    def with_table(self, table: Array) -> "Forest":
        weights = np.zeros((len(self.test), table.shape[1]))
        targets = np.full(weights.shape, -1)
        targets[self.leaves], weights[self.leaves] = np.arange(table.shape[1]), table
        return replace(self, targets=targets, weights=weights)

    def turned(self, where: Array) -> "Forest":
        """With the sides of some splits exchanged. NaN keeps its way."""
        yes, no = np.where(where, self.no, self.yes), np.where(where, self.yes, self.no)
        return replace(self, yes=yes, no=no, missing=self.missing ^ where)

    def grown(self, originals: Array) -> "Forest":
        """With a copy of these nodes at the end, and with arrays of its own."""
        rows = np.concatenate([np.arange(len(self.test)), originals])
        return Forest(self.roots, *(getattr(self, name)[rows] for name in _BY_NODE))


_BY_NODE = ("test", "feature", "threshold", "missing", "yes", "no", "targets", "weights")


def joined(forests: Sequence[Forest]) -> Forest:
    starts = np.cumsum([0, *(len(forest.test) for forest in forests)])
    most = max(forest.targets.shape[1] for forest in forests)

    def column(forest: Forest, name: str, start: int) -> Array:
        array: Array = getattr(forest, name)
        if array.ndim == 2:
            padding = (0, 0), (0, most - array.shape[1])
            return np.pad(array, padding, constant_values=-1 if name == "targets" else 0)
        return array + start if name in ("roots", "yes", "no") else array

    return Forest(
        *(
            np.concatenate([column(forest, name, start) for forest, start in zip(forests, starts)])
            for name in ("roots", *_BY_NODE)
        )
    )
