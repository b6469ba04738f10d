"""A recurrent layer that an engine runs as exported runs there afterwards too, more than once."""

import itertools

import onnx
import pytest

import onnxhone
from bench.engines.trials import Trial, attempt
from tests.models import normal, parse, run, with_weights

_GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}


def layer(name, direction="forward", batch="N", states="z"):
    count, gates = 2 if direction == "bidirectional" else 1, 2 * _GATES[name]
    outputs, reset = (
        "y, h" + ", c" * (name == "LSTM"),
        ", linear_before_reset = 1" * (name == "GRU"),
    )
    states = f", , {states}" + f", {states}" * (name == "LSTM") if states else ""
    text = f"""main (float[T,{batch},3] x) => (float[T,{count},{batch},2] y)
    <int64[1] count = {{{count}}}, int64[1] hidden = {{2}}> {{
        n = Shape<start = 1, end = 2>(x) s = Concat<axis = 0>(count, n, hidden)
        z = ConstantOfShape<value = float[1] {{0}}>(s)
        {outputs} = {name}<hidden_size = 2, direction = "{direction}"{reset}>(x, w, r, b{states}) }}"""
    weights = {"w": (count, gates, 3), "r": (count, gates, 2), "b": (count, 2 * gates)}
    return with_weights(parse(text, 16), **{key: normal(*shape) for key, shape in weights.items()})


def agree(engine, originals, results):
    trials = []
    for original, result in zip(originals, results):
        x = normal(4, original.graph.input[0].type.tensor_type.shape.dim[1].dim_value or 3, 3)
        expected = {"y": run(original, x=x)[0]}
        trials.append(Trial(result.SerializeToString(), {"x": x}, expected, runs=2))
    return [outcome.agrees() for outcome in attempt(engine, trials)]


@pytest.mark.parametrize("engine", ["opencv", "openvino", "tract", "mnn"])
def test_a_layer_that_ran_still_runs(engine):
    cases = itertools.product(_GATES, ["forward", "bidirectional"], [1, 2, "N"])
    models = [layer(*case) for case in cases]
    fit = list(itertools.compress(models, agree(engine, models, models)))
    assert len(fit) >= 6
    results = [
        onnxhone.optimize(model, backend=to, verify=False) for to in (None, engine) for model in fit
    ]
    assert all(agree(engine, fit * 2, results))


def test_opencv_is_given_the_state_that_a_gru_lacks():
    models = [layer("GRU", way, n, "") for way in ("reverse", "bidirectional") for n in (2, "N")]
    results = [
        onnxhone.optimize(model, backend="opencv", strict=True, verify=False) for model in models
    ]
    assert all(agree("opencv", models, results))


def test_opencv_is_given_a_name_for_each_output():
    models = [layer("GRU", states=states) for states in ("", "z", "k")]
    models[2].graph.node.insert(3, onnx.helper.make_node("Cos", ["z"], ["k"]))
    for model in models:
        model.graph.node[-1].output[:] = ["", "y"]
        del model.graph.output[0].type.tensor_type.shape.dim[0]
    results = [
        onnxhone.optimize(model, backend="opencv", strict=True, verify=False) for model in models
    ]
    assert all(agree("opencv", models, results))


@pytest.mark.parametrize(
    ("name", "batch", "backend"), [("GRU", 1, None), ("LSTM", "N", None), ("GRU", "N", "tract")]
)
def test_a_state_of_zeros_goes_where_no_engine_needs_it(name, batch, backend):
    result = onnxhone.optimize(layer(name, batch=batch), backend=backend)
    assert [len(node.input) for node in result.graph.node] == [4]
