"""Deciding the element type of every input and output of every node, under limits on width."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import is_weight
from onnxhone._model.io import traversal
from onnxhone._model.operators import signatures
from onnxhone._model.operators.custom import TensorInfo, operator_name
from onnxhone._model.operators.facts import UNKNOWN, fact
from onnxhone._model.operators.inference import infer

_Type = ir.DataType
Types = tuple[list[ir.DataType | None], list[ir.DataType | None]]  # A node's inputs and outputs.
_FLOATS = (_Type.FLOAT, _Type.DOUBLE)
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
# ONNX Runtime cannot run these in 16 bits, not even through Casts of its own.
_NEED_32_BITS = frozenset({"RandomNormal", "RandomUniform"})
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


class Widths:
    """A node reads `wanted` types and gives `made` ones; a graph gives `returned` ones.

    An input that is not in `wanted` takes whatever comes.
    """

    def __init__(
        self,
        inference: Inference,
        limits: Mapping[str, ir.DataType],
        exempt: Collection[Identity],
        narrow_io: bool,
        harms: Mapping[ir.DataType, Harm],
    ) -> None:
        self._inference, self._limits, self._harms = inference, limits, harms
        self._exempt = {n for n in traversal.walk(inference.model.graph) if identity(n) in exempt}
        self.wanted: dict[tuple[ir.Node, int], ir.DataType | None] = {}
        self.made: dict[ir.Value, ir.DataType | None] = {}
        self.returned: dict[tuple[ir.Graph, int], ir.DataType | None] = {}
        self._needs: dict[ir.Value, set[ir.DataType | None]] = {}
        unfit = {name for harm in harms.values() for name in harm.unfit}
        self._unfit = {value for value in inference.facts if value.name in unfit}
        graph = inference.model.graph
        defaults = {value for value in graph.inputs if value.is_initializer()}
        for value in graph.inputs:
            self.made[value] = (
                self._narrow(value) if narrow_io and value not in defaults else self._old(value)
            )
        results = [
            self.made.get(v) or (self._narrow(v) if narrow_io else self._old(v))
            for v in graph.outputs
        ]
        self._plan(graph, results)

    def stored(self, value: ir.Value) -> ir.DataType | None:
        """The type that a constant is kept in. Users that need another get a copy, or a Cast."""
        old, narrow, needs = self._old(value), self._narrow(value), self._needs.get(value, set())
        if value.is_graph_output() and value.graph is self._inference.model.graph and old in needs:
            return old
        if len(needs) == 1:
            return next(iter(needs))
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
        limit = self._limits.get(_kind(old) or "") if old else None
        if old is None or limit is None or limit.bitwidth >= old.bitwidth:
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
            elif plain and node.op_type not in _UNTOUCHED and all(one.dtype for one in known):
                inputs, outputs = self._plan_node(node)
            elif (halves := self._plan_custom(node)) is not None:
                inputs, outputs = halves
            else:
                inputs, outputs = [*map(self._old, node.inputs)], [*map(self._old, node.outputs)]
            self.made.update(zip(node.outputs, outputs))
            for index, (operand, dtype) in enumerate(zip(node.inputs, inputs)):
                if operand is not None and dtype is not None:
                    self.wanted[node, index] = dtype
                    self._needs.setdefault(operand, set()).add(dtype)

    def _plan_custom(self, node: ir.Node) -> Types | None:
        """In float16, if a pack says that its operator takes that and the outputs then follow."""
        inference = self._inference
        operator = inference.operators.get(operator_name(node))
        if not operator or not operator.float16 or self._limits.get("float") != _Type.FLOAT16:
            return None
        known = all(self._old(v) for v in (*node.inputs, *node.outputs) if v and v.name)
        is_delicate = identity(node) in self._harms[_Type.FLOAT16].delicate
        if is_delicate or node in self._exempt or not known or not operator.infer:
            return None
        inputs = [
            _Type.FLOAT16
            if dtype == _Type.FLOAT and place not in operator.float32_inputs
            else dtype
            for place, dtype in enumerate(map(self._old, node.inputs))
        ]
        given = [v and TensorInfo(t, inference.facts[v].shape) for v, t in zip(node.inputs, inputs)]
        inferred = [info[0] for info in operator.infer(given, inference.call(node).attributes)]
        results = list(zip(node.outputs, [*inferred, *[None] * len(node.outputs)]))
        if any(
            value.name and not new and self._old(value) == _Type.FLOAT for value, new in results
        ):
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
        inputs = [chosen.get(name) or self._old(value) for name, value in zip(read, node.inputs)]
        outputs = [
            chosen.get(name) or self._old(value) for name, value in zip(written, node.outputs)
        ]
        free = [v for name, v in zip(written, node.outputs) if name not in chosen and v.name]
        if any(self._old(value) in _FLOATS for value in free):  # The schema does not tie its type.
            outputs = self._inferred(node, inputs) or outputs
        if node.op_type == "Cast" and len(needs := self._needs.get(node.outputs[0], set())) == 1:
            outputs = list(needs)
        return [None] if node.op_type in _ANY_INPUT_TYPE else inputs, outputs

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
            scatters = (
                "Scatter" in node.op_type
                and node.attributes.get_string("reduction", "none") != "none"
            )
            least = 32 if node.op_type in _NEED_32_BITS or scatters else 0
            harmless = (
                t for t in self._steps(old) if identity(node) not in self._harms[t].delicate
            )
            return next((t for t in harmless if t in allowed and t.bitwidth >= least), old)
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
