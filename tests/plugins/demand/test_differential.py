"""Random graphs give the same results after the pack, at sizes that include 0 and 1."""

import numpy as np
import onnx
import onnxruntime as ort

import onnxhone
from tests.models import ops
from tests.plugins.demand.random_graphs import RandomGraph


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options)


def check(seed, packs):
    """Whether the pack changed this seed's graph. If so, the results are compared."""
    graph = RandomGraph(seed)
    model = graph.model()
    if not onnxhone.explain(model, "demand", patterns=packs).fired:
        return False
    result = onnxhone.optimize(model, packs)
    before, after = session(model), session(result)
    for feeds in graph.feeds():
        if "Attention" in ops(result) and not all(x.size for x in feeds.values()):
            continue  # Fused attention takes no empty input.
        try:
            expected = before.run(None, feeds)
        except Exception:  # An index that these sizes do not have.
            continue
        where = f"seed {seed}, {[x.shape for x in feeds.values()]}\n{onnx.printer.to_text(model)}"
        for old, new in zip(expected, after.run(None, feeds), strict=True):
            assert old.shape == new.shape, where
            scale = np.abs(np.nan_to_num(old)).max(initial=1)
            np.testing.assert_allclose(new, old, rtol=0, atol=1e-4 * scale, err_msg=where)
    return True


def test_where_it_pays():
    assert sum(check(seed, "cleanup+fusions+demand") for seed in range(50)) > 15


def test_wherever_it_is_true(unprofitably):
    assert sum(check(seed, "demand") for seed in range(1000, 1080)) > 40
