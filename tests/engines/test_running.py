"""Each engine runs small models, in a process of its own, since some crash."""

import functools
import subprocess

import numpy as np
import pytest

import onnxhone
from bench.engines.trials import ENGINES, attempt
from bench.processes import ROOT, module
from tests.engines.models import NAMES, build, refusals, trial


def failures(engine, results):
    outcomes = attempt(engine, [trial(name, result) for name, result in results.items()])
    return {name: found for name, found in zip(results, outcomes) if not found.agrees(1e-3)}


@functools.cache
def by_default(name):
    return onnxhone.optimize(build(name))


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_runs_what_its_backend_gives(engine):
    results = {
        name: onnxhone.optimize(build(name), backend=engine, strict=True, verify=False)
        for name in NAMES
    }
    assert not failures(engine, results)
    for name, result in results.items():
        assert result.graph.input == build(name).graph.input


@pytest.mark.parametrize("engine", ENGINES)
def test_the_default_breaks_nothing(engine):
    broken = failures(engine, {name: by_default(name) for name in NAMES})
    assert len(broken) < len(NAMES) - 3
    # What an engine reads out of bounds may be right by chance.
    fit = {name: build(name) for name in broken if not refusals(build(name), engine)}
    assert not {name: broken[name] for name in fit.keys() - failures(engine, fit).keys()}


def test_a_failure_costs_only_its_own_trial():
    good = trial("mish")
    outcomes = attempt("onnxruntime", [good, good._replace(model=b"no model"), good], rounds=1)
    assert [outcome.agrees() for outcome in outcomes] == [True, False, True]
    assert outcomes[0].ms is not None
    wrong = good._replace(expected={"y": good.expected["y"].T})
    assert not attempt("onnxruntime", [wrong])[0].agrees()


def test_the_benchmark_prints_its_table(tmp_path):
    (tmp_path / "small.onnx").write_bytes(build("hard swish").SerializeToString())
    np.savez(tmp_path / "small.0.npz", **trial("hard swish").feeds)
    options = "--engines", "tract", "--tools", "original,backend", "--rounds", "1"
    command = module("bench.engines", tmp_path, *options)
    table = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "| small " in table
    assert table.count("1 of 1") == 4
