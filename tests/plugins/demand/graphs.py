"""Graphs that end in a read of a part, and where the cuts are after a rewrite."""

import numpy as np
import onnx

import onnxhone
from onnxhone.testing import assert_unchanged
from tests.models import normal, parse, with_weights

END = 2**63 - 1
_CUTS = ("Slice", "Gather", "GatherElements", "GatherND")
MICROSOFT = ["com.microsoft"]


def graph(inputs, body, outputs="float[?,?,?] y", opset=18, domains=(), **constants):
    """A tuple is the shape of a random weight. `first`, `last` and a few bounds are always there."""
    given = {
        "first": 0,
        "last": -1,
        "zero": [0],
        "one": [1],
        "two": [2],
        "back": [-1],
        "end": [END],
    }
    words = set("".join(c if c.isalnum() else " " for c in body).split())
    given = {name: value for name, value in given.items() if name in words} | constants
    arrays = {
        name: normal(*value, seed=seed) / 4 if isinstance(value, tuple) else np.asarray(value)
        for seed, (name, value) in enumerate(given.items())
    }
    model = parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, domains=domains)
    return with_weights(model, **arrays)


def assert_cuts(model, cut, *, feeds=None):
    """The pack keeps the results, and leaves cuts of just these values."""
    result = onnxhone.optimize(model, "demand", verify=True, feeds=feeds)
    onnx.checker.check_model(result, full_check=True)
    sources = [node.input[0] for node in result.graph.node if node.op_type in _CUTS]
    assert sorted(sources) == sorted(cut.split())
    return result


def assert_stays(model):
    assert_unchanged("demand", model)


def weight_shapes(model):
    return sorted(list(t.dims) for t in model.graph.initializer if t.data_type != t.INT64)
