"""What is known of every value of a model, kept current as the model changes."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import index
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import one_line
from onnxhone._graph import control_flow
from onnxhone._graph.shared_names import SharedNames, named_places
from onnxhone._model.io import traversal
from onnxhone._model.io.carried import graph_extras, model_extras
from onnxhone._model.io.tensors import LARGE, Array, from_array
from onnxhone._model.io.types import type_proto
from onnxhone._model.io.validation import callee, schema
from onnxhone._model.operators.call import Call, at_least_given, vagueness
from onnxhone._model.operators.custom import Operator, TensorInfo, operator_name, slip
from onnxhone._model.operators.facts import UNKNOWN, Fact, Sizes, fact, of_tensor
from onnxhone._model.operators.folding import constant_of, fold, kernel_for
from onnxhone._model.operators.inference import Outcome, from_type, infer
from onnxhone.dims import Dim, Size
from onnxhone.dims._algebra import Atom, substitute, symbol, unknown

_GENERATED_NAME = re.compile(r"(s|u|unk__|DYN\w*?)\d+")
_MOST_PASSES = 4


class Inference:
    def __init__(
        self,
        model: ir.Model,
        operators: Mapping[str, Operator],
        on_fault: Callable[[Operator, str], None],
        strict: bool = False,
    ) -> None:
        self._strict = strict
        self.model, self.operators, self.on_fault = model, operators, on_fault
        self.opsets = model.opset_imports
        self.pinned = model_extras(model).pinned
        self.facts: dict[ir.Value, Fact] = {}
        self.constants: dict[ir.Value, ir.TensorProtocol] = {}
        self.contradictions: dict[ir.Node, str] = {}
        # What every run that succeeds satisfies, as the main graph's nodes show.
        self.nonzero = frozenset[Atom]()
        self._equal: dict[str, Size] = {}
        self._names: dict[str, Size] = {}
        self._unknowns: dict[tuple[ir.Value, int], Dim] = {}
        self._outcomes: dict[Hashable, Outcome] = {}
        self._attribute_keys: dict[ir.Node, Hashable] = {}
        self._arrays: dict[ir.Value, Array] = {}
        self._stand_ins: dict[Hashable, ir.Value] = {}
        self._effects: dict[ir.Node | ir.Function, bool] = {}
        # Each analysis keeps its results here. A rewrite keeps what values hold, so they stay true.
        self.analyses: dict[Hashable, Any] = {}

    def refresh(self) -> None:
        """Infer everything anew from the inputs. The graphs must be in order."""
        graph = self.model.graph
        self.analyses.clear()
        if self.nonzero:
            self._outcomes.clear()
        self._equal, self.nonzero, self._effects = {}, frozenset(), {}
        needed, live = set[ir.Value | None](graph.outputs), set[ir.Node]()
        for node in reversed(graph):
            if not needed.isdisjoint(node.outputs):
                live.add(node)
                needed.update(traversal.all_reads(node))
        passes_left = _MOST_PASSES
        while passes_left:
            self.contradictions.clear()
            self._enter_main()
            visited = [(node, self.visit(node)) for node in graph]
            outcomes = [(node, outcome) for node, outcome in visited if node in live]
            if self.shared_names.learn(outcomes, self.facts):
                self._equal, self.nonzero, passes_left = {}, frozenset(), _MOST_PASSES
                self._outcomes.clear()
                continue
            passes_left -= 1
            lessons = [outcome for _, outcome in outcomes if outcome.equal or outcome.positive]
            if not passes_left or not self._learn(lessons):
                break

    def restart(self) -> None:
        """Know only the inputs, for a caller that will `visit` each node of the main graph."""
        self._equal, self.nonzero = {}, frozenset()
        self._outcomes.clear()
        self._enter_main()

    @property
    def shared_names(self) -> SharedNames:
        extras, places = model_extras(self.model), named_places(self.model.graph.inputs)
        if extras.shared_names is None or extras.shared_names.places != places:
            extras.shared_names = SharedNames(places)
        return extras.shared_names  # type: ignore[no-any-return]

    def _enter_main(self) -> None:
        shared, inputs = self.shared_names, []

        def size(name: str) -> Size:
            return substitute(symbol(name), self._equal)

        self._names = {name: size(meaning) for name, meaning in shared.meanings().items()}
        for value in self.model.graph.inputs:
            known = from_type(type_proto(value.type, value.shape), {})
            places = [(value.name or "", axis) for axis in range(len(known.shape or ()))]
            shape = known.shape and [
                size(shared.symbol(place)) if place in shared.places else declared
                for place, declared in zip(places, known.shape)
            ]
            is_typed = known.dtype is not None or known.other is not None
            inputs.append(fact(known.dtype, shape, other=known.other) if is_typed else UNKNOWN)
        self.enter(self.model.graph, inputs)

    def enter(self, graph: ir.Graph, inputs: Sequence[Fact]) -> None:
        """Set the facts of the values that a graph is given."""
        for value in graph.initializers.values():
            if value in self.constants or value.const_value is None or value.is_graph_input():
                continue
            if value.name in self.pinned:
                self.facts[value] = fact(value.const_value.dtype, value.const_value.shape.numpy())
            else:
                self.set_constant(value, value.const_value)
        for value, sparse in graph_extras(graph).sparse.items():
            self.facts[value] = fact(ir.DataType(sparse.values.data_type), list(sparse.dims))
        for value, given in zip(graph.inputs, inputs):
            self.facts[value] = self.completed(value, given)

    def infer_body(self, graph: ir.Graph, inputs: Sequence[Fact], depth: int) -> list[Fact]:
        self.enter(graph, inputs)
        for node in graph:
            self.visit(node, depth + 1)
        return [self.facts.get(value, UNKNOWN) for value in graph.outputs]

    def set_constant(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        self.constants[value], self.facts[value] = tensor, of_tensor(tensor)

    def stand_in(self, array: Array) -> ir.Value:
        """A constant outside the graph, for an operand that this opset holds in an attribute."""
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._stand_ins:
            self._stand_ins[key] = ir.Value(name="attribute")
            self.set_constant(self._stand_ins[key], from_array(array))
        return self._stand_ins[key]

    def stands_in(self, value: ir.Value) -> bool:
        return value.name == "attribute" and value in self._stand_ins.values()

    def forget(self, value: ir.Value) -> None:
        self.facts.pop(value, None)
        self.constants.pop(value, None)
        self._arrays.pop(value, None)

    def forget_attributes(self, node: ir.Node) -> None:
        self._attribute_keys.pop(node, None)

    def update(self, node: ir.Node) -> list[ir.Value]:
        """Infer a node again, keeping what was known. Returns the outputs that are better known."""
        if traversal.subgraphs(node):
            return []
        return [v for v, new in zip(node.outputs, self.outcome(node).outputs) if self.add(v, new)]

    def add(self, value: ir.Value, new: Fact) -> bool:
        old = self.facts.get(value, UNKNOWN)
        if new is old:
            return False
        shape, values = _better(old.shape, new.shape), _better(old.values, new.values)
        merged = fact(new.dtype or old.dtype, shape, values, new.other or old.other)
        self.facts[value] = merged = self.completed(value, merged)
        return merged is not old

    def completed(self, value: ir.Value, known: Fact) -> Fact:
        """`known`, with a new unknown for each size that nothing is known of."""
        if known.shape is None or None not in known.shape:
            return known
        shape = [self._unknown(value, i) if n is None else n for i, n in enumerate(known.shape)]
        return fact(known.dtype, shape, known.values)

    def outcome(self, node: ir.Node) -> Outcome:
        described = self.operators.get(operator_name(node)) if node.domain else None
        if not self.is_standard(node) or (described and described.infer):
            return Outcome(self._custom(node))
        if node.op_type == "Constant":
            value = node.outputs[0]
            if value not in self.constants and (tensor := constant_of(node)) is not None:
                self.set_constant(value, tensor)
            return Outcome([self.facts.get(value) or self.declared(value)])
        facts = self.facts
        inputs = [None if value is None else facts.get(value, UNKNOWN) for value in node.inputs]
        key = node.op_type, node.domain, len(node.outputs), self.attribute_key(node), *inputs
        found = self._outcomes.get(key)
        if found is None:
            call = self.call(node)
            found = infer(node, call, self._strict)
            if not call.read_constant:
                self._outcomes[key] = found
        if UNKNOWN in found.outputs:
            outputs = zip(node.outputs, found.outputs)
            return Outcome(
                [self.declared(v, shape=False) if f is UNKNOWN else f for v, f in outputs]
            )
        return found

    def call(self, node: ir.Node) -> Call:
        inputs = [
            None if value is None else self.facts.get(value, UNKNOWN) for value in node.inputs
        ]
        constants = [self.constants.get(value) if value else None for value in node.inputs]
        return Call(node, self.opsets.get(node.domain, 1), inputs, constants, self.nonzero)

    def evaluate(self, node: ir.Node, arrays: Sequence[Array | None]) -> list[Array] | None:
        if not self.is_standard(node) or self.has_side_effects(node) or traversal.subgraphs(node):
            return None
        tensors = [None if array is None else from_array(array) for array in arrays]
        inputs = [None if tensor is None else of_tensor(tensor) for tensor in tensors]
        call = Call(node, self.opsets.get(node.domain, 1), inputs, tensors)
        known = infer(node, call).outputs
        if any(f.static is None or f.dtype is None for f in known):
            return None
        function = self.kernel(node, call, known)
        found = function and fold(call, function, [t for t in tensors if t is not None], known)
        return [tensor.numpy() for tensor in found] if found else None

    def kernel(self, node: ir.Node, call: Call, known: Sequence[Fact]) -> Callable[..., Any] | None:
        """What folds a node: onnxhone's own kernel, or the function of a pack."""
        operator = self.operators.get(operator_name(node))
        if operator is None:
            return kernel_for(call, known) if self.is_standard(node) and not node.domain else None
        custom = operator.fold
        return custom and (lambda _, *arrays: list(custom(list(arrays), call.attributes)))

    def declared(self, value: ir.Value, shape: bool = True) -> Fact:
        """The fact in a value's annotation, which may be stale."""
        # The names of an output's sizes are as often written by hand as those of the inputs.
        names = {} if value.is_graph_output() else self._names
        found = from_type(type_proto(value.type, value.shape if shape else None), names)
        return UNKNOWN if found.dtype is None and found.other is None else found

    def is_standard(self, node: ir.Node) -> bool:
        """Whether the installed onnx defines this operator at the model's opset."""
        return schema(node.op_type, node.domain, self.opsets.get(node.domain, 1)) is not None

    def misspelt(self, name: str) -> str:
        """For an operator that no pack describes, the end of a message if one is very like it."""
        nearest = slip(name, self.operators)
        nodes = traversal.walk(self.model.graph) if nearest else ()
        return "" if any(operator_name(node) == name for node in nodes) else nearest

    def attribute_key(self, node: ir.Node) -> Hashable:
        """Equal for nodes with equal attributes."""
        key = self._attribute_keys.get(node)
        if key is None:
            attributes = sorted(node.attributes.data.items())
            key = self._attribute_keys[node] = tuple(
                [(n, _hashable(a.value)) for n, a in attributes]
            )
        return key

    def array(self, value: ir.Value) -> Array:
        array = self._arrays.get(value)
        if array is None:
            array = self.constants[value].numpy().view()
            array.flags.writeable = False
            if array.nbytes < LARGE:
                self._arrays[value] = array
        return array

    def at_least(self, a: Size, b: Size) -> bool:
        try:
            return at_least_given(self.nonzero, a, b)
        except ArithmeticError:
            return False

    def has_side_effects(self, node: ir.Node) -> bool:
        """Whether two runs of a node on equal inputs may differ, for all that is known."""
        found = self._effects.get(node)
        if found is None:
            found = self._effects[node] = self._find_side_effects(node)
        return found

    def must_run(self, node: ir.Node) -> bool:
        """Whether a node may matter though nothing reads it: its meaning is not known."""
        return self.has_side_effects(node) and any(
            not self.is_standard(inner) and self.has_side_effects(inner)
            for inner in traversal.walk([node])
        )

    def _find_side_effects(self, node: ir.Node) -> bool:
        if self.is_standard(node):
            if node.op_type == "Dropout":
                return self._may_train(node)
            if node.op_type in ops.RANDOM:
                return True
        elif function := callee(self.model, node):
            if function not in self._effects:
                self._effects[function] = any(map(self.has_side_effects, function))
            if self._effects[function]:
                return True
        elif (operator := self.operators.get(operator_name(node))) is None or operator.side_effects:
            return True
        return any(self.has_side_effects(n) for graph in traversal.subgraphs(node) for n in graph)

    def _may_train(self, dropout: ir.Node) -> bool:
        if self.opsets[""] < 7:
            return not dropout.attributes.get_int("is_test", 0)
        mode = dropout.inputs[2] if len(dropout.inputs) > 2 else None
        return mode is not None and self.facts.get(mode, UNKNOWN).values != (0,)

    def visit(self, node: ir.Node, depth: int = 0) -> Outcome:
        if traversal.subgraphs(node):
            outcome = Outcome(control_flow.infer(self, node, depth))
        else:
            outcome = self.outcome(node)
        for value, known in zip(node.outputs, outcome.outputs):
            self.facts[value] = self.completed(value, known)
        if outcome.contradiction and not depth:
            self.contradictions[node] = outcome.contradiction
        return outcome

    def _custom(self, node: ir.Node) -> list[Fact]:
        declared = [self.declared(value) for value in node.outputs]
        operator = self.operators.get(operator_name(node))
        if operator is None or operator.infer is None:
            return declared
        call = self.call(node)
        inputs = [known and TensorInfo(known.dtype, known.shape) for known in call.inputs]
        try:
            inferred = [_checked(*info) for info in operator.infer(inputs, call.attributes)]
        except Exception as error:
            self.on_fault(operator, f"raised on {traversal.describe(node)}: {one_line(error)}")
            return declared
        return [
            fact(new.dtype or old.dtype, old.shape if new.shape is None else new.shape)
            for old, new in zip(declared, [*inferred, *declared[len(inferred) :]])
        ]

    def _unknown(self, value: ir.Value, axis: int) -> Size:
        if (value, axis) not in self._unknowns:
            self._unknowns[value, axis] = unknown(len(self._unknowns))
        return substitute(self._unknowns[value, axis], self._equal)

    def _learn(self, lessons: Sequence[Outcome]) -> bool:
        before = len(self._equal), self.nonzero
        for pair in dict.fromkeys(pair for lesson in lessons for pair in lesson.equal):
            self._equate(*(substitute(size, self._equal) for size in pair))
        sizes = {size for lesson in lessons for size in lesson.positive if isinstance(size, Dim)}
        self.nonzero |= {leaf for size in sizes for leaf in size.leaves if _vanishes(size, leaf)}
        if before[1] != self.nonzero:
            self._outcomes.clear()
        return before != (len(self._equal), self.nonzero)

    def _equate(self, a: Size, b: Size) -> None:
        """Rewrite the less telling side as the other, if that side is a bare name."""
        for name, other in sorted([(a, b), (b, a)], key=lambda p: _obscurity(p[0]), reverse=True):
            atom = name.atom if isinstance(name, Dim) else None
            if not atom or atom.operands or vagueness(other) > vagueness(name):
                continue
            if isinstance(other, int) or (atom not in other.leaves and other.bounds[0] >= 0):
                self._equal = {key: substitute(n, {atom: other}) for key, n in self._equal.items()}
                self._equal[atom] = other
                return


def _checked(dtype: Any, shape: Any) -> Fact:
    """What a pack says of a tensor. It raises here if it is malformed, and not far away."""
    sizes = (
        None
        if shape is None
        else [n if n is None or isinstance(n, Dim) else index(n) for n in shape]
    )
    return fact(None if dtype is None else ir.DataType(dtype), sizes)


def _obscurity(size: Size) -> tuple[int, bool, str]:
    return vagueness(size), bool(_GENERATED_NAME.fullmatch(str(size))), str(size).zfill(12)


def _vanishes(size: Dim, leaf: Atom) -> bool:
    try:
        return substitute(size, {leaf: 0}) == 0
    except ArithmeticError:
        return False


def _better(old: Sizes | None, new: Sizes | None) -> Sizes | None:
    if old is None or new is None or len(old) != len(new):
        return old if new is None else new
    # Between two unknowns, the new one is what ties the value to its present inputs.
    return tuple(
        b if vagueness(b) < vagueness(a) or vagueness(a) == vagueness(b) == 2 else a
        for a, b in zip(old, new)
    )


def _hashable(value: Any) -> Hashable:
    if isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return value.hex()  # Tells -0.0 from 0.0.
    if isinstance(value, tuple | list) and len(value) > LARGE and isinstance(value[0], int | float):
        # A tuple would be hashed anew at each look-up, and an ensemble's has millions of items.
        return np.array(value).tobytes()
    if isinstance(value, tuple | list):
        return tuple(map(_hashable, value))
    if isinstance(value, ir.LazyTensor | ir.Tensor) and value.size <= 64:
        array = value.numpy()
        contents = tuple(array.flat) if array.dtype == object else array.tobytes()
        return value.dtype, array.shape, contents
    return object()
