"""How an axis of a node's results runs through the node."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone._graph.queries import Graph
from onnxhone.dims import Size


class Flow(NamedTuple):
    """Each position of an axis of the results depends on only that position of these inputs' axes.

    The mappings lead from the place of an input to its axis. Any other input is needed whole.
    """

    equal: Mapping[int, int]  # Axes as long as that of the results.
    broadcast: Mapping[int, int] = {}  # These may have size 1, or be negative if they are absent.
    depth: Size = 0  # The products that are summed for each element of the result.
    whole: Sequence[int] = ()  # Outputs that do not have the axis.
    moved: Mapping[int, int] = {}  # Outputs that have it in another place than the first one.
    counts: bool = False  # Whether the node also goes by a position's index, as a causal mask does.


# None says that the positions are tied together, or that this is not known.
Rule = Callable[[Graph, ir.Node, int], Flow | None]


def present(node: ir.Node, place: int) -> ir.Value | None:
    """An input that may be absent."""
    return node.inputs[place] if place < len(node.inputs) else None


def aligned(g: Graph, node: ir.Node, places: Sequence[int], axis: int, rank: int) -> dict[int, int]:
    """Where `axis` of a shape of this rank is in inputs that are broadcast to that shape."""
    inputs = {place: present(node, place) for place in places}
    return {place: axis - rank + g.get_rank(x) for place, x in inputs.items() if x is not None}
