"""One use of an operator, as shape rules and kernels see it: in the newest opset's form."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import onnx_ir as ir

from onnxhone._model.io.tensors import Array
from onnxhone._model.operators import signatures
from onnxhone._model.operators.facts import Fact, Sizes, of_array
from onnxhone.dims import Dim, Size, at_least
from onnxhone.dims._algebra import Atom, broadcast, of_atom, substitute

Shape: TypeAlias = Sequence[Size | None] | None
F = TypeVar("F", bound=Callable[..., Any])


class UndecidedError(Exception):
    """A rule or kernel lacks what it needs, or runtimes disagree on the answer."""


class ContradictionError(UndecidedError):
    """No run can give the node these inputs."""


class Table(dict[str, F]):
    """Functions by operator."""

    def __call__(self, *op_types: str) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.update(dict.fromkeys(op_types, function))
            return function

        return register


# A rule gives the shape that all outputs have, or a `PerOutput` of shapes.
shape_rule = Table[Callable[["Call"], Any]]()
kernel = Table[Callable[..., Any]]()


class PerOutput(list[Shape]):
    """A shape for each output."""


class Call:
    def __init__(
        self,
        node: ir.Node,
        opset: int,
        inputs: Sequence[Fact | None],
        constants: Sequence[ir.TensorProtocol | None],
        nonzero: frozenset[Atom] = frozenset(),
    ) -> None:
        self.op_type, self.opset, self.outputs = node.op_type, opset, len(node.outputs)
        self.attributes = dict(signatures.defaults(node.op_type, node.domain, opset))
        self.attributes.update((a.name, a.value) for a in node.attributes.data.values())
        self.inputs, self._nonzero = list(inputs), nonzero
        self._constants: list[Callable[[], Array] | None] = [
            c.numpy if c else None for c in constants
        ]
        self.read_constant = False
        # What the node shows of any run that gets past it.
        self.equal: list[tuple[Size, Size]] = []
        self.positive: list[Size] = []
        self.aligned: list[tuple[Size | None, Size | None]] = []  # Equal, unless one is broadcast.
        for moved in () if node.domain else signatures.MOVED.get(node.op_type, ()):
            if opset < moved.since and moved.attribute in self.attributes:
                like = inputs[0].dtype if inputs[0] else None
                value = self.attributes[moved.attribute]
                self._put(moved.position, signatures.as_input(node.op_type, moved, value, like))

    def _put(self, position: int, array: Array) -> None:
        missing = [None] * (position + 1 - len(self.inputs))
        self.inputs, self._constants = [*self.inputs, *missing], [*self._constants, *missing]
        self.inputs[position], self._constants[position] = of_array(array), lambda: array

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes.get(attribute)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def shape(self, position: int = 0) -> Sizes:
        known = self.inputs[position]
        if known is None or known.shape is None:
            raise UndecidedError
        return known.shape

    def sizes(self, position: int) -> Sizes:
        """The elements of an integer input, with None for each unknown one."""
        known = self.inputs[position]
        if known is not None and known.values is not None:
            return known.values
        if known is None or known.static is None or len(known.static) > 1 or sum(known.static) > 64:
            raise UndecidedError
        return (None,) * (known.static[0] if known.static else 1)

    def ints(self, position: int) -> list[int]:
        sizes = self.sizes(position)
        ints = [size for size in sizes if isinstance(size, int)]
        if len(ints) < len(sizes):
            raise UndecidedError
        return ints

    def constant(self, position: int) -> Array:
        self.read_constant = True
        load = self._constants[position]
        if load is None:
            raise UndecidedError
        return load()

    def arrays(self) -> list[Array | None]:
        return [self.constant(i) if self.has(i) else None for i in range(len(self.inputs))]

    def at_least(self, a: Size, b: Size) -> bool:
        return at_least_given(self._nonzero, a, b)

    def align(self, position: int, shape: Sequence[Size | None]) -> None:
        """Note that the last axes of an input, if it is given, go with these sizes."""
        given = self.inputs[position] if self.has(position) else None
        self.aligned += zip(reversed((given and given.shape) or ()), reversed(shape))

    def broadcast(self, *shapes: Sequence[Size | None]) -> list[Size | None]:
        """The shape in which operands meet."""
        for first, second in itertools.combinations(shapes, 2):
            self.aligned += zip(reversed(first), reversed(second))
        return broadcast_shapes(*shapes)

    def check_weights(self, shape: Sequence[Size | None]) -> None:
        """The inputs after the first must broadcast to these sizes."""
        for weight in self.inputs[1:]:
            broadcast_shapes(shape, (weight and weight.shape) or ())

    def same(self, a: Size | None, b: Size | None) -> Size | None:
        """The better known of two sizes that the operator needs to be equal."""
        if a is None or b is None or a == b:
            return b if a is None else a
        if isinstance(a, int) and isinstance(b, int):
            raise ContradictionError(f"needs the sizes {a} and {b} to be equal")
        self.equal.append((a, b))
        return b if vagueness(b) < vagueness(a) else a


def at_least_given(nonzero: frozenset[Atom], a: Size, b: Size) -> bool:
    """Whether a >= b can be proved, where the names in `nonzero` are 1 or more."""
    if at_least(a, b):
        return True
    if not nonzero or isinstance(gap := a - b, int) or nonzero.isdisjoint(gap.leaves):
        return False
    return at_least(substitute(gap, {atom: of_atom(atom) + 1 for atom in gap.leaves & nonzero}), 0)


def vagueness(size: Size | None) -> int:
    """0 for a constant, 1 for an expression of names, 2 with an unknown in it, 3 for nothing."""
    if isinstance(size, Dim):
        return 2 if any(leaf.kind == "unknown" for leaf in size.leaves) else 1
    return 3 if size is None else 0


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ContradictionError(f"has the axis {axis}, but a rank of {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise UndecidedError
    return found


def known(sizes: Iterable[Size | None]) -> list[Size]:
    """The sizes, all of which must be known."""
    listed = list(sizes)
    present = [size for size in listed if size is not None]
    if len(present) < len(listed):
        raise UndecidedError
    return present


def broadcast_shapes(*shapes: Sequence[Size | None]) -> list[Size | None]:
    def both(a: Size | None, b: Size | None) -> Size | None:
        if isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b):
            raise ContradictionError(f"cannot broadcast the sizes {a} and {b}")
        if a is None or b is None:
            return next((size for size in (a, b) if isinstance(size, int) and size != 1), None)
        try:
            return broadcast(a, b)
        except ArithmeticError:  # Too long an expression. The other axes are known all the same.
            return None

    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return [functools.reduce(both, column) for column in zip(*padded)]
