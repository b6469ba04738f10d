import numpy as np
import pytest

from onnxhone.testing import assert_rewrites
from onnxhone_lowering import gathers
from tests.plugins.lowering.checks import lowered, parse


def indices(*shape):
    """They fit any axis of two places or more, and count from either end."""
    return [{"at": np.random.default_rng(0).integers(-2, 2, shape)}]


@pytest.mark.parametrize(
    ("shape", "at", "batch"),
    [
        ("N,3", (4, 1), 0),
        ("N,M,3", (2, 4, 2), 0),
        ("N,M,3", (3,), 0),
        ("2,N,3,2", (2, 5, 1), 1),
        ("2,3,N,M", (2, 3, 2), 2),
    ],
)
def test_gather_nd(shape, at, batch):
    text = f"g (float[{shape}] x, int64{list(at)} at) => (y) {{ y = GatherND<batch_dims = {batch}>(x, at) }}"
    lowered(text, "GatherND", opset=13, feeds=indices(*at))


@pytest.mark.parametrize(
    ("shape", "at", "axis"),
    [("N", (5,), 0), ("N,M,4", (2, 5, 3), 1), ("N,M,4", (1, 2, 6), -1), ("N,M", (3, 1), 0)],
)
def test_gather_elements(shape, at, axis):
    text = f"g (float[{shape}] x, int32{list(at)} at) => (y) {{ y = GatherElements<axis = {axis}>(x, at) }}"
    lowered(text, "GatherElements", opset=11, feeds=indices(*at))


@pytest.mark.parametrize(
    ("pattern", "node"),
    [("lower_gather_nd", "GatherND"), ("lower_gather_elements", "GatherElements")],
)
def test_their_variants(pattern, node):
    text = f"g (float[2,3] x, int64[2,2] at) => (y) {{ y = {node}(x, at) }}"
    feeds = {"x": np.arange(6, dtype=np.float32).reshape(2, 3), **indices(2, 2)[0]}
    assert_rewrites(getattr(gathers, pattern), parse(text), feeds=feeds)


def test_no_index_at_all():
    text = "g (float[N,3] x, int64[K,2] at) => (y) { y = GatherND(x, at) }"
    lowered(text, "GatherND", feeds=[{"at": np.zeros((0, 2))}])
