"""One-hot columns before a linear layer only choose rows of its weights."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    PatternOptimization,
    build,
    op,
    ops,
    prefer,
    require,
)
from onnxhone_ml.domain import Array, example, ml, named
from onnxhone_ml.layers import Layer, read_layer, require_tolerance, restate
from onnxhone_ml.steps import EXTRACTOR, picked, row_shape, width_of

(_ENCODER,) = named("OneHotEncoder")
_MOVING = ("Concat", "Gather", "Slice", EXTRACTOR, *ops.RESHAPING)
_FEWEST_WORDS, _FEWEST_CODES = 8, 32  # Categories for each lookup, or the product is as fast.
# Finding the rows of integers takes this many nodes. One row is slower for them, unless as many
# encoders go, or many categories.
_CODING_NODES, _MANY_CODES = 4, 4096
_SPARSEST = 16  # The range of integer categories, over their number.
_EXACT = 2**23  # Integers within it pass through float32.


@dataclass
class _Sources:
    """The values whose elements a matrix holds, each with numbers for those of one row."""

    numbers: dict[ir.Value, Array] = field(default_factory=dict)
    nodes: list[ir.Node] = field(default_factory=list)
    count: int = 0

    def trace(self, g: Graph, value: Any) -> Array:
        """One row of a value, with the number of each element's source in its place."""
        rows, shape = g.get_shape(value)[0], row_shape(g, value)
        node = g.node_before(value, *_MOVING) if _holds_one_hot(g, value) else None
        if node is None:
            if value not in self.numbers:
                size = math.prod(shape)
                self.numbers[value] = self.count + np.arange(size).reshape(1, *shape)
                self.count += size
            return self.numbers[value]
        self.nodes.append(node)
        require(g.get_shape(node.inputs[0])[:1] == (rows,), "rows are mixed")
        if node.op_type in ops.RESHAPING:
            return self.trace(g, node.inputs[0]).reshape(1, *shape)
        if node.op_type == "Concat":
            require(g.get_axis(node), "rows are joined")
            return np.concatenate([self.trace(g, x) for x in node.inputs], g.get_axis(node))
        return picked(g, node, self.trace(g, node.inputs[0]))


def _holds_one_hot(g: Graph, value: ir.Value | None) -> bool:
    pending = [value]
    while pending:
        value = pending.pop()
        if not g.is_used_more_than_once(value):
            if g.node_before(value, _ENCODER):
                return True
            if node := g.node_before(value, *_MOVING):
                pending += node.inputs
    return False


class OneHotLookup(PatternOptimization):
    """OneHot(c) @ w = the row of w for the category c"""

    roots = (_ENCODER,)
    min_opset = 9
    assumes = "finite"
    examples = example(
        """h = ml.OneHotEncoder<cats_int64s = [1, 2, 4]>(c) f = Flatten(h)
        j = Concat<axis = 1>(x, f)
        y = ml.LinearRegressor<coefficients = [1.5, -0.5, 1.0, 2.0, 4.0]>(j)""",
        "float[2,2] x, int64[2,1] c",
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if matched and node in matched[-1].nodes:
            return None
        x = node.outputs[0]
        while not g.is_used_more_than_once(x) and (moving := g.next_node(x, *_MOVING)):
            x = moving.outputs[0]
        layer = None if g.is_used_more_than_once(x) else read_layer(g, g.next_node(x))
        if layer is None:
            return self.none(node, "its columns do not go to one linear layer alone")
        require_tolerance(g, layer)
        sources = _Sources()
        columns = sources.trace(g, x)[0]
        weights = np.zeros((sources.count, len(layer.bias)))
        np.add.at(weights, columns, layer.weights)
        tables, dense = dict[ir.Node, Array](), dict[ir.Value, Array]()
        for value, numbers in sources.numbers.items():
            if encoder := g.node_before(value, _ENCODER):
                require(
                    numbers.ndim > 1 and g.get_rank(encoder.inputs[0]) <= 2,
                    "its input is no matrix",
                )
                tables[encoder] = weights[numbers.reshape(-1, numbers.shape[-1])]
            else:
                # A weight of 0 would not keep a NaN out.
                require(
                    width_of(g, value) and np.isin(numbers, columns).all(), "a column is left out"
                )
                dense[value] = weights[numbers[0]]
        prefer(_pays(g, tables, len(layer.bias)), "there are few categories")
        nodes = [*tables, *reversed(sources.nodes), layer.node]
        return MatchResult(self, nodes, lambda g, *_: _apply(g, layer, tables, dense))


def _pays(g: Graph, tables: dict[ir.Node, Array], outputs: int) -> bool:
    lookups, categories = (sum(math.prod(t.shape[:n]) for t in tables.values()) for n in (1, 2))
    coded = sum(not g.get_attribute(encoder, "cats_strings") for encoder in tables)
    fewest = max(_FEWEST_CODES if coded else _FEWEST_WORDS, 2 * outputs)
    is_shorter = not coded or coded >= _CODING_NODES or categories >= _MANY_CODES
    return is_shorter and categories >= fewest * lookups


def _apply(
    g: Builder, layer: Layer, tables: dict[ir.Node, Array], dense: dict[ir.Value, Array]
) -> None:
    """The layer stays, for its labels and its transform. It adds the rows, too."""
    outputs = len(layer.bias)
    # Row 0 is for unknown categories.
    table = np.concatenate(
        [np.zeros((1, outputs)), *(t.reshape(-1, outputs) for t in tables.values())]
    )
    words, codes, start = [], [], 1
    for encoder, part in tables.items():
        x = encoder.inputs[0]
        x = x if g.get_rank(x) == 2 else op.Unsqueeze(x, axes=[1])
        # If the encoder fails on an unknown category, so does the lookup.
        unknown = 0 if g.get_attribute(encoder, "zeros") else len(table)
        names = g.get_attribute(encoder, "cats_strings")
        keys = names or g.get_attribute(encoder, "cats_int64s")
        require(len(set(keys)) == len(keys), "a category is listed twice")
        require(
            bool(names) == (g.get_type(encoder.inputs[0]) == ir.DataType.STRING), "types differ"
        )
        rows = start + np.arange(part.shape[0] * len(keys)).reshape(-1, len(keys))
        start += rows.size
        if names:
            require(len(rows) == 1, "the encoder reads several columns")
            words.append(
                ml.CategoryMapper(
                    x, cats_strings=names, cats_int64s=rows[0].tolist(), default_int64=unknown
                )
            )
        else:
            is_whole = g.get_type(encoder.inputs[0]) == ir.DataType.INT64
            codes.append(
                (x if is_whole else op.Cast(x, to=ir.DataType.INT64), np.array(keys), rows, unknown)
            )
    chosen = op.Gather(table.astype(np.float32), _beside([*words, *_rows_of_codes(codes)]), axis=0)
    x = build(g, _beside([*dense, op.Flatten(chosen, axis=1)]))
    sums = np.tile(np.eye(outputs), (sum(map(len, tables.values())), 1))
    restate(g, layer.node, x, np.concatenate([*dense.values(), sums]), layer.bias)


def _rows_of_codes(codes: list[tuple[Any, Array, Array, int]]) -> list[Any]:
    """By a table over their range: the domain's first opset maps no integers to integers."""
    if not codes:
        return []
    every = np.concatenate([keys for _, keys, _, _ in codes])
    low, high = int(every.min()) - 1, int(every.max()) + 1
    size, columns = high - low + 1, sum(len(rows) for _, _, rows, _ in codes)
    require(max(-low, high) + size * columns < _EXACT, "a category would be rounded")
    is_dense = size * columns <= _SPARSEST * sum(rows.size for _, _, rows, _ in codes)
    prefer(is_dense, "the categories lie far apart")
    parts = [np.full((len(rows), size), unknown, np.int32) for _, _, rows, unknown in codes]
    for part, (_, keys, rows, _) in zip(parts, codes):
        part[:, keys - low] = rows
    x = op.Clip(op.Cast(_beside([x for x, *_ in codes]), to=ir.DataType.FLOAT), low, high)
    places = op.Cast(x + (np.arange(columns) * size - low).astype(np.float32), to=ir.DataType.INT64)
    return [op.Gather(np.concatenate(parts).ravel().astype(np.int64), places, axis=0)]


def _beside(matrices: list[Any]) -> Any:
    return op.Concat(*matrices, axis=1) if matrices[1:] else matrices[0]
