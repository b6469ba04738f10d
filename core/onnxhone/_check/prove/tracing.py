"""Running a pattern on symbols in place of an instance's constants and float attributes."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone._check.prove.traced import Path, Term, Traced, converted, split
from onnxhone._check.search import coverage, edits
from onnxhone._check.search.choices import held
from onnxhone._check.search.instance import Instance
from onnxhone._check.search.rewriter import Rewriter
from onnxhone._errors import Error
from onnxhone._graph import builder, inference, operands
from onnxhone._graph.inference import Inference
from onnxhone._graph.queries import Graph
from onnxhone._model.io import tensors
from onnxhone._model.io.tensors import Array
from onnxhone._model.io.to_proto import to_proto
from onnxhone._model.operators.facts import of_tensor

_FLOATS = (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS)
_FIRST_TAG = 0x3F1D_7A01  # The bits of a float32 that no model holds.
_MOST_SYMBOLS = 256


class Source(NamedTuple):
    """A constant or an attribute. Its terms are leaves, but for elements that are not finite."""

    array: Array
    terms: Any
    setting: Callable[[Array], edits.Edit]


class Symbolic(NamedTuple):
    """A model, and the terms of its initializers. A float attribute holds a tag for its term."""

    model: onnx.ModelProto
    initializers: dict[str, Any]
    tags: dict[float, Term]


class Trace:
    """One run of the pattern. `after` is None unless it gave `result`, as on the real numbers."""

    def __init__(self, rewriter: Rewriter, instance: Instance, result: Any, is_own: Any) -> None:
        self._is_own, self.path = is_own, Path(self._where)
        self._terms: dict[
            int, tuple[Any, Any]
        ] = {}  # Of tensors and attributes, which it keeps alive.
        self._tags, self.sources = dict[Term, float](), dict[str, Source]()
        model = rewriter.prepared(instance)
        for name in sorted(instance.data_constants):
            value, array = model.graph.initializers[name], instance.constants[name]
            self._add(name, value.const_value, array, functools.partial(edits.setting, name))
        for index, node in enumerate(model.graph):
            for attribute in (a for a in node.attributes.values() if a.type in _FLOATS):
                setting = functools.partial(_stating, index, attribute.name)
                array = np.array(attribute.value, np.float32)
                self._add(f"{attribute.name}@{index}", attribute, array, setting)
        self.before, self.after = self._symbolic(model), None
        with contextlib.suppress(Error):
            made = rewriter.applied(model, self._tracing) if self.sources else None
            self.after = self._symbolic(made) if made and to_proto(made) == result else None

    def _add(self, name: str, holder: Any, array: Array, setting: Any) -> None:
        if array.dtype.kind in "biuf" and 0 < array.size <= _MOST_SYMBOLS:
            numbers = enumerate(array.ravel().tolist())
            terms = (Term("", (name, place)) if math.isfinite(n) else n for place, n in numbers)
            source = Source(array, np.fromiter(terms, object).reshape(array.shape), setting)
            self.sources[name], self._terms[id(holder)] = source, (holder, source.terms)
        elif array.size:
            self.path.sampled[name] = "its size or type"

    def _where(self) -> str:
        frame: Any = sys._getframe()
        while frame and frame.f_globals is not vars(coverage):  # That calls the pattern.
            if self._is_own(frame):
                return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
            frame = frame.f_back
        return "the left side or the replacement"

    def _symbolic(self, model: ir.Model) -> Symbolic:
        def tagged(attribute: ir.Attr) -> Any:
            if id(attribute) not in self._terms:
                return attribute._value
            terms = self._terms[id(attribute)][1]
            numbers = [self._tag(t) if isinstance(t, Term) else t for t in terms.flat]
            return tuple(numbers) if terms.ndim else numbers[0]

        stored = ((name, id(v.const_value)) for name, v in model.graph.initializers.items())
        terms = {name: self._terms[key][1] for name, key in stored if key in self._terms}
        with mock.patch.object(ir.Attr, "value", property(tagged)):
            proto = to_proto(model)
        return Symbolic(proto, terms, {tag: term for term, tag in self._tags.items()})

    def _tag(self, term: Term) -> float:
        bits = np.array(_FIRST_TAG + 4099 * len(self._tags), np.int32)
        return self._tags.setdefault(term, bits.view(np.float32).item())

    def _read(self, holder: Any, value: Any) -> Any:
        if id(holder) not in self._terms:
            return value
        traced = Traced(self.path, value, self._terms[id(holder)][1])
        if type(value) is not tuple:
            return traced
        return tuple(Traced(self.path, number, term) for number, term in zip(value, traced.terms))

    def _written(self, make: Callable[[Any], Any], given: Any) -> Any:
        path, values, terms = split(given)
        made = make(values)
        is_kept = not isinstance(made, ir.Attr) or made.type in _FLOATS
        if path and is_kept:
            shape = np.shape(made._value) if isinstance(made, ir.Attr) else made.dims
            self._terms[id(made)] = made, np.array(terms, object).reshape(shape)
        elif path:
            path.sample(np.array(terms, object))
        return made

    def _stand_in(self, plain: Any, inference: Inference, array: Any) -> ir.Value:
        if type(array) is not Traced:
            return plain(inference, array)  # type: ignore[no-any-return]
        value = inference._stand_ins[id(array), len(self._terms)] = ir.Value(name="attribute")
        inference.set_constant(value, self._written(tensors.from_array, array))
        return value

    def _key(self, plain: Any, inference: Inference, node: ir.Node) -> Any:
        """Nodes with symbols are not alike."""
        has_symbols = any(id(one) in self._terms for one in node.attributes.values())
        return node if has_symbols else plain(inference, node)

    def _sizes(self, plain: Any, g: Graph, value: Any) -> Any:
        """Inference has read the small integers beforehand."""
        values = [value] * ((found := plain(g, value)) is not None)
        for one in values:
            self.path.sample(self._terms.get(id(g._inference.constants.get(one)), (None, []))[1])
            if (node := one.producer()) and node.op_type not in ("Shape", "Size"):
                values += (operand for operand in node.inputs if operand and operand not in values)
        return found

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        """Replaces each function by which a constant is read or written, and those of the libraries
        that cannot be overridden otherwise."""
        attribute, from_array, partial = builder._attribute, tensors.from_array, functools.partial
        stand_in, sizes, key = Inference.stand_in, Graph.get_symbolic_value, Inference.attribute_key
        replacements: list[tuple[Any, str, Any]] = [
            (tensors.Tensor, "numpy", lambda tensor: self._read(tensor, tensor.compute())),
            (ir.Attr, "value", property(lambda one: self._read(one, one._value))),
            (Inference, "array", lambda inference, value: inference.constants[value].numpy()),
            (Inference, "stand_in", lambda *given: self._stand_in(stand_in, *given)),
            (Graph, "get_symbolic_value", lambda *given: self._sizes(sizes, *given)),
            (operands, "uniform", _uniform),
            (
                inference,
                "of_tensor",
                lambda tensor: of_tensor(tensors.Tensor(tensor.dtype, tensor.dims, tensor.compute)),
            ),
            (Inference, "attribute_key", lambda *given: self._key(key, *given)),
            (tensors, "from_array", partial(self._written, from_array)),
            (
                builder,
                "_attribute",
                lambda a, b, c, value, *d: self._written(
                    lambda v: attribute(a, b, c, v, *d), value
                ),
            ),
            *(
                (np, name, partial(converted, plain=getattr(np, name)))
                for name in ("array", "asarray")
            ),
            *((math, name, partial(_of_number, getattr(math, name))) for name in _OF_NUMBERS),
        ]
        before = [(owner, name, getattr(owner, name)) for owner, name, _ in replacements]
        try:
            for replacement in replacements:
                setattr(*replacement)
            yield
        finally:
            for original in before:
                setattr(*original)


def _stating(index: int, name: str, array: Array) -> edits.Edit:
    return edits.stating(index, **{name: held(array, np.float32).tolist()})


def _uniform(inference: Inference, value: ir.Value) -> Any:
    array = inference.array(value).ravel()
    is_same = array.size == 1 or (array.size and (array == array[0]).all())
    return array.item(0) if is_same and array.dtype.kind in "biuf" else None


def _is_close(a: Any, b: Any, rel_tol: float = 1e-9, abs_tol: float = 0) -> bool:
    return bool(
        a == b or abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol) < math.inf
    )


_OF_NUMBERS: dict[str, Any] = {"isclose": _is_close, "sqrt": lambda x: x**0.5}
_OF_NUMBERS |= {name: getattr(np, name) for name in ("isfinite", "isinf", "isnan")}


def _of_number(plain: Any, *given: Any, **settings: Any) -> Any:
    return (_OF_NUMBERS[plain.__name__] if split(given)[0] else plain)(*given, **settings)
