import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_cleanup.masks import FilledUnary, mask_twice, mask_within_sum


def masked(body, source="bool"):
    return f"""g (float[N,3] x, float[N,3] z, {source}[N,1] c) => (float[N,3] y) {{
        m = Cast<to=1>(c) t = Mul(x, m) {body}
    }}"""


def test_masking_twice():
    assert_rewrites(mask_twice, masked("y = Mul(m, t)"), "Cast Mul")
    assert_unchanged(mask_twice, masked("y = Mul(m, t)", "int64"))


@pytest.mark.parametrize("node", ["Add(z, t)", "Sub(z, t)", "Sub(t, z)"])
def test_masking_a_term_of_a_masked_sum(node):
    body = f"u = {node} y = Mul(u, m)"
    assert_rewrites(mask_within_sum, masked(body), ["Cast", node[:3], "Mul"])
    assert_unchanged(mask_within_sum, masked(body, "int64"))


def test_functions_of_a_filling_are_computed_once():
    model = """g (float[N] x) => (float[N] y) {
        s = Shape(x) t = ConstantOfShape<value=float[1] {2}>(s) u = Neg(t) y = Exp(u)
    }"""
    assert_rewrites(FilledUnary, model, "Shape ConstantOfShape")
