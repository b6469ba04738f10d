"""A Scan that measures the distance to each stored point."""

import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.ml.models import assert_agree
from tests.models import normal, ops, parse, with_weights

SQUARES = "far = ReduceSumSquare<keepdims = 0>(gap, one)"
BLOCKS = "size = Abs(gap) far = ReduceSum<keepdims = 0>(size, one)"
POINTS = normal(6, 3)


def scan(points=POINTS, measure=SQUARES, state="Identity(state)", more=""):
    text = f"""g (float[N,3] x) => (float[6,N] y) {{
        same, y = Scan<num_scan_inputs = 1, {more} body = step (float[?,3] state, float[3] point)
        => (float[?,3] next, float[?] far) <int64[1] one = {{1}}> {{
        next = {state} gap = Sub(state, point) {measure} }}>(x, points) }}"""
    return with_weights(
        parse(text.replace("float", "double") if points.itemsize == 8 else text), points=points
    )


def test_euclidean_distances_are_a_product():
    result = assert_rewrites("ml:DistancesByProduct", scan())
    assert "Scan" not in ops(result) and "MatMul" in ops(result)


def test_short_distances_far_from_the_origin_keep_their_digits():
    points = (POINTS + np.repeat([1e4, 1.1e4], 3)[:, None]).astype("f4")
    original = scan(points)
    assert "Scan" in ops(onnxhone.optimize(original, "ml"))  # An engine may lack float64.
    result = onnxhone.optimize(original, backend="onnxruntime")
    assert "Scan" not in ops(result)
    assert_agree(original, result, 1e-6, x=np.vstack([points, points + np.float32(0.01)]))


def test_other_distances_are_broadcast_for_an_engine_without_scan():
    assert "Scan" not in ops(assert_rewrites("ml:LowerDistances", scan(measure=BLOCKS)))
    assert_unchanged("ml:DistancesByProduct", scan(measure=BLOCKS))


def test_distances_in_float64_have_no_wider_type():
    assert_unchanged("ml:DistancesByProduct", scan(POINTS.astype("f8")))


@pytest.mark.parametrize(
    "original",
    [
        scan(state="Neg(state)"),
        scan(more="scan_input_directions = [1],"),
        scan(measure=f"twice = Add(gap, gap) {SQUARES.replace('gap', 'twice')}"),
    ],
    ids=["a state", "backwards", "no distance"],
)
def test_another_scan_stays(original):
    assert_unchanged("ml:DistancesByProduct", original)
    assert_unchanged("ml:LowerDistances", original)
