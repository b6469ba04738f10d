import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.plugins.cleanup.literals import at_opset

FEEDS = {"x": np.array([-np.inf, -9, -2, 0, 2, 4, 9, np.inf, np.nan], np.float32)}


def bounded(inner, outer, dtype="float"):
    return f"""g ({dtype}[9] x) => ({dtype}[9] y)
        <{dtype} a = {{-3}}, {dtype} b = {{-1}}, {dtype} c = {{1}}, {dtype} d = {{3}}>
        {{ t = {inner} y = {outer} }}"""


@pytest.mark.parametrize(
    ("inner", "outer", "left"),
    [
        ("Max(x, a)", "Min(d, t)", "Clip"),
        ("Max(x, a)", "Max(t, c)", "Max"),
        ("Max(x, a)", "Relu(t)", "Relu"),
        ("Min(x, b)", "Max(t, c)", "Clip"),
        ("Relu(x)", "Clip(t, c)", "Clip"),
        ('Clip(x, "", d)', "Relu(t)", "Clip"),
        ("Clip(x, a, b)", "Clip(t, c, d)", "Clip"),
        ("Clip(x, c, d)", "Relu(t)", "Clip"),
    ],
)
def test_two_bounds_are_one(inner, outer, left):
    assert_rewrites("ClampClamp", bounded(inner, outer), left, feeds=FEEDS)


def test_bounds_become_attributes_in_an_old_opset():
    assert_rewrites("ClampClamp", at_opset(9, bounded("Relu(x)", "Min(t, d)")), "Clip", feeds=FEEDS)


@pytest.mark.parametrize(
    "model",
    [
        bounded("Relu(x)", "Clip(t, d, c)"),
        bounded("Relu(x)", "Min(t, x)"),
        at_opset(11, bounded("Relu(x)", "Min(t, d)", "double")),
    ],
)
def test_unknown_or_reversed_bounds_and_missing_kernels(model):
    assert_unchanged("ClampClamp", model)
