"""Generated graphs get a batch on an axis of size 1, and must give each sample what it got."""

import numpy as np
import onnx
import pytest

import onnxhone
from tests.differential.graphs import generate
from tests.differential.runtime import RefusedError, Session, copy_of, objection, operators
from tests.differential.settings import GRAPHS, LONG, SEED

pytestmark = pytest.mark.filterwarnings("ignore::onnxhone.ModelWarning")
SAMPLES = 3


def with_a_unit_axis(seed):
    """A graph at the sizes of one of its runs, that run, and an input's axis of size 1 in it."""
    sample = generate(seed)
    defaults = {tensor.name for tensor in sample.model.graph.initializer}
    fixed = [feeds for feeds, empty in zip(sample.feeds, sample.empty) if not empty]
    for feeds in (f for f in fixed if all(array.size for array in f.values())):
        for name, array in feeds.items():
            if 1 in array.shape and array.dtype.kind == "f" and name not in defaults:
                model = copy_of(sample.model)
                del model.graph.value_info[:]
                for value in model.graph.input:
                    for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape):
                        dim.dim_value = size
                return model, feeds, name, array.shape.index(1)
    return None


def holds_samples(whole, parts):
    """Along some axis. An output that no sample bears on stays as it is."""
    layouts = [np.stack(parts)] if not parts[0].ndim else []
    for axis in range(parts[0].ndim):
        if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) == 1:
            layouts.append(np.concatenate(parts, axis))
    layouts += parts[:1] * all(np.array_equal(part, parts[0], equal_nan=True) for part in parts)
    scale = max(np.abs(part[np.isfinite(part)].astype(float)).max(initial=1) for part in parts)
    tolerance = (2e-2 if whole.dtype == np.float16 else 1e-4) * scale
    close = (
        np.allclose(whole, one, 0, tolerance, True) for one in layouts if one.shape == whole.shape
    )
    return any(close)


def check(seed):
    if (found := with_a_unit_axis(seed)) is None:
        return "has no such axis"
    model, feeds, name, axis = found
    samples = [feeds[name] * feeds[name].dtype.type(factor) for factor in (1, -0.5, 0.75)]
    try:
        session = Session(model)
        wanted = [session.run(feeds | {name: sample}) for sample in samples]
    except RefusedError:
        return "does not run"
    shape = list(samples[0].shape)
    shape[axis] = "batch" if seed % 2 else SAMPLES
    result = onnxhone.optimize(model, [], input_shape={name: shape}, batch_axis=axis)
    assert objection(model) or not objection(result), objection(result)
    got = Session(result).run(feeds | {name: np.concatenate(samples, axis)})
    for output, whole in got.items():
        parts = [one[output] for one in wanted]
        assert holds_samples(whole, parts), f"{seed}: {output}\n{onnx.printer.to_text(result)}"
    added = list(operators(result.graph)).count("Scan") > list(operators(model.graph)).count("Scan")
    return "scanned" if added else "followed"


def test_each_sample_gets_what_it_got():
    outcomes = [check(SEED + seed) for seed in range(GRAPHS if LONG else 300)]
    assert outcomes.count("followed") > outcomes.count("scanned") > 0.02 * len(outcomes)
