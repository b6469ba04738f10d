"""Quantizers and integer layers."""

import numpy as np
import pytest

import onnxhone
from onnxhone import Backend
from tests.models import assert_same, ops, parse, with_weights
from tests.plugins.lowering.checks import lowered

RANDOM = np.random.default_rng(0)
QUANTIZERS = "QuantizeLinear", "DequantizeLinear"
HALVES = [{"x": np.arange(-300, 300).reshape(2, 3, 100) / 4}]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("constants", "axis"),
    [
        ("float s = {0.5}, T z = {3}", ""),
        ("float[1] s = {0.5}, T[1] z = {3}", ""),
        ("float[3] s = {0.5, 0.1, 2}, T[3] z = {3, 0, 127}", ""),
        ("float[2] s = {0.5, 0.1}, T[2] z = {3, 0}", "<axis = -3>"),
    ],
)
@pytest.mark.parametrize("outputs", ["y", "q", "q, y"])
def test_quantizers(dtype, constants, axis, outputs):
    body = f"q = QuantizeLinear{axis}(x, s, z) y = DequantizeLinear{axis}(q, s, z)"
    text = f"g (float[2,3,100] x) => ({outputs}) <{constants.replace('T', dtype)}> {{ {body} }}"
    lowered(text, *QUANTIZERS, feeds=HALVES, edges=False)


def test_a_pair_never_leaves_the_floats():
    text = """g (float[2,3,100] x) => (y) <float s = {0.5}>
        { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"""
    assert "Cast" not in lowered(text, *QUANTIZERS, feeds=HALVES, edges=False)


def test_the_dynamic_quantizer():
    text = "g (float[2,3,100] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }"
    lowered(text, "DynamicQuantizeLinear", *QUANTIZERS, feeds=HALVES, edges=False)


def product(depth, weight):
    model = parse(f"g (uint8[N,{depth}] a) => (int32[N,2] y) {{ y = MatMulInteger(a, b, p, q) }}")
    b, q = np.full((depth, 2), weight, np.uint8), np.array([0, 3], np.uint8)
    feeds = {"a": RANDOM.integers(200, 256, (3, depth), np.uint8)}
    return with_weights(model, b=b, p=np.array(1, np.uint8), q=q), feeds


@pytest.mark.parametrize(("depth", "pattern"), [(64, "product"), (4000, "product_in_int32")])
def test_an_integer_product_stays_exact(depth, pattern):
    model, feeds = product(depth, 255)
    result = onnxhone.Pipeline([onnxhone.passes.Rewrite(lower_op="MatMulInteger")]).run(model)
    assert f"lowering:lower_integer_{pattern}" in result.report.patterns
    assert_same(model, result.model, 0, **feeds)


def test_rounding_is_the_last_resort_and_is_said(command, tmp_path):
    model, feeds = product(4000, 255)
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString())
    lines = (
        'name = "floats"',
        'unsupported = ["MatMulInteger"]',
        'operators.MatMul.types = ["float32"]',
    )
    (tmp_path / "floats.toml").write_text("\n".join(lines))
    paths = tmp_path / "in.onnx", tmp_path / "out.onnx"
    status, out, _ = command(*paths, "--backend", tmp_path / "floats.toml")
    assert not status and "lower_long_integer_product is exact only to about 1e-05" in out
    assert_same(model, onnxhone.optimize(paths[1], "none"), 1e-5, **feeds)


@pytest.mark.parametrize(
    "node",
    [
        "ConvInteger<pads = [1, 0, 1, 1], strides = [2, 1]>(x, w, z, z)",
        "ConvInteger(x, w)",
        "QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, each, zeros, out, z, b)",
        "QLinearMatMul(x, s, z, m, each, zeros, out, z)",
    ],
)
def test_layers(node):
    kind = "int32" if "Integer" in node else "uint8"
    model = with_weights(
        parse(f"g (uint8[1,2,4,4] x) => ({kind}[?,?,?,?] y) {{ y = {node} }}"),
        w=RANDOM.integers(0, 256, (3, 2, 2, 2), np.uint8),
        m=RANDOM.integers(0, 256, (4, 3), np.uint8),
        b=np.array([100, -3000, 7], np.int32),
        s=np.float32(0.03125),
        out=np.float32(0.25),
        z=np.uint8(120),
        each=np.array([0.0078125, 0.015625, 0.00390625], "f4"),
        zeros=np.full(3, 128, np.uint8),
    )
    absent = ["ConvInteger", "QLinearConv", "QLinearMatMul", "MatMulInteger"]
    result = onnxhone.optimize(model, lower_op=absent)
    assert {*absent}.isdisjoint(ops(result))
    assert_same(model, result, 0, x=RANDOM.integers(0, 256, (1, 2, 4, 4), np.uint8))


def test_an_older_runtime_gets_unsigned_weights():
    model = parse(
        "g (uint8[1,1,3] x) => (int32[1,1,2] y) <int8[1,1,2] w = {-100, 7}> { y = ConvInteger(x, w) }"
    )
    result = onnxhone.optimize(model, backend="onnxruntime@1.22", strict=True)
    assert {tensor.data_type for tensor in result.graph.initializer} == {2}
    assert_same(model, result, 0, x=np.array([[[0, 255, 9]]], np.uint8))
    assert ops(onnxhone.optimize(model, backend=Backend("any"))) == ["ConvInteger"]
