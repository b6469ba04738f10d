"""`g` while a rewrite is applied: it stages nodes and constants, and changes nothing."""

import contextlib
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import Error, one_line
from onnxhone._graph import annotation, control_flow, functions, links
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import DeclinedError, InvalidRewriteError, UnsupportedError
from onnxhone._graph.queries import Graph
from onnxhone._graph.sizes import SizeMaker
from onnxhone._model.io import tensors, traversal
from onnxhone._model.io.tensors import Array, Tensor
from onnxhone._model.io.validation import attribute_type, misuse, schema
from onnxhone._model.operators import signatures
from onnxhone._model.operators.custom import TensorInfo, operator_key, operator_name
from onnxhone._model.operators.facts import UNKNOWN, fact
from onnxhone.dims import Dim, Size

# The kinds of numpy array that a value for each kind of attribute may make.
_ATTRIBUTE_KINDS = {"INT": "biu", "FLOAT": "biuf", "STRING": "SU"}


class Builder(Graph):
    """The queries also answer for what has been staged."""

    def __init__(self, editor: Editor, root: ir.Node, author: str = "a core step") -> None:
        super().__init__(editor, root.graph)
        self._root, self._author = root, author
        self._nodes: list[ir.Node] = []
        self._constants: dict[ir.Value, Tensor] = {}
        self._replacements: dict[ir.Value, ir.Value] = {}
        self._sizes: SizeMaker | None = None
        self._preview: dict[Any, ir.Value] = {}
        self._to_be_folded = set[ir.Value | None]()
        self._imports: dict[str, int] = {}
        self._functions: dict[ir.OperatorIdentifier, ir.Function] = {}
        self._called: list[ir.Node] = []  # What the new calls stand for.

    def node_before(self, value: ir.Value | None, *op_types: str) -> ir.Node | None:
        value = self._preview.get(value, value)
        node = value.producer() if value else None
        if node is None or node.graph is not None or node not in self._nodes:
            return super().node_before(value, *op_types)
        return node if not op_types or operator_name(node) in op_types else None

    def is_constant(self, value: ir.Value | None) -> bool:
        return value in self._inference.constants or value in self._to_be_folded

    def _is_call(self, node: ir.Node) -> bool:
        return node.op_identifier() in self._functions or super()._is_call(node)

    def make_node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        outputs: int | Sequence[ir.Value | None] = 1,
        *,
        domain: str = "",
        name: str | None = None,
        **attributes: Any,
    ) -> ir.Node:
        """Stage a node, in the form that the model's opset wants.

        `outputs` is a count, or the old values that the new ones replace. An input may be an array,
        or a Python number or list, which takes the type of the operand beside it. An operand that
        moved between attribute and input may be given either way; None leaves an attribute out.
        """
        version = self._version(domain, op_type)
        operands = list(inputs)
        attributes = {key: value for key, value in attributes.items() if value is not None}
        count = outputs if isinstance(outputs, int) else len(outputs)
        defined = schema(op_type, domain, version)
        if defined is None and (not domain or signatures.newest_schema(op_type, domain)):
            raise UnsupportedError(f"opset {version} has no operator {op_type}")
        if defined is not None and not domain:
            self._place_operands(op_type, operands, attributes, count)
        while operands and operands[-1] is None:
            operands.pop()
        values, placed = self._as_values(op_type, domain, operands), self._editor.position
        stated = [_attribute(op_type, defined, *item, placed) for item in attributes.items()]
        node = links.unattached_node(domain, op_type, values, stated, count)
        node.name = name or ""
        self._infer(node, version, standard=defined is not None)
        self._nodes.append(node)
        for old, new in zip(() if isinstance(outputs, int) else outputs, node.outputs):
            if old is not None and old.name:
                self.replace(old, new)
        return node

    def remake(
        self, node: ir.Node, inputs: Sequence[Any], outputs: Any = 1, **changes: Any
    ) -> ir.Node:
        """Stage a node like `node`, with its name and attributes, on other inputs."""
        attributes = self.get_attributes(node) | changes
        return self.make_node(
            node.op_type, inputs, outputs, domain=node.domain, name=node.name, **attributes
        )

    def make_graph(
        self, build: Callable[..., Sequence[ir.Value]], inputs: Sequence[TensorInfo] = ()
    ) -> ir.Graph:
        """A subgraph of the nodes that `build` stages, for an attribute of If or Loop.

        `build` gets a value for each of `inputs`, and returns the outputs.
        """
        formals = [ir.Value(name="input") for _ in inputs]
        for formal, info in zip(formals, inputs):
            self._facts[formal] = fact(*info)

        def outputs() -> list[ir.Value]:
            return self._own(build(*formals))

        nodes, results = self._apart(outputs)
        for value in (*formals, *results):
            known = self._facts[value]
            annotation.publish(
                value, known if known.shape == () else fact(known.dtype, other=known.other)
            )
        graph = ir.Graph(formals, results, nodes=[], name="body")
        links.reorder(graph, nodes)
        return graph

    def make_call(
        self,
        name: str,
        build: Callable[[], Sequence[ir.Value]],
        inputs: Sequence[ir.Value | None] | None = None,
        **attributes: Any,
    ) -> ir.Node:
        """Stage a call of a new local function "domain::Op", made of the nodes that `build` stages.

        `build` returns the outputs. The inputs are by default the values that those nodes read,
        less new small constants.
        """
        domain, op_type = operator_key(name)
        if not domain:
            raise InvalidRewriteError(f"a function needs a domain, as in 'local::{op_type}'")
        nodes, results = self._apart(lambda: self._own(build()))
        if inputs is None:
            inside = {v for v, t in self._constants.items() if t.nbytes < tensors.LARGE}
            inside |= {value for node in nodes for value in node.outputs}
            read = (v for node in nodes for v in node.inputs if v is not None and v not in inside)
            inputs = list(dict.fromkeys(read))
        given = inputs

        def define(function_name: str, overload: str) -> ir.Function:
            body = functions.extract(nodes, given, results, self._inference.constants)
            body.opset_imports.update({n.domain: self._version(n.domain) for n in body})
            declared = [ir.Attr(a.name, a.type, None) for a in stated]
            return ir.Function(domain, function_name, overload, graph=body, attributes=declared)

        stated = [_attribute(op_type, None, key, value) for key, value in attributes.items()]
        function = functions.define(self._editor.model, self._functions, define, op_type)
        call = links.unattached_node(domain, function.name, given, stated, len(results))
        call.overload = function.overload
        for output, result in zip(call.outputs, results):
            self._facts[output] = self._facts[result]
        self._nodes.append(call)
        self._called += nodes
        return call

    def import_domain(self, domain: str, version: int) -> None:
        """Stage that the model imports this version. If it has another, the rewrite is declined."""
        if (has := self._inference.opsets.get(domain, version)) != version:
            raise DeclinedError(f"the model imports version {has} of {domain}, not {version}")
        self._imports[domain] = version

    def make_initializer(self, name: str, array: Any) -> ir.Value:
        """Stage a constant. The name is made unique."""
        return self._stage(name, tensors.from_array(np.array(array)))

    def make_lazy_initializer(
        self, name: str, dtype: Any, shape: Sequence[Size], compute: Callable[[], Array]
    ) -> ir.Value:
        """Stage a constant that `compute` gives when the model is written; a small one, at once."""
        dtype = ir.DataType(dtype) if isinstance(dtype, int) else tensors.data_type(np.dtype(dtype))
        dims = tuple(int(size) for size in shape if not isinstance(size, Dim))

        author = self._author

        def checked() -> Array:
            try:
                array = np.asarray(compute(), dtype.numpy())
            except Exception as error:
                cause = one_line(error)
                raise Error(f"the constant {name!r} of {author} failed: {cause}") from error
            if array.shape != tuple(shape):
                raise Error(f"{author} promised {name!r} as {dims}, but it is {array.shape}")
            return array

        if dtype == ir.DataType.STRING or tensors.byte_count(dtype, dims) <= tensors.EAGER:
            return self._stage(name, tensors.from_array(checked()))
        return self._stage(name, Tensor(dtype, dims, checked, cost=1))

    def make_shape(self, dims: Sequence[Size] | Size) -> ir.Value:
        """An int64 vector of these sizes, or a scalar of one. Declines if a size has no source."""
        self._sizes = self._sizes or SizeMaker(self, self._editor, self._root)
        if isinstance(dims, int | Dim):
            return self._sizes.scalar(dims)
        return self._sizes.vector(tuple(dims))

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Stage that `new`, which may be an existing value, takes the place of `old`."""
        if not isinstance(old, ir.Value) or not isinstance(new, ir.Value):
            raise InvalidRewriteError("only a value can replace a value")
        self._replacements[old] = new

    def _copy(
        self, node: ir.Node, inputs: Sequence[Any], copies: dict[Any, Any] | None = None
    ) -> ir.Node:
        """Stage a node as it is, subgraphs and all, with what is known of its outputs.

        `copies` leads from the values that its subgraphs read to theirs, and gains the outputs.
        """
        copies = {} if copies is None else copies

        def value_like(old: ir.Value, new: ir.Value) -> ir.Value:
            new.name, new.type, new.shape, copies[old] = old.name, old.type, old.shape, new
            self._facts[new] = self._facts.get(old, UNKNOWN)
            return new

        def copied(graph: ir.Graph) -> ir.Graph:
            def build() -> list[ir.Value]:
                for value in graph.initializers.values():
                    if value.const_value is not None:
                        copies[value] = self._stage(
                            value.name or "", tensors.adopt(value.const_value)
                        )
                for inner in graph:
                    self._copy(inner, [copies.get(v, v) for v in inner.inputs], copies)
                return self._own([copies.get(value, value) for value in graph.outputs])

            formals = [value_like(value, ir.Value()) for value in graph.inputs]
            nodes, results = self._apart(build)
            for old, new in zip(graph.outputs, results):
                new.type, new.shape = old.type, old.shape
            links.reorder(body := ir.Graph(formals, results, nodes=[], name=graph.name), nodes)
            return body

        attributes = [
            ir.AttrGraph(a.name, copied(a.value)) if a.type is ir.AttributeType.GRAPH else a
            for a in node.attributes.values()
        ]
        made = links.unattached_node(
            node.domain, node.op_type, inputs, attributes, len(node.outputs)
        )
        made.name, made.overload, made.doc_string = node.name, node.overload, node.doc_string
        made.metadata_props.update(node.metadata_props)
        for pair in zip(node.outputs, made.outputs):
            value_like(*pair)
        self._nodes.append(made)
        return made

    @contextlib.contextmanager
    def _previewing(self) -> Iterator[None]:
        """Meanwhile, `node_before` and `is_constant` answer as they will once all has settled."""
        self._preview = self._replacements
        for node in self._nodes:
            is_sure = node.op_type not in ops.QUANTIZATION | ops.RANDOM
            if (
                is_sure
                and node.inputs
                and all(v is None or self.is_constant(v) for v in node.inputs)
            ):
                self._to_be_folded.update(node.outputs)
        try:
            yield
        finally:
            self._preview, self._to_be_folded = {}, set()

    def _apart(self, build: Callable[[], list[ir.Value]]) -> tuple[list[ir.Node], list[ir.Value]]:
        """The nodes that `build` stages, kept apart from the others, and what it returns."""
        outer = self._nodes, self._sizes
        self._nodes, self._sizes = [], None
        try:
            return self._nodes, build()
        finally:
            self._nodes, self._sizes = outer

    def _own(self, results: Sequence[ir.Value]) -> list[ir.Value]:
        """Each output of a body comes from a node of its own in that body."""
        own, staged = list[ir.Value](), set(self._nodes)
        for value in results:
            fits = value.producer() in staged and value not in own
            own.append(value if fits else self.make_node("Identity", [value]).outputs[0])
        return own

    def _version(self, domain: str, op_type: str = "") -> int:
        inference = self._inference
        if domain and op_type:
            operator = inference.operators.get(name := f"{domain}::{op_type}")
            if operator is None and (nearest := inference.misspelt(name)):
                raise InvalidRewriteError(f"there is no operator {name!r}{nearest}")
            if operator and operator.version and domain not in inference.opsets:
                self._imports.setdefault(domain, operator.version)
        return inference.opsets.get(domain) or self._imports.get(domain, 1)

    def _stage(self, name: str, tensor: Tensor) -> ir.Value:
        value = ir.Value(name=name or "constant")
        self._constants[value] = tensor
        self._inference.set_constant(value, tensor)
        return value

    def _discard(self) -> None:
        """Forget whatever was staged and has not become part of the graph."""
        for value in self._constants:
            if not value.is_initializer():
                self._inference.forget(value)
        for node in self._nodes:
            if node.graph is None:
                for value in (v for inner in traversal.walk([node]) for v in inner.outputs):
                    self._inference.forget(value)

    def _place_operands(
        self, op_type: str, inputs: list[Any], attributes: dict[str, Any], outputs: int
    ) -> None:
        opset, positions = self.main_opset, signatures.input_positions(op_type)
        defined = schema(op_type, "", opset)
        assert defined is not None
        for key in [
            key for key in attributes if key in positions and key not in defined.attributes
        ]:
            inputs += [None] * (positions[key] + 1 - len(inputs))
            inputs[positions[key]] = attributes.pop(key)
        for moved in signatures.MOVED.get(op_type, ()):
            given = inputs[moved.position] if moved.position < len(inputs) else None
            if given is not None and opset < moved.since:
                attributes[moved.attribute], inputs[moved.position] = self._fixed(given), None
            elif given is not None and moved.dtype and not _holds_values(given):
                inputs[moved.position] = signatures.as_input(op_type, moved, given, None)
        if op_type == "Slice" and opset < 10 and len(inputs) > 4:
            steps = inputs.pop()
            if steps is not None and set(self._fixed(steps)) != {1}:
                raise DeclinedError(f"Slice has no steps in opset {opset}")
        if op_type == "Split" and opset >= 18 and not any(i is not None for i in inputs[1:]):
            attributes.setdefault("num_outputs", outputs)
        later = signatures.defaults(op_type, "", opset)
        for key in [key for key in attributes if key not in defined.attributes]:
            if key in later and later[key] == attributes[key]:
                del attributes[key]

    def _fixed(self, operand: Any) -> Any:
        if isinstance(operand, ir.Value) and self.is_constant(operand):
            return self._inference.array(operand).tolist()
        if _holds_values(operand):
            raise DeclinedError(f"opset {self.main_opset} needs a constant where there is none")
        return np.asarray(operand).tolist()

    def _as_values(self, op_type: str, domain: str, operands: list[Any]) -> list[ir.Value | None]:
        if all(operand is None or isinstance(operand, ir.Value) for operand in operands):
            return operands
        types = [
            self._facts.get(o, UNKNOWN).dtype if isinstance(o, ir.Value) else None for o in operands
        ]
        beside = signatures.literal_types(op_type, domain, self._version(domain), types)
        return [self._as_value(operand, dtype) for operand, dtype in zip(operands, beside)]

    def _as_value(self, operand: Any, dtype: ir.DataType | None) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return self.make_initializer("constant", operand)
        if isinstance(operand, Dim) or _holds_values(operand):
            sizes = self.make_shape(operand)
            fits = dtype in (None, ir.DataType.INT64)
            return sizes if fits else self.make_node("Cast", [sizes], to=dtype).outputs[0]
        if np.asarray(operand).dtype.kind not in "biuf":
            raise InvalidRewriteError(f"an input is a value, an array or numbers, not {operand!r}")
        if dtype is None:
            raise DeclinedError(f"the type that {operand!r} should have is not known")
        with np.errstate(over="ignore"):
            array = np.array(operand, dtype.numpy())
        if not dtype.is_floating_point() and array.tolist() != np.array(operand).tolist():
            raise InvalidRewriteError(f"{operand!r} is not a number of type {dtype.name}")
        return self.make_initializer("constant", array)

    def _infer(self, node: ir.Node, version: int, standard: bool) -> None:
        types = [self._facts.get(value, UNKNOWN).dtype for value in node.inputs]
        if standard and (fault := misuse(node, version)):
            raise InvalidRewriteError(f"the new {node.op_type} {fault}")
        if standard and (fault := signatures.type_fault(node.op_type, node.domain, version, types)):
            is_mixed = signatures.takes_each(node.op_type, node.domain, version, types)
            kind = InvalidRewriteError if is_mixed else UnsupportedError
            raise kind(f"the new {node.op_type} {fault}")
        if traversal.subgraphs(node):
            for value, known in zip(node.outputs, control_flow.infer(self._inference, node, 0)):
                self._facts[value] = self._inference.completed(value, known)
            return
        outcome = self._inference.outcome(node)
        # A quantizer with one scale ignores its axis.
        axis = (
            node.attributes.get("axis")
            if standard and node.op_type not in ops.QUANTIZATION
            else None
        )
        shape = self._facts.get(node.inputs[0], UNKNOWN).shape if node.inputs else None
        # Some operators take the place after the last axis, too.
        if axis and shape is not None and not -len(shape) - 1 <= axis.value <= len(shape):
            raise InvalidRewriteError(
                f"the new {node.op_type} has the axis {axis.value}, but a rank of {len(shape)}"
            )
        # In a branch that never runs, the old nodes can contradict themselves too.
        if outcome.contradiction and not self._inference.outcome(self._root).contradiction:
            raise InvalidRewriteError(f"the new {node.op_type} {outcome.contradiction}")
        for value, known in zip(node.outputs, outcome.outputs):
            self._facts[value] = self._inference.completed(value, known)


def _holds_values(operand: Any) -> bool:
    """Whether an operand is only known at run time: a value, or a list with a symbolic size."""
    if isinstance(operand, list | tuple):
        return any(isinstance(item, Dim) for item in operand)
    return isinstance(operand, ir.Value)


def _attribute(
    op_type: str, defined: Any, name: str, value: Any, placed: Container[ir.Node] = ()
) -> ir.Attr:
    if isinstance(value, ir.Attr):
        return ir.Attr(name, value.type, value.value)
    if defined is None:
        kind = ir.convenience.convert_attribute(name, _plain(value)).type
    elif name in defined.attributes:
        kind = attribute_type(defined, name)
    else:
        is_known = name in signatures.attribute_names(op_type, defined.domain)
        failure = UnsupportedError if is_known else InvalidRewriteError
        raise failure(f"{op_type} has no attribute {name!r} in this opset")
    if kind in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
        if not isinstance(value, ir.Graph) or any(node in placed for node in value):
            raise InvalidRewriteError(f"{op_type}'s {name} must come from g.make_graph")
        return ir.Attr(name, kind, value)
    if kind is ir.AttributeType.TENSOR:
        return ir.Attr(name, kind, _tensor(value))
    given = np.asarray(value)
    kinds = _ATTRIBUTE_KINDS.get(kind.name.removesuffix("S"))
    if kinds and given.size and given.dtype.kind not in kinds:
        raise InvalidRewriteError(f"{op_type}'s {name} is of type {kind.name}, unlike {value!r}")
    if kind in (ir.AttributeType.INT, ir.AttributeType.FLOAT) and np.ndim(value):
        (value,) = np.ravel(value)
    # Rounded as the file will round it, so that it reads the same before and after saving.
    rounded = kind in (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS)
    with np.errstate(over="ignore"):
        return ir.Attr(name, kind, np.array(value, np.float32).tolist() if rounded else value)


def _tensor(value: Any) -> Tensor:
    if isinstance(value, onnx.TensorProto):
        return tensors.ProtoTensor(value)
    is_array = isinstance(value, np.ndarray | np.generic)
    return tensors.from_array(np.asarray(value)) if is_array else tensors.adopt(value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ir.Tensor(value)
    return value.item() if isinstance(value, np.generic) else value
