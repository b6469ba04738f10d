"""The changes to an example that authors forget most. Each is tried, and has a title."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx.parser

from onnxhone import ops
from onnxhone._check.search import mutation
from onnxhone._check.search.instance import Instance, dimensions
from onnxhone._check.search.mutation import Edit
from onnxhone._model.io import reading
from onnxhone._model.io.tensors import Array
from onnxhone._model.io.to_proto import to_proto
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.opsets import ConvertOpset

T = TypeVar("T")
Edits = Iterator[tuple[str, Edit]]
_T = onnx.TensorProto
_MOST_OF_A_KIND = 8


def variants(example: Instance) -> Iterator[Instance]:
    """Some are not valid models, as running them will show."""
    kinds = (_users, _sizes, _types, _constants, _attributes)
    for title, edit in (found for kind in kinds for found in kind(example)):
        if (made := mutation.changed(example, edit)) is not None:
            made.title = title
            yield made


def _some(items: Sequence[T]) -> Sequence[T]:
    return items[:: -(-len(items) // _MOST_OF_A_KIND) or 1]


def _nodes(example: Instance, *op_types: str) -> Sequence[tuple[int, Any]]:
    numbered = enumerate(example.model.graph.node)
    return _some([(i, node) for i, node in numbered if not op_types or node.op_type in op_types])


def _users(example: Instance) -> Edits:
    outputs = {output.name for output in example.model.graph.output}
    inner = [node.output[0] for _, node in _nodes(example) if node.output[0] not in outputs]
    for name in inner:
        yield f"{name!r} is also an output", mutation.exposing(name)
    for name in inner[::2]:
        yield f"{name!r} is read by a subgraph", _reading_in_branch(name)
    for index, node in _nodes(example, *ops.BROADCASTING, "Concat", "MatMul"):
        title = f"the operands of the {node.op_type} that gives {node.output[0]!r} are swapped"
        yield title, mutation.swapping(index)


def _reading_in_branch(name: str) -> Edit:
    def edit(made: Instance) -> None:
        graph = made.model.graph
        body = onnx.parser.parse_graph("g () => (__y) { __y = Identity(x) }")
        body.node[0].input[0] = name
        graph.input.append(onnx.helper.make_tensor_value_info("__flag", _T.BOOL, []))
        branches: dict[str, Any] = {"then_branch": body, "else_branch": body}
        graph.node.append(onnx.helper.make_node("If", ["__flag"], ["__read"], **branches))
        graph.output.add(name="__read")

    return edit


def _sizes(example: Instance) -> Edits:
    def freeing(places: Sequence[tuple[str, int]], size: int | None) -> Edit:
        def edit(made: Instance) -> None:
            for value in made.inputs:
                for axis in (axis for name, axis in places if name == value.name):
                    if size is None:
                        dimensions(value)[axis].dim_param = "__size"
                        made.sizes["__size"] = shapes[value.name][axis]
                    else:
                        dimensions(value)[axis].dim_value = size
                        made.given.pop(value.name, None)

        return edit

    shapes = {n: s for n, s in example.input_shapes().items() if s and n not in example.shapes}
    each = [[(name, axis)] for name, shape in shapes.items() for axis in range(len(shape))]
    for places in [*_some(each), *[[(name, 0) for name in shapes]] * (len(shapes) > 1)]:
        where = " and ".join(f"axis {axis} of {name!r}" for name, axis in places)
        yield f"{where} is dynamic", freeing(places, None)
        yield f"{where} has size 1", freeing(places, 1)


def _types(example: Instance) -> Edits:
    def converting(opset: int) -> Edit:
        def edit(made: Instance) -> None:
            model = reading.from_memory(made.model)
            converted = ConvertOpset(opset)._apply(model, Run(silent=True), warns=False)
            made.model = Instance.of(to_proto(converted)).model

        return edit

    for dtype in (_T.FLOAT16, _T.DOUBLE, _T.INT32, _T.INT64):
        yield f"the element type is {_T.DataType.Name(dtype)}", mutation.retyping(dtype)
    for (index, node), to in itertools.product(
        _nodes(example, "Cast"), ("FLOAT16", "INT32", "BOOL")
    ):
        yield f"{node.output[0]!r} is cast to {to}", _stating(index, "to", _T.DataType.Value(to))
    for opset in sorted({13, 18, 23} - {example.opset}):
        yield f"the opset is {opset}", converting(opset)


def _constants(example: Instance) -> Edits:
    def overriding(name: str, array: Array) -> Edit:
        def edit(made: Instance) -> None:
            dtype, made.given[name] = example.types[name][0], array
            made.model.graph.input.append(
                onnx.helper.make_tensor_value_info(name, dtype, array.shape)
            )

        return edit

    graph = example.model.graph
    rank = max(len(shape or ()) for _, shape in example.types.values())
    broadcast = {name for n in graph.node if n.op_type in ops.BROADCASTING for name in n.input}
    inputs = {value.name for value in graph.input}
    for name, array in _some(list(example.constants.items())):
        if name in inputs or array.dtype.kind not in "biuf":
            continue
        yield f"{name!r} is only a default", overriding(name, _nudged(array, 0.25))
        yield f"{name!r} is slightly off", mutation.setting(name, _nudged(array, 1e-3))
        if name in broadcast:
            raised = array.reshape((1,) * (rank + 1 - array.ndim) + array.shape)
            yield f"{name!r} has a higher rank", mutation.setting(name, raised)
            rows = np.concatenate([raised, raised])
            yield f"{name!r} has a higher rank and more rows", mutation.setting(name, rows)


def _nudged(array: Array, step: float) -> Array:
    if array.dtype.kind == "f":
        larger = array + step * np.maximum(np.abs(array), 1)
        return np.where(np.abs(array) > 1e4, array * (1 - step), larger).astype(array.dtype)
    moved = array.copy()
    last: Any = moved.reshape(-1)[-1:]
    last[:] = ~last if array.dtype == bool else last - np.sign(last) + (last == 0)
    return moved


def _attributes(example: Instance) -> Edits:
    for index, node in _nodes(example):
        for stated in (a for a in node.attribute if a.name in ("axis", "perm")):
            other = np.roll(stated.ints, 1).tolist() if stated.ints else 0 if stated.i else -1
            title = f"the {node.op_type} that gives {node.output[0]!r} has another {stated.name}"
            yield title, _stating(index, stated.name, other)


def _stating(index: int, name: str, value: Any) -> Edit:
    def edit(made: Instance) -> None:
        for stated in (a for a in made.model.graph.node[index].attribute if a.name == name):
            stated.CopyFrom(onnx.helper.make_attribute(name, value))

    return edit
