"""Where the heads lie in a tensor, followed through whatever only moves elements about.

A layout names the roles that each axis holds, outermost first: `b` is the batch, `s` the position,
`h` the head of the key, `g` the query head within its group, `d` the feature within a head, and
`p` the part of a packed projection. Roles of size 1 are left out, since they may be anywhere.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxhone import Builder, Graph, dims
from onnxhone.analysis import count, make_reshape, regroup
from onnxhone.ops import LAYOUT, REPEATING, RESHAPING
from onnxhone_fusions.formulas import scaling

Layout = tuple[str, ...]
Sizes = Mapping[str, dims.Size]

MERGED: Layout = ("b", "s", "hgd")
SPLIT: Layout = ("b", "hg", "s", "d")
LONGEST_CHAIN = 12
_MOST_PARTS = 3
_WIDENING = ir.DataType.FLOAT16, ir.DataType.FLOAT


@dataclasses.dataclass(frozen=True)
class View:
    """A value that holds the elements of an operand, but for a `factor`."""

    value: ir.Value
    layout: Layout
    sizes: Sizes
    factor: float = 1.0
    part: int = 0  # Which index of the role `p` holds the operand.
    widened: bool = False  # Whether the operand is float32, and this value float16.

    def fit(self, layout: Layout) -> Layout:
        """`layout` without the roles that have size 1 here."""
        return _fit(layout, self.sizes)

    def has(self, role: str) -> bool:
        return self.sizes.get(role, 1) != 1

    def moved(self, value: ir.Value | None, layout: Layout | None, **sizes: int) -> "View | None":
        if value is None or layout is None:
            return None
        return dataclasses.replace(self, value=value, layout=layout, sizes={**self.sizes, **sizes})


def view_of(value: ir.Value, layout: Layout, sizes: Sizes) -> View:
    return View(value, _fit(layout, sizes), sizes)


def sources(g: Graph, view: View, *, scaled: bool = False) -> list[View]:
    """`view` and the earlier values that it is made from. With `scaled`, factors are crossed."""
    views = [view]
    while len(views) < LONGEST_CHAIN:
        # A factor before a value with other users would stay, so there is no gain in crossing it.
        scaled = scaled and not g.is_used_more_than_once(views[-1].value)
        if (earlier := _earlier(g, views[-1], scaled)) is None:
            break
        views.append(earlier)
    return views


def repeats(g: Graph, key: ir.Value | None, total: int) -> int:
    """How often each head of a key seems to be repeated to give `total` heads."""
    for _ in range(LONGEST_CHAIN):
        node = g.node_before(key, "Mul", "Div", "Cast", *LAYOUT, *REPEATING)
        if node is None:
            break
        earlier = next((value for value in node.inputs if not g.is_constant(value)), None)
        if node.op_type in REPEATING and g.has_shape(earlier) and g.has_shape(key):
            times = dims.quotient(*(count(g.get_shape(x)) for x in (key, earlier)))
            return times if isinstance(times, int) and times and not total % times else 1
        key = earlier
    return 1


def destinations(g: Graph, view: View) -> list[View]:
    """`view` and the later values into which it is rearranged while nothing else reads it."""
    views = [view]
    for node in rearrangements(g, view.value):
        if (found := later(g, views[-1], node)) is None:
            break
        views.append(found)
    return views


def rearrangements(g: Graph, value: ir.Value) -> list[ir.Node]:
    """The run of Reshapes and Transposes that is the only use of `value`."""
    run: list[ir.Node] = []
    while len(run) < LONGEST_CHAIN and not g.is_used_more_than_once(value):
        if (node := g.next_node(value, *LAYOUT)) is None:
            break
        run.append(node)
        value = node.outputs[0]
    return run


def later(g: Graph, view: View, node: ir.Node) -> View | None:
    """The output of a Reshape or Transpose that reads `view`."""
    output = node.outputs[0]
    if node.op_type == "Transpose":
        return view.moved(output, tuple(view.layout[i] for i in g.get_attribute(node, "perm")))
    return _reshaped(g, view, output)


def nearest(views: Sequence[View], layout: Layout) -> tuple[float, View]:
    """The least change in nodes for bringing a view to `layout`, and that view."""
    costs = [(_cost(view, layout) - depth, view) for depth, view in enumerate(views)]
    return min(costs, key=lambda pair: pair[0])


def arrange(g: Builder, view: View, layout: Layout) -> ir.Value:
    """The operand that `view` holds, in `layout`."""
    value = view.value
    if view.has("p"):
        axis = next(i for i, roles in enumerate(view.layout) if "p" in roles)
        parts = view.sizes["p"]
        assert isinstance(parts, int)
        value = g.make_node("Split", [value], parts, axis=axis).outputs[view.part]
    for before, after in itertools.pairwise(_route(view, layout)):
        if "".join(before) == "".join(after):
            value = make_reshape(g, value, [_size(axis, view.sizes) for axis in after])
        else:
            value = g.make_node("Transpose", [value], perm=_permutation(before, after)).outputs[0]
    return g.make_node("Cast", [value], to=_WIDENING[1]).outputs[0] if view.widened else value


def _earlier(g: Graph, view: View, scaled: bool) -> View | None:
    node = g.node_before(view.value)
    if node is None or node.domain or not node.inputs or not g.has_shape(node.inputs[0]):
        return None
    if node.op_type in RESHAPING:
        return _reshaped(g, view, node.inputs[0])
    if node.op_type == "Transpose":
        perm = g.get_attribute(node, "perm")
        layout = tuple(view.layout[perm.index(axis)] for axis in range(len(perm)))
        return view.moved(node.inputs[0], layout)
    if node.op_type in REPEATING:
        return _unrepeated(g, view, node.inputs[0])
    if node.op_type == "Cast" and view.has("g"):  # The heads may have been repeated before it.
        widens = (g.get_type(node.inputs[0]), g.get_type(view.value)) == _WIDENING
        return dataclasses.replace(view, value=node.inputs[0], widened=True) if widens else None
    if node.op_type in ("Gather", "Split") and not view.has("p"):
        return _packed(g, view, node)
    found = scaling(g, node) if scaled and not view.widened else None
    return found and dataclasses.replace(view, value=found[0], factor=view.factor * found[1])


def _reshaped(g: Graph, view: View, value: ir.Value | None) -> View | None:
    if not g.has_shape(value):
        return None
    return view.moved(value, regroup("".join(view.layout), view.sizes, g.get_shape(value)))


def _unrepeated(g: Graph, view: View, value: ir.Value | None) -> View | None:
    """The keys or values from before each was repeated for its group of queries."""
    layout = tuple("" if axis == "g" else axis for axis in view.layout)
    if "g" not in view.layout or g.get_shape(value) != tuple(_size(a, view.sizes) for a in layout):
        return None
    return view.moved(value, layout, g=1)


def _packed(g: Graph, view: View, node: ir.Node) -> View | None:
    """The tensor that has the query, key and value along one axis."""
    axis = g.get_axis(node)
    parts, before = g.get_shape(node.inputs[0])[axis], view.layout[:axis]
    if not isinstance(parts, int) or not 1 < parts <= _MOST_PARTS:
        return None
    if node.op_type == "Split":
        if len(node.outputs) != parts or not all(g.same_shape(o, view.value) for o in node.outputs):
            return None
        part, after = list(node.outputs).index(view.value), view.layout[axis + 1 :]
    elif g.is_constant_scalar(node.inputs[1]) and g.get_rank(node.inputs[1]) == 0:
        part, after = g.get_constant_scalar(node.inputs[1]) % parts, view.layout[axis:]
    else:
        return None
    return dataclasses.replace(view, part=part).moved(
        node.inputs[0], (*before, "p", *after), p=parts
    )


def _cost(view: View, layout: Layout) -> float:
    if any("p" in axis[1:] for axis in view.layout):
        return math.inf
    return len(_route(view, layout)) - 1 + view.has("p") / 2  # The parts share their Split.


def _route(view: View, layout: Layout) -> list[Layout]:
    """The layouts from that of `view` to `layout`, each a Reshape or Transpose from the last."""
    source, target = tuple(axis.replace("p", "") for axis in view.layout), view.fit(layout)
    order, wanted = "".join(source), "".join(target)
    if order == wanted or sorted(source) == sorted(target):
        stops = []
    elif all(axis in wanted for axis in source):
        stops = [tuple(sorted(source, key=wanted.find))]
    elif all(axis in order for axis in target):
        stops = [tuple(sorted(target, key=order.find))]
    else:
        stops = [tuple(order), tuple(wanted)]
    return list(dict.fromkeys([source, *stops, target]))


def _permutation(before: Layout, after: Layout) -> list[int]:
    units = (i for i, axis in enumerate(before) if not axis)
    return [before.index(axis) if axis else next(units) for axis in after]


def _fit(layout: Layout, sizes: Sizes) -> Layout:
    return tuple("".join(role for role in axis if sizes.get(role, 1) != 1) for axis in layout)


def _size(axis: str, sizes: Sizes) -> dims.Size:
    return count([sizes[role] for role in axis])
