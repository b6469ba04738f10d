"""The patterns: a reader's cut moves up to where the whole of a value is needed."""

import functools

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, prefer, require
from onnxhone_demand import examples, savings
from onnxhone_demand.cutting import make_part
from onnxhone_demand.lookups import lookup_of
from onnxhone_demand.parts import Part
from onnxhone_demand.readers import Reader, readers_of
from onnxhone_demand.region import MOST_USES, find_region, rule_for


class _Demand(PatternOptimization):
    # Fusions come first: they look for layers that are alike and whole.
    priority = Priority.FINISH + 2
    min_opset = 7
    quantized = True
    # An engine may sum a product's terms in another order when there are fewer rows.
    assumes = "no_overflow"

    def readers(self, g: Graph, node: ir.Node) -> list[Reader]:
        last = g.next_nodes(node.inputs[0], node.op_type)[-1]
        require(node is last, "a sibling stands for all the readers of this value")
        return readers_of(g, node)

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        x = node.inputs[0]
        if rule_for(g, g.node_before(x)) is None:
            return self.none(node, "the input does not come from an operator that works in parts")
        if g.count_uses(x) > MOST_USES or g.get_symbolic_value(x) is not None:
            return self.none(node, "the input has many users, or holds sizes")
        readers = self.readers(g, node)
        require(readers, "it reads no part that is known")
        large = [r for r in readers if savings.drops_enough(g, r.source, r.part)]
        prefer(large, "it reads nearly all of its input")
        found = (find_region(g, reader) for reader in large or readers)
        regions = list(filter(savings.makes_progress, found))
        require(regions, "all of the input is needed, or has to be computed to get a part")
        paying = next(filter(None, (savings.worthwhile(g, region) for region in regions)), None)
        prefer(paying, "cutting the inputs would cost more than it saves")
        region = paying or regions[0]
        require(savings.possible(g, region), "an input is of a type that cannot be cut")
        nodes = [n for member in region.values() for r in member.readers for n in r.nodes]
        return MatchResult(self, [*nodes, *region], functools.partial(_rewrite, region))


def _rewrite(region: savings.Region, g: Builder, *_: ir.Node) -> None:
    computed: dict[ir.Value, tuple[ir.Value, Part]] = {}

    @functools.cache
    def read(value: ir.Value, part: Part) -> ir.Value:
        if value not in computed:
            return make_part(g, value, part)
        new, held = computed[value]
        return new if part == held else make_part(g, new, part.within(held))

    for node, (part, step, parts, readers) in reversed(list(region.items())):
        inputs = [
            read(value, parts[place]) if value and place in parts else value
            for place, value in enumerate(node.inputs)
        ]
        if step.restate is None:
            outputs = g.remake(node, inputs, len(node.outputs)).outputs
        else:
            outputs = step.restate(g, inputs)
        for place, (old, new) in enumerate(zip(node.outputs, outputs)):
            if place not in step.flow.whole:
                computed[old] = new, part
            elif g.is_used(old):
                g.replace(old, new)
        for reader in readers:
            piece = read(reader.source, reader.part)
            pieces = reader.finish(g, piece) if reader.finish else [piece]
            for old, final in zip(reader.nodes[-1].outputs, pieces):
                if final is not None:
                    g.replace(old, final)


class EarlySlice(_Demand):
    """f(x)[a:b] = f(x[a:b]), through all the operators that keep those positions apart"""

    roots = ("Slice",)
    examples = examples.SLICES


class EarlyGather(_Demand):
    """f(x)[i] = f(x[i]), for constant indices such as that of the first or last token"""

    roots = ("Gather",)
    examples = examples.GATHERS


class EarlySplit(_Demand):
    """Split(f(x)) = Split(f(the part of x that leads to outputs that are used))"""

    roots = ("Split",)
    examples = examples.SPLITS


class EarlyLookup(_Demand):
    """f(x)[i] = f(x[i]), for a few computed indices, or one for each item of the batch"""

    roots = ("Gather", "GatherElements", "GatherND")
    examples = examples.LOOKUPS

    def readers(self, g: Graph, node: ir.Node) -> list[Reader]:
        return [lookup_of(g, node)]
