"""A quick pass through each job. `make test-lowest` runs it with the oldest dependencies.

Its models stay within what the oldest ONNX Runtime opens: opset 21 and IR version 10.
"""

import onnx
import onnx_ir as ir
import pytest
from onnxscript.rewriter import pattern

import onnxhone
from onnxhone.testing import assert_rewrites
from tests.differential import properties
from tests.differential.graphs import generate
from tests.models import normal, ops, parse, with_weights

LAYER = """layer (float[batch,seq,32] x) => (float[batch,seq,32] y)
<float two = {2}, float epsilon = {1e-5}, float root = {1.4142135}, float one = {1},
 float half = {0.5}, int64[1] last = {-1}> {
    mean = ReduceMean(x, last)  centered = Sub(x, mean)  squares = Pow(centered, two)
    variance = ReduceMean(squares, last)  safe = Add(variance, epsilon)  spread = Sqrt(safe)
    unit = Div(centered, spread)  normed = Mul(unit, gain)  h = MatMul(normed, w)
    scaled = Div(h, root)  erf = Erf(scaled)  gate = Add(erf, one)  gated = Mul(h, gate)
    active = Mul(gated, half)  size = Shape(x)  same = Reshape(active, size)  y = Add(x, same)
}"""


@pytest.fixture
def layer(tmp_path):
    model = with_weights(parse(LAYER), gain=normal(32), w=normal(32, 32) / 6)
    onnx.save(model, path := tmp_path / "layer.onnx", save_as_external_data=True)
    return path


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        ("", "LayerNormalization", "Reshape"),
        ("--backend onnxruntime@1.20", "MatMul", "ReduceMean"),
        ("--target-opset 20", "Gelu", "Erf"),
        ("--target-opset 11", "ReduceMean", "LayerNormalization"),
        ("--max-float-type float16", "Cast", "Reshape"),
        ("--input-shape x:2,n,32 --slice-output y[:,-1:]", "Slice", "Shape"),
        ("--target-opset 20 --lower-op Gelu --max-rank 3", "Erf", "Gelu"),
    ],
)
def test_the_main_job(command, layer, flags, present, absent):
    target, report = layer.with_name("out.onnx"), layer.with_name("report.html")
    status, out, err = command(layer, target, "--verify", "--report", report, *flags.split())
    assert (status, "the models agree" in out) == (0, True), err
    found = ops(onnx.load(target))
    assert (present in found, absent in found) == (True, False), found


def test_the_other_commands(command, layer):
    for arguments, said in [
        (["inspect", layer, "--backend", "tensorrt"], "MatMul"),
        (["explain", layer, "Gelu"], "Gelu"),
        (["verify", layer, layer], "agree"),
        (["prove", "lower_abs", "-j", "1"], "proved"),
        (["patterns"], "cleanup"),
        (["backends"], "openvino"),
    ]:
        status, out, err = command(*arguments)
        assert (status, said in out) == (0, True), err
    assert "Usage" in "".join(command()[1:])
    assert command(layer)[0] == 2


def test_a_model_of_onnx_ir(layer):
    result = onnxhone.optimize(ir.load(layer), verify=True)
    assert "LayerNormalization" in ops(ir.to_proto(result))


def test_a_rule_of_onnxscript_in_the_test_kit():
    rule = pattern.RewriteRule(lambda op, x: op.Abs(op.Neg(x)), lambda op, x: op.Abs(x))
    model = parse("g (float[3] x) => (float[3] y) { t = Neg(x) y = Abs(t) }")
    assert_rewrites(rule, model, ["Abs"])


def test_generated_graphs():
    models = [generate(seed).model for seed in range(80)]
    # ONNX Runtime 1.20 leaves parts of some padded tensors unwritten.
    seeds = [
        i for i, m in enumerate(models) if m.opset_import[0].version <= 21 and "Pad" not in ops(m)
    ]
    compared = [properties.check(seed, with_options=False) != "does not run" for seed in seeds]
    assert sum(compared) > 30
