import numpy as np
import onnx.reference
import pytest

import onnxhone
from onnxhone_lowering import recurrences
from tests.models import assert_same, normal, ops, parse, run, with_weights

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FORMS = [
    ("RNN", ""),
    ("RNN", ', activations = ["Relu"], clip = 0.7'),
    ("GRU", ""),
    ("GRU", ", linear_before_reset = 1, clip = 0.7"),
    ("GRU", ', activations = ["HardSigmoid", "Softsign"], activation_alpha = [0.3], activation_beta = [0.4]'),
    ("LSTM", ""),
    ("LSTM", ", clip = 0.7"),
    ("LSTM", ", input_forget = 1"),
    ("LSTM", ', activations = ["HardSigmoid", "LeakyRelu", "ScaledTanh"], activation_alpha = [0.2, 0.1, 2.0], activation_beta = [0.5, 0.7]'),
]  # fmt: skip


def layer(kind, attributes="", direction="forward", steps="T", full=True, outputs=None):
    """With `full`, it has every optional input."""
    count, width = 1 + (direction == "bidirectional"), 2 * GATES[kind]
    outputs = outputs or ("y, h, c" if kind == "LSTM" else "y, h")
    rest = ", b, n, s" + ", s, p" * (kind == "LSTM") if full else ""
    model = parse(
        f"g (float[{steps},N,3] x, int32[N] n, float[{count},N,2] s) => ({outputs}) {{ {outputs} = "
        f'{kind}<hidden_size = 2, direction = "{direction}"{attributes}>(x, w, r{rest}) }}'
    )
    shapes = {"w": (width, 3), "r": (width, 2), "b": (2 * width,), "p": (6,)}
    arrays = {name: normal(count, *shape, seed=len(shape)) for name, shape in shapes.items()}
    model = onnx.shape_inference.infer_shapes(with_weights(model, **arrays))
    lengths = np.array([4, 2, 0], np.int32)
    return model, {"x": normal(4, 3, 3), "n": lengths, "s": normal(count, 3, 2, seed=5)}


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("kind", "attributes"), FORMS)
@pytest.mark.parametrize(
    ("steps", "skip", "loop"),
    [(4, [], None), ("T", [], "Scan"), ("T", ["RecurrenceAsScan"], "Loop")],
)
def test_a_recurrence_is_its_steps(kind, attributes, steps, skip, loop, full):
    model, feeds = layer(kind, attributes, steps=steps, full=full)
    result = onnxhone.optimize(model, lower_op=[kind], skip=skip)
    assert {kind, "Scan", "Loop"} & {*ops(result)} == {loop} - {None}
    assert_same(model, result, 1e-4, **feeds)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize("kind", GATES)
def test_any_direction_is_lowered(kind, direction, full):
    model, feeds = layer(kind, direction=direction, full=full)
    result = onnxhone.optimize(model, lower_op=[kind])
    assert kind not in ops(result)
    assert_same(model, result, 1e-4, **feeds)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kind", GATES)
def test_the_kernel_stays_where_only_lengths_and_directions_are_refused(kind, direction):
    class Plain(onnxhone.Backend):
        def refusal(self, g, node):
            is_plain = node.op_type != kind or (
                node.inputs[4] is None and g.get_attribute(node, "direction") == "forward"
            )
            return None if is_plain else "it is not plain"

    model, feeds = layer(kind, direction=direction, outputs="y, h")
    result = onnxhone.optimize(model, backend=Plain("plain"), strict=True)
    assert ops(result).count(kind) == 1 + (direction == "bidirectional")
    assert_same(model, result, 1e-4, **feeds)


def test_each_direction_keeps_its_own_gates():
    gates = ', activations = ["Sigmoid", "Elu", "HardSigmoid", "Tanh"]'
    numbers = ", activation_alpha = [0.5, 0.3], activation_beta = [0.6]"
    model, feeds = layer("GRU", gates + numbers, "bidirectional")
    assert_same(model, onnxhone.optimize(model, lower_op=["GRU"]), 1e-4, **feeds)


def test_the_batch_may_come_first():
    text = "g (float[2,4,3] x, float[2,1,2] s) => (float[2,4,1,2] y, float[2,1,2] h)"
    model = parse(text + '{ y, h = GRU<hidden_size = 2, layout = 1>(x, w, r, "", "", s) }')
    with_weights(model, w=normal(1, 6, 3), r=normal(1, 6, 2))
    feeds = {"x": normal(2, 4, 3), "s": np.zeros((2, 1, 2), "f4")}
    result = onnxhone.optimize(model, backend="onnxruntime", strict=True)
    wanted = onnx.reference.ReferenceEvaluator(_stateless(model)).run(None, feeds)
    for want, got in zip(wanted, run(result, **feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


def _stateless(model):
    del model.graph.node[0].input[3:]
    return model


def test_gates_without_their_numbers_are_left():
    model, _ = layer("GRU", ', activations = ["HardSigmoid", "Tanh"]')
    with pytest.raises(onnxhone.Error, match="cannot lower GRU"):
        onnxhone.optimize(model, lower_op=["GRU"])


def test_a_very_long_recurrence_is_not_unrolled():
    model, _ = layer("RNN", steps=recurrences._MOST_STEPS + 1, full=False)
    assert "Scan" in ops(onnxhone.optimize(model, lower_op=["RNN"]))
