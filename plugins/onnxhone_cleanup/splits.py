"""Split: forming it from siblings that share a value out, and simplifying it."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, dims
from onnxhone_cleanup.cuts import cuts_of, make_split, splits_freely


class Tile(NamedTuple):
    start: dims.Size
    stop: dims.Size
    takers: list[ir.Node]


class Tiling(NamedTuple):
    axis: int
    tiles: list[Tile]


def _chains(tiles: list[Tile], size: dims.Size) -> Iterator[list[Tile]]:
    """Runs of adjacent tiles from 0 to `size`. Each tile is tried once, short ones first."""
    onward = defaultdict[dims.Size, list[Tile]](list)
    for tile in sorted(tiles, key=lambda t: -t.stop if isinstance(t.stop, int) else 0):
        onward[tile.start].append(tile)
    chain: list[Tile] = []
    while chain or onward[0]:
        reached = chain[-1].stop if chain else 0
        if chain and reached == size:
            yield chain
            chain = []
        elif onward[reached]:
            chain.append(onward[reached].pop())
        else:
            chain.pop()


def _slice_tilings(g: Graph, x: ir.Value) -> list[Tiling]:
    takers = defaultdict[tuple[int, dims.Size, dims.Size], list[ir.Node]](list)
    for node in g.next_nodes(x, "Slice"):
        with contextlib.suppress(LookupError):  # Its bounds are not known.
            if node.inputs[0] is x and len(cuts := cuts_of(g, node)) == 1:
                ((axis, (start, stop, step)),) = cuts.items()
                if step == 1 and start != stop and g.at_least(stop, start):
                    takers[axis, start, stop].append(node)
    tiles = defaultdict[int, list[Tile]](list)
    for (axis, start, stop), nodes in takers.items():
        tiles[axis].append(Tile(start, stop, nodes))
    found = (Tiling(a, chain) for a in tiles for chain in _chains(tiles[a], g.get_shape(x)[a]))
    return [tiling for tiling in found if splits_freely(g, _lengths(tiling))]


def _lengths(tiling: Tiling) -> list[dims.Size]:
    return [tile.stop - tile.start for tile in tiling.tiles]


class SlicesSplit(PatternOptimization):
    """Sibling Slices that tile one axis of x = Split(x)"""

    roots = ("Slice",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        x = node.inputs[0]
        if x is None or not g.is_used_more_than_once(x):
            return self.none(node, "it has no sibling")
        tilings = g.shared(x, _slice_tilings)
        if not tilings:
            return self.none(node, "no Slices of step 1 and known length cover an axis end to end")
        # One match takes every tiling of x, so that its users are gone through once.
        if node is not tilings[0].tiles[0].takers[0]:
            return self.none(node, "a sibling stands for all the Slices of this value")
        nodes = [taker for _, tiles in tilings for tile in tiles for taker in tile.takers]
        return MatchResult(self, nodes, functools.partial(self.apply, x, tilings))

    def apply(self, x: ir.Value, tilings: list[Tiling], g: Builder, *_: ir.Node) -> None:
        for tiling in tilings:
            for tile, part in zip(tiling.tiles, make_split(g, x, tiling.axis, _lengths(tiling))):
                for taker in tile.takers:
                    g.replace(taker.outputs[0], part)


PATTERNS: list[PatternOptimization] = [SlicesSplit()]
