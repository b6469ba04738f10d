"""Which nodes would lose too much in a narrower type."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._graph.knowledge import Knowledge
from onnxhone._graph.policy import is_weight
from onnxhone._io import traversal
from onnxhone._io.tensors import Array
from onnxhone._operators.facts import UNKNOWN

_MOVING = ops.MOVING | {"Concat"}
_AVERAGES = frozenset({"ReduceMean", "ReduceSum", "GlobalAveragePool"})
_HEAVY = frozenset({"Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "Attention"})
_LONGEST_RUN = 48
_INSPECTED = 64 << 10  # Bytes up to which a float constant's range is looked at.
_MASK = 1e8  # From here on a number stands for infinity, and any large one will do.


def sensitive(knowledge: Knowledge, narrow: ir.DataType) -> set[ir.Node]:
    """The nodes that stay in float32 when the rest goes to a 16-bit type."""
    found, sized = set[ir.Node](), set[ir.Value | None]()
    nodes = [node for node in traversal.walk(knowledge.model.graph) if not node.domain]
    for node in nodes:
        if node.op_type in ("ReduceL2", "ReduceSumSquare") or _holds_extreme(
            knowledge, node, narrow
        ):
            found.update(_through_division(node))
        elif _is_square(knowledge, node):
            for average in (user for user in _users(node) if user.op_type in _AVERAGES):
                found.update([node, *_centering(node), *_through_division(average)])
        if node.op_type in ("Sin", "Cos"):
            run = _upstream(knowledge, node)
            if any(n.op_type in ("Range", "CumSum") or _casts(knowledge, n, False) for n in run):
                found.update(run)  # Angles that grow with a position.
        elif _casts(knowledge, node, True) or node.op_type == "Range":
            found.update(_upstream(knowledge, node))  # Numbers that become indices or sizes.
        if node.op_type == "Softmax":
            found.update(_swamping(knowledge, node, narrow))
        given = [value for value in node.inputs if value and value not in knowledge.constants]
        of_sizes = (
            _casts(knowledge, node, False) and knowledge.facts.get(given[0], UNKNOWN).values
            if given
            else False
        )
        if of_sizes or (given and sized.issuperset(given)):
            found.add(node)  # Sizes as floats: 16 bits count only to 2048.
            sized.update(node.outputs)
    for node in nodes:  # Rearranging between two wide nodes is not worth two Casts.
        before = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
        if node.op_type in _MOVING and before in found and found.issuperset(_users(node) or [None]):
            found.add(node)
    return found


def overflowing(knowledge: Knowledge, narrow: ir.DataType) -> set[ir.Value]:
    """The integers of `narrow`'s kind that may not fit in it. Inputs are taken to fit."""
    limits, found = np.iinfo(narrow.numpy()), set[ir.Value]()
    graphs = traversal.graphs(knowledge.model.graph)

    def is_wider(value: ir.Value | None) -> bool:
        dtype = knowledge.facts.get(value, UNKNOWN).dtype if value else None
        alike = dtype is not None and dtype.is_integer() and dtype.is_signed() == narrow.is_signed()
        return alike and dtype is not None and dtype.bitwidth > narrow.bitwidth

    def exceeds(value: ir.Value | None, bound: float) -> bool:
        if value not in knowledge.constants or not is_wider(value):
            return False
        array = knowledge.array(value)
        return bool(array.size) and not -bound - 1 <= int(array.min()) <= int(array.max()) <= bound

    reached = [v for graph in graphs for v in traversal.values(graph) if exceeds(v, limits.max)]
    for node in traversal.walk(knowledge.model.graph):
        # A factor beyond the square root of the range is meant to make large numbers, as in a hash.
        scales = node.op_type in ("Mul", "MatMul") and any(
            exceeds(v, limits.max**0.5) for v in node.inputs
        )
        counts = narrow.bitwidth < 32 and node.op_type in (
            "Shape",
            "Size",
            "NonZero",
            "ArgMax",
            "ArgMin",
            "TopK",
        )
        fill = node.attributes.get_tensor("value") if node.op_type == "ConstantOfShape" else None
        fills = (
            fill is not None
            and fill.dtype.is_integer()
            and not limits.min <= fill.numpy().item() <= limits.max
        )
        if scales or counts or fills or node.op_type in ("Pow", "BitShift"):
            reached += filter(is_wider, node.outputs)
    owners = {
        graph: n for n in traversal.walk(knowledge.model.graph) for graph in traversal.subgraphs(n)
    }
    for value in reached:
        if value in found:
            continue
        found.add(value)
        users = [
            user
            for user, index in links.uses(value)
            if not (index and user.op_type in ("Slice", "Gather"))
        ]
        if value.is_graph_output() and isinstance(value.graph, ir.Graph) and value.graph in owners:
            users.append(owners[value.graph])
        for user in users:
            inner = (v for graph in traversal.subgraphs(user) for v in graph.inputs)
            reached += filter(is_wider, (*user.outputs, *inner))
    return found


def clamped(array: Array, narrow: ir.DataType) -> Array:
    """`array` in the narrow float type, with what would overflow at the type's limit instead."""
    with np.errstate(over="ignore"):
        result = array.astype(narrow.numpy())
    over = np.isinf(result) & np.isfinite(array)
    if over.any():
        limit = np.array(narrow.max, narrow.numpy())
        # One step above the lowest number is how a mask tells a fused kernel that it is finite.
        raised = array == np.nextafter(np.finfo(array.dtype).min, array.dtype.type(0))
        result = np.where(over, np.where(array > 0, limit, -limit), result)
        result = np.where(raised, np.nextafter(-limit, limit), result)
    return np.asarray(result, narrow.numpy())


def _users(node: ir.Node) -> list[ir.Node]:
    return [user for value in node.outputs for user, _ in links.uses(value)]


def _is_square(knowledge: Knowledge, node: ir.Node) -> bool:
    if node.op_type == "Mul":
        return node.inputs[0] is node.inputs[1]
    return node.op_type == "Pow" and node.inputs[1] in knowledge.constants


def _casts(knowledge: Knowledge, node: ir.Node, to_integer: bool) -> bool:
    """Whether a node is a Cast from floats to integers, or else the other way."""
    if node.op_type != "Cast" or node.inputs[0] is None:
        return False
    whole, real = (
        knowledge.facts.get(v, UNKNOWN).dtype
        for v in (node.inputs[0], node.outputs[0])[:: -1 if to_integer else 1]
    )
    return bool(whole and real and whole.is_integer() and real.is_floating_point())


def _holds_extreme(knowledge: Knowledge, node: ir.Node, narrow: ir.DataType) -> bool:
    """Whether a node reads an epsilon that would vanish, or a large number that is no mask."""
    for value in node.inputs:
        tensor = knowledge.constants.get(value) if value else None
        if (
            value
            and tensor
            and tensor.dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
            and tensor.nbytes <= _INSPECTED
        ):
            array = knowledge.array(value)
            if ((array > float(narrow.max)) & (array < _MASK)).any():
                return True
            if array.size == 1 and 0 < abs(array.item()) < float(narrow.tiny):
                return True
    return False


def _swamping(knowledge: Knowledge, softmax: ir.Node, narrow: ir.DataType) -> list[ir.Node]:
    """The run from a finite mask to an attention's Softmax, if the mask may hide a whole row.

    In such a row, as left padding and a causal mask make, the scores vanish beside the mask and the
    weights come out equal. Beside a clamped mask they would not vanish.
    """
    add = softmax.inputs[0].producer() if softmax.inputs[0] else None
    if add is None or add.op_type != "Add" or float(narrow.max) > _MASK:
        return []
    for mask in filter(None, add.inputs):
        shape, maker = knowledge.facts.get(mask, UNKNOWN).shape, mask.producer()
        if maker is None or not shape or len(shape) < 3 or shape[-2] == 1:
            continue
        run = _upstream(knowledge, maker)
        scalars = (
            v
            for n in run
            for v in n.inputs
            if v in knowledge.constants and knowledge.constants[v].size == 1
        )
        is_mask = any(
            _MASK <= abs(float(knowledge.array(v).item())) < np.inf
            for v in scalars
            if knowledge.constants[v].dtype.is_floating_point()
        )
        if is_mask and not any(node.op_type == "MatMul" for node in run):
            return [*run, add, softmax]
    return []


def _centering(square: ir.Node) -> Iterator[ir.Node]:
    sub = square.inputs[0] and square.inputs[0].producer()
    if isinstance(sub, ir.Node) and sub.op_type == "Sub" and sub.inputs[1] is not None:
        mean = sub.inputs[1].producer()
        if mean is not None and mean.op_type in _AVERAGES:
            yield from (sub, mean)


def _through_division(start: ir.Node) -> list[ir.Node]:
    """A statistic, and what is done to it until it has scaled a tensor."""
    steps = {"Add", "Sqrt", "Reciprocal", "Pow", "Max", "Clip", *ops.LAYOUT}

    def onward(node: ir.Node) -> Iterable[ir.Node]:
        if node is not start and node.op_type not in steps and not _divides_a_constant(node):
            return ()
        return (
            user
            for user in _users(node)
            if user.op_type in steps or user.op_type in ("Div", "Mul", "Log")
        )

    return _reach(start, onward, 10)


def _divides_a_constant(node: ir.Node) -> bool:
    return node.op_type == "Div" and any(value and value.is_initializer() for value in node.inputs)


def _upstream(knowledge: Knowledge, start: ir.Node) -> list[ir.Node]:
    """The float arithmetic that leads to a node, as far back as a layer with weights."""

    def is_light(node: ir.Node) -> bool:
        weights = (
            knowledge.constants[value] for value in node.inputs if value in knowledge.constants
        )
        return node.op_type not in _HEAVY and not any(map(is_weight, weights))

    def earlier(node: ir.Node) -> Iterable[ir.Node]:
        dtypes = (
            (value, knowledge.facts.get(value, UNKNOWN).dtype) for value in node.inputs if value
        )
        producers = (
            value.producer() for value, dtype in dtypes if dtype and dtype.is_floating_point()
        )
        return filter(is_light, filter(None, producers))

    return _reach(start, earlier, _LONGEST_RUN)


def _reach(
    start: ir.Node, onward: Callable[[ir.Node], Iterable[ir.Node]], most: int
) -> list[ir.Node]:
    found = [start]
    for node in found:
        found += [other for other in dict.fromkeys(onward(node)) if other not in found][
            : most - len(found)
        ]
    return found
