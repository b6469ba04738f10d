"""Deciding the element type of every input and output of every node, under limits on width."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._graph.editor import Editor
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import Policy, is_weight
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._model.operators import signatures
from onnxhone._model.operators.custom import TensorInfo, operator_name
from onnxhone._model.operators.facts import UNKNOWN, fact
from onnxhone._model.operators.inference import infer
from onnxhone._target.backends.backend import OnFallback
from onnxhone._target.target import Target

_Type = ir.DataType
Types = tuple[list[ir.DataType | None], list[ir.DataType | None]]  # A node's inputs and outputs.
_FLOATS = (_Type.FLOAT, _Type.DOUBLE, _Type.FLOAT16, _Type.BFLOAT16)
_HALVING = _Type.FLOAT, _Type.FLOAT16
# The attribute that sets the type of an operator's output.
TYPE_ATTRIBUTES = {
    "Cast": "to",
    "ConstantOfShape": "value",
    **dict.fromkeys([*ops.RANDOM, "EyeLike"], "dtype"),
    **dict.fromkeys(
        ["HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix"], "output_datatype"
    ),
}
_UNTOUCHED = ops.QUANTIZATION | {"BitCast", "OneHot", "Unique"}
_ANY_INPUT_TYPE = frozenset({"Cast", "Shape", "Size"})


def _kind(dtype: ir.DataType) -> str | None:
    if dtype.is_floating_point():
        return "float"
    return None if not dtype.is_integer() else "signed" if dtype.is_signed() else "unsigned"


Identity = tuple[str | None, ...]


def identity(node: ir.Node) -> Identity:
    """The same for a node and its twin in a copy of the model."""
    return tuple(value.name for value in node.outputs)


class Harm(NamedTuple):
    """The values that must not get some type, and the nodes that must not compute in it."""

    unfit: Collection[str | None]
    delicate: Collection[Identity]

    @classmethod
    def of(cls, unfit: Iterable[ir.Value], delicate: Iterable[ir.Node]) -> "Harm":
        return cls({value.name for value in unfit}, {*map(identity, delicate)})


@dataclasses.dataclass(frozen=True)
class Goal:
    """The type that each kind of number is to get, where the `target` takes it no worse."""

    limits: Mapping[str, ir.DataType]
    target: Target
    changes_io: bool = False
    harms: Mapping[ir.DataType, Harm] = dataclasses.field(default_factory=dict)
    widens: bool = False
    only_gains: bool = False  # Whether a node keeps its types unless the target likes them less.


class Widths:
    """A node reads `wanted` types and gives `made` ones; a graph gives `returned` ones.

    An input that is not in `wanted` takes whatever comes. Where the goal widens, "narrow" stands
    for the wider type.
    """

    def __init__(self, inference: Inference, goal: Goal, exempt: Collection[Identity] = ()) -> None:
        self._inference, self._goal = inference, goal
        self._g = Graph(Editor(inference, Policy(target=goal.target), shares=False))
        self._harms = defaultdict(lambda: Harm((), ()), goal.harms)
        self._exempt = {n for n in traversal.walk(inference.model.graph) if identity(n) in exempt}
        self.lacking: list[ir.Node] = []  # Those that keep a type for the target's sake.
        self.gains = 0
        self.wanted: dict[tuple[ir.Node, int], ir.DataType | None] = {}
        self.made: dict[ir.Value, ir.DataType | None] = {}
        self.returned: dict[tuple[ir.Graph, int], ir.DataType | None] = {}
        self._needs: dict[ir.Value, set[ir.DataType | None]] = {}
        unfit = {name for harm in goal.harms.values() for name in harm.unfit}
        self._unfit = {value for value in inference.facts if value.name in unfit}
        graph = inference.model.graph
        defaults = [value for value in graph.inputs if value.is_initializer()]
        self.defaults = [
            value.name or ""
            for value in defaults
            if self._narrow(value) != self._old(value) and value.const_value is not None
        ]
        outer = self._narrow if goal.changes_io else self._old
        self.made.update({v: outer(v) for v in graph.inputs} | {v: self._old(v) for v in defaults})
        results = [self.made.get(value) or outer(value) for value in graph.outputs]
        self._plan(graph, results)

    def stored(self, value: ir.Value) -> ir.DataType | None:
        """The type that a constant is kept in. Users that need another get a copy, or a Cast."""
        old, narrow, needs = self._old(value), self._narrow(value), self._needs.get(value, set())
        if value.is_graph_output() and value.graph is self._inference.model.graph and old in needs:
            return old
        if len(needs) == 1:
            return next(iter(needs))
        if self._goal.widens or self._goal.only_gains:
            return old
        exempt = any(user in self._exempt for user, _ in links.uses(value))
        return (
            narrow
            if not needs or (is_weight(self._inference.constants[value]) and not exempt)
            else old
        )

    def _old(self, value: ir.Value | None) -> ir.DataType | None:
        return self._inference.facts.get(value, UNKNOWN).dtype if value else None

    def _narrow(self, value: ir.Value | None) -> ir.DataType | None:
        old = self._old(value)
        return next(
            (t for t in self._steps(old) if value and value.name not in self._harms[t].unfit), old
        )

    def _steps(self, old: ir.DataType | None) -> list[ir.DataType]:
        """The narrower types to try, best first. A float64 may bear float32, if not the limit."""
        limit = self._goal.limits.get(_kind(old) or "") if old else None
        if old is None or limit is None:
            return []
        if self._goal.widens:
            return [limit] if 16 <= old.bitwidth < limit.bitwidth else []
        if limit.bitwidth >= old.bitwidth:
            return []
        return list(dict.fromkeys([limit, _Type.FLOAT])) if old == _Type.DOUBLE else [limit]

    def _plan(self, graph: ir.Graph, results: Sequence[ir.DataType | None]) -> None:
        """From the last node to the first, so that a node knows what its users need."""
        for index, (value, dtype) in enumerate(zip(graph.outputs, results)):
            self.returned[graph, index] = dtype
            self._needs.setdefault(value, set()).add(dtype)
        for node in reversed(graph):
            known = (
                self._inference.facts.get(value, UNKNOWN)
                for value in (*node.inputs, *node.outputs)
                if value and value.name
            )
            plain = (
                not node.domain and self._inference.is_standard(node) and node not in self._exempt
            )
            if traversal.subgraphs(node):
                inputs, outputs = self._plan_owner(node, plain)
            elif plain and not self._is_untouched(node) and all(one.dtype for one in known):
                inputs, outputs = self._plan_node(node)
            else:
                inputs, outputs = self._best(node, [self._plan_custom(node)])
            self.made.update(zip(node.outputs, outputs))
            for index, (operand, dtype) in enumerate(zip(node.inputs, inputs)):
                if operand is not None and dtype is not None:
                    self.wanted[node, index] = dtype
                    self._needs.setdefault(operand, set()).add(dtype)

    def _is_untouched(self, node: ir.Node) -> bool:
        if not self._goal.widens:
            return node.op_type in _UNTOUCHED
        is_stated = node.op_type == "DequantizeLinear" and "output_dtype" in node.attributes
        return is_stated or node.op_type == "BitCast"

    def _best(self, node: ir.Node, choices: Iterable[Types | None]) -> Types:
        """The first choice of those that the target likes most, if the old types are no better."""
        old: Types = [*map(self._old, node.inputs)], [*map(self._old, node.outputs)]
        new = [types for types in choices if types and types != old]
        if not new:
            return old
        ranked = [old, *new] if self._goal.only_gains else [*new, old]
        best = min(ranked, key=lambda types: self._penalty(node, types))
        self.lacking += [node] if best is not new[0] else []
        self.gains += best is not old
        return best

    def _penalty(self, node: ir.Node, types: Types) -> int:
        """0 if the target would run the node in these types, 1 if its fallback would, else 2."""
        facts = self._inference.facts
        pairs = zip((*node.inputs, *node.outputs), (*types[0], *types[1]))
        old = {value: (facts[value], dtype) for value, dtype in pairs if value and dtype}
        facts.update({v: fact(t, known.shape, known.values) for v, (known, t) in old.items()})
        try:
            reason = self._g.refusal(node)
        finally:
            facts.update({value: known for value, (known, _) in old.items()})
        return 0 if reason is None else 1 if isinstance(reason, OnFallback) else 2

    def _plan_custom(self, node: ir.Node) -> Types | None:
        """If a pack says that its operator takes float16, and the outputs then follow."""
        inference, goal = self._inference, self._goal
        operator = inference.operators.get(operator_name(node))
        before, after = _HALVING[::-1] if goal.widens else _HALVING
        if not operator or not operator.float16 or goal.limits.get("float") != after:
            return None
        known = all(self._old(v) for v in (*node.inputs, *node.outputs) if v and v.name)
        is_delicate = identity(node) in self._harms[after].delicate
        if is_delicate or node in self._exempt or not known or not operator.infer:
            return None
        inputs = [
            after if dtype == before and place not in operator.float32_inputs else dtype
            for place, dtype in enumerate(map(self._old, node.inputs))
        ]
        given = [v and TensorInfo(t, inference.facts[v].shape) for v, t in zip(node.inputs, inputs)]
        inferred = [info[0] for info in operator.infer(given, inference.call(node).attributes)]
        results = list(zip(node.outputs, [*inferred, *[None] * len(node.outputs)]))
        if any(value.name and not new and self._old(value) == before for value, new in results):
            return None
        return inputs, [new or self._old(value) for value, new in results]

    def _plan_node(self, node: ir.Node) -> Types:
        opset = self._inference.opsets[""]
        read, written = signatures.type_variables(node, opset)
        pairs = [*zip(read, node.inputs), *zip(written, node.outputs)]
        chosen = {}
        for variable in dict.fromkeys([*read, *written]):
            values = [value for name, value in pairs if name == variable and value and value.name]
            settable = variable in read or node.op_type in TYPE_ATTRIBUTES
            if values and variable and settable:
                chosen[variable] = self._choose(
                    node, values, signatures.allowed_types(node.op_type, "", opset, variable)
                )
        reals = {name: t for name, t in chosen.items() if t and t.is_floating_point()}
        others = {name: t for name, t in chosen.items() if name not in reals}

        def types(some: Mapping[str, ir.DataType | None]) -> Types:
            inputs = [some.get(name) or self._old(v) for name, v in zip(read, node.inputs)]
            outputs = [some.get(name) or self._old(v) for name, v in zip(written, node.outputs)]
            free = [v for name, v in zip(written, node.outputs) if name not in chosen and v.name]
            if any(self._old(value) in _FLOATS for value in free):  # The schema ties no type.
                outputs = self._inferred(node, inputs) or outputs
            return inputs, outputs

        if node.op_type not in _ANY_INPUT_TYPE:
            return self._best(node, map(types, [chosen, reals, others][: 3 if others else 1]))
        outputs = types({} if self._goal.only_gains else chosen)[1]
        if node.op_type == "Cast" and len(needs := self._needs.get(node.outputs[0], set())) == 1:
            outputs = list(needs)
        return [None], outputs

    def _inferred(
        self, node: ir.Node, inputs: Sequence[ir.DataType | None]
    ) -> list[ir.DataType | None] | None:
        call = self._inference.call(node)
        call.inputs[: len(inputs)] = [f and fact(t, f.shape) for f, t in zip(call.inputs, inputs)]
        found = [known.dtype for known in infer(node, call).outputs]
        return found if all(found) else None

    def _choose(
        self, node: ir.Node, values: list[ir.Value], allowed: frozenset[ir.DataType]
    ) -> ir.DataType | None:
        """The type for those of a node's inputs and outputs that share a type variable."""
        old, narrow = self._old(values[0]), self._narrow(values[0])
        if old is None or narrow is None or narrow == old:
            return old
        if old.is_floating_point():
            harmless = (
                t for t in self._steps(old) if identity(node) not in self._harms[t].delicate
            )
            return next((t for t in harmless if t in allowed), old)
        if not self._unfit.isdisjoint(values):
            return old
        if node.op_type in ("Pad", "CenterCropPad") and values[0] is not node.inputs[0]:
            return old  # The schema allows int32 for these, but ONNX's checker does not.
        # Arithmetic that ends where it must be wide, as in a shape, is not worth two Casts.
        results = [
            value for value in values if value.producer() is node and not value.is_graph_output()
        ]
        for result in results:
            needs = self._needs.get(result, set())
            is_sizes = self._inference.facts[result].values is not None
            if needs == {old} or (is_sizes and old in needs):
                return old
        return narrow if narrow in allowed else old

    def _plan_owner(self, node: ir.Node, plain: bool) -> Types:
        """What crosses into and out of If, Loop and Scan is narrow, all of a kind or none."""
        bodies, fixed = traversal.subgraphs(node), 2 * (node.op_type == "Loop")
        crossing = [
            *node.inputs[fixed:],
            *node.outputs,
            *(v for b in bodies for v in (*b.inputs[fixed:], *b.outputs)),
        ]
        held = {self._old(value) for value in crossing if value in self._unfit}
        typed = all(self._inference.facts.get(v, UNKNOWN) is not UNKNOWN for v in crossing if v)
        narrows = plain and typed and node.op_type in ("If", "Loop", "Scan")
        narrows = narrows and not self._goal.only_gains

        def types(values: Sequence[ir.Value | None], wide: int = 0) -> list[ir.DataType | None]:
            return [
                self._narrow(value)
                if narrows and i >= wide and self._old(value) not in held
                else self._old(value)
                for i, value in enumerate(values)
            ]

        for body in bodies:
            self.made.update(zip(body.inputs, types(body.inputs, fixed)))
            self._plan(body, types(body.outputs))
        return types(node.inputs, fixed), types(node.outputs)
