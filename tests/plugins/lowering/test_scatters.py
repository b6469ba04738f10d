import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import scatters
from tests.plugins.lowering.checks import lowered, parse


def fixed(at, shape="3,4,5", how="none"):
    at = np.array(at)
    sizes = [*map(str, at.shape[:-1]), *shape.split(",")[at.shape[-1] :]]
    return f"""g (float[{shape}] x, float[{",".join(sizes)}] u) => (y)
        <int64{list(at.shape)} at = {{{", ".join(map(str, at.ravel()))}}}>
        {{ y = ScatterND<reduction = "{how}">(x, at, u) }}""".replace("[]", "")


def block(*lines):
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1)


@pytest.mark.parametrize(
    ("at", "left"),
    [
        (block(range(3), range(4), [0, 1]), "Slice Concat"),
        (block(range(3), [1, 2]), "Slice Slice Concat"),
        (block(range(3), [3, 0]), "Concat Gather"),
    ],
)
def test_a_block_is_joined_to_the_rest(at, left):
    assert_rewrites(scatters.lower_scatter_block, parse(fixed(at)), left)


@pytest.mark.parametrize(("shape", "how"), [("3,4,N", "none"), ("3,4,5", "add")])
@pytest.mark.parametrize(
    "at",
    [
        block([1, 2], [-2, -1]),
        block([2, 0], [-1, 0, 2]),
        block([1, 0]),
        block([1], [2])[0, 0],
        [[0, 1], [2, -1], [1, 1]],
        block([0, 1], [1, 2]).transpose(1, 0, 2),
    ],
)
def test_constant_places(at, shape, how):
    lowered(fixed(at, shape, how), "ScatterND")


@pytest.mark.parametrize("at", [block([-2, -1]), block([-1, 0]), block([1], [0, 2])])
def test_constant_places_on_an_axis_of_any_length(at):
    lowered(fixed(at, "N,4"), "ScatterND", feeds=[{}, {"x": np.ones((5, 4))}])


def test_an_element_that_is_added_to_twice():
    text = fixed([[0], [1], [0]], how="add")
    assert_unchanged(scatters.lower_scatter_block, parse(text))
    assert_rewrites(scatters.lower_scatter_nd, parse(text))


def test_a_cache_that_is_written_at_given_positions():
    text = """g (float[B,6,2] x, int64[S] at, float[B,S,2] u) => (y)
        <int64 zero = {0}, int64 one = {1}, int64[2] both = {1, 2}, int64[1] last = {1}> {
        s = Shape(u) b = Gather(s, zero) all = Range(zero, b, one) grid = Shape<end = 2>(u)
        size = Concat<axis = 0>(grid, last) rows = Unsqueeze(all, both) columns = Unsqueeze(at, last)
        i = Expand(rows, size) j = Expand(columns, size) ij = Concat<axis = -1>(i, j)
        y = ScatterND(x, ij, u) }"""
    assert lowered(text, "ScatterND", feeds=[{"at": [4, -1, 0]}]).count("Equal") == 1


@pytest.mark.parametrize("how", ["none", "add"])
def test_places_that_the_caller_gives(how):
    text = f"""g (float[N,M,2] x, int64[K,2] at, float[K,2] u) => (y)
        {{ y = ScatterND<reduction = "{how}">(x, at, u) }}"""
    nothing = {"at": np.zeros((0, 2)), "u": np.zeros((0, 2))}
    lowered(text, "ScatterND", feeds=[{"at": [[0, -1], [-2, 1]]}, nothing])


@pytest.mark.parametrize("how", ["none", "add"])
def test_scatter_elements(how):
    text = f"""g (float[2,4] x, int64[2,2] at, float[2,2] u) => (y)
        {{ y = ScatterElements<axis = 1, reduction = "{how}">(x, at, u) }}"""
    at = np.array([[0, -1], [2, 1]])
    lowered(text, "ScatterElements", feeds=[{"at": at}])
    feeds = {"x": np.zeros((2, 4), np.float32), "at": at, "u": at.astype(np.float32) + 5}
    assert_rewrites(scatters.lower_scatter_elements, parse(text), feeds=feeds)


def test_counting_with_integers():
    text = """g (int64[N] x, int64[4] at, int64[4] u) => (y)
        { y = ScatterElements<reduction = "add">(x, at, u) }"""
    lowered(text, "ScatterElements", feeds=[{"at": [0, -1, 1, 0], "u": [2**60, 1, 2, 3]}])


@pytest.mark.parametrize(("place", "left"), [(-1, "Slice Concat"), (1, "Slice Slice Concat")])
def test_a_whole_slice(place, left):
    text = f"""g (float[N,4] x, float[4,1] w, float[N,1] other) => (y) <int64 i = {{{place}}}> {{
        u = MatMul(x, w) s = Shape(u) at = Expand(i, s) y = ScatterElements<axis = 1>(x, at, u) }}"""
    assert_rewrites(scatters.lower_scatter_slices, parse(text), f"MatMul {left}")
    assert_unchanged(
        scatters.lower_scatter_slices, parse(text.replace("MatMul(x, w)", "Neg(other)"))
    )
