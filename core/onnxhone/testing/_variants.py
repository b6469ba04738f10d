"""Models that differ from a test's model in one way that a pattern may have overlooked."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from onnxhone._engine.run import Run
from onnxhone._errors import Error
from onnxhone._graph import annotation, links
from onnxhone._io import reading, tensors
from onnxhone._io.tensors import Array
from onnxhone._operators.facts import UNKNOWN
from onnxhone._passes.opsets import ConvertOpset
from onnxhone._passes.pipeline import infer
from onnxhone._passes.rewriting import Rewrite
from onnxhone._runtime.runner import Feeds
from onnxhone.ops import BROADCASTING

T = TypeVar("T")
Sets = list[Feeds]
# Changes a copy of the model, and returns the inputs for it if they are not the same as before.
Edit = Callable[[ir.Model], Sets | None]
Edits = Iterator[tuple[str, Edit]]

_MOST_OF_A_KIND = 8
_Type = ir.DataType


def variants(model: ir.Model, feeds: Sets) -> Iterator[tuple[str, ir.Model, Sets]]:
    """Each with its title and inputs. Some are not valid models, as running them will show."""
    base = Rewrite([], skip=["merge", "share"])(model)  # Constant nodes become initializers.
    base = reading.copy(base)
    kinds = (_exposed, _swapped, _resized, _retyped, _converted, _constants, _attributes)
    for title, edit in (found for kind in kinds for found in kind(base, feeds)):
        variant = reading.copy(base)
        try:
            inputs = edit(variant) or feeds
            _declare_outputs(variant)
            yield title, reading.copy(variant), inputs
        except Error:
            continue


def _declare_outputs(model: ir.Model) -> None:
    knowledge = infer(model, Run())
    annotation.strip(model)
    for value in model.graph.outputs:
        known = knowledge.facts.get(value, UNKNOWN)
        if known.dtype and not value.is_graph_input():
            value.type = ir.TensorType(known.dtype)
            value.shape = None if known.shape is None else ir.Shape([None] * len(known.shape))


def _some(items: Sequence[T]) -> Sequence[T]:
    return items[:: -(-len(items) // _MOST_OF_A_KIND) or 1]


def _exposed(model: ir.Model, feeds: Sets) -> Edits:
    def as_output(index: int) -> Edit:
        return lambda m: m.graph.outputs.append(m.graph[index].outputs[0])

    def read_by_branch(index: int) -> Edit:
        def edit(m: ir.Model) -> Sets:
            value, flag = m.graph[index].outputs[0], ir.val("__flag", _Type.BOOL, [])
            branches = {}
            for name in ("then_branch", "else_branch"):
                node = ir.node(
                    "Identity", [value], outputs=[ir.Value(name=f"__{name}", type=value.type)]
                )
                branches[name] = ir.Graph([], node.outputs, nodes=[node], name=name)
            owner = ir.node(
                "If",
                [flag],
                branches,
                outputs=[ir.Value(name="__read", type=value.type)],
                graph=m.graph,
            )
            m.graph.inputs.append(flag)
            m.graph.outputs.append(owner.outputs[0])
            return [{**inputs, "__flag": np.array(True)} for inputs in feeds]

        return edit

    inner = [
        (i, node.outputs[0])
        for i, node in enumerate(model.graph)
        if not node.outputs[0].is_graph_output()
    ]
    for index, value in _some(inner):
        yield f"{value.name!r} is also an output", as_output(index)
    for index, value in _some(inner)[::2]:
        yield f"{value.name!r} is read by a subgraph", read_by_branch(index)


def _swapped(model: ir.Model, feeds: Sets) -> Edits:
    def swap(index: int) -> Edit:
        def edit(m: ir.Model) -> None:
            node = m.graph[index]
            for position, value in zip((-2, -1), reversed(node.inputs[-2:])):
                node.replace_input_with(position + len(node.inputs), value)

        return edit

    binary = [
        (i, n)
        for i, n in enumerate(model.graph)
        if n.op_type in {*BROADCASTING, "MatMul", "Concat"} and n.inputs[1:]
    ]
    for index, node in _some(binary):
        yield (
            f"the operands of the {node.op_type} that gives {node.outputs[0].name!r} are swapped",
            swap(index),
        )


def _resized(model: ir.Model, feeds: Sets) -> Edits:
    def resize(chosen: dict[str, int], size: int | str) -> Edit:
        def edit(m: ir.Model) -> Sets:
            for value in m.graph.inputs:
                if value.name in chosen and value.shape is not None:
                    axis = chosen[value.name]
                    value.shape = ir.Shape([*value.shape[:axis], size, *value.shape[axis + 1 :]])

            def sized(inputs: Feeds, length: int) -> Feeds:
                return {
                    **inputs,
                    **{
                        n: np.take(inputs[n], range(length), a, mode="wrap")
                        for n, a in chosen.items()
                        if inputs[n].size
                    },
                }

            longer = 2 * max(feeds[0][name].shape[axis] for name, axis in chosen.items()) + 1
            return (
                [sized(feeds[0], 1)]
                if size == 1
                else [feeds[0], sized(feeds[0], 1), sized(feeds[0], longer)]
            )

        return edit

    shaped = [
        v
        for v in model.graph.inputs
        if type(v.type) is ir.TensorType and v.shape and v.name in feeds[0]
    ]
    places = [
        {value.name or "": axis} for value in shaped for axis in range(len(value.shape or ()))
    ]
    for chosen in [
        *_some(places),
        *([{value.name or "": 0 for value in shaped}] if shaped[1:] else []),
    ]:
        where = " and ".join(f"axis {axis} of {name!r}" for name, axis in chosen.items())
        yield f"{where} is dynamic", resize(chosen, "__size")
        yield f"{where} has size 1", resize(chosen, 1)


def _retyped(model: ir.Model, feeds: Sets) -> Edits:
    def convert(array: Array, dtype: ir.DataType, scale: int = 1) -> Array:
        with np.errstate(all="ignore"):
            whole = np.sign(array) * np.ceil(
                np.abs(np.clip(np.nan_to_num(array), -1e4, 1e4)) * scale
            )
            return np.asarray(array if dtype.is_floating_point() else whole).astype(dtype.numpy())

    def retype(dtype: ir.DataType) -> Edit:
        def edit(m: ir.Model) -> Sets:
            for value in (*m.graph.inputs, *m.graph.initializers.values(), *m.graph.outputs):
                if value.dtype == _Type.FLOAT and type(value.type) is ir.TensorType:
                    value.dtype = dtype
                    if value.const_value is not None:
                        value.const_value = tensors.from_array(
                            convert(value.const_value.numpy(), dtype)
                        )
            for node in m.graph:
                if node.op_type == "Cast" and node.attributes["to"].value == _Type.FLOAT:
                    node.attributes["to"] = ir.AttrInt64("to", dtype)
            return [
                {
                    n: convert(a, dtype, 8) if getattr(a, "dtype", None) == np.float32 else a
                    for n, a in f.items()
                }
                for f in feeds
            ]

        return edit

    for dtype in (_Type.FLOAT16, _Type.DOUBLE, _Type.INT32, _Type.INT64):
        yield f"the element type is {dtype.name}", retype(dtype)
    for index, node in _some(
        [(i, node) for i, node in enumerate(model.graph) if node.op_type == "Cast"]
    ):
        for dtype in (_Type.FLOAT16, _Type.INT32, _Type.BOOL):
            yield (
                f"{node.outputs[0].name!r} is cast to {dtype.name}",
                _set_attribute(index, ir.AttrInt64("to", dtype)),
            )


def _converted(model: ir.Model, feeds: Sets) -> Edits:
    def convert(opset: int) -> Edit:
        def edit(m: ir.Model) -> None:
            ConvertOpset(opset)._apply(m, Run(silent=True), warns=False)

        return edit

    for opset in sorted({13, 18, 23} - {model.opset_imports.get("")}):
        yield f"the opset is {opset}", convert(opset)


def _constants(model: ir.Model, feeds: Sets) -> Edits:
    def replace(name: str, array: Array, as_default: bool = False) -> Edit:
        def edit(m: ir.Model) -> Sets | None:
            value = m.graph.initializers[name]
            if as_default:
                m.ir_version = max(m.ir_version, 4)
                m.graph.inputs.append(value)
                return [feeds[0], {**feeds[0], name: array}]
            value.const_value, value.shape = tensors.from_array(array), None
            return None

        return edit

    rank = max(
        (len(value.shape or ()) for node in model.graph for value in node.outputs), default=0
    )
    for name, value in _some(list(model.graph.initializers.items())):
        if value.is_graph_input() or value.const_value is None or value.dtype == _Type.STRING:
            continue
        array = value.const_value.numpy()
        yield f"{name!r} is only a default", replace(name, _nudged(array, 0.25), as_default=True)
        yield f"{name!r} is slightly off", replace(name, _nudged(array, 1e-3))
        if any(user.op_type in BROADCASTING for user, _ in links.uses(value)):
            raised = array.reshape((1,) * (rank + 1 - array.ndim) + array.shape)
            yield f"{name!r} has a higher rank", replace(name, raised)
            yield (
                f"{name!r} has a higher rank and more rows",
                replace(name, np.concatenate([raised, raised])),
            )


def _nudged(array: Array, step: float) -> Array:
    if array.dtype.kind == "f":
        return np.asarray(
            np.where(
                np.abs(array) > 1e4, array * (1 - step), array + step * np.maximum(np.abs(array), 1)
            ),
            array.dtype,
        )
    moved = array.copy()
    last: Any = moved.reshape(-1)[-1:]
    last[:] = ~last if array.dtype == bool else last - np.sign(last) + (last == 0)
    return moved


def _attributes(model: ir.Model, feeds: Sets) -> Edits:
    for index, node in _some(
        [(i, n) for i, n in enumerate(model.graph) if n.attributes.keys() & {"axis", "perm"}]
    ):
        if "axis" in node.attributes:
            other = ir.AttrInt64("axis", 0 if node.attributes["axis"].value else -1)
        else:
            other = ir.AttrInt64s("perm", np.roll(node.attributes["perm"].value, 1).tolist())
        yield (
            f"the {node.op_type} that gives {node.outputs[0].name!r} has another {other.name}",
            _set_attribute(index, other),
        )


def _set_attribute(index: int, attribute: ir.Attr) -> Edit:
    return lambda m: m.graph[index].attributes.add(attribute)
