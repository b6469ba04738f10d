"""Drawing a small model from a rule's left side, or from one operator."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._check.search import schemas
from onnxhone._check.search.choices import Choices, Shape, held
from onnxhone._check.search.instance import Instance, dimensions, numpy_type
from onnxhone._check.search.strategies import CAST_TYPES, Data, first_shape, operands_for
from onnxhone._model.io.tensors import Array
from onnxhone._model.io.validation import NEWEST, schema
from onnxhone._model.operators import signatures
from onnxhone._model.operators.custom import operator_key
from onnxhone._rewrite.patterns.expressions import (
    REST,
    Application,
    Approx,
    Capture,
    Chain,
    Choice,
    Marked,
    Output,
    Tensor,
)
from onnxhone._rewrite.patterns.extractors import Extractor

_T = onnx.TensorProto
_TYPES = (*[_T.FLOAT] * 14, _T.INT64, *schemas.TYPES)
_OPSETS = (schemas.LOWEST_OPSET, 9, 11, 13, 13, 18, 18, 18, 18, 19, 21, 23)
# What may stand beside a match. Not those that would make a step of a rounding error.
NEIGHBOURS = (
    ops.ELEMENTWISE | ops.MOVING | ops.PRODUCTS | ops.REDUCTIONS | {"Concat", "Pad", "Shape"}
)
NEIGHBOURS -= ops.DISCONTINUOUS | {"Cast", "Sign"}
_WEIGHTED = ops.CONVOLUTIONS | ops.NORMALIZATIONS
_FREE = object()  # In the place of an operand that the pattern leaves open.
_MISFITS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    IndexError,
    KeyError,
)


class MisfitError(Exception):
    """The draws do not make a model."""


class _Value(NamedTuple):
    name: str
    dtype: int
    shape: Shape
    type: onnx.TypeProto


def generate(outputs: Sequence[Any], rng: Choices, min_opset: int) -> Instance | None:
    rng.side = rng.choice([None, None, None, 2, 2, 3])
    opsets = [n for n in _OPSETS if min_opset <= n <= NEWEST[""]] or [min_opset]
    maker = _Draft(rng, rng.choice(opsets))
    if rng.chance(0.25):  # A reader, so that the result is no output. The code may ask for one.
        named = sorted(rng.words & NEIGHBOURS)
        outputs = [_applied(rng.choice(named or ["Identity"]), expr) for expr in outputs]
    try:
        results = [maker.value(expr, maker.dtype, None).name for expr in outputs]
    except (MisfitError, *_MISFITS):
        return None
    finally:
        rng.side, rng.wanted = None, {}
    return maker.instance(results)


def any_node(operators: Sequence[str], rng: Choices) -> list[Any]:
    """As a left side: one of these operators, on any operands."""
    return [_applied(rng.operator(operators), _FREE)]


def _applied(operator: str, first: Any) -> Output:
    domain, op_type = operator_key(operator)
    return Output(Application(op_type, domain, [first], {REST: None}, 0, ""), 0)


class _Draft:
    def __init__(self, rng: Choices, opset: int) -> None:
        self._rng, self._opset, self.dtype = rng, opset, rng.choice(_TYPES)
        self._graph, self._numbers = onnx.GraphProto(name="g"), itertools.count()
        self._bound: dict[Any, Any] = {}
        self._arrays: dict[str, onnx.TensorProto] = {}
        self._domains = {"": opset}

    def instance(self, results: list[str]) -> Instance:
        for name in dict.fromkeys(results):
            self._graph.output.add(name=name)
        imports = [onnx.helper.make_opsetid(*entry) for entry in self._domains.items()]
        made = Instance(onnx.helper.make_model(self._graph, ir_version=10, opset_imports=imports))
        if self._rng.chance(0.4):
            name_sizes(made, self._rng)
        return made

    def value(self, expr: Any, dtype: int, shape: Shape | None, constant: float = 0.15) -> _Value:
        """`dtype` and `shape` are what the reader would like. `constant` is a probability."""
        rng = self._rng
        if isinstance(expr, Choice):
            return self.value(rng.choice(expr.options), dtype, shape, constant)
        if isinstance(expr, Marked):
            found = self.value(expr.inner, dtype, shape, constant)
            if expr.capture is None:
                return found
            return self._bound.setdefault(expr.capture.key, found)  # type: ignore[no-any-return]
        if isinstance(expr, Chain):
            inner = expr.inner
            for _ in range(expr.least + rng.choice([0, 1, 1, 2])):
                inner = _applied(rng.operator(expr.step.operators), inner)
            return self.value(inner, dtype, shape, constant)
        if isinstance(expr, Output):
            if expr.application not in self._bound:
                self._bound[expr.application] = self._node(expr.application, dtype, shape)
            return self._bound[expr.application][expr.position]  # type: ignore[no-any-return]
        if isinstance(expr, Capture):
            if expr.key not in self._bound or expr.variadic:
                single = (1,) * rng.choice([0, 0, 0, 1]) if expr.kind.scalar else shape
                self._bound[expr.key] = self._leaf(dtype, single, expr.kind.constant or constant)
            if not isinstance(self._bound[expr.key], _Value):
                raise MisfitError
            return self._bound[expr.key]  # type: ignore[no-any-return]
        if expr is _FREE:
            return self._leaf(dtype, shape, constant)
        number = expr.number if isinstance(expr, Approx) else expr
        array = held(number, numpy_type(dtype))
        return self._constant(array.reshape(1) if not array.ndim and rng.chance(0.1) else array)

    def _leaf(self, dtype: int, shape: Shape | None, constant: float) -> _Value:
        rng = self._rng
        shape = rng.shape() if shape is None else shape
        if rng.chance(constant):
            return self._constant(rng.array(shape, numpy_type(dtype)))
        value = onnx.helper.make_tensor_value_info(f"x{next(self._numbers)}", dtype, shape)
        self._graph.input.append(value)
        return _Value(value.name, dtype, shape, value.type)

    def _constant(self, array: Array) -> _Value:
        tensor = onnx.numpy_helper.from_array(array, f"c{next(self._numbers)}")
        self._graph.initializer.append(tensor)
        self._arrays[tensor.name] = tensor
        kind = onnx.helper.make_tensor_type_proto(tensor.data_type, array.shape)
        return _Value(tensor.name, tensor.data_type, array.shape, kind)

    def _node(self, a: Application, dtype: int, shape: Shape | None) -> list[_Value]:
        rng, exprs, stated = self._rng, list(a.inputs), dict(a.attributes)
        open_ended = REST in stated or a.via is not None
        stated.pop(REST, None)
        name = a.name
        if isinstance(a.via, Capture | Extractor):
            name = rng.operator(a.operators)
            if isinstance(a.via, Capture):
                name = self._bound.setdefault(a.via.key, name)
            else:
                exprs = exprs[:1]
        domain, op_type = operator_key(name)
        defined = schema(op_type, domain, self._domains.get(domain) or NEWEST.get(domain, 1))
        if defined is None:
            raise MisfitError
        self._domains.setdefault(domain, defined.since_version)
        exprs = [
            e for e in exprs for _ in range(rng.randint(1, 3) if getattr(e, "variadic", 0) else 1)
        ]
        kinds = self._types(defined, dtype)
        shape = first_shape(op_type, rng, shape)
        if op_type == "ConstantOfShape" and not isinstance(exprs[0], Output):
            self._bound[getattr(exprs[0], "key", None)] = self._constant(np.array(shape, np.int64))
        first = self.value(exprs[0], kinds[0], shape, 0.03) if exprs else None
        broadcasts = op_type in ops.BROADCASTING and first and first.name in self._arrays
        fixed = (
            (key, self._bound.get(e.key) if isinstance(e, Capture) else e)
            for key, e in stated.items()
        )
        rng.wanted = {key: given for key, given in fixed if isinstance(given, str | int)}
        for key in () if open_ended else defined.attributes.keys() - stated.keys():
            rng.wanted.update((key, usual) for usual in schemas.choices(defined, key)[:1])
        rng.wanted["outputs"] = max(a.outputs, 2)
        drawn = operands_for(defined, rng, shape if broadcasts or first is None else first.shape)
        rng.wanted = {}
        if isinstance(a.via, Capture):  # Where it stands twice, the nodes are alike.
            drawn = self._bound.setdefault((a.via.key, "operands"), drawn)
        if op_type == "Cast" and rng.chance(0.5):
            drawn["to"] = dtype
        for key, expr in stated.items():
            if isinstance(expr, Capture):
                expr = self._bound.setdefault(expr.key, drawn.get(key))
            drawn[key] = expr.number if isinstance(expr, Approx) else expr
        constant = 0.95 if isinstance(a.via, Extractor) else 0.5
        inputs: list[_Value | None] = [first] if first else []
        inputs += self._operands(
            defined, exprs, drawn, {*stated}, open_ended, first, kinds, constant
        )
        if isinstance(a.via, Extractor) and op_type in ops.BROADCASTING and rng.chance(0.25):
            inputs.reverse()
        is_default = {
            k for k in defined.attributes if schemas.choices(defined, k)[:1] == [drawn.get(k)]
        }
        free = defined.attributes.keys() - (is_default if rng.chance(0.7) else set())
        wanted = {
            key: drawn.get(key)
            for key, attribute in defined.attributes.items()
            if attribute.required
            or key in stated
            or (open_ended and key in free)
            or self._is_moved(op_type, key, exprs)
        }
        return self._add(defined, inputs, wanted, a.outputs, drawn)

    def _is_moved(self, op_type: str, key: str, exprs: list[Any]) -> bool:
        return any(
            m.attribute == key and m.position < len(exprs)
            for m in signatures.MOVED.get(op_type, ())
        )

    def _types(self, defined: onnx.defs.OpSchema, dtype: int) -> list[int]:
        """For each input, a type that it takes: that of the result, if they share one."""
        chosen: dict[str, int] = {}
        for formal in defined.inputs:
            allowed = [t for t in schemas.TYPES if schemas.takes(formal, t)]
            shared = formal.type_str == defined.outputs[0].type_str
            wish = dtype if shared else self.dtype
            if defined.name.startswith("Cast") and self._rng.chance(0.6):
                wish = self._rng.choice(CAST_TYPES)
            others = [_T.INT64] if _T.INT64 in allowed and _T.FLOAT not in allowed else allowed
            chosen.setdefault(
                formal.type_str, wish if wish in allowed or not allowed else others[0]
            )
        return [chosen[formal.type_str] for formal in defined.inputs]

    def _operands(
        self,
        defined: onnx.defs.OpSchema,
        exprs: list[Any],
        drawn: dict[str, Any],
        stated: set[str],
        open_ended: bool,
        first: _Value | None,
        kinds: list[int],
        constant: float,
    ) -> list[_Value | None]:
        rng, formals, found = self._rng, list(defined.inputs), list[_Value | None]()
        repeats = formals and formals[-1].option == formals[-1].option.Variadic
        count = max(len(exprs), 1 + (open_ended and rng.chance(0.9))) if repeats else len(formals)
        for position in range(1, count):
            declared = min(position, len(formals) - 1)
            formal, dtype = formals[declared], kinds[declared]
            if first and formal.type_str == formals[0].type_str:
                dtype = first.dtype
            given = drawn.get(
                formal.name, Data(rng.broadcastable(first.shape)) if repeats and first else None
            )
            expr = exprs[position] if position < len(exprs) else _FREE
            optional = formal.option == formal.option.Optional
            if expr is _FREE and optional and formal.name not in stated:
                usual = 0.6 if isinstance(given, Data) else 0.9
                expr = expr if open_ended and given is not None and rng.chance(usual) else None
            if expr is None or (getattr(expr, "optional", False) and optional and rng.chance(0.4)):
                found.append(None)
            elif isinstance(given, Data) or not (expr is _FREE or isinstance(expr, Capture)):
                shape = None if given is None else np.shape(given)  # `Data` has a `shape`.
                parameter = defined.name in {"Clip", "Pad", "Pow"} | _WEIGHTED
                found.append(self.value(expr, dtype, shape, 0.9 if parameter else constant))
            elif given is None and optional:
                found.append(None)
            elif given is None or isinstance(given, Tensor):
                raise MisfitError
            else:
                key = getattr(expr, "key", None) or object()
                if key not in self._bound:
                    self._bound[key] = self._constant(held(given, numpy_type(dtype)))
                found.append(self._bound[key])
        return found

    def _add(
        self,
        defined: onnx.defs.OpSchema,
        inputs: Sequence[_Value | None],
        attributes: dict[str, Any],
        outputs: int,
        drawn: dict[str, Any],
    ) -> list[_Value]:
        names = [value.name if value else "" for value in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = max(outputs, 2 if defined.name == "Split" else defined.min_output)
        if "num_outputs" in defined.attributes:
            attributes["num_outputs"] = None if names[1:] else outputs
        results = [f"v{next(self._numbers)}" for _ in range(outputs)]
        node = onnx.helper.make_node(defined.name, names, results, domain=defined.domain)
        node.attribute.extend(
            attribute(defined, key, given) for key, given in attributes.items() if given is not None
        )
        types = {value.name: value.type for value in inputs if value}
        imports = [onnx.helper.make_opsetid(*entry) for entry in self._domains.items()]
        found = onnx.shape_inference.infer_node_outputs(
            defined, node, types, self._arrays, None, imports
        )
        self._graph.node.append(node)
        return [_typed(name, found[name], inputs[0]) for name in results]


def attribute(defined: onnx.defs.OpSchema, name: str, given: Any) -> onnx.AttributeProto:
    kind: Any = int(defined.attributes[name].type)  # type: ignore[call-overload]
    if isinstance(given, Data):
        raise MisfitError
    if isinstance(given, np.ndarray):
        is_tensor = kind == onnx.AttributeProto.TENSOR
        given = onnx.numpy_helper.from_array(given) if is_tensor else given.tolist()
    try:
        return onnx.helper.make_attribute(
            name, float(given) if kind == onnx.AttributeProto.FLOAT else given, attr_type=kind
        )
    except TypeError as error:
        raise MisfitError from error


def _typed(name: str, kind: onnx.TypeProto, first: _Value | None) -> _Value:
    tensor = kind.tensor_type
    if not kind.HasField("tensor_type") and first:  # A sequence goes by its elements.
        return _Value(name, first.dtype, first.shape, kind)
    sizes = tuple(dim.dim_value if dim.HasField("dim_value") else 2 for dim in tensor.shape.dim)
    return _Value(name, tensor.elem_type, sizes, kind)


def name_sizes(instance: Instance, rng: Choices) -> None:
    """Declare some sizes by names. Equal ones mostly share a name, so that they stay equal."""
    share, apart = rng.choice([0.4, 0.7, 1]), rng.chance(0.25)
    chosen: dict[int, bool] = {}
    for value in instance.inputs:
        for axis, dim in enumerate(dimensions(value)):
            if not dim.dim_param and chosen.setdefault(size := dim.dim_value, rng.chance(share)):
                dim.dim_param = f"{value.name}_{axis}" if apart else f"n{size}"
                if instance.sizes.setdefault(dim.dim_param, size) != size:
                    dim.dim_value = size
