"""A rotation's operands in the layouts that kernels take."""

from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone import Builder, dims, require
from onnxhone.analysis import Cut, make_reshape, make_slice
from onnxhone_fusions.attention import heads
from onnxhone_fusions.attention.heads import MERGED, SPLIT, Layout, Sizes
from onnxhone_fusions.rotary.rotation import Rotation
from onnxhone_fusions.rotary.tables import Table, make_table

# What the axes of the rotated tensor may be, for each rank.
_READINGS: dict[int, tuple[Layout, ...]] = {
    3: (("b", "s", "d"), ("s", "h", "d")),
    4: (("b", "h", "s", "d"), ("b", "s", "h", "d")),
}


class Operands(NamedTuple):
    rotation: Rotation
    x: ir.Value
    layout: Layout  # That of `x`.
    reading: Layout  # That of the rotation's own input and result.
    sizes: Sizes

    @property
    def attributes(self) -> dict[str, Any]:
        """Those of the standard operator, which `com.microsoft` shares."""
        partial = self.rotation.width != self.sizes["d"]
        return {
            "interleaved": 1 if self.rotation.interleaved else None,
            "num_heads": self.sizes["h"],
            "rotary_embedding_dim": self.rotation.width if partial else None,
        }

    def spans(self, table: Table) -> tuple[dims.Size, dims.Size]:
        """The batch size and length of a table; either may be 1."""
        sizes = dict(zip(self.reading, table.shape))
        return sizes.get("b", 1), sizes["s"]

    def for_each_position(self, g: Builder, table: Table) -> ir.Value:
        """A table as [batch, length, pairs]: kernels do not broadcast it."""
        spans, wanted = self.spans(table), (self.sizes["b"], self.sizes["s"])
        value = make_table(g, table, [*spans, table.shape[-1]])
        if spans == wanted:
            return value
        target = [1 if size == span else size for size, span in zip(wanted, spans)]
        return g.make_node("Expand", [value, g.make_shape([*target, 1])]).outputs[0]

    def deliver(self, g: Builder, output: ir.Value) -> None:
        """Stage that `output`, which has the layout of `x`, is the rotation's result."""
        result = self.rotation.result
        arranged = heads.arrange(g, heads.view_of(output, self.layout, self.sizes), self.reading)
        g.replace(result, make_reshape(g, arranged, g.get_shape(result)))


def readings(rotation: Rotation) -> list[tuple[Layout, Sizes]]:
    """The ways to read the axes so that the heads share their tables. Any of them is right."""
    found: list[tuple[Layout, Sizes]] = []
    for layout in _READINGS.get(len(rotation.shape), ()):
        sizes = {"b": 1, "h": 1, **dict(zip(layout, rotation.shape))}
        spans = {dict(zip(layout, t.shape)).get("h", 1) for t in (rotation.cos, rotation.sin)}
        if spans == {1} and isinstance(sizes["h"], int) and sizes["h"]:
            found.append((layout, sizes))
    require(found, "no axis of constant size has heads that share their angles")
    rows = rotation.cos.shape
    spanning = [(axes, sizes) for axes, sizes in found if rows[axes.index("s")] == sizes["s"]]
    return spanning or found


def make_operands(g: Builder, rotation: Rotation) -> Operands:
    x = _rotated(g, rotation)
    options = [
        (*heads.nearest(heads.sources(g, heads.view_of(x, reading, sizes)), MERGED), reading, sizes)
        for reading, sizes in readings(rotation)
    ]
    cost, source, reading, sizes = min(options, key=lambda option: option[0])
    # Heads are merged where that undoes a Transpose, which attention then need not do either.
    if reading == ("b", "h", "s", "d") and cost > 0:
        return Operands(rotation, x, SPLIT, reading, sizes)
    return Operands(rotation, heads.arrange(g, source, MERGED), MERGED, reading, sizes)


def _rotated(g: Builder, rotation: Rotation) -> ir.Value:
    x = rotation.x
    if x.indices in x.holders:
        return x.holders[x.indices]
    cut = Cut(x.indices.start, x.indices.stop)
    return make_slice(g, make_reshape(g, x.source, x.shape), {len(x.shape) - 1: cut})
