import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering import layouts
from tests.plugins.lowering.checks import lowered, parse


def model(node, shape="N,1,M", outputs="y"):
    return f"""g (float[{shape}] x) => ({outputs})
        <int64[3] several = {{-1, 0, 2}}, int64[1] one = {{1}}, int64[2] parts = {{1, 3}}>
        {{ {outputs} = {node} }}"""


@pytest.mark.parametrize(
    ("pattern", "node", "shape", "left"),
    [
        ("lower_unsqueeze_by_axis", "Unsqueeze(x, several)", "N,2", {"Unsqueeze": 3}),
        ("lower_to_reshape", "Flatten(x)", "N,2,3", "Reshape"),
        ("lower_unit_axes_by_transpose", "Unsqueeze(x, several)", "N,M", "Reshape Transpose"),
        ("lower_unit_axes_by_transpose", "Squeeze(x, one)", "N,1,M", "Reshape Transpose"),
        ("lower_depth_to_space", "DepthToSpace<blocksize = 2>(x)", "N,8,2,3", None),
        ("lower_space_to_depth", "SpaceToDepth<blocksize = 2>(x)", "N,3,2,4", None),
    ],
)
def test_each_is_spelled_with_others(pattern, node, shape, left):
    assert_rewrites(getattr(layouts, pattern), parse(model(node, shape)), left)


@pytest.mark.parametrize("opset", [13, 14])
@pytest.mark.parametrize("node", ["Unsqueeze(x, several)", "Squeeze(x, one)"])
def test_sizes_that_may_be_zero(node, opset):
    lowered(model(node), "Squeeze", "Unsqueeze", opset=opset)


def test_one_axis_is_few_enough():
    assert_unchanged(layouts.lower_unsqueeze_by_axis, parse(model("Unsqueeze(x, one)")))


@pytest.mark.parametrize(
    ("node", "shape"), [("Split<axis = -1>(x, parts)", "N,4"), ("Split<num_outputs = 2>(x)", "5,N")]
)
def test_split(node, shape):
    assert_rewrites(layouts.lower_split, parse(model(node, shape, "y, z")), "Slice Slice")


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_to_space_within_a_rank(mode):
    text = model(f'DepthToSpace<blocksize = 2, mode = "{mode}">(x)', "N,8,H,W")
    lowered(text, "DepthToSpace", max_rank=4, empty=False)


def shuffle(factors, perm):
    return f"""g (float[N,12,2,3] x) => (y) <int64[6] a = {{-1, {factors}, 2, 3}}, int64[2] b = {{-1, 6}}>
        {{ r = Reshape(x, a) t = Transpose<perm = {perm}>(r) y = Reshape(t, b) }}"""


@pytest.mark.parametrize(
    ("factors", "perm"), [("3, 2, 2", [0, 1, 4, 2, 5, 3]), ("2, 2, 3", [0, 3, 4, 1, 5, 2])]
)
def test_a_pixel_shuffle(factors, perm):
    text = shuffle(factors, perm)
    assert_rewrites(layouts.lower_pixel_shuffle, parse(text), "DepthToSpace Reshape")
    assert "DepthToSpace" in lowered(text, max_rank=5)


@pytest.mark.parametrize(
    ("factors", "perm"), [("2, 3, 2", [0, 1, 4, 2, 5, 3]), ("3, 2, 2", [0, 1, 4, 3, 5, 2])]
)
def test_no_pixel_shuffle(factors, perm):
    assert_unchanged(layouts.lower_pixel_shuffle, parse(shuffle(factors, perm)))
