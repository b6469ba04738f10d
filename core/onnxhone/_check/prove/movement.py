"""The meanings of operators that move elements, slide windows, or hold graphs.

Where an element goes is asked of ONNX Runtime, by running the node on the elements' numbers.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._check.prove.arithmetic import elementwise, reduced
from onnxhone._check.prove.elements import Element, Int, total
from onnxhone._check.prove.evaluation import Tensor, Use, each, lift, meaning, objects
from onnxhone._check.prove.logic import UncoveredError, UndecidedError, all_of, any_of
from onnxhone._check.running.runner import CannotRunError
from onnxhone._check.search.instance import numpy_type
from onnxhone._check.search.running import Session
from onnxhone._model.operators.signatures import NEWEST_OPSET

_MOST_PROBES = 256
# For each, the inputs that hold data, if not just the first.
_DATA = {"Concat": range(1 << 20), "Pad": (0, 2)}
_MOVES = (ops.MOVING - {"Identity"}) | {
    "Concat",
    "Pad",
    "Trilu",
    "ReverseSequence",
    "CenterCropPad",
}


def _run(use: Use, arrays: Sequence[Any], **changes: Any) -> list[Any]:
    """The node in ONNX Runtime."""
    names = ["" if array is None else f"i{i}" for i, array in enumerate(arrays)]
    outputs = [f"o{i}" for i in range(len(use.node.output))]
    node = onnx.helper.make_node(changes.pop("op_type", use.op_type), names, outputs)
    node.attribute.extend(a for a in use.node.attribute if a.name not in changes)
    node.attribute.extend(
        onnx.helper.make_attribute(*item) for item in changes.items() if item[1] is not None
    )
    feeds = {name: np.asarray(array) for name, array in zip(names, arrays) if name}
    kinds = tuple(
        (name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype)) for name, a in feeds.items()
    )
    opset = 23 if use.opset == NEWEST_OPSET else use.opset
    try:
        return list(_session(node.SerializeToString(), kinds, opset)(feeds))
    except CannotRunError as error:
        raise UncoveredError(f"{use.op_type} does not run: {error}") from error


@functools.lru_cache(maxsize=512)
def _session(node: bytes, kinds: tuple[tuple[str, int], ...], opset: int) -> Any:
    graph = onnx.GraphProto(name="g", node=[onnx.NodeProto.FromString(node)])
    graph.input.extend(onnx.helper.make_tensor_value_info(*kind, None) for kind in kinds)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in graph.node[0].output)
    imports = [onnx.helper.make_opsetid("", opset)]
    return Session(onnx.helper.make_model(graph, ir_version=10, opset_imports=imports))


@meaning(*_MOVES)
def _moved(use: Use, x: Tensor, *others: Any) -> Any:
    if use.op_type.startswith("Gather") and others[0].array() is None:
        return _gathered(use, x, others[0])
    old_pad = use.op_type == "Pad" and use.opset < 11
    pool, arrays = [use.number(use["value"] if old_pad else 0)], list[Any]()
    for position, tensor in enumerate(use.given):
        if tensor is not None and position in _DATA.get(use.op_type, (0,)):
            numbers = len(pool) + np.arange(tensor.elements.size, dtype="f4")
            arrays.append(numbers.reshape(tensor.shape))
            pool += tensor.elements.flat
        else:
            arrays.append(use.fixed(position))
    results = _run(use, arrays, **({"value": None} if old_pad else {}))
    return tuple(
        objects((pool[int(n)] for n in numbers.flat), numbers.shape) for numbers in results
    )


def _places(index: Element, size: int) -> list[Element]:
    """For each position of an axis, whether an index means it. The graph needs one to."""
    tests = [
        index.equal(index.of(n)).combine(any_of, index.equal(index.of(n - size)))
        for n in range(size)
    ]
    index.world.needs.append(any_of(*(test.term for test in tests)))
    return tests


def _pick(array: Any, index: Element, axis: int = 0) -> Any:
    if not array.shape[axis]:
        raise UncoveredError("it picks from an empty axis")
    found = None
    for position, test in enumerate(_places(index, array.shape[axis])):
        option = np.take(array, [position], axis).squeeze(axis)
        found = (
            option
            if found is None
            else each(lambda a, b, test=test: a.select(test, b), option, found)
        )
    return found


def _gathered(use: Use, x: Tensor, indices: Tensor) -> Any:
    """At indices that depend on the inputs."""
    axis, picks, batch = (use["axis"] or 0) % len(x.shape), indices.elements, use["batch_dims"] or 0
    if use.op_type == "GatherElements":
        lanes = (
            (x.elements[(*i[:axis], slice(None), *i[axis + 1 :])], picks[i])
            for i in np.ndindex(picks.shape)
        )
        return objects((_pick(*lane).item() for lane in lanes), picks.shape)
    if use.op_type == "Gather":
        parts, rest = [_pick(x.elements, i, axis) for i in picks.flat], np.delete(x.shape, axis)
        found = objects((e for part in parts for e in part.flat), (*picks.shape, *rest))
        return np.moveaxis(found, range(picks.ndim), range(axis, axis + picks.ndim))
    parts = [
        functools.reduce(_pick, picks[i], x.elements[i[:batch]])
        for i in np.ndindex(picks.shape[:-1])
    ]
    shape = (*picks.shape[:-1], *x.shape[batch + picks.shape[-1] :])
    return objects((e for part in parts for e in part.flat), shape)


_COMBINING = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@meaning("ScatterND", "ScatterElements")
def _scattered(use: Use, x: Tensor, indices: Tensor, updates: Tensor) -> Any:
    """The specification forbids two plain updates of one element."""
    found, how, picks = x.elements.copy(), use["reduction"] or "none", indices.elements
    if how != "none" and how not in _COMBINING:
        raise UncoveredError(f"{use.op_type} by {how} has no semantics")
    axis, hits = (use["axis"] or 0) % len(x.shape), dict[Any, list[Any]]()
    for at in np.ndindex(updates.shape):
        if use.op_type == "ScatterND":
            lead = picks.ndim - 1
            place = [*picks[at[:lead]], *at[lead:]]
        else:
            place = [*at[:axis], picks[at], *at[axis + 1 :]]
        options = [
            [(i, None)]
            if isinstance(i, int)
            else [(n, t) for n, t in enumerate(_places(i, size)) if t.term is not False]
            for i, size in zip(place, x.shape)
        ]
        for target in np.ndindex(*map(len, options)):
            index, tests = zip(*(column[n] for column, n in zip(options, target)))
            first, *others = filter(None, tests)
            hit, old, new = first.combine(all_of, *others), found[index], updates.elements[at]
            found[index] = (new if how == "none" else getattr(old, _COMBINING[how])(new)).select(
                hit, old
            )
            for earlier in hits.setdefault(index, []) if how == "none" else ():
                use.world.needs.append(
                    hit.combine(all_of, earlier).equal(use.number(0, onnx.TensorProto.BOOL)).term
                )
            hits.setdefault(index, []).append(hit)
    return found


def _weights(use: Use, x: Tensor, **changes: Any) -> tuple[Any, tuple[int, ...]]:
    """What each element adds to each of the result, for an operator that is linear in them."""
    if x.elements.size > _MOST_PROBES or not x.elements.size:
        raise UncoveredError(f"the input of {use.op_type} is empty or too large")
    others = [use.fixed(position) for position in range(1, len(use.given))]
    units = np.eye(x.elements.size, dtype="f4").reshape(-1, *x.shape)
    results = [_run(use, [unit, *others], **changes)[0] for unit in units]
    return np.stack([result.ravel() for result in results], 1), results[0].shape


@meaning("AveragePool", "Resize", "Upsample", "GridSample")
def _linear(use: Use, x: Tensor, *_: Any) -> Any:
    if "SAME" in (use["auto_pad"] or "") and set(use["dilations"] or ()) - {1}:
        raise UncoveredError("ONNX Runtime pads a dilated pool otherwise than ONNX does")
    if use["extrapolation_value"] and "crop" in use["coordinate_transformation_mode"]:
        raise UndecidedError("Resize with an extrapolation value has no semantics")
    (weights, shape), given = _weights(use, x), x.elements.ravel()
    if isinstance(given[0], Int) and not set(weights.flat) <= {0, 1}:
        raise UndecidedError(f"{use.op_type} between integers has no semantics")
    rows = (
        [e if w == 1 else e.multiply(e.of(w)) for e, w in zip(given, row) if w] for row in weights
    )
    return objects((total(row) if row else use.number(0) for row in rows), shape)


@meaning("MaxPool")
def _max_pool(use: Use, x: Tensor) -> Any:
    if len(use.node.output) > 1:
        raise UndecidedError("the indices of MaxPool have no semantics")
    return _pooled(use, "ReduceMax", x)


@meaning("LpPool")
def _lp_pool(use: Use, x: Tensor) -> Any:
    power, size, p = elementwise("Pow"), elementwise("Abs"), use["p"]
    terms = Tensor(x.dtype, each(lambda e: power(size(e), e.of(p)), x.elements))
    return each(
        lambda e: power(e, e.of(1 / p if p else math.inf)), _pooled(use, "ReduceSum", terms)
    )


def _pooled(use: Use, reduction: str, x: Tensor) -> Any:
    use.opset = max(use.opset, 19)  # From there on, AveragePool has the same windows.
    weights, shape = _weights(use, x, op_type="AveragePool", storage_order=None, p=None)
    windows = (x.elements.ravel()[row != 0] for row in weights)
    return objects((reduced(use, reduction, window, [0]).item() for window in windows), shape)


@meaning("Conv", "ConvTranspose")
def _convolution(use: Use, x: Tensor, w: Tensor, b: Tensor | None = None) -> Any:
    """For each tap of the kernel, the runtime says which position each result reads."""
    (batch, channels, *image), kernel, group = x.shape, w.shape[2:], use["group"]
    taps = math.prod(kernel)
    numbers = np.arange(1, math.prod(image) + 1, dtype="f4").reshape(1, 1, *image)
    probes = np.eye(taps, dtype="f4").reshape(taps, 1, 1, *kernel)
    reads = [_run(use, [numbers, probe], group=1)[0][0, 0].astype(int) for probe in probes]
    given, each_group = x.elements.reshape(batch, channels, numbers.size), channels // group
    weights = w.elements.reshape(*w.shape[:2], taps)
    if use.op_type == "ConvTranspose":
        by_group = weights.reshape(group, each_group, -1, taps)
        weights = by_group.swapaxes(1, 2).reshape(-1, each_group, taps)

    def result(n: int, f: int, *at: int) -> Element:
        first = f // (len(weights) // group) * each_group
        terms = [
            (given[n, first + c, read[at] - 1] if read[at] else use.number(0)).multiply(
                weights[f, c, tap]
            )
            for tap, read in enumerate(reads)
            for c in range(each_group * bool(read[at] or use.op_type == "Conv"))
        ]
        return total([*terms, use.number(0) if b is None else b.elements[f]])

    shape = (batch, len(weights), *reads[0].shape)
    return objects((result(*index) for index in np.ndindex(shape)), shape)


@meaning("ConvInteger", "MatMulInteger")
def _integer_product(use: Use, x: Tensor, w: Tensor, *zeros: Tensor | None) -> Tensor:
    """A zero point is one number, or one for each row of x, or for each column or filter of w."""

    def centred(codes: Tensor, zero: Tensor | None, axis: int) -> Tensor:
        wide = each(lambda e: e.cast(np.dtype(np.int32)), codes.elements)
        if zero is not None:
            is_along = zero.elements.size > 1 == zero.elements.ndim
            shape = [-1, *[1] * (len(codes.shape[axis:]) - 1)] if is_along else zero.shape
            shifts = zero.elements.reshape(shape)
            wide = each(lambda e, z: e.add(z.cast(np.dtype(np.int32)).negate()), wide, shifts)
        return Tensor(onnx.TensorProto.INT32, wide)

    is_conv, (first, second) = use.op_type == "ConvInteger", [*zeros, None, None][:2]
    use.inputs = [centred(x, first, -2), centred(w, second, 0 if is_conv else -1)]
    use.op_type = use.op_type.removesuffix("Integer")
    return Tensor(onnx.TensorProto.INT32, meaning[use.op_type](use, *use.inputs))


@meaning("Constant", "ConstantOfShape", "Range", "NonZero", "ArgMax", "ArgMin", "TopK")
def _of_constants(use: Use, *_: Any) -> Any:
    if use.op_type == "Constant" and use["value"] is not None:
        return lift(use.world, onnx.numpy_helper.to_array(use["value"]))
    return tuple(
        lift(use.world, array) for array in _run(use, [*map(use.fixed, range(len(use.given)))])
    )


@meaning("OneHot")
def _one_hot(use: Use, indices: Tensor, _: Tensor, values: Tensor) -> Tensor:
    depth, (off, on) = int(use.fixed(1).item()), values.elements

    def element(index: Element, place: int) -> Element:
        index = index.cast(np.dtype(np.int64))
        hit = index.equal(index.of(place)).combine(any_of, index.equal(index.of(place - depth)))
        return on.select(hit, off)

    found = each(element, indices.elements[..., None], np.arange(depth, dtype=object))
    return Tensor(values.dtype, np.moveaxis(found, -1, use["axis"]))


@meaning("Shape", "Size", "EyeLike")
def _of_shape(use: Use, x: Tensor) -> Tensor:
    if use.op_type == "Shape":
        return lift(use.world, np.array(x.shape[use["start"] : use["end"]], np.int64))
    return lift(use.world, _run(use, [np.zeros(x.shape, numpy_type(x.dtype))])[0])


@meaning("Identity")
def _identity(use: Use, x: Any) -> Any:
    return x


@meaning("Dropout")
def _dropout(use: Use, x: Tensor, *_: Any) -> Any:
    if use.fixed(2) and (use.input(1) is None or use.fixed(1)):
        raise UndecidedError("Dropout in training is random")
    return x, lift(use.world, np.ones(x.shape, bool))


@meaning("If")
def _if(use: Use, condition: Tensor) -> Any:
    test, needs, sides = condition.elements.item(), use.world.needs, []
    for name, taken in (("then_branch", True), ("else_branch", False)):
        if test.term is not (not taken):
            count = len(needs)
            sides.append(use.machine.graph(use[name], use.scope, use.opset))
            other = test.equal(use.number(not taken)).term
            needs[count:] = [any_of(other, need) for need in needs[count:]]
    if len(sides) == 1:
        return tuple(sides[0])
    if any(not isinstance(a, Tensor) or a.shape != b.shape for a, b in zip(*sides)):
        raise UndecidedError("the branches of an If give different shapes")
    return tuple(
        Tensor(a.dtype, each(lambda x, y: x.select(test, y), a.elements, b.elements))
        for a, b in zip(*sides)
    )


@meaning("Loop")
def _loop(use: Use, count: Any, go: Any = None, *carried: Any) -> Any:
    trips, stacked = 1 << 10 if count is None else use.fixed(0).item(), list[Any]()
    going = lift(use.world, np.array(True)) if go is None else go
    for trip in range(trips):
        if go is not None and (truth := going.array()) is None:
            raise UndecidedError("the condition of a Loop is not constant")
        if go is not None and not truth:
            break
        given = [lift(use.world, np.array(trip, np.int64)), going, *carried]
        going, *results = use.machine.graph(use["body"], use.scope, use.opset, given)
        carried, stacked = tuple(results[: len(carried)]), [*stacked, results[len(carried) :]]
    stacks = (Tensor(c[0].dtype, np.stack([x.elements for x in c])) for c in zip(*stacked))
    return *carried, *stacks


@meaning("SequenceConstruct", "SequenceEmpty")
def _sequence(use: Use, *tensors: Tensor) -> Any:
    return list(tensors)


@meaning("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength")
def _sequence_edit(use: Use, given: list[Tensor], *others: Any) -> Any:
    if use.op_type == "SequenceLength":
        return lift(use.world, np.array(len(given), np.int64))
    inserts, items = use.op_type == "SequenceInsert", list(given)
    position = use.fixed(1 + inserts)
    if inserts:
        items.insert(len(items) if position is None else position.item(), others[0])
        return items
    taken = items.pop(-1 if position is None else position.item())
    return taken if use.op_type == "SequenceAt" else items


@meaning("SplitToSequence")
def _split_to_sequence(use: Use, x: Tensor, *_: Any) -> Any:
    numbers = np.arange(x.elements.size, dtype="f4").reshape(x.shape)
    (parts,) = _run(use, [numbers, *map(use.fixed, range(1, len(use.given)))])
    return [
        Tensor(x.dtype, objects((x.elements.flat[int(n)] for n in p.flat), p.shape)) for p in parts
    ]


@meaning("ConcatFromSequence")
def _concat_from_sequence(use: Use, given: list[Tensor]) -> Tensor:
    join = np.stack if use["new_axis"] else np.concatenate
    return Tensor(given[0].dtype, join([x.elements for x in given], use["axis"]))
