"""Running a graph on symbolic elements. An operator outside the table means its function body."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxhone._check.prove.elements import Int, Real, Truth, World
from onnxhone._check.prove.logic import MeaninglessError, UndecidedError
from onnxhone._check.prove.polynomials import constant_of
from onnxhone._check.search.instance import numpy_type
from onnxhone._model.io.validation import NEWEST, schema
from onnxhone._model.operators import signatures
from onnxhone._model.operators.bodies import function_body
from onnxhone._model.operators.call import Table

_T = onnx.TensorProto
_MODELLED = {
    *(_T.FLOAT, _T.DOUBLE, _T.FLOAT16, _T.BFLOAT16, _T.BOOL),
    *(_T.INT8, _T.INT16, _T.INT32, _T.INT64, _T.UINT8, _T.UINT16, _T.UINT32, _T.UINT64),
}


class Tensor(NamedTuple):
    dtype: int
    elements: Any  # An array of objects.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape  # type: ignore[no-any-return]

    def array(self) -> Any:
        """Its numbers, or None if some depend on the inputs."""
        numbers = [_number(element) for element in self.elements.flat]
        if any(number is None for number in numbers):
            return None
        return np.array(numbers, numpy_type(self.dtype)).reshape(self.shape)


def each(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function` of each element, with broadcasting."""
    together = np.broadcast(*arrays)
    return objects((function(*elements) for elements in together), together.shape)


def objects(elements: Iterable[Any], shape: Sequence[int]) -> Any:
    return np.fromiter(elements, object).reshape(shape)


def lift(world: World, array: Any) -> Tensor:
    dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    check_type(dtype)
    made: dict[Any, Any] = {}
    numbers = (array if array.dtype.kind in "biuf" else array.astype(float)).ravel().tolist()
    for number in numbers:
        if repr(number) not in made:
            made[repr(number)] = world.constant(number, array.dtype)
    return Tensor(dtype, objects((made[repr(number)] for number in numbers), array.shape))


def check_type(dtype: int) -> None:
    if dtype not in _MODELLED:
        raise UndecidedError(f"the type {_T.DataType.Name(dtype).lower()} has no semantics")


class Use:
    """A node as its meaning sees it: in the newest opset's form, with defaults filled in."""

    def __init__(
        self, machine: "Machine", node: onnx.NodeProto, inputs: list[Any], scope: Any, opset: int
    ) -> None:
        self.machine, self.world = machine, machine.world
        self.node, self.scope, self.opset = node, scope, opset
        self.op_type, self.given, self.inputs = node.op_type, inputs, list(inputs)
        self.attributes = dict(signatures.defaults(node.op_type, node.domain, opset))
        for attribute in node.attribute:
            value = onnx.helper.get_attribute_value(attribute)
            self.attributes[attribute.name] = value.decode() if isinstance(value, bytes) else value
        for moved in signatures.MOVED.get(node.op_type, ()):
            if opset < moved.since and moved.attribute in self.attributes:
                dtype = moved.dtype or numpy_type(inputs[0].dtype)
                self.inputs += [None] * (moved.position + 1 - len(self.inputs))
                with np.errstate(over="ignore"):
                    array = np.array(self.attributes[moved.attribute]).astype(dtype)
                self.inputs[moved.position] = lift(self.world, array)

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes.get(attribute)

    def input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def fixed(self, position: int) -> Any:
        """An input's numbers, which must not depend on the inputs of the graph; None if absent."""
        tensor = self.input(position)
        if tensor is not None and (array := tensor.array()) is None:
            raise UndecidedError(f"input {position} of {self.op_type} is not constant")
        return None if tensor is None else array

    def number(self, value: float, dtype: int | None = None) -> Any:
        return self.world.constant(value, np.dtype(numpy_type(dtype or self.inputs[0].dtype)))


# From a use and its inputs to a tensor, an array of elements of the first input's type, or a
# tuple of outputs. A sequence is a list of tensors.
meaning = Table[Callable[..., Any]]()

# For an initializer's name and numbers: its elements, if they depend on symbolic constants.
Side = Callable[[str, Any], Any]


class Machine:
    def __init__(self, world: World, model: onnx.ModelProto, side: Side | None = None) -> None:
        self.world, self._model, self._side = world, model, side
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        return self.graph(self._model.graph, dict(inputs), _opset(self._model, NEWEST[""]))

    def graph(
        self, graph: onnx.GraphProto, outer: Any, opset: int, inputs: Sequence[Any] = ()
    ) -> list[Any]:
        scope = ChainMap(dict(zip((value.name for value in graph.input), inputs)), outer)
        for tensor in graph.initializer:
            array = onnx.numpy_helper.to_array(tensor)
            own = self._side(tensor.name, array) if self._side else None
            scope[tensor.name] = (
                lift(self.world, array) if own is None else Tensor(tensor.data_type, own)
            )
        self._nodes(graph.node, scope, opset)
        return [scope[output.name] for output in graph.output]

    def _nodes(
        self, nodes: Iterable[onnx.NodeProto], scope: MutableMapping[str, Any], opset: int
    ) -> None:
        for node in nodes:
            inputs = [scope[name] if name else None for name in node.input]
            results = self._node(node, inputs, scope, opset)
            if len(results) < len(list(filter(None, node.output))):
                raise UndecidedError(f"the further outputs of {node.op_type} have no semantics")
            scope.update(zip(node.output, results))

    def _node(
        self, node: onnx.NodeProto, inputs: list[Any], scope: Any, opset: int
    ) -> Sequence[Any]:
        if not node.domain and node.op_type in meaning:
            use = Use(self, node, inputs, scope, opset)
            found = meaning[node.op_type](use, *use.inputs)
            return [
                Tensor(inputs[0].dtype, result) if isinstance(result, np.ndarray) else result
                for result in (found if type(found) is tuple else (found,))
            ]
        return self.by_body(node, inputs, opset)

    def by_body(self, node: onnx.NodeProto, inputs: list[Any], opset: int) -> list[Any]:
        function = self._functions.get((node.domain, node.op_type, node.overload))
        defaults = list(function.attribute_proto) if function else []
        if function is None:
            function, defaults = _body(node, inputs, opset)
        stated = {a.name: a for a in (*defaults, *node.attribute)}
        inner = dict(zip(function.input, [*inputs, *[None] * len(function.input)]))
        self._nodes(
            (_bound(step, stated) for step in function.node), inner, _opset(function, opset)
        )
        return [inner.get(name) for name in function.output]


def _body(
    node: onnx.NodeProto, inputs: list[Any], opset: int
) -> tuple[onnx.FunctionProto, list[Any]]:
    """The body at this opset, or the next one's, which spells the same operator."""
    types = [
        onnx.helper.make_tensor_type_proto(x.dtype, x.shape)
        if isinstance(x, Tensor)
        else onnx.TypeProto()
        for x in inputs
    ]
    for version in range(opset, NEWEST[""] + 1) if not node.domain else ():
        defined = schema(node.op_type, "", version)
        if defined and (body := function_body(defined, node, types, NEWEST[""])):
            defaults = (attribute.default_value for attribute in defined.attributes.values())
            return body, [default for default in defaults if default.type]
    name = f"{node.domain}::{node.op_type}".removeprefix("::")
    raise MeaninglessError(name)


def _bound(node: onnx.NodeProto, stated: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    copy = onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    for attribute in node.attribute:
        source = stated.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is not None:
            copy.attribute.append(source)
            copy.attribute[-1].name = attribute.name
    return copy


def _opset(holder: Any, otherwise: int) -> int:
    return next((entry.version for entry in holder.opset_import if not entry.domain), otherwise)


def _number(element: Any) -> Any:
    if isinstance(element, Truth | Int):
        return element.term if isinstance(element.term, int) else None
    assert isinstance(element, Real)
    specials = {"nan": element.nan, "inf": element.up, "-inf": element.down}
    if not all(isinstance(flag, bool) for flag in specials.values()):
        return None
    return next(
        (float(name) for name, flag in specials.items() if flag), constant_of(element.value)
    )
