"""The instances next to one: each differs in one choice that its schemas leave open."""

import enum
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._check.search import edits, schemas
from onnxhone._check.search.choices import LONG, MOST_AXES, Choices, held, neighbours
from onnxhone._check.search.edits import Edit
from onnxhone._check.search.generator import NEIGHBOURS, name_sizes
from onnxhone._check.search.instance import Instance
from onnxhone._model.io.tensors import Array
from onnxhone._model.operators import signatures

_T = onnx.TensorProto
_KIN = (
    ops.ROUNDING,
    ops.COMPARISONS,
    ops.REDUCTIONS,
    frozenset({"Add", "Sub", "Mul", "Div", "Min", "Max"}),
    frozenset({"And", "Or", "Xor"}),
    frozenset({"Abs", "Neg", "Relu", "Sigmoid", "Tanh", "Exp", "Sqrt", "Sign", "Cos"}),
)
_OPSETS = (schemas.LOWEST_OPSET, 11, 13, 18, 23)  # For the operators that a rewrite brings in.
_FLOATS = (0, 1, -1, 2, 0.5, -0.5, 3, 4, 5, 6, 1.5, -2, np.inf, -np.inf, np.nan)
_SMALL = (0, 1, 2, 3, -1, -2)
_LARGEST_SIDE = 5000
_PLACES = {0: "in front", 1: "after the first", MOST_AXES: "at the end"}
_ORDINALS = ("", "second ", "third ", "fourth ")


class Duty(enum.IntEnum):
    """What a proof owes a variant."""

    NONE = 0
    TRY = 1  # To offer it, if it makes a valid model.
    SOLVE = 2  # And to solve it, if it fires within the solver's bounds.
    FIND = 3  # To find a valid model that has it, and a small one: the schema names it.


class Variant(NamedTuple):
    """`title` also tells it from the others, whichever instance they are made of.

    It may do nothing to an axis that is shorter than its `room`, as a permutation or a step may.
    """

    title: str
    edits: tuple[Edit, ...]
    duty: Duty = Duty.NONE
    room: int = 0


def variants(instance: Instance, rng: Choices) -> Iterator[Variant]:
    """All kinds in turn. Some make no valid model."""
    near = _Near(instance, rng)
    kinds = [(near.readers(), Duty.TRY), (near.sizes(), Duty.NONE), (near.constants(), Duty.NONE)]
    placing = (
        (one._replace(room=max(one.room, 2)) for one in some)
        for some in (near.choices(), near.integers(), near.ranks())
    )
    kinds += [(some, Duty.SOLVE) for some in (near.types(), *placing, near.opsets())]
    for row in itertools.zip_longest(*(some for some, _ in kinds)):
        pairs = ((one, duty) for one, (_, duty) in zip(row, kinds) if one)
        yield from (one._replace(duty=max(one.duty, duty)) for one, duty in pairs)


def choices_in(instance: Instance) -> Iterator[str]:
    """The titles of the schemas' choices that it has."""
    near = _Near(instance, Choices((), 0))
    return (one.title for one in near.choices() if one.duty is Duty.FIND and not one.edits)


def by_names(title: str, instance: Instance) -> str:
    """A variant's title, with the instance's own names for its values."""
    for name, place in _Near(instance, Choices((), 0))._places.items():
        title = repr(name).join(re.split(rf"{place}\b", title))
    return title


def redrawn(instance: Instance, rng: Choices) -> Variant:
    """With all sizes and operands drawn anew each time, and the same modes and flags."""
    nodes = enumerate(instance.model.graph.node)
    indices = [index for index, node in nodes if edits.operands(instance, node)]

    def enlarge(made: Instance) -> None:
        for size in sorted({size for shape in made.input_shapes().values() for size in shape}):
            if size < 2 or rng.chance(0.3):
                edits.resizing(size, rng.randint(2, 5))(made)
                made.forget()

    return Variant("", (enlarge, edits.redrawing(indices, rng, {})) if indices else ())


def any_edit(instance: Instance, rng: Choices) -> tuple[Edit, ...]:
    """A variant, or a change that none of those makes."""
    near, kind = _Near(instance, rng), rng.random()
    shapes, index = instance.input_shapes(), rng.randrange(len(instance.model.graph.node))
    usable = [n for n, a in instance.constants.items() if a.size and a.dtype.kind in "biuf"]
    if rng.chance(0.5):  # Two variants together, since the instance may be one already.
        kinds = (
            near.integers,
            near.integers,
            near.choices,
            near.choices,
            near.sizes,
            near.constants,
        )
        if some := list(rng.choice((*kinds, near.types, near.opsets, near.ranks, near.readers))()):
            return rng.choice(some).edits
    named = sorted(rng.words & (NEIGHBOURS | {"Cast"}))
    if named and rng.chance(0.35):  # The code may look at the neighbours of its match.
        values = [*shapes, *(node.output[0] for node in instance.model.graph.node)]
        op_type = rng.choice(named)
        name = rng.choice(sorted(shapes) if op_type == "Cast" and shapes else values)
        if op_type == "Pow" and any(name == output.name for output in instance.model.graph.output):
            return ()  # A negative power would make much of a small result's rounding error.
        edit = edits.inserting(name, op_type, rng, rng.chance(0.3))
        return edit, edits.refitting(rng)
    if kind < 0.3 and usable:
        return (edits.setting(name := rng.choice(usable), near.other(instance.constants[name])),)
    if kind < 0.55 or not shapes:
        return (edits.redrawing([index], rng, {}),)
    if kind < 0.65:
        op_type = instance.model.graph.node[index].op_type
        return (
            edits.renaming(index, rng.operator(next((k for k in _KIN if op_type in k), [op_type]))),
        )
    if kind < 0.72:
        return (functools.partial(name_sizes, rng=rng),)
    if kind < 0.86:
        shape = rng.broadcastable(rng.choice(list(shapes.values())))
        return edits.reshaping(rng.choice(sorted(shapes)), shape), edits.refitting(rng)
    past = [int(n) + step for n in rng.literals if 2 < n < _LARGEST_SIDE for step in (0, 1)]
    old = rng.choice([size for shape in shapes.values() for size in shape] or [1])
    new = rng.choice(past) if past and rng.chance(0.4) else rng.randint(0, LONG)
    return edits.resizing(old, new), edits.refitting(rng)


class _Near:
    def __init__(self, instance: Instance, rng: Choices) -> None:
        self._instance, self._rng, self._refit = instance, rng, edits.refitting(rng)
        self._nodes, counts = list[tuple[int, Any, str]](), Counter[str]()
        for index, node in enumerate(instance.model.graph.node):
            ordinal = _ORDINALS[min(counts[node.op_type], len(_ORDINALS) - 1)]
            self._nodes.append((index, node, f"the {ordinal}{node.op_type}"))
            counts[node.op_type] += 1
        self._places = {
            name: f"input {position} of {label}"
            for _, node, label in reversed(self._nodes)
            for position, name in enumerate(node.input)
            if not name.endswith("_flag")
        }

    def readers(self) -> Iterator[Variant]:
        outputs = {output.name for output in self._instance.model.graph.output}
        for index, node, label in self._nodes:
            name, result = node.output[0], f"the result of {label}"
            if node.op_type in ("Identity", "If") and name in outputs:
                continue  # It is such a reader itself.
            if name in outputs:
                yield Variant(f"{result} is no output", (edits.reading_again(name, instead=True),))
            else:
                yield Variant(f"{result} is also an output", (edits.exposing(name),))
            yield Variant(f"{result} has a second reader", (edits.reading_again(name),))
            yield Variant(f"{result} is read by a subgraph", (edits.reading_in_branch(name),))
            if node.op_type in ops.BROADCASTING | {"Concat", "MatMul"}:
                yield Variant(f"the operands of {label} are swapped", (edits.swapping(index),))
                yield Variant(f"the operands of {label} are the same", (edits.repeating(index),))

    def _inputs(self) -> dict[str, tuple[int, ...]]:
        """Those of a declared rank that a node reads."""
        shapes, hidden = self._instance.input_shapes(), self._instance.shapes
        return {n: s for n, s in shapes.items() if n not in hidden and n in self._places}

    def sizes(self) -> Iterator[Variant]:
        shapes, refit = self._inputs(), self._refit
        axes = [(name, axis) for name, shape in shapes.items() for axis in range(len(shape))]
        firsts = [(name, 0) for name, shape in shapes.items() if shape]
        yield Variant("the first axes are dynamic", (edits.sizing(firsts, None, "first"),))
        yield Variant("the first axes have size 1", (edits.sizing(firsts, 1), refit))
        apart = (edits.sizing([place], None, "size_{}_{}".format(*place)) for place in axes)
        yield Variant("each size has a name of its own", tuple(apart))
        yield Variant("all sizes are 2", (edits.sizing(axes, 2), refit))
        for name, axis in axes:
            where, here = f"axis {axis} of {self._places[name]}", [(name, axis)]
            yield Variant(f"{where} is dynamic", (edits.sizing(here, None, f"{name}_{axis}"),))
            for size in (1, 2, 3, 0, LONG):
                alike = [p for p in axes if shapes[p[0]][p[1]] == shapes[name][axis]]
                edit = edits.sizing(self._rng.choice([here, alike]), size)
                yield Variant(f"{where} has size {size}", (edit, refit))

    def ranks(self) -> Iterator[Variant]:
        shapes, rng = self._inputs(), self._rng
        rank = max(map(len, shapes.values()), default=0)
        for wanted, (place, where) in itertools.product(
            range(MOST_AXES, rank, -1), _PLACES.items()
        ):
            lifts = (
                edits.lifting(place, rng.choice([2, 2, 1]), rng.chance(0.5))
                for _ in range(rank, wanted)
            )
            yield Variant(f"the rank is {wanted}, by axes {where}", (*lifts, self._refit))
        for wanted in range(rank):
            drops = (
                edits.reshaping(n, s[len(s) - wanted :]) for n, s in shapes.items() if s[wanted:]
            )
            yield Variant(f"the rank is {wanted}", (*drops, self._refit))
        for name, shape in shapes.items():
            yield Variant(f"{self._places[name]} has no known rank", (edits.hiding_rank(name),))
            for side, other in (
                (("first", shape[1:]), ("last", shape[:-1])) if shapes.keys() - {name} else ()
            ):
                yield Variant(
                    f"{self._places[name]} lacks its {side} axis", (edits.reshaping(name, other),)
                )

    def types(self) -> Iterator[Variant]:
        for dtype in schemas.TYPES:
            name = _T.DataType.Name(dtype)
            yield Variant(f"the element type is {name}", (edits.retyping(dtype),))
        for index, node, label in self._nodes:
            for dtype in schemas.TYPES if node.op_type == "Cast" else ():
                yield Variant(
                    f"the result of {label} is cast to {_T.DataType.Name(dtype)}",
                    (edits.stating(index, to=dtype),),
                )

    def opsets(self) -> Iterator[Variant]:
        standard = {node.op_type for _, node, _ in self._nodes if not node.domain}
        changes = {s.since_version for name in standard for s in signatures.versions(name, "")}
        for opset in (*_OPSETS[::-1], *sorted(changes - {*_OPSETS})):
            if schemas.LOWEST_OPSET <= opset <= signatures.NEWEST_OPSET:
                yield Variant(f"the opset is {opset}", (edits.converting(opset),))

    def choices(self) -> Iterator[Variant]:
        """Of each attribute, optional input and optional output."""
        seen = Counter[str]()
        for index, node, label in self._nodes:
            seen[node.op_type] += 1
            if (defined := edits.schema_of(self._instance, node)) is None:
                continue
            # A run of one operator may be of any length, so only its start is owed.
            duty = Duty.FIND if seen[node.op_type] <= 2 else Duty.SOLVE
            stated = {one.name: one.s.decode(errors="replace") or one.i for one in node.attribute}
            for name, attribute in defined.attributes.items():
                alike = self._alike(index, name)
                for value in (values := schemas.choices(defined, name)):
                    edit = edits.redrawing([index], self._rng, {name: value})
                    is_it = value == stated.get(
                        name, values[0] if attribute.default_value.type else None
                    )
                    yield Variant(f"{label} has {name} = {value}", (edit,) * (not is_it), duty)
                    if alike[1:]:
                        edit = edits.redrawing(alike, self._rng, {name: value})
                        yield Variant(f"each {name} is {value}", (edit,), Duty.TRY)
                if not values and not attribute.required:
                    edit = edits.redrawing([index], self._rng, {name: None})
                    yield Variant(f"{label} states {name}", (edit,) * (name not in stated), duty)
                if not attribute.required:
                    yield Variant(
                        f"{label} states no {name}", (edits.stating(index, **{name: None}),)
                    )
            for position, formal in enumerate(defined.inputs):
                if formal.option == formal.option.Optional:
                    edit = edits.redrawing([index], self._rng, {formal.name: None})
                    has = any(node.input[position : position + 1])
                    yield Variant(f"{label} has the input {formal.name}", (edit,) * (not has), duty)
                    yield Variant(
                        f"{label} lacks the input {formal.name}",
                        (edits.stating(index, **{formal.name: None}),),
                    )
                for count in (
                    range(len(node.input) + 1, 5) if formal.option == formal.option.Variadic else ()
                ):
                    yield Variant(
                        f"{label} has {count} inputs",
                        (edits.with_more_inputs(index, count), self._refit),
                    )
            for position, formal in enumerate(defined.outputs):
                if formal.option == formal.option.Optional and position:
                    yield Variant(
                        f"{label} gives {formal.name}", (edits.with_outputs(index, position + 1),)
                    )

    def _alike(self, index: int, name: str) -> list[int]:
        """The nodes that share an operand's value with this one, as a rule may demand."""

        def value(node: Any) -> Any:
            defined, stated = edits.schema_of(self._instance, node), self._operands[node.output[0]]
            words = {a.name: a.s.decode() for a in node.attribute if a.s}
            usual = (
                schemas.choices(defined, name)[:1] if defined and name in defined.attributes else []
            )
            return (stated | words).get(name, *usual)

        own = value(self._nodes[index][1])
        return [
            other
            for other, node, _ in self._nodes
            if other == index or value(node) == own is not None
        ]

    @functools.cached_property
    def _operands(self) -> dict[str, dict[str, Any]]:
        return {node.output[0]: edits.operands(self._instance, node) for _, node, _ in self._nodes}

    def integers(self) -> Iterator[Variant]:
        """And the floats in attributes."""
        for index, node, label in self._nodes:
            defined = edits.schema_of(self._instance, node)
            for name, given in self._operands[node.output[0]].items():
                if name.endswith(("to", "type", "precision")) or (
                    defined and name in defined.attributes and schemas.choices(defined, name)
                ):
                    continue
                alike, refit = self._alike(index, name), edits.refitting(self._rng, index + 1)
                for words, other in self._others(name, given):
                    counts = name not in ("axis", "axes", "perm") and np.array(other).dtype == int
                    room = min(int(np.abs(other).max()), LONG) + 2 if counts else 0
                    yield Variant(
                        f"{label} has {words} its {name}",
                        (edits.stating(index, **{name: other}), refit),
                        room=room,
                    )
                    if alike[0] == index and alike[1:]:
                        each = (edits.stating(one, **{name: other}) for one in alike)
                        changes = *each, edits.sharing(alike), refit
                        yield Variant(f"there is {words} each {name}", changes, room=room)

    def _others(self, name: str, given: Any) -> Iterator[tuple[str, Any]]:
        numbers = given if isinstance(given, list) else [given]
        if name == "perm":
            for a, b in itertools.combinations(range(len(numbers)), 2):
                swapped = np.array(numbers)
                swapped[[a, b]] = swapped[[b, a]]
                yield f"places {a} and {b} of {len(numbers)} swapped in", swapped.tolist()
            return
        is_real = any(isinstance(number, float) for number in numbers)
        whole = _SMALL if numbers[1:] else (*_SMALL, 4, 5, 6, -3, -4, -5)
        for number in map(float, _FLOATS[:6]) if is_real else whole if numbers else ():
            other = list(numbers)
            other[self._rng.randrange(len(other))] = number
            yield f"{number:g} in", other if numbers is given else other[0]

    def constants(self) -> Iterator[Variant]:
        instance = self._instance
        rank = max((len(shape or ()) for _, shape in instance.types.values()), default=0)
        inputs = {value.name for value in instance.model.graph.input}
        broadcast = {
            n for _, node, _ in self._nodes if node.op_type in ops.BROADCASTING for n in node.input
        }
        for name in self._inputs():
            yield Variant(f"{self._places[name]} is a constant", (edits.freezing(name, self._rng),))
        for name, array in instance.constants.items():
            if name in inputs or array.dtype.kind not in "biuf" or name not in self._places:
                continue
            where = self._places[name]
            yield Variant(
                f"{where} is only a default",
                (edits.thawing(name, _nudged(array, 0.25)),),
            )
            others = {
                "is slightly off": _nudged(array, 1e-3),
                "is barely off": _nudged(array, 1e-9),
            }
            if name in broadcast:
                raised = array.reshape((1,) * (rank + 1 - array.ndim) + array.shape)
                others["has a higher rank"] = raised
                others["has a higher rank and more rows"] = np.concatenate([raised, raised])
                others["is a vector"] = array.ravel()
                others["has one axis more"] = array[..., None]
            if name in instance.data_constants:
                yield Variant(f"{where} is no constant", (edits.thawing(name),))
                for number in _FLOATS if array.size == 1 else (0, -1, np.inf) if array.size else ():
                    others[f"holds {number:g}"] = self._holding(array, number)
                others |= {"is all 0": np.zeros_like(array), "is all 1": np.ones_like(array)}
            yield from (
                Variant(f"{where} {how}", (edits.setting(name, a),)) for how, a in others.items()
            )

    def _holding(self, array: Array, number: float) -> Array:
        copy = array.copy()
        copy.flat[self._rng.randrange(array.size)] = held(number, array.dtype)
        return copy

    def other(self, array: Array) -> Array:
        rng, kind = self._rng, self._rng.random()
        if kind < 0.25:
            return self._holding(array, rng.number())
        if kind < 0.45:
            return held(np.full(array.shape, rng.number()), array.dtype)
        if kind < 0.6:
            return self._holding(array, rng.choice(neighbours(float(rng.choice(array.ravel())))))
        if kind < 0.75:
            return rng.array(array.shape, array.dtype)
        shapes = [
            shape for _, shape in self._instance.types.values() if shape and None not in shape
        ]
        numbers = array if rng.chance(0.5) else rng.array((9,), array.dtype)
        return np.resize(numbers, rng.broadcastable(tuple(rng.choice(shapes or [()]))))  # type: ignore[arg-type]


@np.errstate(all="ignore")
def _nudged(array: Array, step: float) -> Array:
    if array.dtype.kind == "f":
        larger = array + step * np.maximum(np.abs(array), 1)
        return np.where(np.abs(array) > 1e4, array * (1 - step), larger).astype(array.dtype)
    moved = array.copy()
    last: Any = moved.reshape(-1)[-1:]
    last[:] = ~last if array.dtype == bool else last - np.sign(last) + (last == 0)
    return moved
