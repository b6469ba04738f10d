"""ONNX's own operator cases: what ONNX Runtime gets right before, it gets right after."""

import functools
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

import onnxhone
from tests.differential import annotations
from tests.differential.runtime import (
    NEWEST_OPSET,
    RefusedError,
    Session,
    exposed,
    loadable,
    objection,
)
from tests.differential.settings import LONG, optimize

# In one group, so that only one worker spends seconds on making the cases.
pytestmark = pytest.mark.xdist_group("operator cases")

STRIDE = 1 if LONG else 7
# Its own tolerance is one float16 place, and the runtime's Attention kernel is two places off.
TWO_PLACES = {"test_attention_4d_causal_fp16_expanded": 2 * float(np.finfo(np.float16).eps)}


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = node_cases.collect_testcases(None)
    return sorted(found, key=lambda case: case.name)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def as_it_is(model, feeds):
    return model, feeds


def constant(model, feeds, names=None):
    """The inputs as initializers, so that folding computes the outputs."""
    names = (
        [name for name in feeds if isinstance(feeds[name], np.ndarray)] if names is None else names
    )
    left = [given for given in model.graph.input if given.name not in names]
    del model.graph.input[:]
    model.graph.input.extend(left)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(feeds[n], n) for n in names)
    model.ir_version = max(model.ir_version, 4)
    return model, {given.name: feeds[given.name] for given in left}


def dynamic(model, feeds):
    """The first input with named sizes and the others constant, so that shape rules have work."""
    for given in model.graph.input[:1]:
        for axis, dim in enumerate(given.type.tensor_type.shape.dim):
            dim.dim_param = f"n{axis}"
    others = [name for name in list(feeds)[1:] if isinstance(feeds[name], np.ndarray)]
    return measured(*constant(model, feeds, others))


def measured(model, feeds):
    """The outputs as inner values, which are annotated, and their shapes as further outputs."""
    graph = model.graph
    if all(entry.domain for entry in model.opset_import):
        model.opset_import.add(version=18)
    for output in [output for output in graph.output if output.type.HasField("tensor_type")]:
        shape = f"{output.name}/shape"
        graph.node.append(onnx.helper.make_node("Shape", [output.name], [shape]))
        graph.output.append(onnx.helper.make_tensor_value_info(shape, 7, [None]))
    return model, feeds


def matches(actual, expected, case):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(
            matches(a, e, case) for a, e in zip(actual, expected)
        )
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return type(actual) is type(expected) and actual == expected
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind == "f" and actual.dtype == expected.dtype:
        rtol = TWO_PLACES.get(case.name, case.rtol)
        return np.allclose(actual, expected, rtol, case.atol, equal_nan=True)
    return np.array_equal(actual, expected)


def check(case, variant, options):
    """Returns what became of the case, or raises."""
    inputs, outputs = ([as_array(value) for value in side] for side in case.data_sets[0])
    graph = case.model.graph
    feeds = {given.name: value for given, value in zip(graph.input, inputs)}
    model, feeds = variant(loadable(case.model), feeds)
    expected = {output.name: value for output, value in zip(graph.output, outputs)}
    try:
        before = Session(model).run(feeds)
    except RefusedError:
        before = None
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", onnxhone.ModelWarning)
            result = optimize(model, **options)
    except onnxhone.Error:
        if options or objection(model):
            return "refused"
        raise
    assert not (fault := objection(result)) or objection(model), fault
    if before is None or not all(matches(before[n], e, case) for n, e in expected.items()):
        return "only checked"
    warned = " ".join(str(each.message) for each in caught)
    if "has no kernel" in warned or ("lost allowzero" in warned and "allowzero" in case.name):
        return "warned"
    values = Session(exposed(result)).run(feeds)
    annotations.assert_true(result, feeds, values)
    after = Session(result).run(feeds)
    for name, value in (before | expected).items():
        assert matches(after[name], value, case), f"{name} is {after[name]}, not {value}"
    return "compared"


def check_all(variant, jobs):
    outcomes, faults = Counter(), []
    for case, options in jobs:
        try:
            outcomes[check(case, variant, options)] += 1
        except Exception as error:
            faults.append(f"{case.name} {options}: {error!r:.400}")
    print(variant.__name__, dict(outcomes))
    assert not faults, "\n".join(faults)
    assert outcomes["compared"] > len(jobs) / 4


@pytest.mark.parametrize("variant", [as_it_is, constant, dynamic, measured])
def test_results_stay(variant):
    check_all(variant, [(case, {}) for case in cases()[::STRIDE]])


def conversions():
    """A brief run takes each operator, with each set of attributes, down and up once."""
    kinds = {}
    for case in cases():
        first, *others = case.model.graph.node
        kind = first.op_type, *sorted(attribute.name for attribute in first.attribute)
        if LONG or not others:
            kinds.setdefault(case.name if LONG else kind, case)
    for i, case in enumerate(kinds.values()):
        brief = (11, 13, 17)[i % 3], (23, NEWEST_OPSET)[i % 2]
        for opset in (11, 13, 17, 23, NEWEST_OPSET) if LONG else brief:
            yield case, {"target_opset": opset}


@pytest.mark.parametrize("variant", [as_it_is, dynamic] if LONG else [as_it_is])
def test_another_opset_gives_the_same_results_or_is_refused(variant):
    check_all(variant, list(conversions()))
