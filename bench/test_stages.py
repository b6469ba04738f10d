"""The stages of a run, one at a time: `pytest bench`."""

from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import pytest

import onnxhone
from bench import build_scale
from onnxhone._model.io import reading, writing

NODES = 10_000


@pytest.fixture(scope="module", params=build_scale.FAMILIES)
def path(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    target = tmp_path_factory.mktemp("graphs") / "model.onnx"
    onnx.save(build_scale.model(request.param, NODES), target)
    return target


def test_load(benchmark: Any, path: Path) -> None:
    assert len(benchmark(reading.read, path).graph) >= NODES // 4


def test_matching(benchmark: Any, path: Path) -> None:
    """On a graph that is already optimized, all the time goes to patterns that do not match."""
    optimized = onnxhone.optimize(reading.read(path), "cleanup+fusions")
    pipeline = onnxhone.Pipeline([onnxhone.passes.Rewrite("cleanup+fusions")])
    assert not benchmark.pedantic(pipeline.run, [optimized], rounds=3).report.rewrites


def test_scheduling(benchmark: Any, path: Path) -> None:
    model: ir.Model = reading.read(path)
    pipeline = onnxhone.Pipeline([onnxhone.passes.Rewrite("cleanup+fusions")])
    report = benchmark.pedantic(pipeline.run, [model], rounds=3).report
    assert report.after.nodes <= report.before.nodes


def test_save(benchmark: Any, path: Path, tmp_path: Path) -> None:
    assert benchmark(writing.write, reading.read(path), tmp_path / "out.onnx") > NODES
