import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites
from onnxhone_lowering.sampling import lower_grid_sample
from tests.plugins.lowering.checks import lowered, parse, run


def model(image, grid, attributes="align_corners = 0"):
    return (
        f"g (float[{image}] x, float[{grid}] at) => (y) {{ y = GridSample<{attributes}>(x, at) }}"
    )


@pytest.mark.parametrize(
    ("mode", "corners"), [("linear", 0), ("linear", 1), ("nearest", 0), ("cubic", 1)]
)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_each_mode(mode, padding, corners):
    given = f'mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}'
    at = np.random.default_rng(0).normal(0, 1.5, (4, 4, 3, 2))
    text = model("N,2,H,4", "N,4,3,2", given)
    feeds = [{"at": at[:3]}, {"at": at[:3], "x": at.reshape(3, 2, 4, 4)[:, :, :1]}]
    lowered(text, "GridSample", opset=20, feeds=feeds, edges=mode != "cubic")


def test_a_volume():
    lowered(model("2,2,3,2,4", "2,2,3,2,3"), "GridSample", opset=20, edges=False)


def test_its_variants():
    assert_rewrites(lower_grid_sample, parse(model("2,2,3,4", "2,3,2,2")))


def test_a_point_that_is_not_finite_is_no_index():
    result = onnxhone.optimize(parse(model("1,1,2,2", "1,1,3,2")), lower_op=["GridSample"])
    at = np.array([np.nan, 0, np.inf, 0, 0, 0], np.float32).reshape(1, 1, 3, 2)
    (y,) = run(result, {"x": np.ones((1, 1, 2, 2), np.float32), "at": at})
    assert y[0, 0, 0, 2] == 1
