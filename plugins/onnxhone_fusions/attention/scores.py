"""What happens to the scores between the two MatMuls of an attention block."""

import dataclasses
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Graph, prefer, require
from onnxhone.ops import RESHAPING
from onnxhone_fusions.attention.products import PRODUCTS, Product, read_product
from onnxhone_fusions.formulas import scaling, sole_source, sole_user

_LONGEST_PATH = 10
_LEAST_LATE_FACTOR = 1e-3
# For each operator on the way to Softmax, the inputs that may be the scores.
_CARRIERS = {
    **dict.fromkeys(("Add", "Mul", "Max"), (0, 1)),
    **dict.fromkeys(("Sub", "Div", "Tanh", "Cast", *RESHAPING), (0,)),
    "Where": (1, 2),
}


class Step(NamedTuple):
    """A node that the scores pass through, and the input at which they enter."""

    node: ir.Node
    position: int


@dataclasses.dataclass
class Scores:
    """weighting = MatMul(Softmax(masking(softcap(scale * product))), values)"""

    product: Product
    weighting: Product
    dtype: ir.DataType  # Of the weighting. The product may be in float16 all the same.
    nodes: list[ir.Node]
    guarded: bool  # Whether NaN after Softmax becomes 0.
    widened: bool  # Whether Softmax is computed in a wider type than the products.
    zeroed: bool = False  # Whether the last mask is applied again after Softmax, with zeros.
    scale: float = 1.0
    softcap: float | None = None
    masking: list[Step] = dataclasses.field(default_factory=list)


def read_scores(g: Graph, softmax: ir.Node) -> Scores:
    after = _path_to_weighting(g, softmax.outputs[0])
    require(g.get_axis(softmax) == g.get_rank(softmax.inputs[0]) - 1, "it is not over the keys")
    path = _path_from_product(g, softmax.inputs[0], _LONGEST_PATH)
    require(path, "the scores do not come from a MatMul of their shape")
    shared = any(g.is_used_more_than_once(step.node.outputs[0]) for step in path)
    prefer(not shared, "the scores have other users")
    nodes = [*(step.node for step in path), softmax, *after]
    first, dtype = (g.get_type(nodes[end].outputs[0]) for end in (0, -1))
    require(
        dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16), "the scale is a float32", rounding=True
    )
    casts = {g.get_type(node.outputs[0]) for node in nodes if node.op_type == "Cast"}
    require(casts <= {dtype, ir.DataType.FLOAT}, "a Cast changes the scores")
    require(first in (dtype, ir.DataType.FLOAT16), "the values have a narrower type")
    product = read_product(g, nodes[0], nodes[0].outputs[0])
    weighting = read_product(g, nodes[-1], nodes[-2].outputs[0])
    widened = g.get_type(softmax.inputs[0]) != dtype
    guarded = any(node.op_type == "Where" for node in after)
    scores = Scores(product, weighting, dtype, nodes, guarded, widened)
    for step in path[1:]:
        _note(g, scores, step)
    for node in after:
        if node.op_type == "Where" and g.node_before(node.inputs[0], "IsNaN") not in after:
            require(_masks_again(g, scores, node), "weights are zeroed that were not masked")
            scores.zeroed = True
    return scores


def _masks_again(g: Graph, scores: Scores, where: ir.Node) -> bool:
    """Whether a Where after Softmax puts zeros just where the last one before it masked."""
    if not scores.masking:
        return False
    last, position = scores.masking[-1]
    return (
        last.op_type == "Where"
        and last.inputs[0] is where.inputs[0]
        and g.same_shape(last.outputs[0], where.outputs[0])
        and g.get_uniform(where.inputs[3 - position]) == 0
    )


def _note(g: Graph, scores: Scores, step: Step) -> None:
    node = step.node
    if node.op_type == "Tanh":
        require(not scores.masking and scores.softcap is None, "Tanh is not a cap on the products")
        scores.softcap = 1.0
    elif (found := scaling(g, node)) is not None:
        # After Tanh, c * tanh(a * x) is a cap of c on a * c * x.
        scores.scale *= found[1]
        scores.softcap = scores.softcap and scores.softcap * found[1]
        if scores.masking:
            require(found[1] >= _LEAST_LATE_FACTOR, "the factor would undo the mask")
            scores.masking.append(step)
    elif node.op_type not in ("Cast", *RESHAPING):
        scores.masking.append(step)


def _path_from_product(g: Graph, value: ir.Value | None, budget: int) -> list[Step]:
    """From a MatMul to `value`, by nodes that add no rows. Empty if there is no such path."""
    node = g.node_before(value, *PRODUCTS, *_CARRIERS)
    if node is None or not budget or (node.op_type == "Max" and len(node.inputs) != 2):
        return []
    if node.op_type in PRODUCTS:
        return [Step(node, 0)]
    run = [node]  # Only the ends of a run of Reshapes need to have the rows.
    while node.op_type in RESHAPING and (earlier := sole_source(g, run[0].inputs[0], *RESHAPING)):
        run.insert(0, earlier)
    for position in _CARRIERS[node.op_type]:
        scores = run[0].inputs[position]
        if (
            _keeps_rows(g, node, scores)
            and not g.is_constant(scores)
            and (node.op_type not in ("Mul", "Div") or scaling(g, node))
            and (path := _path_from_product(g, scores, budget - 1))
        ):
            return [*path, *(Step(each, position) for each in run)]
    return []


def _path_to_weighting(g: Graph, weights: ir.Value) -> list[ir.Node]:
    """The nodes from Softmax to the product with the values."""
    nodes: list[ir.Node] = []
    while len(nodes) < _LONGEST_PATH and (found := _guard(g, weights) or _carrier(g, weights)):
        nodes += found
        weights = found[-1].outputs[0]
    # `values @ Transpose(weights)` is left alone: moving its channels costs more than fusing saves.
    last = g.next_node(weights, *PRODUCTS)
    require(last and list(last.inputs).count(weights) == 1, "the result does not only weigh values")
    assert last is not None
    return [*nodes, last]


def _guard(g: Graph, weights: ir.Value) -> list[ir.Node]:
    """Where(IsNaN(weights), 0, weights)"""
    for test in g.next_nodes(weights, "IsNaN")[:1]:
        where = g.next_node(test.outputs[0], "Where")
        if (
            where is not None
            and where.inputs[2] is weights
            and g.get_uniform(where.inputs[1]) == 0
            and g.same_shape(weights, where.outputs[0])
        ):
            return [test, where]
    return []


def _carrier(g: Graph, weights: ir.Value) -> list[ir.Node]:
    if (node := g.next_node(weights, "Cast", "Where", *RESHAPING)) is None:
        return []
    run = [node]
    while node.op_type in RESHAPING and (later := sole_user(g, run[-1].outputs[0], *RESHAPING)):
        run.append(later)
    return run if _keeps_rows(g, run[-1], weights) else []


def _keeps_rows(g: Graph, node: ir.Node, scores: ir.Value | None) -> bool:
    """Rows need not provably keep their length: the MatMul with the values fails if they do not."""
    if not g.has_shape(scores) or g.get_rank(scores) < 2:
        return False
    before, after = g.get_shape(scores), g.get_shape(node.outputs[0])
    return before[-2:] == after[-2:] if node.op_type in RESHAPING else before[:-1] == after[:-1]
