"""Which instances say something about a pattern."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._check.search import schemas
from onnxhone._check.search.instance import Instance

MOST_ELEMENTS = 100_000


def is_within(instance: Instance, assumes: Collection[str], examples: Sequence[Instance]) -> bool:
    kinds = {value.type.tensor_type.elem_type for value in instance.inputs}
    if (
        not kinds <= {*schemas.TYPES}
        or not is_allowed(instance)
        or instance.largest > MOST_ELEMENTS
    ):
        return False
    if "non_empty" in assumes and any(0 in (shape or ()) for _, shape in instance.types.values()):
        return False
    if any(node.op_type in ops.RANDOM for node in instance.model.graph.node):
        return False
    return not any(
        _is_assumed_away(instance, name, assumes, examples) for name in instance.constants
    )


def is_allowed(instance: Instance) -> bool:
    return instance.is_valid and not any(
        _is_forbidden(instance, n) or _is_run_wrongly(instance, n)
        for n in instance.model.graph.node
    )


def _shapes(instance: Instance, node: onnx.NodeProto) -> Any:
    return [tuple(instance.types.get(name, (0, ()))[1] or ()) for name in node.input]


def _is_run_wrongly(instance: Instance, node: onnx.NodeProto) -> bool:
    """By the runtime, against the specification."""
    if node.op_type == "MeanVarianceNormalization":  # It gives NaN for a flat channel.
        return True
    if node.op_type != "Attention" or node.domain or not any(node.input[4:5]):
        return False
    # It lets a single causal query after a cache see all new keys.
    query, key, *_ = _shapes(instance, node)
    is_causal = any(a.name == "is_causal" and a.i for a in node.attribute)
    return bool(is_causal and query[-2:-1] == (1,) != key[-2:-1])


def _is_forbidden(instance: Instance, node: onnx.NodeProto) -> bool:
    """By the specification, though neither the checker nor the runtime objects."""
    shapes, stated = _shapes(instance, node), {a.name: a.ints for a in node.attribute}
    if node.op_type == "Concat":
        # An empty part of any shape passes, and inference cannot object beside an unknown one.
        is_unsure = () in shapes and any(0 in shape for shape in shapes)
        return is_unsure or (instance.opset < 11 and any(a.i < 0 for a in node.attribute))
    if node.op_type == "GatherND" and node.attribute:
        return len({shape[: node.attribute[0].i] for shape in shapes}) > 1
    if node.op_type == "Attention" and not node.domain:
        return _is_misfit(node, *[*shapes, ()][:4])
    if not shapes or any(None in shape for shape in shapes):
        return False
    if node.op_type in ("PRelu", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        return _widens(shapes[1], shapes[0])
    if shapes[0] and node.op_type in ops.POOLS and "pads" in stated:
        room = np.add(shapes[0][2:], np.reshape(stated["pads"], (2, -1)).sum(0))
        return bool((room < stated["kernel_shape"]).any())
    columns = stated.get("nodes_featureids", ()) if shapes[0] else ()
    return any(not 0 <= column < shapes[0][-1] for column in columns)


def _is_misfit(attention: onnx.NodeProto, query: Any, key: Any, value: Any, mask: Any) -> bool:
    """In its heads, its mask or its number of keys."""
    heads = {a.name: a.i or 1 for a in attention.attribute if "heads" in a.name}
    own, shared = heads.get("q_num_heads", 1), heads.get("kv_num_heads", 1)
    rows = (query[0], own, query[1]) if len(query) == 3 else query[:-1]
    widths = {x[-1] / count for x, count in ((query, own), (key, shared)) if x and x[-1]}
    is_wide = query and _widens(mask[:-1], rows)
    is_uneven = key and value and key[:-1] != value[:-1]
    return bool((heads and len(query) == 4) or is_wide or is_uneven or len(widths) > 1)


def _widens(operand: Sequence[int | None], shape: Sequence[int | None]) -> bool:
    sizes = zip(operand[::-1], shape[::-1])
    return len(operand) > len(shape) or any(
        None not in (own, size) and own not in (1, size) for own, size in sizes
    )


def _is_assumed_away(
    instance: Instance, name: str, assumes: Collection[str], examples: Sequence[Instance]
) -> bool:
    """Weights count among the inputs. A mask's fill or a bound does not, nor an example's mask."""
    array = instance.constants[name]
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return False
    if np.isnan(array).any():
        return "finite" in assumes or "no_nan" in assumes
    is_fill = array.size == 1 and all(
        node.input[0] != name and node.op_type in ops.ELEMENTWISE | {"Pad"}
        for node in instance.model.graph.node
        if name in node.input
    )
    is_given = any(np.isinf(one.constants.get(name, 0)).any() for one in examples)
    return "finite" in assumes and not is_fill and not is_given
