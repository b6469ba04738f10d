"""Signals as images of one row, since only two-dimensional convolutions get the blocked layout."""

import functools
import graphlib
import math
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, Option, PatternOptimization, Priority, prefer
from onnxhone.analysis import in_rank
from onnxhone.captures import Weight
from onnxhone_ort.cpu import overlaps
from onnxhone_ort.cpu.layout import ACTIVATIONS, BLOCK, KEPT, has_blocked_kernel

THREADS = Option("threads", 1, "how many threads will run the model")

_ROW_AXIS = 2
_FILTERS_A_THREAD = 64  # With AVX-512, one thread computes so many of a row. With AVX2, half.
# A free length that is never less was upsampled, and is worth cutting. A fixed one needs 4,096.
_LONG = 64
_INTEGER_MIN = 12  # The opset.
# With either, the ordinary kernel spends longer on unfolding its input than two conversions take.
_FEW_FILTERS, _WIDE_KERNEL = 64, 7


class Conv1dAs2d(PatternOptimization):
    """Conv(x, w) = Squeeze(Conv(Unsqueeze(x), Unsqueeze(w))), with no Squeeze between neighbours"""

    roots = ("Conv",)
    priority = Priority.ADAPT
    examples = """g (float[1,1,3] x) => (float[1,8,3] y)
        <float[8,1,2] w = {1, 2, 3, 4, 5, 6, 7, 8, -1, -2, -3, -4, -5, -6, -7, -8},
         float[8,1,1] v = {1, 2, 3, 4, 5, 6, 7, 8}>
        { a = Conv<pads = [1, 0]>(x, w) r = Relu(a) b = Conv<group = 8>(r, v) y = Add(a, b) }"""

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> Any:
        if not _takes_rows(g, node) or g.get_shape(node.inputs[1])[2] == 1:
            return self.none(node, "it is no wide one-dimensional Conv with a blocked kernel")
        if any(node in earlier.nodes for earlier in matched):
            return self.none(node, "it goes with a neighbour")
        region = _region(g, node)
        convs = [member for member in region if member.op_type == "Conv"]
        prefer(len(convs) > 1 or _pays_alone(g, node), "converting the layout costs more")
        count = max(_rows_wanted(g, conv) for conv in convs)
        reach = overlaps.reach_of(g, region) if count > 1 else 0
        prefer(count == 1 or _is_long(g, node, reach), "its rows would be mostly overlap")
        return MatchResult(self, region, functools.partial(self.apply, count, reach))

    def apply(self, count: int, reach: int, g: Builder, *nodes: ir.Node) -> None:
        images: dict[ir.Value | None, Any] = {}
        inside, rows = set(nodes), None
        for node in nodes:
            for place, value in enumerate(node.inputs):
                if value in images:
                    continue
                images[value] = _as_image(g, value)
                is_weight = place and node.op_type == "Conv"
                if count > 1 and value and not is_weight and overlaps.varies(g, value):
                    rows = rows or overlaps.Rows(g, value, count, reach)
                    images[value] = rows.cut(images[value])
            changes = _window(g, node) if node.op_type == "Conv" else {}
            (new,) = g.remake(node, [images[value] for value in node.inputs], **changes).outputs
            old = node.outputs[0]
            images[old] = new
            read = g.is_output(old) or g.is_used_by_subgraph(old)
            if read or not inside.issuperset(g.next_nodes(old)):
                g.make_node("Squeeze", [rows.join(new) if rows else new], [old], axes=[_ROW_AXIS])


def _takes_rows(g: Graph, node: ir.Node) -> bool:
    """Whether a node works on signals, and would be blocked if it worked on images."""
    result = node.outputs[0]
    given = [value for value in (*node.inputs, result) if value is not None]
    if not all(map(g.has_shape, given)) or g.get_rank(result) != 3:
        return False
    if node.op_type == "Conv":
        return has_blocked_kernel(g, node) and (_rows_wanted(g, node) == 1 or _is_long(g, node))
    computed = [value for value in node.inputs if value and not g.is_constant(value)]
    return all(in_rank(g.get_shape(x), 3)[1] == g.get_shape(result)[1] for x in computed)


def _rows_wanted(g: Graph, conv: ir.Node) -> int:
    """For each thread to have work."""
    filters = g.get_shape(conv.inputs[1])[0]
    assert isinstance(filters, int)
    is_depthwise = g.get_attribute(conv, "group") > 1
    shares = math.ceil(filters / (BLOCK if is_depthwise else _FILTERS_A_THREAD))
    threads: int = g.get_option(THREADS)
    return math.ceil(threads / shares)


def _is_long(g: Graph, conv: ir.Node, reach: int = 0) -> bool:
    length = g.get_shape(conv.outputs[0])[2]
    least = max(reach, _LONG) * (_LONG if isinstance(length, int) else 1)
    return g.main_opset >= _INTEGER_MIN and g.at_least(length, least)


def _pays_alone(g: Graph, conv: ir.Node) -> bool:
    filters, channels, width = g.get_shape(conv.inputs[1])
    unfolds_long = g.at_least(_FEW_FILTERS, filters) or g.at_least(width, _WIDE_KERNEL)
    return (unfolds_long and g.at_least(channels, BLOCK)) or g.get_attribute(conv, "group") > 1


def _region(g: Graph, start: ir.Node) -> list[ir.Node]:
    """The nodes that take rows and hang together with `start`, each after its sources."""
    kinds = "Conv", *KEPT, *ACTIVATIONS
    sources: dict[ir.Node, list[ir.Node]] = {}
    pending = [start]
    while pending:
        if (node := pending.pop()) not in sources:
            before = (g.node_before(value, *kinds) for value in node.inputs)
            sources[node] = [near for near in before if near and _takes_rows(g, near)]
            after = g.next_nodes(node.outputs[0], *kinds)
            pending += [*sources[node], *(near for near in after if _takes_rows(g, near))]
    return list(graphlib.TopologicalSorter(sources).static_order())


def _as_image(g: Builder, value: ir.Value | None) -> ir.Value | None:
    """An operand with an axis of 1 before its last. Broadcasting supplies that for a vector."""
    if value is None or g.get_rank(value) < 2:
        return value
    if g.is_constant(value):
        return Weight.of(g, value)[..., None, :].stage(g)
    return g.make_node("Unsqueeze", [value], axes=[g.get_rank(value) - 1]).outputs[0]


def _window(g: Graph, conv: ir.Node) -> dict[str, Any]:
    stated = g.get_attributes(conv)
    names = [name for name in ("kernel_shape", "strides", "dilations") if name in stated]
    changes: dict[str, Any] = {name: [1, *stated[name]] for name in names}
    if "pads" in stated:
        changes["pads"] = [0, stated["pads"][0], 0, stated["pads"][1]]
    return changes
