"""Changes to an instance. Each is a function that changes a copy."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.parser

from onnxhone import ops
from onnxhone._check.search.bounds import MOST_ELEMENTS
from onnxhone._check.search.choices import Choices, Shape, held
from onnxhone._check.search.generator import MisfitError, attribute
from onnxhone._check.search.instance import Instance, all_nodes, dimensions, numpy_type
from onnxhone._check.search.schemas import choices
from onnxhone._check.search.strategies import Data, operands_for
from onnxhone._errors import Error
from onnxhone._model.io import reading
from onnxhone._model.io.tensors import Array
from onnxhone._model.io.to_proto import to_proto
from onnxhone._model.io.validation import schema
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.opsets import ConvertOpset

Edit = Callable[[Instance], object]
_T = onnx.TensorProto
_MOST_GROWN = 1100  # Elements.
_ATTEMPTS = 8


def changed(instance: Instance, *edits: Edit) -> Instance | None:
    made = instance.copy()
    for value in (*made.model.graph.output, *made.model.graph.value_info):
        for dim in dimensions(value):
            dim.Clear()  # What an example declares of a custom operator's result.
    try:
        for edit in edits:
            edit(made)
            made.forget()
    except (Error, MisfitError, ValueError, LookupError, ArithmeticError, TypeError):
        return None
    return made


def smaller(instance: Instance) -> Iterator[Edit]:
    yield fix_sizes
    yield lambda made: with_shapes(made, lambda shape: shape[1:])
    sizes = {size for shape in instance.input_shapes().values() for size in shape if size > 1}
    for old in sorted(sizes, reverse=True):
        yield from (resizing(old, new) for new in (1, 2) if new < old)


# Operands


def schema_of(instance: Instance, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
    versions = {entry.domain: entry.version for entry in instance.model.opset_import}
    return schema(node.op_type, node.domain, versions.get(node.domain, 1))


def operands(instance: Instance, node: onnx.NodeProto) -> dict[str, Any]:
    """Its numeric attributes, and the constant integers that are no data, as Python values."""
    numeric = (a for a in node.attribute if a.type in (a.INT, a.INTS, a.FLOAT, a.FLOATS))
    found = {a.name: onnx.helper.get_attribute_value(a) for a in numeric}
    if defined := schema_of(instance, node):
        for formal, name in list(zip(defined.inputs, node.input))[1:]:
            array, is_own = (
                instance.constants.get(name),
                formal.type_str != defined.inputs[0].type_str,
            )
            if array is not None and is_own and node.op_type not in ops.BROADCASTING:
                is_few = array.dtype.kind == "i" and array.ndim < 2 and array.size <= 12
                found |= {formal.name: array.tolist()} if is_few else {}
    return found


def stating(index: int, **given: Any) -> Edit:
    """Attributes and inputs by their names. None leaves one out."""

    def edit(made: Instance) -> None:
        node = made.model.graph.node[index]
        defined = schema_of(made, node)
        positions = {formal.name: i for i, formal in enumerate(defined.inputs if defined else ())}
        for name, value in given.items():
            if name in positions:
                node.input.extend([""] * (positions[name] + 1 - len(node.input)))
                _state_input(made, node, positions[name], value, defined)
            elif defined is None or name in defined.attributes:
                _drop(node.attribute, name)
                if value is not None:
                    plain = onnx.helper.make_attribute
                    node.attribute.append(
                        attribute(defined, name, value) if defined else plain(name, value)
                    )
        while node.input and not node.input[-1]:
            node.input.pop()
        _drop_unread(made)

    return edit


def sharing(indices: Sequence[int]) -> Edit:
    """Equal constants of these nodes become one value, as a rule that names it twice demands."""

    def edit(made: Instance) -> None:
        first: dict[Any, str] = {}
        for node in (made.model.graph.node[index] for index in indices):
            for position, name in enumerate(node.input):
                if (array := made.constants.get(name)) is not None:
                    key = array.dtype, array.shape, array.tobytes()
                    node.input[position] = first.setdefault(key, name)
        _drop_unread(made)

    return edit


def _state_input(made: Instance, node: Any, position: int, value: Any, defined: Any) -> None:
    old, fresh = node.input[position], f"{node.output[0]}_{position}"
    same_type = defined.inputs[position].type_str == defined.inputs[0].type_str
    dtype = made.types.get(old or (node.input[0] if same_type else ""), (0,))[0]
    if value is None:
        node.input[position] = ""
    elif not isinstance(value, Data):
        kind = numpy_type(dtype) if dtype else np.int64 if isinstance(value, list) else None
        node.input[position] = fresh
        _set(made, fresh, np.array(value, kind))
    elif old in made.constants:
        _set(made, old, np.resize(made.constants[old], value.shape))
    elif any(v.name == old for v in made.inputs):
        reshaping(old, value.shape)(made)
    elif not old:
        node.input[position] = fresh
        numbers = np.resize([2, -1, 3, 1.5, -2.5], value.shape)
        _set(made, fresh, held(numbers, numpy_type(dtype or made.types[node.input[0]][0])))


def redrawing(indices: Sequence[int], rng: Choices, wanted: dict[str, Any]) -> Edit:
    """The operands that some nodes state, drawn anew. A `wanted` None is left to chance.

    At first only the wanted ones change. If that is no model, so do those that must follow. When
    the same is wanted again, they may in any case.
    """

    def edit(made: Instance) -> None:
        rng.redrawn[key := repr((indices, wanted))] += 1
        for attempt in range(rng.choice([0, 2]) * (rng.redrawn[key] > 1), _ATTEMPTS):
            steps = [
                _drawing(index, rng, wanted, min(attempt // 2, 2) if wanted else 1)
                for index in indices
            ]
            steps += [with_outputs(index) for index in indices if attempt == _ATTEMPTS - 1]
            trial = changed(made, *steps, refitting(rng, indices[-1] + 1))
            if trial is not None and trial.is_valid:
                made.model, made.shapes, made.given = trial.model, trial.shapes, trial.given
                return
        raise MisfitError

    return edit


def _drawing(index: int, rng: Choices, wanted: dict[str, Any], reach: int) -> Edit:
    """With a `reach` of 1 the stated operands change too, and with 2 all."""

    def edit(made: Instance) -> None:
        if not reach and None not in wanted.values():
            stating(index, **wanted)(made)
            return
        node = made.model.graph.node[index]
        defined, shape = schema_of(made, node), made.types[node.input[0]][1]
        if defined is None or shape is None or None in shape or made.largest > MOST_ELEMENTS:
            raise MisfitError
        kept = {
            a.name: a.s.decode() if a.s else a.i for a in node.attribute if a.s or a.type == a.INT
        }
        stated = {*kept, *(a.name for a in node.attribute)}
        stated |= {formal.name for formal, name in zip(defined.inputs[1:], node.input[1:]) if name}
        usual = {key: values[0] for key in defined.attributes if (values := choices(defined, key))}
        rng.wanted = (
            usual
            | {k: v for k, v in kept.items() if k in usual}
            | dict.fromkeys(stated - usual.keys())
        )
        rng.wanted |= (
            {"outputs": len(node.output)}
            | wanted
            | ({"auto_pad": "NOTSET"} if "pads" in wanted else {})
        )
        try:
            drawn = operands_for(defined, rng, tuple(shape))  # type: ignore[arg-type]
        finally:
            rng.wanted = {}
        drawn |= {name: value for name, value in wanted.items() if value is not None}
        if any(drawn.get(name) is None for name in wanted):
            raise MisfitError
        changes = (
            wanted,
            {*wanted, *stated},
            stated | (drawn.keys() - usual.keys()) | wanted.keys(),
        )[reach]
        stating(index, **{name: value for name, value in drawn.items() if name in changes})(made)

    return edit


def refitting(rng: Choices, start: int = 0) -> Edit:
    """The nodes whose operands no longer fit get new ones."""

    def edit(made: Instance) -> None:
        for index in range(start, len(made.model.graph.node)):
            if made.is_valid:
                return
            if made.model.graph.node[index].output[0] not in made.types:
                _drawing(index, rng, {}, 1)(made)
                made.forget()

    return edit


def swapping(index: int) -> Edit:
    def edit(made: Instance) -> None:
        inputs = made.model.graph.node[index].input
        inputs[-2:] = list(inputs[-2:])[::-1]

    return edit


def repeating(index: int) -> Edit:
    """The last operand becomes the one before it."""

    def edit(made: Instance) -> None:
        inputs = made.model.graph.node[index].input
        inputs[-1] = inputs[-2]
        _drop_unread(made)

    return edit


def renaming(index: int, op_type: str) -> Edit:
    return lambda made: setattr(made.model.graph.node[index], "op_type", op_type)


def with_more_inputs(index: int, count: int) -> Edit:
    """Of a node that takes any number. The new ones are inputs of the graph, like its first."""

    def edit(made: Instance) -> None:
        names = made.model.graph.node[index].input
        for position in range(len(names), count):
            names.append(f"input{index}_{position}")
            made.model.graph.input.append(
                onnx.helper.make_tensor_value_info(names[-1], *made.types[names[0]])
            )

    return edit


def with_outputs(index: int, count: int | None = None) -> Edit:
    """Further optional outputs, which the graph gives; all, without a `count`."""

    def edit(made: Instance) -> None:
        defined = schema_of(made, made.model.graph.node[index])
        names = made.model.graph.node[index].output
        for position in range(len(names), count or len(defined.outputs if defined else ())):
            names.append(f"{names[0]}_output{position}")
            exposing(names[-1])(made)

    return edit


def converting(opset: int) -> Edit:
    """The same nodes, if they are valid there."""

    def edit(made: Instance) -> None:
        original = reading.from_memory(made.copy().model)
        next(entry for entry in made.model.opset_import if not entry.domain).version = opset
        if not made.is_valid:
            converted = ConvertOpset(opset)._apply(original, Run(silent=True), warns=False)
            made.model = Instance.of(to_proto(converted)).model

    return edit


# Readers


def exposing(name: str) -> Edit:
    def edit(made: Instance) -> None:
        if all(output.name != name for output in made.model.graph.output):
            made.model.graph.output.add(name=name)

    return edit


def reading_again(name: str, op_type: str = "Identity", instead: bool = False) -> Edit:
    """With `instead`, the value itself is no longer an output."""

    def edit(made: Instance) -> None:
        graph = made.model.graph
        graph.node.append(
            onnx.helper.make_node(op_type, [name], [new := f"{name}_{len(graph.node)}"])
        )
        graph.output.add(name=new)
        _drop(graph.output, name if instead else "")

    return edit


def inserting(name: str, op_type: str, rng: Choices, is_beside: bool) -> Edit:
    """A node with drawn operands, between a value and its readers, or else beside those."""

    def edit(made: Instance) -> None:
        graph, new = made.model.graph, f"{name}_{op_type}{len(made.model.graph.node)}"
        index = next((i + 1 for i, node in enumerate(graph.node) if name in node.output), 0)
        readers = [] if is_beside else [node for node in graph.node if name in node.input]
        for node in readers:
            node.input[:] = [new if read == name else read for read in node.input]
        graph.output.extend([onnx.ValueInfoProto(name=new)] * (not readers))
        graph.node.insert(index, onnx.helper.make_node(op_type, [name], [new]))
        made.forget()
        _drawing(index, rng, {}, 2)(made)

    return edit


def reading_in_branch(name: str) -> Edit:
    def edit(made: Instance) -> None:
        graph, stem = made.model.graph, f"branch{len(made.model.graph.node)}"
        body = onnx.parser.parse_graph(f"g () => ({stem}_y) {{ {stem}_y = Identity(x) }}")
        body.node[0].input[0] = name
        graph.input.append(onnx.helper.make_tensor_value_info(f"{stem}_flag", _T.BOOL, []))
        branches: dict[str, Any] = {"then_branch": body, "else_branch": body}
        graph.node.append(onnx.helper.make_node("If", [f"{stem}_flag"], [stem], **branches))
        graph.output.add(name=stem)

    return edit


def magnifying(factor: float) -> Edit:
    """Each float output, so that a small difference is plain to see."""

    def edit(made: Instance) -> None:
        graph = made.model.graph
        for output in graph.output:
            if (dtype := made.types[output.name][0]) in (_T.FLOAT, _T.DOUBLE):
                _set(made, name := f"{output.name}_factor", held(factor, numpy_type(dtype)))
                graph.node.append(onnx.helper.make_node("Mul", [output.name, name], [f"{name}ed"]))
                output.name = f"{name}ed"

    return edit


# Constants and types


def setting(name: str, array: Any) -> Edit:
    return lambda made: _set(made, name, array)


def freezing(name: str, rng: Choices) -> Edit:
    def edit(made: Instance) -> None:
        array = rng.array(made.input_shapes()[name], numpy_type(made.types[name][0]))
        _drop(made.model.graph.input, name)
        _set(made, name, made.given.pop(name, array))

    return edit


def thawing(name: str, override: Array | None = None) -> Edit:
    """A constant becomes an input. With an `override`, it stays as that input's default."""

    def edit(made: Instance) -> None:
        graph, (dtype, shape) = made.model.graph, made.types[name]
        graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
        if override is None:
            _drop(graph.initializer, name)
        else:
            made.given[name] = override

    return edit


def retyping(dtype: int) -> Edit:
    def edit(made: Instance) -> None:
        kinds = [value.type.tensor_type.elem_type for value in made.inputs]
        kinds = [kind for kind in kinds if kind != _T.BOOL] or kinds
        old = _T.FLOAT if _T.FLOAT in kinds else kinds[0]
        for value in made.inputs:
            if value.type.tensor_type.elem_type == old:
                value.type.tensor_type.elem_type = dtype
                made.given.pop(value.name, None)
        data = made.data_constants
        for name, array in made.constants.items():
            if array.dtype == numpy_type(old) and name in data:
                whole = np.dtype(numpy_type(dtype)).kind != "f" and array.dtype.kind == "f"
                numbers = np.ceil(np.abs(array)) * np.sign(array) if whole else array
                _set(made, name, held(numbers, numpy_type(dtype)))

    return edit


# Shapes


def resizing(old: int, new: int) -> Edit:
    """Every axis of one size takes another, in inputs and constants alike."""

    def edit(made: Instance) -> None:
        made.sizes = {name: new if size == old else size for name, size in made.sizes.items()}
        made.given.clear()
        for dim in (dim for value in made.inputs for dim in dimensions(value)):
            if not dim.dim_param and dim.dim_value == old:
                dim.dim_value = new
        for name, array in made.constants.items():
            if array.dtype.kind == "f" and old in array.shape and old > 1:
                if (
                    math.prod(shape := [new if n == old else n for n in array.shape])
                    > MOST_ELEMENTS
                ):
                    raise MisfitError
                _set(made, name, np.resize(array, shape))

    return edit


def data_shapes(instance: Instance) -> dict[str, Shape]:
    """Of its inputs, and of the constants that are data and more than a number."""
    arrays = {n: a for n, a in instance.constants.items() if n in instance.data_constants}
    return {n: a.shape for n, a in arrays.items() if a.size > 1} | instance.input_shapes()


def growing(least: int, rng: Choices) -> Edit:
    """The data's axes get this long at least, if its rank allows, and windows get 2."""

    def edit(made: Instance) -> None:
        shapes = data_shapes(made)
        size = min(least, int(_MOST_GROWN ** (1 / max(map(len, shapes.values())))))
        for old in range(size):
            resizing(old, size)(made)
            made.forget()
        for name, shape in data_shapes(made).items():
            if name in made.constants and 1 in shape and size == 2:
                longer = tuple(max(n, size) for n in shape)
                _set(made, name, rng.array(longer, made.constants[name].dtype))
        for index, node in enumerate(made.model.graph.node):
            if node.op_type in ops.POOLS and (window := operands(made, node).get("kernel_shape")):
                stating(index, kernel_shape=[max(n, 2) for n in window])(made)
        made.forget()
        refitting(rng)(made)

    return edit


def sizing(places: Sequence[tuple[str, int]], size: int | None, name: str = "") -> Edit:
    """These axes of inputs take a size, or keep theirs. With a `name`, it is not declared."""

    def edit(made: Instance) -> None:
        shapes, values = made.input_shapes(), {value.name: value for value in made.inputs}
        for value, axis in places:
            own, dim = (
                shapes[value][axis] if size is None else size,
                dimensions(values[value])[axis],
            )
            made.given.pop(value if size is not None else "", None)
            if name:
                dim.dim_param, made.sizes[name] = name, own
            else:
                dim.dim_value = own

    return edit


def reshaping(name: str, shape: Shape) -> Edit:
    def edit(made: Instance) -> None:
        value = {value.name: value for value in made.inputs}[name]
        kind = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shape))
        made.given.pop(name, None)
        made.shapes.pop(name, None)

    return edit


def hiding_rank(name: str) -> Edit:
    def edit(made: Instance) -> None:
        made.shapes[name] = made.input_shapes()[name]
        {value.name: value for value in made.inputs}[name].type.tensor_type.ClearField("shape")

    return edit


def lifting(place: int, size: int, with_constants: bool) -> Edit:
    """A further axis in all tensors, which the operands that count axes step over."""

    def edit(made: Instance) -> None:
        shapes, data = made.input_shapes(), made.data_constants
        rank = max(map(len, shapes.values()))
        at = min(place, rank)
        stated = [operands(made, node) for node in made.model.graph.node]
        for name, shape in shapes.items():
            if (own := at - rank + len(shape)) > 0 or len(shape) == rank:
                reshaping(name, (*shape[:own], size, *shape[own:]))(made)
        for name, array in made.constants.items():
            own = at - rank + array.ndim
            if name in data and array.ndim and own > -with_constants:
                _set(made, name, np.expand_dims(array, own))
        for index, found in enumerate(stated):
            moved = {name: _stepped(name, given, at, rank, size) for name, given in found.items()}
            stating(index, **{k: v for k, v in moved.items() if v != found[k]})(made)

    return edit


def _stepped(name: str, given: Any, at: int, rank: int, size: int) -> Any:
    if name in ("axis", "axes"):
        axes = np.array(given)
        return (axes + (axes >= at) - ((axes < 0) & (axes + rank < at))).tolist()
    if name == "perm":
        others = [axis + (axis >= at) for axis in given]
        return [*others[:at], at, *others[at:]]
    if name == "pads" and len(given) == 2 * rank:
        return np.insert(np.reshape(given, (2, -1)), at, 0, 1).ravel().tolist()
    if (name == "repeats" and len(given) == rank) or (name == "shape" and not at):
        return [*given[:at], 1 if name == "repeats" else size, *given[at:]]
    return given


def with_shapes(made: Instance, change: Callable[[Shape], Shape]) -> None:
    for name, shape in made.input_shapes().items():
        reshaping(name, change(shape) if shape else shape)(made)


def fix_sizes(made: Instance) -> None:
    given = dict(made.given)
    with_shapes(made, lambda shape: shape)
    made.sizes, made.given = {}, given


def _set(made: Instance, name: str, array: Array) -> None:
    _drop(made.model.graph.initializer, name)
    made.model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))


def _drop_unread(made: Instance) -> None:
    graph = made.model.graph
    read = {name for node in all_nodes(graph) for name in node.input} | {
        v.name for v in graph.output
    }
    for name in {value.name for value in graph.input}.union(
        t.name for t in graph.initializer
    ) - read:
        _drop(graph.initializer, name)
        _drop(graph.input, name)
        made.given.pop(name, None)
    made.forget()


def _drop(entries: Any, name: str) -> None:
    for index in reversed([i for i, entry in enumerate(entries) if entry.name == name]):
        del entries[index]
