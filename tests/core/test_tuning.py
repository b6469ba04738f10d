"""`--tune`, on an engine that moves a made-up clock, so that no test depends on real time."""

import json
import shlex
import types

import onnx
import pytest

import onnxhone
from onnxhone._driver import tuning
from onnxhone._driver.cli import progress
from tests.models import assert_same, normal, ops, parse

MODEL = "g (float[N,4] x) => (float[N,4] y) { n = Neg(x) c = Cos(n) y = Mul(c, c) }"
PACK = '''
import json
import pathlib
import time

import numpy as np
import onnx
import onnxhone
from onnxhone import op, rule

opt_in = True
HERE = pathlib.Path(__file__)

@rule(lambda x: op.Cos(-x))
def even(x):
    return op.Cos(x)

@rule(lambda x: x * x)
def square(x):
    return op.Pow(x, 2.0)

@rule(lambda x: op.Sin(op.Abs(op.Abs(x))))
def absent(x):
    return op.Sin(op.Abs(x))

@rule(lambda x: op.Tanh(op.Softplus(x)) * x, min_opset=18)
def newer(x):
    return op.Mish(x)

class Engine(onnxhone.Backend):
    """A run takes the sum of its operators' costs, in milliseconds. It runs in other processes,
    so the costs and what it did are in files."""

    def __init__(self):
        groups = {"signs": ["even"], "squares": ["square"], "sines": ["absent"]}
        super().__init__("engine", patterns=["trial:even", "trial:newer"], tune=groups, best_opset=18)

    def open(self, path):
        operators = [node.op_type for node in onnx.load(path).graph.node]
        costs, now = json.loads(HERE.with_name("costs").read_text()), [0.0]
        time.perf_counter = lambda: now[0]
        note("opened", operators)

        def run(feeds):
            seconds = sum(costs.get(name, 10) for name in operators) / 1000
            now[0] += seconds
            note("spent", seconds)
            note("fed", {n: [np.shape(x), np.asarray(x).dtype.name] for n, x in feeds.items()})

        return run

def note(name, what):
    with HERE.with_name(name).open("a") as file:
        print(json.dumps(what), file=file)

@onnxhone.hookimpl
def onnxhone_patterns():
    return [even, square, absent, newer]

@onnxhone.hookimpl
def onnxhone_backends():
    return [Engine]
'''


class Notes:
    def __init__(self, folder):
        self.folder = folder
        self.cost()

    def cost(self, **costs):
        (self.folder / "costs").write_text(json.dumps(costs))

    def __getitem__(self, name):
        path = self.folder / name
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


@pytest.fixture
def engine(install, monkeypatch):
    notes = Notes(install("trial", PACK))
    monkeypatch.setattr(
        tuning, "time", types.SimpleNamespace(monotonic=lambda: sum(notes["spent"]))
    )
    return notes


@pytest.fixture
def tune(command, tmp_path):
    """Tunes a model with the command. Gives the result, the report's part and what was printed."""

    def run(*flags, model=None):
        source, target, report = (tmp_path / name for name in ("in.onnx", "out.onnx", "r.json"))
        onnx.save(model or parse(MODEL), source)
        status, out, err = command(source, target, "--tune", "--report", report, *flags)
        assert status == 0, err
        return onnx.load(target), json.loads(report.read_text())["tuning"], out + err

    return run


@pytest.mark.parametrize(
    ("costs", "expected", "flags", "milliseconds"),
    [
        ({"Pow": 50}, ["Cos", "Mul"], "", (30, 20)),
        ({"Pow": 9.95}, ["Cos", "Mul"], "", (30, 20)),
        ({"Pow": 1}, ["Cos", "Pow"], " --patterns default+square", (30, 11)),
        (
            {"Neg": -5, "Pow": 8},
            ["Neg", "Cos", "Pow"],
            " --patterns default+square --skip even",
            (15, 13),
        ),
    ],
)
def test_only_what_wins_is_kept_and_the_flags_give_the_same_model(
    engine, tune, command, tmp_path, costs, expected, flags, milliseconds
):
    engine.cost(**costs)
    result, tuning, printed = tune("--backend", "engine")
    before, after = milliseconds
    assert ops(result) == expected
    assert tuning == {
        "before": pytest.approx(before / 1000),
        "after": pytest.approx(after / 1000),
        "flags": f"--backend engine{flags}",
        "untried": [],
    }
    assert f"latency: {before} ms before, {after} ms after" in printed
    assert f"the same choice is: {tuning['flags']}\n" in printed
    command(tmp_path / "in.onnx", tmp_path / "again.onnx", *shlex.split(tuning["flags"]))
    assert onnx.load(tmp_path / "again.onnx") == result


def test_a_choice_that_changes_nothing_is_not_timed(engine, tune):
    tune("--backend", "engine")
    start, signs, squares, original = engine["opened"]
    assert (start, squares) == (["Cos", "Mul"], ["Cos", "Pow"])
    assert signs == original == ["Neg", "Cos", "Mul"]


def test_the_budget_ends_the_search_and_what_is_left_is_named(engine, tune):
    engine.cost(Pow=1)
    result, tuning, printed = tune("--backend", "engine", "--tune-seconds", 0.1)
    assert (ops(result), tuning["untried"]) == (["Cos", "Mul"], ["squares", "sines"])
    assert "out of time before trying: squares, sines" in printed


def test_what_the_user_skips_stays_skipped(engine, tune):
    engine.cost(Pow=1)
    result, tuning, _ = tune("--backend", "engine", "--skip", "square")
    assert (ops(result), tuning["flags"]) == (["Cos", "Mul"], "--backend engine --skip square")


@pytest.mark.parametrize("skipped", ["trial:square", "trial"])
def test_what_the_user_skips_by_another_name_stays_skipped(engine, tune, skipped):
    engine.cost(Pow=1)
    assert "Pow" not in ops(tune("--backend", "engine", "--skip", skipped)[0])


def test_what_the_user_asks_for_stays(engine, tune):
    engine.cost(Pow=50)
    assert ops(tune("--backend", "engine", "--patterns", "default+square")[0]) == ["Cos", "Pow"]


@pytest.mark.parametrize(("cost", "opset", "flags"), [(1, 18, ""), (99, 13, " --target-opset 13")])
def test_the_opset_is_a_choice_too(engine, tune, cost, opset, flags):
    engine.cost(Mish=cost)
    text = "g (float[N,4] x) => (float[N,4] y) { s = Softplus(x) t = Tanh(s) y = Mul(t, x) }"
    result, tuning, _ = tune("--backend", "engine", model=parse(text, 13))
    assert (result.opset_import[0].version, tuning["flags"]) == (opset, f"--backend engine{flags}")


def test_each_stage_is_shown(engine, tune, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", -1)
    stages = [line for line in tune("--backend", "engine")[2].splitlines() if "tuning: " in line]
    assert stages == [
        "tuning: preparing",
        "tuning: signs (1 of 3)",
        "tuning: squares (2 of 3)",
        "tuning: sines (3 of 3)",
        "tuning: timing the original",
    ]


def test_the_users_inputs_are_timed_in_the_types_of_each_model(engine):
    feeds = {"x": normal(7, 4)}
    options = {"max_float_type": "float16", "narrow_io": True}
    onnxhone.optimize(parse(MODEL), backend="engine", tune=True, feeds=feeds, **options)
    assert {(tuple(fed["x"][0]), fed["x"][1]) for fed in engine["fed"]} == {
        ((7, 4), "float16"),
        ((7, 4), "float32"),
    }


def test_onnx_runtime_is_really_run(tune):
    result, tuning, _ = tune("--backend", "onnxruntime", "--tune-seconds", 0)
    assert min(tuning["before"], tuning["after"]) > 0
    assert tuning["flags"] == "--backend onnxruntime"
    assert_same(parse(MODEL), result, x=normal(2, 4))


class Broken(onnxhone.Backend):
    def open(self, path):
        raise OSError("no device")


@pytest.mark.parametrize(
    ("backend", "cause"),
    [
        (None, "--tune needs a --backend"),
        (onnxhone.Backend("npu"), "npu cannot run a model"),
        (onnxhone.Backend("npu", provider="NpuExecutionProvider"), "has no NpuExecutionProvider"),
        (Broken("npu"), "npu cannot load the model: .*no device"),
    ],
)
def test_what_cannot_be_timed_says_why(backend, cause):
    with pytest.raises(onnxhone.Error, match=cause):
        onnxhone.optimize(parse(MODEL), [], backend=backend, tune=True)


@pytest.mark.parametrize(
    ("new", "wins"),
    [
        ([0.9] * 7, True),
        ([0.995] * 41, False),
        ([0.5, 1.1] * 20 + [0.5], False),
        ([0.5] * 3, False),
    ],
)
def test_a_gain_must_be_steady_and_worth_having(new, wins):
    assert tuning.wins([1.0] * len(new), new) == wins


def test_an_input_that_is_a_sequence(engine):
    model = parse("g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }")
    onnxhone.optimize(model, [], backend="engine", tune=True, feeds={"x": [normal(2)] * 3})
    assert {fed["x"][0][0] for fed in engine["fed"]} == {3}
