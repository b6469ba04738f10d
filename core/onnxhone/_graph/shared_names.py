"""Which of the inputs' sizes that share a name are equal.

Hand-written `dynamic_axes` often give one name to different sizes, and no runtime objects. So each
such size starts as its own, and two become one where the graph joins them, as a broadcast does.
They stay apart if the graph adds or subtracts them, or joins one to more than the other.
"""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph.names import Names
from onnxhone._model.operators.call import UndecidedError, known
from onnxhone._model.operators.facts import UNKNOWN, Fact
from onnxhone._model.operators.inference import Outcome
from onnxhone.dims import Dim, Size
from onnxhone.dims._algebra import product, substitute, symbol

# Written for "some size": two of them need not be equal.
PLACEHOLDERS = frozenset({"", "?", "-1", "*", "None"})

T = TypeVar("T")
Place = tuple[str, int]  # An input's name, and an axis.


def named_places(inputs: Iterable[ir.Value]) -> dict[Place, str]:
    return {
        (value.name or "", axis): dim.value
        for value in inputs
        for axis, dim in enumerate(value.shape or ())
        if not isinstance(dim, int) and dim.value and dim.value not in PLACEHOLDERS
    }


class SharedNames:
    """What has been found stays true after the nodes that showed it are rewritten."""

    def __init__(self, places: dict[Place, str]) -> None:
        self.places, names = places, Names(places.values())
        self._symbols: dict[Place, str] = {}
        self._meaning: dict[str, str] = {}  # The declared name behind each symbol.
        for (owner, axis), name in places.items():
            own = re.sub(r"\W", "_", f"{name}_of_{owner}_{axis}")
            self._symbols[owner, axis] = own = names.fresh(own) if name in self._meaning else name
            self._meaning[own] = name
        self._order = {own: rank for rank, own in enumerate(self._meaning)}
        self._leader = {own: own for own in self._meaning}
        self._joined = set[tuple[str, str]]()
        self._apart = set[tuple[str, str]]()

    def symbol(self, place: Place) -> str:
        """The same text for the sizes that are known to be equal."""
        return self._leader[self._symbols[place]]

    def meanings(self) -> dict[str, str]:
        """The symbol that a name in an annotation stands for, unless it may stand for several."""
        split = {name for own, name in self._meaning.items() if self._leader[own] != name}
        return {own: leader for own, leader in self._leader.items() if own not in split}

    def namesakes(self) -> dict[str, str]:
        """The name that each further symbol shares, unless the graph shows that it is several."""
        several = {self._meaning[own] for pair in self._apart for own in pair}
        return {own: name for own, name in self._meaning.items() if name not in (own, *several)}

    def learn(self, outcomes: Sequence[tuple[ir.Node, Outcome]], facts: Mapping[Any, Fact]) -> bool:
        """From the nodes that always run, and all that is inferred. Says if a symbol changed."""
        if len({*self._leader.values()}) == len({*self._meaning.values()}):
            return False
        every = {n for f in {*facts.values()} for n in (*(f.shape or ()), *(f.values or ()))}
        for size in every:
            self._apart.update(self._clashes(size) if isinstance(size, Dim) else ())
        distinct = {id(outcome): outcome for _, outcome in outcomes}.values()
        equal = {pair for o in distinct for pair in (*o.equal, *o.aligned)}
        for group in _components(_symbolic([*equal, *map(_broadcast_operands, every)])):
            self._separate(group)
        # An Expand alone joins nothing: it is there to stretch one size to another.
        met = {pair for o in distinct for pair in o.aligned if pair[0] != pair[1]}
        stretched = (
            [*pair, *(n for size in pair for n in _broadcast_operands(size))] for pair in met
        )
        for group in _components(_symbolic([*equal, *stretched])):
            self._join(group)
        taken = (
            pair for node, _ in outcomes for pair in (_aligned(node, facts), *_masked(node, facts))
        )
        for pair in {*_symbolic(taken)}:
            self._join(pair)
        leaders = {own: own for own in self._meaning}
        for members in map(set, _components(self._joined)):
            if not any(a in members and b in members for a, b in self._apart):
                leaders.update(dict.fromkeys(members, min(members, key=self._order.__getitem__)))
        changed, self._leader = leaders != self._leader, leaders
        return changed

    def _clashes(self, size: Dim) -> Iterator[tuple[str, str]]:
        """Namesakes in different terms of a sum. Equal sizes are seldom added or subtracted."""
        terms = [{atom for atom in monomial if atom in self._meaning} for monomial, _ in size.terms]
        for first, second in itertools.combinations(terms, 2):
            yield from self._pairs(first - second, second - first)

    def _separate(self, sizes: Sequence[Dim]) -> None:
        """A mask's seq that meets the tokens' seq plus something is not the tokens' seq."""
        for (a, ours), (b, theirs) in itertools.combinations(self._by_form(sizes).items(), 2):
            if _is_polynomial(a) and _is_polynomial(b):
                sides = ({own for s in side for own in self._own(s)} for side in (ours, theirs))
                self._apart.update(self._pairs(*sides))

    def _join(self, sizes: Sequence[Dim]) -> None:
        for alike in self._by_form(sizes).values():
            # In min(seq, seq), nothing says which seq stands for which.
            owns = [o for o in map(self._own, alike) if len(o) == len({*map(self._meaning.get, o)})]
            for first, second in itertools.pairwise(owns):
                self._joined.update(self._pairs(first, second))

    def _by_form(self, sizes: Sequence[Dim]) -> dict[Size, list[Dim]]:
        """By what they would be if each shared name were one size."""
        found = defaultdict[Size, list[Dim]](list)
        for size in sizes:
            declared = {own: symbol(self._meaning[own]) for own in self._own(size)}
            with contextlib.suppress(ArithmeticError):
                found[substitute(size, declared)].append(size)
        return found

    def _pairs(self, left: Iterable[str], right: Iterable[str]) -> list[tuple[str, str]]:
        pairs = itertools.product(left, right)
        return [(a, b) for a, b in pairs if self._meaning[a] == self._meaning[b]]

    def _own(self, size: Dim) -> list[str]:
        return [leaf for leaf in size.leaves if leaf in self._meaning]


def _symbolic(groups: Iterable[Sequence[Size | None]]) -> list[tuple[Dim, ...]]:
    found = (tuple(size for size in group if isinstance(size, Dim)) for group in groups)
    return [group for group in found if len(group) > 1]


def _broadcast_operands(size: Size | None) -> Sequence[Size]:
    atom = size.atom if isinstance(size, Dim) else None
    return atom.operands if atom and atom.kind == "broadcast" else ()


def _aligned(node: ir.Node, facts: Mapping[Any, Fact]) -> Sequence[Size | None]:
    """Two sizes that a node takes for one: `mask.view(batch, -1)`, `mask[rows, columns]`."""
    if node.op_type not in ("Reshape", "Gather", "GatherND") or len(node.inputs) != 2:
        return ()
    data, operand, result = (facts.get(v, UNKNOWN) for v in (*node.inputs, node.outputs[0]))
    if node.domain or not data.shape:
        return ()
    if node.op_type == "Reshape":
        size, *rest = operand.values or (None,)
        if rest == [-1] and len(data.shape) == 2:
            return data.shape[0], size
        is_stated = operand.values and {0, -1}.isdisjoint(operand.values)
        target = (operand.values if is_stated else result.shape) or [None]
        with contextlib.suppress(ArithmeticError, UndecidedError):
            return product(known(data.shape)), product(known(target))
        return ()
    if data.static or result.shape is None or operand.shape is None:
        return ()
    places = operand.shape[: -1 if node.op_type == "GatherND" else None]
    with contextlib.suppress(ArithmeticError):
        held, picked, asked = (product(known(s)) for s in (data.shape, result.shape, places))
        if picked == asked and _enumerates(node.inputs[1], facts):  # Of a mask, not of a table.
            return held, picked
    return ()


def _masked(node: ir.Node, facts: Mapping[Any, Fact]) -> Iterable[Sequence[Size | None]]:
    """The axes of `x` and `mask` in `x[mask]`, whose indices are the places that are set."""
    indices = node.inputs[1] if node.op_type in ("GatherND", "ScatterND") else None
    for op_type in ("Transpose", "NonZero"):
        source = indices.producer() if indices else None
        indices = source.inputs[0] if source and source.op_type == op_type else None
    if indices is None:
        return ()
    return zip(*(facts.get(value, UNKNOWN).shape or () for value in (node.inputs[0], indices)))


def _enumerates(indices: ir.Value | None, facts: Mapping[Any, Fact], depth: int = 12) -> bool:
    """Whether indices are made of Ranges from 0, as those that visit each element in turn are."""
    node, given = indices.producer() if indices else None, facts.get(indices, UNKNOWN)
    if given.values == (0,):
        return True
    if node is None or node.domain or not depth:
        return False
    if node.op_type == "Range":
        return [facts.get(v, UNKNOWN).values for v in node.inputs[::2]] == [(0,), (1,)]
    parts = (_enumerates(value, facts, depth - 1) for value in node.inputs)
    if node.op_type in ops.RESHAPING | {"Cast", "Expand", "Identity"}:
        return next(parts)
    return any(parts) if node.op_type == "Mul" else node.op_type in ("Add", "Concat") and all(parts)


def _is_polynomial(size: Size) -> bool:
    terms = () if isinstance(size, int) else size.terms
    return all(atom.kind == "name" for monomial, _ in terms for atom in monomial)


def _components(groups: Iterable[Sequence[T]]) -> list[list[T]]:
    """The groups, with those that overlap made one."""
    found: dict[T, list[T]] = {}
    for first, *others in groups:
        home = found.setdefault(first, [first])
        for other in others:
            if (theirs := found.get(other, [other])) is not home:
                home += theirs
                found.update(dict.fromkeys(theirs, home))
    return list({id(group): group for group in found.values()}.values())
