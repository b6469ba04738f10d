"""Valid graphs that lean towards what the patterns match, each with a few sets of inputs."""

import random
from typing import NamedTuple

import onnx
from onnx import helper

from tests.differential.graphs import (
    arithmetic,
    attention,
    control_flow,
    formulas,
    indexing,
    layers,
    layout,
    neighbours,
)
from tests.differential.graphs.draft import Draft
from tests.differential.graphs.sizes import RUNS
from tests.differential.runtime import NEWEST_OPSET

_ANY_TYPE = [
    *(layout.RESHAPES, layout.RESHAPES, layout.COPIES, layout.CUTS, layout.CUTS),
    *(indexing.PICKS, indexing.SIZES, control_flow.CONTROL_FLOW, neighbours.ANY_TYPE),
    *(arithmetic.ELEMENTWISE, arithmetic.LOGIC, arithmetic.REGIONS),
]
_FLOATS = [
    layers.MATRICES,
    layers.IMAGES,
    formulas.ACTIVATIONS,
    formulas.NORMS,
    attention.ATTENTION,
    neighbours.FLOATS,
]
_OPSETS = [*range(7, NEWEST_OPSET + 1), 11, 13, 14, 17, 17, 18, 18, 20, 23, 23, 23, 24]


class Sample(NamedTuple):
    model: onnx.ModelProto
    feeds: list[dict]
    empty: list[set]  # For each set of feeds, the kinds of work that get no data.
    dtypes: dict  # Of every value, by name.


def generate(seed):
    """A graph draws on few families of motifs, so that what a pattern joins comes together."""
    source = random.Random(seed)
    dtype = source.choices(list(arithmetic.DTYPES), arithmetic.DTYPES.values())[0]
    families = source.sample(
        _ANY_TYPE + _FLOATS * (dtype.kind == "f"), source.choice([1, 2, 2, 3, 5])
    )
    opset = source.choice(
        [23, 24, 18] if attention.ATTENTION in families and source.random() < 0.7 else _OPSETS
    )
    d = Draft(
        source, opset, [motif for family in families for motif in family] + [arithmetic.unary]
    )
    # A guard in attention also hides a NaN of the data, and ONNX Runtime's maxima may drop one.
    d.extremes = d.chance(0.2) and not {attention.attention, layers.pool, arithmetic.reduced} & set(
        d.motifs
    )
    shape = [d.size() for _ in range(d.one_of(0, 1, 2, 2, 2, 3, 3, 3, 4, 4))]
    x = d.weight(dtype, shape) if d.chance(0.15) else d.input(dtype, shape)
    ends, wanted, motif = [], d.one_of(1, 2, 3, 3, 4, 6), d.motifs[0]
    for _ in range(8 * wanted):
        if wanted and len(d.nodes) < 40:
            start = source.choice(d.values) if d.values and d.chance(0.12) else x
            motif = motif if d.chance(0.15) else source.choice(d.motifs)
            if (y := d.attempt(motif, start)) is not None:
                ends += [x] * (start is not x)
                x, wanted = y, wanted - 1
    extra = [source.choice(d.values) for _ in range(d.one_of(0, 0, 0, 1, 2)) if d.values]
    shown = [value for value in d.shown if value in d.values]
    outputs = [d.described(value) for value in dict.fromkeys([x, *ends, *extra, *shown])]
    graph = helper.make_graph(d.nodes, f"seed_{seed}", d.inputs, outputs, d.initializers)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    if d.chance(0.15):
        model = onnx.shape_inference.infer_shapes(model)
    runs = [run for run in range(RUNS) if run not in d.left_out]
    feeds = [{given.name: d.feeds[given.name][run] for given in d.inputs} for run in runs]
    return Sample(model, feeds, [d.empty[run] for run in runs], d.dtypes)
