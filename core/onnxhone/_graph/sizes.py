"""Computing symbolic sizes at run time, in few nodes, from the graph's inputs where possible."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import DeclinedError
from onnxhone._model.io import traversal
from onnxhone._model.operators.facts import UNKNOWN, fact
from onnxhone.dims import Dim, Size
from onnxhone.dims._algebra import Atom, of_atom, product

_SEARCHED = 200  # Values upstream of a rewrite that are looked at for a size.
# Reading an inner tensor's shape takes one node, but ties that tensor down and so hinders fusion.
_CHEAP_ARITHMETIC = 2
_OPERATORS = {"//": "Div", "min": "Min", "max": "Max"}


class Staging(Protocol):
    """What is asked of the builder."""

    @property
    def main_opset(self) -> int: ...
    @property
    def make_node(self) -> Callable[..., ir.Node]: ...
    def at_least(self, a: Size, b: Size) -> bool: ...
    def make_initializer(self, name: str, array: Any) -> ir.Value: ...


class SizeMaker:
    def __init__(self, builder: Staging, editor: Editor, root: ir.Node) -> None:
        self._builder, self._editor, self._root = builder, editor, root
        coming = editor.policy.target and editor.policy.target.opset
        self._opset = min(builder.main_opset, coming or builder.main_opset)
        self._facts = editor.inference.facts
        self._scopes = list(editor.scopes(root.graph))
        self._inputs = self._with_shapes(
            v for graph in reversed(self._scopes) for v in graph.inputs
        )
        self._made: dict[tuple[Size, ...], ir.Value] = {}

    def vector(self, sizes: tuple[Size, ...]) -> ir.Value:
        if sizes not in self._made:
            self._made[sizes] = self._build(sizes)
        return self._made[sizes]

    def scalar(self, size: Size) -> ir.Value:
        if isinstance(size, int):
            return self._builder.make_initializer("size", np.array(size, np.int64))
        if (found := self._existing((), (size,))) is not None:
            return found
        if self._existing((1,), (size,)) is None:
            shapes = [shape for shape in self._inputs if size in shape]
            if shapes:
                shape = next((s for s in shapes if self._whole(s)), shapes[0])
                return self._node("Gather", [self.vector(shape), shape.index(size)])
        return self._node("Squeeze", [self.vector((size,))], axes=[0])

    def _build(self, sizes: tuple[Size, ...]) -> ir.Value:
        if not any(isinstance(size, Dim) for size in sizes):
            return self._builder.make_initializer("shape", np.array(sizes, np.int64))
        found = self._existing((len(sizes),), sizes) or self._read(sizes, self._inputs)
        if found is not None:
            return found
        if len(sizes) == 1:
            assert isinstance(sizes[0], Dim)
            return self._single(sizes[0])
        if not all(self._near_inputs(size) for size in sizes):
            found = self._read(sizes, self._upstream)
        return found or self._node(
            "Concat", [self.vector(run) for run in self._runs(sizes)], axis=0
        )

    def _runs(self, sizes: tuple[Size, ...]) -> Iterable[tuple[Size, ...]]:
        """Constants in a row; sizes in a row that a value already holds or an input's shape has."""
        for symbolic, group in itertools.groupby(sizes, lambda size: isinstance(size, Dim)):
            rest = tuple(group)
            while rest:
                length = len(rest) - (rest == sizes)
                while symbolic and length > 1 and not self._at_hand(rest[:length]):
                    length -= 1
                yield rest[:length]
                rest = rest[length:]

    def _at_hand(self, run: tuple[Size, ...]) -> bool:
        if self._existing((len(run),), run):
            return True
        if all(self._existing((1,), (size,)) for size in run):
            return False
        return any(_find(run, shape) is not None for shape in self._inputs)

    def _single(self, size: Dim) -> ir.Value:
        scalar = self._existing((), (size,))
        # A root that already unsqueezes the scalar can only be bettered in another way.
        is_own = (self._root.op_type, self._root.inputs[:1]) == ("Unsqueeze", (scalar,))
        if scalar is not None and not is_own:
            return self._node("Unsqueeze", [scalar], axes=[0])
        if not self._near_inputs(size) and (found := self._read((size,), self._upstream)):
            return found
        if size.atom is not None:
            return self._atom(size.atom)
        result: ir.Value | None = None
        for monomial, factor in sorted(size.terms, key=lambda term: (term[1] < 0, not term[0])):
            subtract = factor < 0 and result is not None
            factors: list[Size] = [*map(of_atom, monomial), -factor if subtract else factor]
            if monomial and factors[-1] == 1:
                factors.pop()
            term = (
                self.vector((product(factors),)) if len(size.terms) > 1 else self._product(factors)
            )
            result = (
                term if result is None else self._node("Sub" if subtract else "Add", [result, term])
            )
        assert result is not None
        return result

    def _product(self, factors: list[Size]) -> ir.Value:
        return self._node(
            "Mul", [self.vector((product(factors[:-1]),)), self.vector((factors[-1],))]
        )

    def _atom(self, atom: Atom) -> ir.Value:
        g, op_type = self._builder, _OPERATORS.get(atom.kind)
        if op_type == "Div":  # It rounds towards zero.
            possible = g.at_least(atom.operands[0], 0) and g.at_least(atom.operands[1], 1)
        else:
            possible = op_type is not None and self._opset >= 12
        if op_type is None or not possible:
            reason = f"no value in scope supplies the size {of_atom(atom)}"
            raise DeclinedError(reason, remedy="--input-shape")
        return self._node(op_type, [self.vector((size,)) for size in atom.operands])

    def _near_inputs(self, size: Size) -> bool:
        """Whether a size is at most a few operations away from the inputs' sizes."""
        if isinstance(size, int):
            return True
        given = {dim for shape in self._inputs for dim in shape}
        atoms = [atom for monomial, _ in size.terms for atom in monomial]
        operations = len(atoms) - 1 + sum(abs(f) != 1 or not m for m, f in size.terms)
        plain = all(of_atom(atom) in given for atom in atoms)
        return size in given or (plain and operations <= _CHEAP_ARITHMETIC)

    def _existing(self, shape: tuple[int, ...], sizes: tuple[Size, ...]) -> ir.Value | None:
        wanted = fact(ir.DataType.INT64, shape, sizes)
        for graph in self._scopes:
            value = self._editor.holders.get((graph, wanted))
            if value is not None and self._precedes_root(value):
                return value
        return None

    def _precedes_root(self, value: ir.Value) -> bool:
        """Positions tie after a rewrite, and a node that ties with the root may well read it."""
        position, root = self._editor.position, self._root
        producer = value.producer()
        if producer is None or position.get(producer, math.inf) > position[root]:
            return False
        tied = [producer]
        for node in tied:
            if node is root or len(tied) > _SEARCHED:
                return False
            if position[node] == position[root]:
                earlier = {read.producer(): None for read in traversal.all_reads(node) if read}
                tied += [other for other in earlier if other is not None and other not in tied]
        return True

    def _whole(self, shape: tuple[Size, ...]) -> ir.Value | None:
        return self._existing((len(shape),), shape) or self._made.get(shape)

    def _read(
        self, sizes: tuple[Size, ...], tensors: dict[tuple[Any, ...], ir.Value]
    ) -> ir.Value | None:
        """The sizes taken from one tensor's shape, if one has them all."""
        for shape, value in tensors.items():
            if shape == sizes:
                return self._node("Shape", [value])
        for shape, value in tensors.items() if self._opset >= 15 else ():
            if (start := _find(sizes, shape)) is not None:
                return self._node("Shape", [value], start=start, end=start + len(sizes))
        for shape, value in tensors.items():
            whole = self._whole(shape)
            if set(sizes) <= set(shape) and (whole or self._opset < 15):
                self._made[shape] = whole = whole or self._node("Shape", [value])
                return self._node("Gather", [whole, [shape.index(size) for size in sizes]])
        return None

    @functools.cached_property
    def _upstream(self) -> dict[tuple[Any, ...], ir.Value]:
        """The tensors that the rewrite depends on, earliest first."""
        found = list(dict.fromkeys(filter(None, self._root.inputs[:_SEARCHED])))
        seen, position = set(found), self._editor.position
        for value in found:
            producer = value.producer()
            for earlier in producer.inputs if producer and len(found) < _SEARCHED else ():
                if (
                    earlier
                    and earlier not in seen
                    and earlier not in self._editor.inference.constants
                ):
                    seen.add(earlier)
                    found.append(earlier)
        return self._with_shapes(sorted(found, key=lambda v: position.get(v.producer(), -1)))  # type: ignore[arg-type]

    def _with_shapes(self, values: Iterable[ir.Value]) -> dict[tuple[Any, ...], ir.Value]:
        shapes: dict[tuple[Any, ...], ir.Value] = {}
        for value in values:
            known = self._facts.get(value, UNKNOWN)
            if known.shape and known.static is None:
                shapes.setdefault(known.shape, value)
        return shapes

    def _node(self, op_type: str, inputs: list[Any], **attributes: Any) -> ir.Value:
        return self._builder.make_node(op_type, inputs, 1, **attributes).outputs[0]


def _find(run: tuple[Size, ...], shape: tuple[Size, ...]) -> int | None:
    return next((i for i in range(len(shape)) if shape[i : i + len(run)] == run), None)
