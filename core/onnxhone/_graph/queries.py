"""`g`: what a pattern may ask about the graph."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import onnx
import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import NoMatch
from onnxhone._graph import links, operands
from onnxhone._graph.editor import Editor
from onnxhone._graph.option import Option
from onnxhone._model.io import traversal
from onnxhone._model.io.tensors import Array
from onnxhone._model.io.to_proto import Writer
from onnxhone._model.io.validation import schema
from onnxhone._model.operators import signatures
from onnxhone._model.operators.bodies import function_body
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.facts import UNKNOWN, Fact
from onnxhone._model.operators.inference import to_type
from onnxhone.dims import Size

K = TypeVar("K")
T = TypeVar("T")
S = TypeVar("S", bool, int, float, str)
# A value as it comes from `node.inputs`, where an absent one is None.
Operand = ir.Value | None
_REPEATING = ops.MOVING - {"Split"}


class UnknownError(NoMatch, LookupError):
    """A `get_` query whose `has_` is false. The match that asked simply fails."""


class Graph:
    """Read-only queries. A `get_` query on something unknown ends the match without a result."""

    def __init__(self, editor: Editor, scope: ir.Graph | None = None) -> None:
        self._editor, self._inference = editor, editor.inference
        self._facts: dict[Any, Fact] = editor.inference.facts
        self._scope = editor.model.graph if scope is None else scope
        self._shared: dict[Hashable, Any] = {}
        self._shared_version = -1

    @property
    def main_opset(self) -> int:
        return self.get_opset("")

    def get_opset(self, domain: str) -> int:
        """The version of a domain that the model imports, or 0."""
        return self._inference.opsets.get(domain, 0)

    @property
    def inputs(self) -> list[ir.Value]:
        """The inputs of the model."""
        return list(self._editor.model.graph.inputs)

    def nodes(self) -> Iterator[ir.Node]:
        """Each node of the model once, through the bodies of If, Loop and Scan."""
        position = self._editor.position
        return iter(sorted(position, key=position.__getitem__))

    def get_option(self, option: Option[S]) -> S:
        """The value of a setting that a pack declares."""
        return self._editor.policy.options.get(option, option.default)  # type: ignore[no-any-return]

    @property
    def max_rank(self) -> int | None:
        """The most axes that the backend and --max-rank allow."""
        target = self._editor.policy.target
        return target.max_rank if target else None

    def refusal(self, node: ir.Node) -> str | None:
        """Why the backend, --lower-op or --max-rank refuses a node, if one does."""
        target, scope = self._editor.policy.target, self._scope
        if target is None:
            return None
        self._scope = node.graph if isinstance(node.graph, ir.Graph) else scope
        try:
            return target.refusal(self, node)
        finally:
            self._scope = scope

    def _is_call(self, node: ir.Node) -> bool:
        return node.op_identifier() in self._editor.model.functions

    # Types and shapes

    def has_type(self, value: Operand) -> bool:
        return self._facts.get(value, UNKNOWN).dtype is not None

    def get_type(self, value: Operand) -> ir.DataType:
        dtype = self._facts.get(value, UNKNOWN).dtype
        if dtype is None:
            raise UnknownError(f"the type of {_name(value)} is not known")
        return dtype

    def has_shape(self, value: Operand) -> bool:
        """Whether the rank is known. Each size is then an int or a `Dim`, maybe a nameless one."""
        return self._facts.get(value, UNKNOWN).shape is not None

    has_rank = has_shape

    def get_shape(self, value: Operand) -> tuple[Size, ...]:
        shape = self._facts.get(value, UNKNOWN).shape
        if shape is None:
            raise UnknownError(f"the shape of {_name(value)} is not known")
        return shape  # type: ignore[return-value]

    def get_rank(self, value: Operand) -> int:
        return len(self.get_shape(value))

    def same_shape(self, a: Operand, b: Operand) -> bool:
        """Whether two values have equal shapes in every run."""
        shape = self._facts.get(a, UNKNOWN).shape
        return a is b or (shape is not None and shape == self._facts.get(b, UNKNOWN).shape)

    def at_least(self, a: Size, b: Size) -> bool:
        """Whether a >= b in every run that the model gets through."""
        return self._inference.at_least(a, b)

    # Contents

    def is_constant(self, value: Operand) -> bool:
        """An initializer that is also an input is only a default, and does not count."""
        return value in self._inference.constants

    def get_computed_constant(self, value: Operand) -> Array | None:
        """A constant's array, read from disk if need be; None for any other value."""
        if value in self._inference.constants:
            return self._inference.array(value)
        if self.is_constant(value):
            raise UnknownError(f"{_name(value)} is not folded yet")
        return None

    def get_constant_loader(self, value: Operand) -> Callable[[], Array]:
        """A function that reads a constant, even after the constant has left the graph."""
        if value not in self._inference.constants:
            raise UnknownError(f"{_name(value)} is not a constant")
        return self._inference.constants[value].numpy

    def is_constant_scalar(self, value: Operand, number: float | None = None) -> bool:
        """Whether a value is a one-element constant, of any rank; with `number`, exactly that."""
        if value not in self._inference.constants or set(self._facts[value].shape or ()) - {1}:
            return False
        assert value is not None
        return number is None or operands.equals(self._inference.array(value), number)

    def get_constant_scalar(self, value: Operand) -> Any:
        """The element of a constant that has one, as a Python number."""
        if value is None or not self.is_constant_scalar(value):
            raise UnknownError(f"{_name(value)} is not a constant scalar")
        return self._inference.array(value).item()

    def get_uniform(self, value: Operand) -> Any:
        """The Python number that every element equals, or None. It sees through `ops.MOVING`."""
        for _ in range(8):
            if value is None:
                return None
            if value in self._inference.constants:
                return operands.uniform(self._inference, value)
            producer = value.producer()
            if producer is None or producer.domain or not self._inference.is_standard(producer):
                return None
            if producer.op_type == "ConstantOfShape":
                return self.get_attribute(producer, "value").item()
            if producer.op_type not in _REPEATING:
                return None
            value = producer.inputs[0]
        return None

    def get_symbolic_value(self, value: Operand) -> Size | tuple[Size, ...] | None:
        """A small integer tensor's contents: a size for a scalar, a tuple of them for a vector."""
        known = self._facts.get(value, UNKNOWN)
        if not known.exact or known.values is None or known.shape is None or len(known.shape) > 1:
            return None
        return known.values if known.shape else known.values[0]  # type: ignore[return-value]

    # Neighbours. Nodes of another scope are never returned.

    def node_before(self, value: Operand, *op_types: str) -> ir.Node | None:
        """The node that produces a value, if it is one of `op_types` (or any, if none is given)."""
        node = value.producer() if value else None
        if node is None or (op_types and operator_name(node) not in op_types):
            return None
        return node if node.graph is self._scope else None

    def next_nodes(self, value: Operand, *op_types: str) -> list[ir.Node]:
        """The nodes that read a value, each once."""
        users = dict.fromkeys(user for user, _ in links.uses(value)) if value else {}
        return [
            user
            for user in users
            if user.graph is self._scope and (not op_types or operator_name(user) in op_types)
        ]

    def next_node(self, value: Operand, *op_types: str) -> ir.Node | None:
        """The node that reads a value, if exactly one does."""
        users = iter(links.uses(value)) if value else iter(())
        first = next(users, None)
        if first is None or any(user is not first[0] for user, _ in users):
            return None
        return next(iter(self.next_nodes(value, *op_types)), None)

    def is_output(self, value: Operand) -> bool:
        return value is not None and value.is_graph_output()

    def is_used(self, value: Operand) -> bool:
        return value is not None and (bool(links.uses(value)) or value.is_graph_output())

    def count_uses(self, value: Operand) -> int:
        """How often nodes of any scope read a value. It takes no longer if there are many."""
        return 0 if value is None else len(links.uses(value))

    def is_used_more_than_once(self, value: Operand) -> bool:
        """Being an output of the graph is a use, and so is being read inside a subgraph."""
        return value is not None and len(links.uses(value)) + value.is_graph_output() > 1

    def is_used_by_subgraph(self, value: Operand) -> bool:
        if value is None or not self._editor.owner:
            return False
        return any(user.graph is not value.graph for user, _ in links.uses(value))

    def shared(self, value: K, work: Callable[["Graph", K], T]) -> T:
        """`work(g, value)`, done once for all that ask, until the graph changes.

        `value` may also be a node or a graph.
        """
        if self._shared_version != self._editor.version:
            self._shared, self._shared_version = {}, self._editor.version
        key = value, work, self._scope
        if key not in self._shared:
            self._shared[key] = work(self, value)
        return self._shared[key]  # type: ignore[no-any-return]

    # Operators

    def get_attribute(self, node: ir.Node, name: str, default: Any = None) -> Any:
        """An attribute as a Python value, or its default, whether a schema or prose states it."""
        found = operands.attribute(self._inference, node, name)
        return default if found is None else found

    def get_attributes(self, node: ir.Node) -> dict[str, Any]:
        """The attributes that a node states, ready for `make_node`."""
        return {name: operands.python_value(a) for name, a in node.attributes.data.items()}

    def get_axis(self, node: ir.Node, name: str = "axis") -> int:
        """An operator's one axis, counted from the front."""
        positions = signatures.input_positions(node.op_type, node.domain)
        axis = self.get_constant_or_attribute(node, "axes" if "axes" in positions else name)
        axis = axis[0] if isinstance(axis, list) and len(axis) == 1 else axis
        if not isinstance(axis, int):
            raise UnknownError(f"the {name} of {traversal.describe(node)} is not known")
        inserts = node.op_type in ("OneHot", "Unsqueeze")
        return axis + self.get_rank(node.inputs[0]) + inserts if axis < 0 else axis

    def get_constant_or_attribute(self, node: ir.Node, name: str, index: int | None = None) -> Any:
        """An operand that is an attribute in some opsets and an input in others, as a Python value.

        An absent one reads as its default, so None means that it is not constant. `index` says
        which input it is, for an operator that onnx does not define.
        """
        return operands.operand(self._inference, node, name, index)

    def get_slices(self, node: ir.Node) -> dict[int, tuple[Size, Size, int]]:
        """For each axis that a Slice cuts: start and stop, both from 0 to the size, and the step.

        Only forward slices with known bounds are described.
        """
        found = operands.slices(self._inference, node)
        if found is None:
            raise UnknownError(
                f"the bounds of {traversal.describe(node)} are not known, or go backwards"
            )
        return found

    def get_function_body(self, node: ir.Node) -> ir.Function:
        """The function by which ONNX defines a standard operator, for this node's types."""
        defined = schema(node.op_type, node.domain, self.main_opset)
        types = [to_type(self._facts.get(value, UNKNOWN), {}) for value in node.inputs]
        call = onnx.NodeProto(
            op_type=node.op_type,
            input=[f"x{i}" if value else "" for i, value in enumerate(node.inputs)],
            output=[f"y{i}" if value.name else "" for i, value in enumerate(node.outputs)],
        )
        for attribute in node.attributes.values():
            Writer().attribute(attribute, call.attribute.add())
        if not defined or not (body := function_body(defined, call, types, self.main_opset)):
            raise UnknownError("no function defines it for this opset, types and attributes")
        # It lists every optional output, but computes only those that the node has.
        made = {name for inner in body.node for name in inner.output}
        body.output[:] = [name if name in made else body.output[0] for name in body.output]
        return ir.serde.deserialize_function(body)

    def evaluate(self, node: ir.Node, inputs: Sequence[Array | None]) -> list[Array]:
        """What a node gives for these arrays in the place of its inputs, as folding would find."""
        results = self._inference.evaluate(node, inputs)
        if results is None:
            raise UnknownError(f"the result of {traversal.describe(node)} cannot be computed")
        return results

    def has_side_effects(self, node: ir.Node) -> bool:
        """Whether a node is random, or of unknown meaning, or holds or calls one that is."""
        return self._inference.has_side_effects(node)


def _name(value: Operand) -> str:
    return "an absent input" if value is None else repr(value.name)
