"""Split: forming it from siblings that share a value out, and simplifying it."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    NoMatch,
    PatternOptimization,
    Priority,
    dims,
    prefer,
    require,
)
from onnxhone.analysis import (
    cuts_of,
    make_slice,
    make_split,
    slices_freely,
    spans,
    splits_freely,
)
from onnxhone_cleanup import layout_examples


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
        with contextlib.suppress(NoMatch):  # Its bounds are not known.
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
    examples = layout_examples.SLICES_SPLIT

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


def _only_user(g: Graph, value: ir.Value, op_type: str) -> ir.Node | None:
    user = None if g.is_used_more_than_once(value) else g.next_node(value, op_type)
    return user if user is not None and user.inputs[0] is value else None


class SplitSplit(PatternOptimization):
    """Splitting a part of a Split again along the same axis = one Split"""

    roots = ("Split",)
    examples = layout_examples.SPLIT_SPLIT

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        axis, nodes, parts = g.get_axis(node), [node], list[ir.Value]()
        for part in node.outputs:
            later = _only_user(g, part, "Split")
            if later is not None and g.get_axis(later) == axis:
                nodes.append(later)
                parts += later.outputs
            else:
                parts.append(part)
        if len(nodes) == 1:
            return self.none(node, "no part is only split again along the same axis")
        lengths = [g.get_shape(part)[axis] for part in parts]

        def apply(g: Builder, *_: ir.Node) -> None:
            for old, new in zip(parts, make_split(g, node.inputs[0], axis, lengths)):
                g.replace(old, new)

        return MatchResult(self, nodes, apply)


class SplitSlice(PatternOptimization):
    """A Split of which one part is used = a Slice"""

    roots = ("Split",)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        used = [index for index, part in enumerate(node.outputs) if g.is_used(part)]
        if len(used) != 1:
            return self.none(node, "several parts are used")
        axis, part = g.get_axis(node), node.outputs[used[0]]
        cut = spans(g, node.outputs, axis)[used[0]]
        prefer(slices_freely(cut, g.get_shape(node.inputs[0])[axis]), "its bounds vary")
        return MatchResult(
            self, [node], lambda g, _: g.replace(part, make_slice(g, node.inputs[0], {axis: cut}))
        )


class UnbindGathers(PatternOptimization):
    """A Split into single positions that are each squeezed = a Gather for each"""

    roots = ("Split",)
    examples = layout_examples.UNBIND_GATHERS
    priority = Priority.FINISH

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        x, axis, squeezes = node.inputs[0], g.get_axis(node), dict[int, ir.Node]()
        for index, part in enumerate(node.outputs):
            if g.get_shape(part)[axis] != 1:
                return self.none(node, "a part may be longer than 1")
            if (squeeze := _only_user(g, part, "Squeeze")) is not None:
                axes = g.get_constant_or_attribute(squeeze, "axes")
                require(axes in ([axis], [axis - g.get_rank(x)]), "other axes are squeezed")
                squeezes[index] = squeeze
            elif g.is_used(part):
                return self.none(node, "a part is used as it is")

        def apply(g: Builder, *_: ir.Node) -> None:
            for index, squeeze in squeezes.items():
                g.make_node("Gather", [x, index], squeeze.outputs, axis=axis)

        require(squeezes, "no part is used")
        return MatchResult(self, [node, *squeezes.values()], apply)
