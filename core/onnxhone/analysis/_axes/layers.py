"""Flows through attention, recurrent layers, resampling and classical models."""

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone.analysis._axes.flow import Flow, Rule, aligned, present

_MASK, _PAST_KEY, _PAST_VALUE, _LENGTHS = 3, 4, 5, 6
_CACHE = (1, 2)  # The outputs that hold keys and values.
_BY_ROWS = """Binarizer CategoryMapper Imputer LabelEncoder LinearClassifier LinearRegressor
    Normalizer OneHotEncoder SVMClassifier SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier
    TreeEnsembleRegressor ZipMap"""


def hides_keys(g: Graph, attention: ir.Node) -> bool:
    """Whether the attributes of an Attention do, by their distance from the query."""
    return bool(g.get_attribute(attention, "is_causal")) or _has_window(g, attention)


def _has_window(g: Graph, node: ir.Node) -> bool:
    return any(g.get_attribute(node, f"{side}_window_size", -1) >= 0 for side in ("left", "right"))


def _attention(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """A query needs all keys and values."""
    rank, mask, past = g.get_rank(node.inputs[0]), present(node, _MASK), present(node, _PAST_KEY)
    if _has_window(g, node) or any(map(g.is_used, node.outputs[3:])):
        return None
    depth = 2 * (g.get_shape(node.inputs[1])[-2] + (g.get_shape(past)[2] if past else 0))
    if axis == 0:
        if mask is not None and g.get_rank(mask) == 3:  # Runtimes differ on its first axis.
            return None
        batched = [p for p in (0, 1, 2, _PAST_KEY, _PAST_VALUE, _LENGTHS) if present(node, p)]
        return Flow(dict.fromkeys(batched, 0), aligned(g, node, [_MASK], 0, 4), depth)
    if axis != rank - 2:
        return None
    is_causal = bool(g.get_attribute(node, "is_causal"))
    return Flow({0: axis}, aligned(g, node, [_MASK], 2, 4), depth, _CACHE, counts=is_causal)


def _rotary(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """The positions, or else the cosines and sines, have an entry for each token."""
    tokens = (0, g.get_rank(node.inputs[0]) - 2)
    if axis not in tokens:
        return None
    places, own = [3] if present(node, 3) else [1, 2], tokens.index(axis)
    if any(g.get_shape(node.inputs[p])[own] != g.get_shape(node.inputs[0])[axis] for p in places):
        return None
    return Flow({0: axis} | dict.fromkeys(places, own))


def _recurrent(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    batch = 0 if g.get_attribute(node, "layout", 0) else 1
    given = {0: batch, 4: 0, 5: batch, 6: batch}
    equal = {place: own for place, own in given.items() if present(node, place)}
    return Flow(equal, moved={1: batch, 2: batch}) if axis == 2 * batch else None


def _resize(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """By scales. Sizes spell out the result's."""
    crops = g.get_attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    scales = g.get_constant_or_attribute(node, "scales", 1 if g.main_opset < 11 else 2)
    if axis > 1 or crops or not scales:
        return None
    rank = g.get_rank(node.inputs[0])
    by_axis = {a % rank: s for a, s in zip(g.get_attribute(node, "axes") or range(rank), scales)}
    return Flow({0: axis}) if by_axis.get(axis, 1) == 1 else None


def _items(*places: int) -> Rule:
    """The first axis of these inputs counts items, which do not meet."""
    return lambda g, node, axis: None if axis else Flow(dict.fromkeys(places, 0))


def _rows(g: Graph, node: ir.Node, axis: int) -> Flow | None:
    """A vector is taken for one row."""
    is_vector = g.has_rank(node.inputs[0]) and g.get_rank(node.inputs[0]) < 2
    return None if axis or is_vector else Flow({0: 0})


RULES: dict[str, Rule] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary,
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("ConvTranspose", "ConvInteger", "QLinearConv", "STFT"), _items(0)),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth", "GroupNormalization", "LRN"), _items(0)),
    "GridSample": _items(0, 1),
    **{f"ai.onnx.ml::{name}": _rows for name in _BY_ROWS.split()},
}
