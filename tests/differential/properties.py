"""What must hold for every generated graph."""

import contextlib
import random
import warnings

import onnxhone
from tests.differential import annotations
from tests.differential.graphs import generate
from tests.differential.rounding import Tolerance
from tests.differential.runtime import RefusedError, Session, exposed, objection, operators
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
        {"target_opset": source.choice([13, 13, 14, 16, 17])},
        {"target_opset": source.choice([13, 18, 20, 21, 23, 23, 26])},
        {"patterns": f"{PATTERNS}+onnxruntime"},
        {"patterns": f"{PATTERNS}+onnxruntime"},
        source.choice([{"max_signed_type": "int32"}, {"max_float_type": "float16"}]),
    ]
    return source.choice(choices) if source.random() < 0.35 else {}


def _runs(sample):
    """Each set of inputs that the model takes, with what is empty in it, and its results."""
    runs = []
    with contextlib.suppress(RefusedError):
        session = Session(sample.model)
        for feeds, empty in zip(sample.feeds, sample.empty):
            with contextlib.suppress(RefusedError):
                runs.append((feeds, empty, session.run(feeds)))
    return runs


def _check(sample, runs, options):
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = optimize(sample.model, **options)
    except onnxhone.Error as error:
        if "target_opset" in options and str(error).startswith(("cannot convert", "cannot lower")):
            return
        raise
    assert not (fault := objection(result)), fault
    assert _interface(result) == _interface(sample.model), "the interface has changed"
    narrows = any(name.startswith("max_") for name in options)
    needs_data = _needs_data(result, " ".join(str(each.message) for each in caught))
    session, tolerance = Session(result), Tolerance(sample)
    probe = Session(exposed(result)) if result.graph.value_info else None
    for feeds, empty, expected in runs:
        if empty & needs_data:
            continue
        actual = session.run(feeds)
        if not narrows:
            tolerance.assert_agree(feeds, expected, actual)
        if probe:
            annotations.assert_true(result, feeds, probe.run(feeds))
    if not narrows:
        again = optimize(result, **options).SerializeToString()
        assert again == result.SerializeToString(), "a second run changes the model"


def _needs_data(result, warned):
    """The stated limits on empty tensors. An empty cache is not among them."""
    present = set(operators(result.graph))
    limits = {
        "Attention": present & _FUSED_ATTENTION,
        "Reshape": "lost allowzero" in warned,
    }
    return {kind for kind, holds in limits.items() if holds}


def _interface(model):
    sides = model.graph.input, model.graph.output
    return [[(value.name, value.type.tensor_type.elem_type) for value in side] for side in sides]
