"""Which members of a region are worth rewriting. Work is counted in elements written."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import onnx_ir as ir

from onnxhone import Graph, ops
from onnxhone.dims import Size
from onnxhone_demand.cutting import can_cut
from onnxhone_demand.parts import Computed, Part, Window
from onnxhone_demand.region import Member, reads, results

Region = Mapping[ir.Node, Member]

_CUTTING = ops.PICKING | {"Split"}
_TYPICAL_SIZE = 64  # For a name.
_NODE = 512  # What it costs to run a node at all.
_PRODUCTS_PER_ELEMENT = 8  # Multiplications that take as long as writing an element.
_SMALL_CONSTANT = 128  # Elements that may be copied out of a shared constant.
_MOST_KEPT = 7 / 8  # Of an axis. Sizes are guessed, so a smaller saving may well be none.


def drops_enough(g: Graph, value: ir.Value, part: Part) -> bool:
    return _kept(g, value, part) <= _MOST_KEPT


def worthwhile(g: Graph, region: Region) -> Region:
    """The members that save more than it costs to cut their inputs. There may be none."""
    cuts = _cut_costs(g, region)
    users = Counter(value for node, member in region.items() for value, _ in reads(node, member))
    # What a member and the best of those before it save. Users of a value share what it brings.
    gains: dict[ir.Node | None, float] = {}
    for node, member in reversed(list(region.items())):
        gains[node] = _saved(g, node, member) + sum(
            max(-cuts[value, node], gains.get(_maker(region, value), -math.inf)) / users[value]
            for value, _ in reads(node, member)
        )
    chosen: dict[ir.Node, Member] = {}
    asked = defaultdict[ir.Value, list[float]](list)
    for node, member in region.items():
        made = results(node, member.flow)
        if any(len(asked[value]) < users[value] for value in made):
            continue
        instead = sum(max(asked[value], default=0) for value in made) + _spared(g, member)
        if gains[node] + instead > 0:
            chosen[node] = member
            for value, _ in reads(node, member):
                asked[value].append(cuts[value, node])
    # A saving too small to measure is not worth a change, unless it is of multiplications.
    least = 0 if any(member.flow.depth != 0 for member in chosen.values()) else _NODE
    return chosen if makes_progress(chosen) and _total(g, chosen, cuts) > least else {}


def makes_progress(region: Region) -> bool:
    """Whether more happens than that cuts change places, which they could do without end."""
    return any(
        node.op_type not in _CUTTING or 0 not in member.inputs for node, member in region.items()
    )


def possible(g: Graph, region: Region) -> bool:
    """Whether the values that enter a region can all be cut."""
    return all(can_cut(g, value) for value, _, _ in _entering(region))


def _maker(region: Region, value: ir.Value) -> ir.Node | None:
    """The member that gives a part of this value."""
    node = value.producer()
    if node is None or node not in region:
        return None
    return node if value in results(node, region[node].flow) else None


def _entering(region: Region) -> list[tuple[ir.Value, Part, ir.Node]]:
    edges = ((*read, node) for node, member in region.items() for read in reads(node, member))
    return [edge for edge in edges if _maker(region, edge[0]) is None]


def _total(g: Graph, region: Region, cuts: Mapping[tuple[ir.Value, ir.Node], float]) -> float:
    costs = defaultdict[tuple[ir.Value, Part], float](float)
    for value, part, node in _entering(region):
        costs[value, part] = max(costs[value, part], cuts[value, node])
    saved = sum(_saved(g, node, member) + _spared(g, member) for node, member in region.items())
    return saved - sum(costs.values())


def _saved(g: Graph, node: ir.Node, member: Member) -> float:
    if node.op_type in ops.RESHAPING:
        return 0
    result = next(value for value in results(node, member.flow) if g.is_used(value))
    work = _elements(g, result)
    if (
        member.flow.depth == 0 and node.op_type not in ops.MOVING
    ):  # It may read more than it writes.
        work = max([work, *(_elements(g, value) for value, _ in reads(node, member))])
    work *= 1 + _estimate(member.flow.depth) / _PRODUCTS_PER_ELEMENT
    return work * (1 - _kept(g, result, member.part))


def _spared(g: Graph, member: Member) -> float:
    """What readers no longer do, once the part that they took is all that there is."""
    return sum(
        _elements(g, r.source) * _kept(g, r.source, r.part) + (0 if r.finish else _NODE)
        for r in member.readers
        if r.part == member.part
    )


def _cut_costs(g: Graph, region: Region) -> dict[tuple[ir.Value, ir.Node], float]:
    """For each value that a member reads in part, what it costs to cut it there."""
    costs = defaultdict[tuple[ir.Value, ir.Node], float](float)
    for node, member in region.items():
        for value, part in dict.fromkeys(reads(node, member)):
            size = _elements(g, value) * _kept(g, value, part)
            folded = g.is_constant(value) and not isinstance(part.positions, Computed)
            if not can_cut(g, value) or _runs_as_one(g, value, node, member):
                costs[value, node] = math.inf
            elif folded and (size <= _SMALL_CONSTANT or not g.is_used_more_than_once(value)):
                costs[value, node] += 0
            else:
                costs[value, node] += size + _NODE
    return costs


def _runs_as_one(g: Graph, value: ir.Value, user: ir.Node, member: Member) -> bool:
    """Whether engines join a value's producer and this user, which a node between would prevent."""
    if (producer := g.node_before(value)) is None:
        return False
    if producer.op_type == "QuantizeLinear":
        return user.op_type == "DequantizeLinear"
    if producer.op_type == "DequantizeLinear":
        return member.flow.depth != 0
    if g.is_used_more_than_once(value):
        return False
    activated = producer.op_type in ops.PRODUCTS and user.op_type in ops.ELEMENTWISE
    return activated or user.op_type == "QuantizeLinear"


def _kept(g: Graph, value: ir.Value, part: Part) -> float:
    size = max(_estimate(g.get_shape(value)[part.axis]), 1)
    count = len(part.positions.of(size)) if isinstance(part.positions, Window) else part.count
    return min((count or 0) / size, 1)


def _elements(g: Graph, value: ir.Value) -> float:
    return float(math.prod(map(_estimate, g.get_shape(value))))


def _estimate(size: Size) -> int:
    if isinstance(size, int):
        return size
    total = 0.0
    for atoms, factor in size.terms:
        total += factor * math.prod(
            min(max(_TYPICAL_SIZE, a.bounds[0]), a.bounds[1]) for a in atoms
        )
    return int(min(max(total, 1), 2**31))
