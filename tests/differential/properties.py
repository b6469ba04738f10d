"""What must hold for every generated graph."""

import contextlib
import re
import warnings

import onnx

import onnxhone
from tests.differential import annotations
from tests.differential.graphs import generate
from tests.differential.halves import Stepwise
from tests.differential.options import Job, Run, draw
from tests.differential.rounding import Tolerance
from tests.differential.runtime import (
    NEWEST_OPSET,
    RefusedError,
    Session,
    exposed,
    loadable,
    objection,
    operators,
)
from tests.differential.settings import optimize

_FUSED_ATTENTION = {"Attention", "MultiHeadAttention", "GroupQueryAttention"}
# The errors that an option may end in. A value that the model takes has none.
_REFUSALS = {
    "target_opset": r"cannot convert .*node '|cannot lower ",
    "input_shape": r"contradicts the (model: \w+ node '|default of ')|may stand for an old size",
    "slice_output": r"is not a tensor that a node computes|Slice has no steps in opset",
    "lower_op": r"^cannot lower \w+",
    "max_rank": r"^cannot lower \w+",
}
_NO_KERNEL = r"node '.*: has no kernel in ONNX Runtime"


def check(seed, with_options=True):
    """Says what became of the graph of this seed and its options, or raises."""
    sample = generate(seed)
    runs = [] if objection(sample.model) else _runs(sample)
    if not runs:
        return "does not run"
    _check(sample, Job(sample.model, runs))
    job = draw(seed, sample.model, runs) if with_options else Job(sample.model, runs)
    try:
        return _check(sample, job) if job.options and job.runs else "right without options"
    except Exception as error:
        raise AssertionError(f"with {job.options}: {error}") from error


def _runs(sample):
    """Each set of inputs that the model takes, with what is empty in it, and its results."""
    runs = []
    with contextlib.suppress(RefusedError):
        session = Session(sample.model)
        for feeds, empty in zip(sample.feeds, sample.empty):
            with contextlib.suppress(RefusedError):
                runs.append(Run(feeds, empty, session.run(feeds)))
    return runs


def _check(sample, job):
    options = job.options
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", onnxhone.ModelWarning)
            result = optimize(job.model, **options)
    except onnxhone.Error as error:
        if any(re.search(_REFUSALS[name], str(error)) for name in options.keys() & _REFUSALS):
            return "refused"
        raise
    warned = "\n".join(str(each.message) for each in caught)
    _assert_as_asked(result, job)
    runnable = loadable(result)
    if _opset(runnable) > NEWEST_OPSET:
        return "too new to run"
    try:
        session = Session(runnable)
    except RefusedError:
        if re.search(_NO_KERNEL, warned):
            return "warned"
        raise
    _assert_agrees(sample, job, runnable, session, _needs_data(result, warned))
    if options.keys() <= {"patterns", "target_opset"}:
        again = optimize(result, **options).SerializeToString()
        assert again == result.SerializeToString(), "a second run changes the model"
    return "right"


def _assert_as_asked(result, job):
    options, graph = job.options, result.graph
    assert not (fault := objection(result)), fault
    kept = _interface(job.model, without=options.get("input_value", ()))
    assert _interface(result) == kept, "the interface has changed"
    assert _opset(result) == options.get("target_opset", _opset(job.model))
    assert not (left := set(operators(graph)) & set(options.get("lower_op", ()))), f"{left} is left"
    shapes = {given.name: given.type.tensor_type.shape.dim for given in graph.input}
    for name, shape in options.get("input_shape", {}).items():
        assert name not in shapes or tuple(dim.dim_value for dim in shapes[name]) == shape
    if "max_rank" in options:
        for info in onnx.shape_inference.infer_shapes(result).graph.value_info:
            rank = len(info.type.tensor_type.shape.dim)
            assert rank <= options["max_rank"], f"{info.name} has {rank} axes"


def _assert_agrees(sample, job, result, session, needs_data):
    halves = "max_float_type" in job.options
    tolerance = Tolerance(sample, job.parts, halves)
    probe = Session(exposed(result)) if result.graph.value_info else None
    judge = Stepwise(result) if halves else session
    for feeds, empty, expected in job.runs:
        if empty & needs_data:
            continue
        left = {given.name: feeds[given.name] for given in result.graph.input}
        tolerance.assert_agree(feeds, expected, judge.run(left))
        if probe:
            annotations.assert_true(result, left, probe.run(left))


def _opset(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


def _needs_data(result, warned):
    """The stated limits on empty tensors. An empty cache is not among them."""
    present = set(operators(result.graph))
    limits = {
        "Attention": present & _FUSED_ATTENTION,
        "Reshape": "lost allowzero" in warned,
    }
    return {kind for kind, holds in limits.items() if holds}


def _interface(model, without=()):
    sides = [given for given in model.graph.input if given.name not in without], model.graph.output
    return [[(value.name, value.type.tensor_type.elem_type) for value in side] for side in sides]
