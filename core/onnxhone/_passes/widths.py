"""Deciding the element type of every input and output of every node, under limits on width."""

from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import links
from onnxhone._graph.knowledge import Knowledge
from onnxhone._graph.policy import is_weight
from onnxhone._io import traversal
from onnxhone._operators import signatures
from onnxhone._operators.custom import TensorInfo, operator_name
from onnxhone._operators.facts import UNKNOWN
from onnxhone._passes.precision import Precision

_Type = ir.DataType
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


class Widths:
    """A node reads `wanted` types and gives `made` ones; a graph gives `returned` ones.

    An input that is not in `wanted` takes whatever comes.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        limits: Mapping[str, ir.DataType],
        exempt: Collection[ir.Node],
        narrow_io: bool,
        precision: Precision,
    ) -> None:
        self._knowledge, self._limits, self._exempt = knowledge, limits, exempt
        self.wanted: dict[tuple[ir.Node, int], ir.DataType | None] = {}
        self.made: dict[ir.Value, ir.DataType | None] = {}
        self.returned: dict[tuple[ir.Graph, int], ir.DataType | None] = {}
        self._needs: dict[ir.Value, set[ir.DataType | None]] = {}
        self._sensitive, self._unfit = precision.delicate, precision.unfit.keys()
        graph = knowledge.model.graph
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

    def given(self, value: ir.Value) -> ir.DataType | None:
        return self.made.get(value)

    def stored(self, value: ir.Value) -> ir.DataType | None:
        """The type that a constant is kept in. Users that need another get a copy, or a Cast."""
        old, narrow, needs = self._old(value), self._narrow(value), self._needs.get(value, set())
        if value.is_graph_output() and value.graph is self._knowledge.model.graph and old in needs:
            return old
        if len(needs) == 1:
            return next(iter(needs))
        exempt = any(user in self._exempt for user, _ in links.uses(value))
        return (
            narrow
            if not needs or (is_weight(self._knowledge.constants[value]) and not exempt)
            else old
        )

    def _old(self, value: ir.Value | None) -> ir.DataType | None:
        return self._knowledge.facts.get(value, UNKNOWN).dtype if value else None

    def _narrow(self, value: ir.Value | None) -> ir.DataType | None:
        old = self._old(value)
        limit = self._limits.get(_kind(old) or "") if old else None
        if old is None or limit is None or limit.bitwidth >= old.bitwidth:
            return old
        return limit if value not in self._unfit else _Type.FLOAT if old == _Type.DOUBLE else old

    def _plan(self, graph: ir.Graph, results: Sequence[ir.DataType | None]) -> None:
        """From the last node to the first, so that a node knows what its users need."""
        for index, (value, dtype) in enumerate(zip(graph.outputs, results)):
            self.returned[graph, index] = dtype
            self._needs.setdefault(value, set()).add(dtype)
        for node in reversed(graph):
            known = (
                self._knowledge.facts.get(value, UNKNOWN)
                for value in (*node.inputs, *node.outputs)
                if value and value.name
            )
            plain = (
                not node.domain and self._knowledge.is_standard(node) and node not in self._exempt
            )
            if traversal.subgraphs(node):
                inputs, outputs = self._plan_owner(node, plain)
            elif plain and node.op_type not in _UNTOUCHED and all(fact.dtype for fact in known):
                inputs, outputs = self._plan_node(node)
            elif self._takes_halves(node):
                inputs, outputs = (
                    [*map(self._halved, side)] for side in (node.inputs, node.outputs)
                )
            else:
                inputs, outputs = [*map(self._old, node.inputs)], [*map(self._old, node.outputs)]
            self.made.update(zip(node.outputs, outputs))
            for index, (operand, dtype) in enumerate(zip(node.inputs, inputs)):
                if operand is not None and dtype is not None:
                    self.wanted[node, index] = dtype
                    self._needs.setdefault(operand, set()).add(dtype)

    def _halved(self, value: ir.Value | None) -> ir.DataType | None:
        return _Type.FLOAT16 if self._old(value) == _Type.FLOAT else self._old(value)

    def _takes_halves(self, node: ir.Node) -> bool:
        """Whether a pack says so of a custom operator, and its outputs then follow."""
        operator = self._knowledge.operators.get(operator_name(node))
        if not operator or not operator.float16 or self._limits.get("float") != _Type.FLOAT16:
            return False
        known = all(
            self._old(value) for value in (*node.inputs, *node.outputs) if value and value.name
        )
        if node in self._sensitive or node in self._exempt or not known or not operator.infer:
            return False
        facts, attributes = self._knowledge.facts, self._knowledge.call(node).attributes
        given = [
            value and TensorInfo(self._halved(value), facts[value].shape) for value in node.inputs
        ]
        results = zip(node.outputs, operator.infer(given, attributes))
        return all(info[0] != _Type.FLOAT for value, info in results if value.name)

    def _plan_node(
        self, node: ir.Node
    ) -> tuple[list[ir.DataType | None], list[ir.DataType | None]]:
        opset = self._knowledge.opsets[""]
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
        if node.op_type == "Cast" and len(needs := self._needs.get(node.outputs[0], set())) == 1:
            outputs = list(needs)
        return [None] if node.op_type in _ANY_INPUT_TYPE else inputs, outputs

    def _choose(
        self, node: ir.Node, values: list[ir.Value], allowed: frozenset[ir.DataType]
    ) -> ir.DataType | None:
        """The type for those of a node's inputs and outputs that share a type variable."""
        old, narrow = self._old(values[0]), self._narrow(values[0])
        if old is None or narrow is None or narrow == old:
            return old
        if old.is_floating_point():
            scatters = (
                node.attributes.get_string("reduction", "none") != "none"
                and "Scatter" in node.op_type
            )
            delicate = node in self._sensitive or node.op_type in _NEED_32_BITS or scatters
            options = [_Type.FLOAT] if delicate and narrow.bitwidth < 32 else [narrow, _Type.FLOAT]
            return next((dtype for dtype in options if dtype in allowed), old)
        if not self._unfit.isdisjoint(values):
            return old
        if node.op_type in ("Pad", "CenterCropPad") and values[0] is not node.inputs[0]:
            return old  # The schema allows int32 for these, but ONNX's checker does not.
        # Arithmetic that ends where it must be wide, as in a shape, is not worth two Casts.
        results = [
            value for value in values if value.producer() is node and not value.is_graph_output()
        ]
        for result in results:
            needs, is_sizes = (
                self._needs.get(result, set()),
                self._knowledge.facts[result].values is not None,
            )
            if needs == {old} or (is_sizes and old in needs):
                return old
        return narrow if narrow in allowed else old

    def _plan_owner(
        self, node: ir.Node, plain: bool
    ) -> tuple[list[ir.DataType | None], list[ir.DataType | None]]:
        """What crosses into and out of If, Loop and Scan is narrow, all of a kind or none."""
        bodies, fixed = traversal.subgraphs(node), 2 * (node.op_type == "Loop")
        crossing = [
            *node.inputs[fixed:],
            *node.outputs,
            *(v for b in bodies for v in (*b.inputs[fixed:], *b.outputs)),
        ]
        held = {self._old(value) for value in crossing if value in self._unfit}
        typed = all(self._knowledge.facts.get(v, UNKNOWN) is not UNKNOWN for v in crossing if v)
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
