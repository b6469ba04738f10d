import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.plugins.cleanup.literals import at_opset, weights

POOL = "AveragePool<kernel_shape=[3,3]{}>(t)"


def padded(window, pad="Pad(x, pads)", pads=(0, 0, 1, 0, 0, 0, 2, 1)):
    return f"""g (float[N,2,5,5] x) => (float[N,?,?,?] y)
        <{weights(w=(2, 2, 3, 3))}, float one = {{1}}, int64[2] axes = {{-1, 2}},
         int64[{len(pads)}] pads = {{{str(pads)[1:-1]}}}> {{ t = {pad} y = {window} }}"""


@pytest.mark.parametrize(
    "model",
    [
        padded("Conv<pads=[1,0,0,1], strides=[2,2]>(t, w)"),
        padded('Conv<auto_pad="VALID">(t, w)'),
        padded("Conv(t, w)", 'Pad(x, pads, "", axes)', (1, 0, 2, 1)),
        at_opset(9, padded("Conv(t, w)", "Pad<pads=[0,0,1,0,0,0,2,1]>(x)")),
    ],
)
def test_conv_pads_by_itself(model):
    assert_rewrites("PadWindow", model, "Conv")


def test_an_average_counts_the_zeros():
    assert_rewrites("PadWindow", padded(POOL.format("")), "AveragePool")


@pytest.mark.parametrize(
    "model",
    [
        padded('Conv<auto_pad="SAME_UPPER">(t, w)'),
        padded("Conv(t, w)", "Pad(x, pads, one)"),
        padded("Conv(t, w)", 'Pad<mode="edge">(x, pads)'),
        padded("Conv(t, w)", pads=(0, 0, -1, 0, 0, 0, 1, 1)),
        padded(POOL.format(""), pads=(0, 1, 0, 0, 0, 0, 0, 0)),
        padded(POOL.format(""), pads=(0, 0, 3, 0, 0, 0, 0, 0)),
        padded(POOL.format(", pads=[1,1,0,0]")),
        padded("AveragePool<kernel_shape=[9,3], strides=[2,2]>(t)"),
        padded(POOL.format(", ceil_mode=1, strides=[2,2]")),
        at_opset(9, padded("Conv(t, w)", "Pad<pads=[0,0,1,0,0,0,2,1], value=1.0>(x)")),
    ],
)
def test_other_padding_stays(model):
    assert_unchanged("PadWindow", model)


def test_a_pad_goes_into_each_window_that_reads_it():
    model = padded("Add(a, b)", f"Pad(x, pads) a = Conv(t, w) b = {POOL.format('')}")
    assert_rewrites("PadWindow", model, "Conv AveragePool Add")
    assert_unchanged("PadWindow", model.replace("AveragePool", "MaxPool"))


def test_a_pad_with_channels_last_goes_into_the_conv():
    pad = "Pad(x, pads) u = Transpose<perm=[0,1,3,2]>(t)"
    assert_rewrites("pad_transpose_conv", padded("Conv(u, w)", pad), "Transpose Conv")
