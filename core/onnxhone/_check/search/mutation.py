"""Changing an instance in one way that a pattern may have overlooked."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._check.search.choices import Choices, held, neighbours
from onnxhone._check.search.generator import TYPES, MisfitError, attribute, name_sizes
from onnxhone._check.search.instance import Instance, dimensions, numpy_type
from onnxhone._check.search.strategies import Data, operands_for
from onnxhone._errors import Error
from onnxhone._model.io.tensors import Array
from onnxhone._model.io.validation import schema
from onnxhone._model.operators import signatures

Edit = Callable[[Instance], None]  # It changes a copy.
_T = onnx.TensorProto
_KIN = (
    ops.ROUNDING,
    ops.COMPARISONS,
    ops.REDUCTIONS,
    frozenset({"Add", "Sub", "Mul", "Div", "Min", "Max"}),
    frozenset({"And", "Or", "Xor"}),
    frozenset({"Abs", "Neg", "Relu", "Sigmoid", "Tanh", "Exp", "Sqrt", "Sign", "Cos"}),
)
_LARGEST_SIDE = 5000


def changed(instance: Instance, edit: Edit) -> Instance | None:
    made = instance.copy()
    try:
        edit(made)
    except (Error, MisfitError, ValueError, IndexError, OverflowError):
        return None
    vars(made).pop("constants", None)
    return made


def edits(instance: Instance, rng: Choices) -> Iterator[Edit]:
    """All kinds in turn, each with its likeliest first, without end."""
    kinds = (_constants, _operands, _shapes, _constants, _operands, _kinds)
    streams = {kind: kind(instance, rng) for kind in kinds}
    for kind in itertools.cycle(kinds):
        if (edit := next(streams[kind], None)) is not None:
            yield edit


def any_edit(instance: Instance, rng: Choices) -> Edit:
    return next(itertools.islice(edits(instance, rng), rng.randrange(60), None))


def smaller(instance: Instance) -> Iterator[Edit]:
    yield lambda made: _fix_sizes(made)
    yield lambda made: _with_shapes(made, lambda shape: shape[1:])
    sizes = {size for shape in instance.input_shapes().values() for size in shape if size > 1}
    for old, new in itertools.product(sorted(sizes, reverse=True), (1, 2)):
        if new < old:
            yield _resizing(old, new)


def setting(name: str, array: Any) -> Edit:
    return lambda made: _set(made, name, array)


def exposing(name: str) -> Edit:
    return lambda made: made.model.graph.output.append(onnx.ValueInfoProto(name=name))


def swapping(index: int) -> Edit:
    def edit(made: Instance) -> None:
        inputs = made.model.graph.node[index].input
        inputs[-2:] = list(inputs[-2:])[::-1]

    return edit


def _constants(instance: Instance, rng: Choices) -> Iterator[Edit]:
    def one(array: Array, number: float) -> Array:
        copy = array.copy()
        copy.flat[rng.randrange(array.size)] = held(number, array.dtype)
        return copy

    usable = {n: a for n, a in instance.constants.items() if a.size and a.dtype.kind in "biuf"}
    names = list(usable)
    rng.shuffle(names)
    for number, name in itertools.product((None, 0, -1, 2), names):
        array = usable[name]
        negated = ~array if array.dtype == bool else -array
        yield setting(name, negated if number is None else one(array, number))
    while names:
        array, kind = usable[name := rng.choice(names)], rng.random()
        if kind < 0.5:
            drawn = rng.number()
            filled = held(np.full(array.shape, drawn), array.dtype)
            yield setting(name, one(array, drawn) if rng.chance(0.5) else filled)
        elif kind < 0.65:
            yield setting(
                name, one(array, rng.choice(neighbours(float(rng.choice(array.ravel())))))
            )
        elif kind < 0.8:
            yield setting(name, rng.array(array.shape, array.dtype))
        else:
            shape = rng.choice([*instance.input_shapes().values(), array.shape])
            numbers = array if rng.chance(0.5) else rng.array((9,), array.dtype)
            yield setting(name, np.resize(numbers, rng.broadcastable(shape)))


def _operands(instance: Instance, rng: Choices) -> Iterator[Edit]:
    """Attributes and constant operands, drawn anew: first each alone, then all of a node's."""
    places = []
    for index, node in enumerate(instance.model.graph.node):
        defined = schema(node.op_type, node.domain, instance.opset)
        shape = instance.types.get(node.input[0], (0, None))[1] if node.input else None
        if defined is not None and shape is not None and None not in shape:
            places.append((index, defined, tuple(shape)))
    for lap in range(200) if places else ():
        for index, defined, shape in rng.sample(places, len(places)):
            with contextlib.suppress(ValueError, IndexError):
                drawn = operands_for(signatures.newest_schema(defined.name) or defined, rng, shape)  # type: ignore[arg-type]
                if lap < 2:  # Numbers on both sides of 0 and 1.
                    drawn |= {k: (2.0, -0.5)[lap] for k, v in drawn.items() if isinstance(v, float)}
                names = [name for name, given in drawn.items() if not isinstance(given, Data)]
                for chosen in (
                    [[name] for name in names] if lap % 3 < 2 else [names] if names else []
                ):
                    yield _redrawing(index, defined, {name: drawn[name] for name in chosen})


def _redrawing(index: int, defined: onnx.defs.OpSchema, drawn: dict[str, Any]) -> Edit:
    def edit(made: Instance) -> None:
        node = made.model.graph.node[index]
        positions = {formal.name: i for i, formal in enumerate(defined.inputs)}
        for name, given in drawn.items():
            if name in defined.attributes:
                kept = [stated for stated in node.attribute if stated.name != name]
                node.ClearField("attribute")
                node.attribute.extend(
                    kept if given is None else [*kept, attribute(defined, name, given)]
                )
            elif name in positions and given is not None:
                node.input.extend([""] * (positions[name] + 1 - len(node.input)))
                node.input[positions[name]] = fresh = f"{node.output[0]}_{name}"
                _set(made, fresh, np.array(given, np.int64 if isinstance(given, list) else None))

    return edit


def _shapes(instance: Instance, rng: Choices) -> Iterator[Edit]:
    shapes = instance.input_shapes()
    yield lambda made: _with_shapes(made, lambda shape: (2, *shape))
    yield lambda made: _with_shapes(made, lambda shape: (2,) * (len(shape) + 1))
    yield lambda made: _with_shapes(made, lambda shape: (2,) * len(shape))
    yield lambda made: _with_shapes(made, lambda shape: shape[1:])
    yield lambda made: name_sizes(made, rng)
    sizes = sorted({size for shape in shapes.values() for size in shape})
    for size, new in itertools.product(sizes, (1, 0)):
        yield _resizing(size, new)
    past = [int(n) + step for n in rng.literals if 2 < n < _LARGEST_SIDE for step in (0, 1)]
    while shapes:
        name, kind = rng.choice(sorted(shapes)), rng.random()
        if kind < 0.35 and sizes:
            yield _resizing(
                rng.choice(sizes), rng.choice(past) if past and rng.chance(0.4) else rng.size()
            )
        elif kind < 0.6:
            yield _reshaping(name, rng.broadcastable(rng.choice(list(shapes.values()))))
        elif kind < 0.8:
            yield lambda made: name_sizes(made, rng)
        elif kind < 0.9:
            yield _hiding_rank(name)
        else:
            yield _freezing(name, rng)


def _kinds(instance: Instance, rng: Choices) -> Iterator[Edit]:
    """Other element types and operators, swapped operands, and further users."""
    for dtype in (_T.INT32, _T.FLOAT, _T.DOUBLE, _T.INT64, _T.FLOAT16, _T.UINT8):
        yield retyping(dtype)
    count = len(instance.model.graph.node)
    while True:
        index, kind = rng.randrange(count), rng.random()
        if kind < 0.25:
            yield retyping(rng.choice(TYPES))
        else:
            yield _rewiring(index, kind, rng)


def _rewiring(index: int, kind: float, rng: Choices) -> Edit:
    def edit(made: Instance) -> None:
        graph, node = made.model.graph, made.model.graph.node[index]
        if kind < 0.5:
            node.op_type = rng.choice(
                sorted(next((k for k in _KIN if node.op_type in k), [node.op_type]))
            )
        elif kind < 0.7 and node.op_type in ops.BROADCASTING | {"Concat", "MatMul"}:
            swapping(index)(made)
        elif kind < 0.85 and (constants := [n for n in node.input if n in made.constants]):
            array = made.constants[name := rng.choice(constants)]
            if array.dtype.kind != "f":
                raise MisfitError
            _drop(graph.initializer, name)
            dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
        elif all(output.name != node.output[0] for output in graph.output):
            exposing(node.output[0])(made)

    return edit


def retyping(dtype: int) -> Edit:
    def edit(made: Instance) -> None:
        inputs = [value.type.tensor_type for value in made.inputs]
        kinds = [tensor.elem_type for tensor in inputs if tensor.elem_type != _T.BOOL]
        old, graph = _T.FLOAT if _T.FLOAT in kinds else kinds[0], made.model.graph
        for value in made.inputs:
            if value.type.tensor_type.elem_type == old:
                value.type.tensor_type.elem_type = dtype
                made.given.pop(value.name, None)
        shared = ops.BROADCASTING | ops.PRODUCTS | ops.NORMALIZATIONS | {"Clip", "Concat"}
        data = {name for node in graph.node if node.op_type in shared for name in node.input}
        for name, array in made.constants.items():
            if array.dtype == numpy_type(old) and (name in data or array.dtype.kind == "f"):
                whole = np.dtype(numpy_type(dtype)).kind != "f"
                numbers = np.ceil(np.abs(array)) * np.sign(array) if whole else array
                _set(made, name, held(numbers, numpy_type(dtype)))

    return edit


def _resizing(old: int, new: int) -> Edit:
    """Every axis of one size takes another, in inputs and constants alike."""

    def edit(made: Instance) -> None:
        made.sizes = {name: new if size == old else size for name, size in made.sizes.items()}
        made.given.clear()
        for dim in (dim for value in made.inputs for dim in dimensions(value)):
            if not dim.dim_param and dim.dim_value == old:
                dim.dim_value = new
        for name, array in made.constants.items():
            if array.dtype.kind == "f" and old in array.shape and old > 1:
                _set(made, name, np.resize(array, [new if n == old else n for n in array.shape]))

    return edit


def _reshaping(name: str, shape: tuple[int, ...]) -> Edit:
    def edit(made: Instance) -> None:
        value = next(value for value in made.inputs if value.name == name)
        value.type.CopyFrom(
            onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape)
        )
        made.given.pop(name, None)
        made.shapes.pop(name, None)

    return edit


def _hiding_rank(name: str) -> Edit:
    def edit(made: Instance) -> None:
        made.shapes[name] = made.input_shapes()[name]
        next(v for v in made.inputs if v.name == name).type.tensor_type.ClearField("shape")

    return edit


def _freezing(name: str, rng: Choices) -> Edit:
    def edit(made: Instance) -> None:
        value = next(value for value in made.inputs if value.name == name)
        array = rng.array(made.input_shapes()[name], numpy_type(value.type.tensor_type.elem_type))
        _drop(made.model.graph.input, name)
        _set(made, name, made.given.pop(name, array))

    return edit


def _with_shapes(made: Instance, change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> None:
    for name, shape in made.input_shapes().items():
        _reshaping(name, change(shape) if shape else shape)(made)


def _fix_sizes(made: Instance) -> None:
    given = dict(made.given)
    _with_shapes(made, lambda shape: shape)
    made.sizes, made.given = {}, given


def _set(made: Instance, name: str, array: Array) -> None:
    _drop(made.model.graph.initializer, name)
    made.model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))


def _drop(entries: Any, name: str) -> None:
    for index in reversed([i for i, entry in enumerate(entries) if entry.name == name]):
        del entries[index]
