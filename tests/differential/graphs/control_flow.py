"""If and Loop, with other motifs inside."""

import numpy as np
from onnx import helper

from tests.differential.graphs import spelling as s
from tests.differential.graphs.draft import code, need
from tests.differential.graphs.sizes import RUNS, Varying, each, in_runs, largest


def _condition(d, x):
    """A truth value, and what it is in each run."""
    way = d.one_of("constant", "input", "size", "size")
    if way == "constant":
        truth = d.one_of(0, 1)
        return d.constant(truth, bool), truth
    if way == "input":
        truths = [d.one_of(0, 1) for _ in range(RUNS)]
        return d.input(bool, (), lambda run, _: truths[run]), each(int, Varying(truths))
    axis, number = d.axis(x), d.one_of(0, 1, 1, 2, -1)
    test = d.op("Equal", s.squeeze(d, s.measure(d, x, axis), [0]), number, dtype=bool)
    return test, each(lambda size: size == number, x.shape[axis])


def _within(d, x, fits):
    """A few motifs in a row, of which those are kept that give a value that `fits`."""

    def step(d, x):
        y = d.random.choice(d.motifs)(d, x)
        need(fits(y))
        return y

    for _ in range(d.one_of(2, 3, 4) - d.depth):
        x = d.attempt(step, x) or x
    return d.op("Identity", x)


def _branch(d, x):
    with d.scope() as nodes:
        y = _within(d, x, lambda y: (y.dtype, y.rank) == (x.dtype, x.rank))
    info = helper.make_tensor_value_info(y.name, code(y.dtype), None)
    return helper.make_graph(nodes, f"branch_{y.name}", [], [info]), y.shape


def branched(d, x):
    condition, truth = _condition(d, x)
    (then, first), (otherwise, second) = _branch(d, x), _branch(d, x)
    need(d.opset >= 11 or first == second)
    shape = [each(lambda t, a, b: a if t else b, truth, *pair) for pair in zip(first, second)]
    y = d.value(x.dtype, shape)
    return d.unchecked("If", [condition.name], [y], then_branch=then, else_branch=otherwise)[0]


def looped(d, x):
    trips, grows = d.one_of(0, 1, 1, 2, 3, *d.symbols), x.rank and d.chance(0.25)
    need(largest(trips) <= 4)
    limit, goes_on = s.size_scalar(d, trips), d.constant(True, bool).name if d.chance(0.6) else ""
    with d.scope() as nodes:
        step, truth, carried = d.value(np.int64, ()), d.value(bool, ()), d.value(x.dtype, x.shape)
        stays = d.op("Identity", truth)
        if grows:
            new = s.concat(d, [carried, x], 0)
        else:
            new = _within(d, carried, lambda y: (y.dtype, y.shape) == (x.dtype, x.shape))
            new = new + s.cast(d, step, x.dtype) if d.chance(0.3) else new
        scanned = (
            [s.shape_of(d, new) if grows else d.op("Identity", new)]
            if min(in_runs(trips)) and d.chance(0.5)
            else []
        )
    inputs, outputs = (
        [helper.make_tensor_value_info(v.name, code(v.dtype), [None] * v.rank) for v in side]
        for side in ([step, truth, carried], [stays, new, *scanned])
    )
    shape = s.resized(x.shape, 0, x.shape[0] * (trips + 1)) if grows else x.shape
    results = [d.value(x.dtype, shape), *(d.value(v.dtype, [trips, *v.shape]) for v in scanned)]
    body = helper.make_graph(nodes, f"body_{new.name}", inputs, outputs)
    d.shown += d.unchecked("Loop", [limit.name, goes_on, x.name], results, body=body)[1:]
    return d.random.choice(results)


CONTROL_FLOW = [branched, looped]
