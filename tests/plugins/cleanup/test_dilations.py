import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.plugins.cleanup.literals import weights


def on_phases(conv="Conv", back="DepthToSpace<blocksize=2>"):
    """As tf2onnx writes SpaceToBatchND and BatchToSpaceND around a Conv with channels last."""
    return f"""g (float[N,8,12,2] x) => (float[?,?,?,?] y) <{weights(w=(3, 2, 2, 3), b=(3,))}> {{
        x1 = Transpose<perm=[3,0,1,2]>(x)
        x2 = SpaceToDepth<blocksize=2>(x1)
        x3 = Transpose<perm=[1,2,3,0]>(x2)
        x4 = Transpose<perm=[0,3,1,2]>(x3)
        y4 = {conv}(x4, w, b)
        y3 = Transpose<perm=[0,2,3,1]>(y4)
        y2 = Transpose<perm=[3,0,1,2]>(y3)
        y1 = {back}(y2)
        y = Transpose<perm=[1,2,3,0]>(y1)
    }}"""


@pytest.mark.parametrize("conv", ["Conv", "Conv<pads=[1,0,2,1], dilations=[1,2]>"])
def test_a_conv_on_each_phase_is_a_dilated_conv(conv):
    left = "Transpose Conv Transpose"
    assert_rewrites("dilated_conv", on_phases(conv), left, also="transpose_transpose")


@pytest.mark.parametrize(
    "model",
    [
        on_phases("Conv<strides=[2,1]>"),
        on_phases('Conv<auto_pad="SAME_UPPER">'),
        on_phases(back='DepthToSpace<blocksize=2, mode="CRD">'),
        on_phases(back="DepthToSpace<blocksize=1>"),
    ],
)
def test_phases_that_are_not_put_back_stay(model):
    assert_unchanged("dilated_conv", model, also="transpose_transpose")


def reshaped(there="2,4,0,1,3,5", back="2,3,0,4,1,5"):
    """Blocks of 2 by 3, without SpaceToDepth."""
    return f"""g (float[2,8,12,2] x) => (float[2,?,?,?] y) <{weights(w=(3, 2, 2, 3))},
    int64[6] s1 = {{2,4,2,4,3,2}}, int64[4] s3 = {{12,4,4,2}},
    int64[6] t2 = {{2,3,2,3,2,3}}, int64[4] t0 = {{2,6,6,3}}> {{
        x1 = Reshape(x, s1)
        x2 = Transpose<perm=[{there}]>(x1)
        x3 = Reshape(x2, s3)
        x4 = Transpose<perm=[0,3,1,2]>(x3)
        y4 = Conv(x4, w)
        y3 = Transpose<perm=[0,2,3,1]>(y4)
        y2 = Reshape(y3, t2)
        y1 = Transpose<perm=[{back}]>(y2)
        y = Reshape(y1, t0)
    }}"""


def test_phases_may_be_moved_by_reshapes_and_transposes():
    assert_rewrites("reshaped_dilated_conv", reshaped(), "Transpose Conv Transpose")


def test_a_conv_on_windows_is_not_dilated():
    assert_unchanged("reshaped_dilated_conv", reshaped(back="2,0,3,1,4,5"))
    assert_unchanged("reshaped_dilated_conv", reshaped(there="0,2,4,1,3,5"))


def test_a_sequence_is_dilated_along_its_one_axis():
    model = f"""g (float[N,12,2] x) => (float[N,?,?] y) <{weights(w=(3, 2, 1, 2))},
    int64[4] s1 = {{-1,3,4,2}}, int64[4] s3 = {{-1,1,3,2}},
    int64[4] t2 = {{4,-1,2,3}}, int64[3] t0 = {{-1,8,3}}> {{
        x1 = Reshape(x, s1)
        x2 = Transpose<perm=[2,0,1,3]>(x1)
        x3 = Reshape(x2, s3)
        x4 = Transpose<perm=[0,3,1,2]>(x3)
        y4 = Conv(x4, w)
        y3 = Transpose<perm=[0,2,3,1]>(y4)
        y2 = Reshape(y3, t2)
        y1 = Transpose<perm=[1,2,0,3]>(y2)
        y = Reshape(y1, t0)
    }}"""
    assert_rewrites("reshaped_dilated_conv", model, "Transpose Unsqueeze Conv Squeeze Transpose")
