"""On a real GPU, with onnxruntime-gpu: `pytest tests/providers/test_cuda.py`."""

import numpy as np
import onnx
import pytest

import onnxhone
from bench.judge import largest_error
from bench.providers import placement
from tests.engines.gpu_models import MODELS
from tests.models import normal, run
from tests.plugins.ort.test_gpu_forms import OWN, STANDARD, attention, cached, causal, padded


@pytest.fixture(params=[(None, 1e-4), ("float16", 2e-2)], ids=["float32", "float16"])
def assert_right(request, tmp_path, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # Or products in float32 have 11 bits.
    limit, bound = request.param

    def check(model, *sets):
        options = {"backend": "onnxruntime-cuda", "max_float_type": limit}
        onnx.save(onnxhone.optimize(model, **options), path := tmp_path / "model.onnx")
        _, session = placement.on_real_cuda(path)
        errors = [largest_error(run(model, **feeds), session.run(None, feeds)) for feeds in sets]
        assert np.max(errors) < bound, errors

    return check


def widened(model):
    """To heads of 64 features, which the fast kernels take."""
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.shape.dim[-1].dim_value *= 16
    return model


def qkv(length):
    return {name: normal(2, length, 128, seed=seed) for seed, name in enumerate("qkv")}


@pytest.mark.parametrize("name", MODELS)
def test_small_models(name, assert_right):
    assert_right(*MODELS[name]())


@pytest.mark.parametrize("node", [STANDARD, OWN], ids=["standard", "own"])
def test_a_causal_flag(node, assert_right):
    assert_right(widened(causal(node)), *map(qkv, (1, 3, 70, 600)))


@pytest.mark.parametrize("node", [STANDARD, OWN], ids=["standard", "own"])
def test_a_causal_flag_behind_a_cache(node, assert_right):
    sets = [
        qkv(length) | {"k0": normal(2, 2, past, 64), "v0": normal(2, 2, past, 64, seed=1)}
        for length in (1, 5, 300)
        for past in (0, 1, 70)
    ]
    assert_right(widened(cached(node)), *sets)


@pytest.mark.parametrize("fill", ["low", "lowest", "billion"])
def test_lengths(fill, assert_right):
    sets = [qkv(40) | {"lengths": np.int64(ends)} for ends in ([40, 17], [1, 0], [70, -1])]
    assert_right(widened(padded(fill=fill)), *sets)


@pytest.mark.parametrize("node", [STANDARD, OWN], ids=["standard", "own"])
@pytest.mark.parametrize("fill", ["lowest", "deep", "deeper", "billion"])
def test_a_row_that_is_masked_throughout(node, fill, assert_right):
    model = attention(f"m = Where(keep, none, {fill}) {node.format('')}", ", bool[B,1,S,S] keep")
    sets = []
    for length in (7, 40):
        keep = np.tril(np.ones((2, 1, length, length), bool))
        keep[1, ..., :2] = False
        sets.append(qkv(length) | {"keep": keep})
    assert_right(widened(model), *sets)
