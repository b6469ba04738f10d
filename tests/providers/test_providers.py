import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxhone
from bench.providers import placement
from tests.engines.gpu_models import MODELS, channels_in_threes, long_sum
from tests.models import normal, run

SIZES = {"Concat", "Gather", "Shape", "Slice", "Squeeze", "Unsqueeze", "Mul", "Add", "Reshape"}


@pytest.fixture
def saved(tmp_path):
    def save(model):
        onnx.save(model, path := tmp_path / "model.onnx")
        return path

    return save


def webgpu_error(path, original, feeds):
    placed, session = placement.on_webgpu(path)
    want, got = run(original, **feeds)[0], session.run(None, feeds)[0]
    return placed, abs(want - got).max() / abs(want).max()


@pytest.mark.parametrize("limit", [None, "float16"])
@pytest.mark.parametrize("name", MODELS)
def test_cuda_opens_it_and_copies_nothing(name, limit, saved):
    result = onnxhone.optimize(MODELS[name]()[0], backend="onnxruntime-cuda", max_float_type=limit)
    on_cpu, copies = placement.on_cuda(saved(result), Path(os.environ["CUDA_STUBS"]))
    assert on_cpu.keys() <= SIZES and not copies


def test_cuda_leaves_to_the_cpu_what_its_table_says(saved):
    model = MODELS["pool at opset 22"]()[0]
    assert "MaxPool" in placement.on_cuda(saved(model), Path(os.environ["CUDA_STUBS"])).on_cpu


@pytest.mark.parametrize(("limit", "bound"), [(None, 1e-5), ("float16", 2e-2)])
@pytest.mark.parametrize("name", MODELS)
def test_webgpu_is_right_and_copies_no_more(name, limit, bound, saved):
    model, feeds = MODELS[name]()
    before, _ = placement.on_webgpu(saved(model))
    options = {"backend": "onnxruntime-webgpu", "max_float_type": limit, "verify": False}
    after, error = webgpu_error(saved(onnxhone.optimize(model, **options)), model, feeds)
    assert error < bound and after.copies <= min(before.copies, 1)


def test_webgpu_is_in_the_loop(command, saved, tmp_path):
    model, feeds = channels_in_threes()
    assert webgpu_error(saved(model), model, feeds)[1] > 0.1
    out = tmp_path / "out.onnx"
    status, *texts = command(saved(model), out, "--backend", "onnxruntime-webgpu")
    assert status == 0 and "the largest error on" in "".join(texts)
    assert webgpu_error(out, model, feeds)[1] < 1e-5


def test_feeds_keep_wide_what_webgpu_rounds_too_much(saved):
    model, feeds = long_sum(), {"x": np.abs(normal(2, 8192))}
    errors = [
        webgpu_error(
            saved(onnxhone.optimize(model, max_float_type="float16", **more)), model, feeds
        )[1]
        for more in ({}, {"feeds": feeds})
    ]
    assert errors[0] > 3e-2 and errors[1] < 1e-2
