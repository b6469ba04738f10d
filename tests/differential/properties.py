"""What must hold for every generated graph."""

import contextlib
import random

import onnxhone
from tests.differential import annotations
from tests.differential.graphs import generate
from tests.differential.rounding import Tolerance
from tests.differential.runtime import RefusedError, Session, exposed, objection
from tests.differential.settings import PATTERNS, optimize

_FUSED_ATTENTION = {"Attention", "MultiHeadAttention", "GroupQueryAttention"}


def check(seed):
    """Returns whether the graph of this seed could be tested: it is valid, and it runs."""
    sample = generate(seed)
    runs = [] if objection(sample.model) else _runs(sample)
    if runs:
        _check(sample, runs, {})
        if options := further_options(seed):
            _check(sample, runs, options)
    return bool(runs)


def further_options(seed):
    source = random.Random(f"options {seed}")
    choices = [
        {"target_opset": source.choice([7, 9, 11, 12, 13, 15, 17])},
        {"target_opset": source.choice([13, 18, 20, 21, 23, 23, 26])},
        {"patterns": f"{PATTERNS}+onnxruntime"},
        {"patterns": f"{PATTERNS}+onnxruntime"},
        source.choice([{"max_signed_type": "int32"}, {"max_float_type": "float16"}]),
    ]
    return source.choice(choices) if source.random() < 0.35 else {}


def _runs(sample):
    """Each set of inputs that the model takes, with its results."""
    runs = []
    with contextlib.suppress(RefusedError):
        session = Session(sample.model)
        for feeds in sample.feeds:
            with contextlib.suppress(RefusedError):
                runs.append((feeds, session.run(feeds)))
    return runs


def _check(sample, runs, options):
    try:
        result = optimize(sample.model, **options)
    except onnxhone.Error as error:
        if "target_opset" in options and "opset" in str(error):
            return
        raise
    assert not (fault := objection(result)), fault
    assert _interface(result) == _interface(sample.model), "the interface has changed"
    narrows = any(name.startswith("max_") for name in options)
    session, probe, tolerance = Session(result), Session(exposed(result)), Tolerance(sample)
    for feeds, expected in runs:
        if any(0 in array.shape for array in feeds.values()) and _attends(result.graph):
            continue
        actual = session.run(feeds)
        if not narrows:
            tolerance.assert_agree(feeds, expected, actual)
        annotations.assert_true(result, feeds, probe.run(feeds))
    if not narrows:
        again = optimize(result, **options).SerializeToString()
        assert again == result.SerializeToString(), "a second run changes the model"


def _interface(model):
    sides = model.graph.input, model.graph.output
    return [[(value.name, value.type.tensor_type.elem_type) for value in side] for side in sides]


def _attends(graph):
    return any(
        node.op_type in _FUSED_ATTENTION or any(_attends(a.g) for a in node.attribute)
        for node in graph.node
    )
