import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged

TWICE = """g (float[N,3] x) => (float[?,?] y)
<int64[4] p = {1,0,0,2}, int64[2] q = {1,1}, int64[1] axes = {-1}, float a = {2}, float b = {2}> {
    t = Pad(x, p, a)
    y = Pad<mode="constant">(t, q, b, axes)
}"""


def test_two_pads_are_one():
    assert_rewrites("PadPad", TWICE, "Pad")


@pytest.mark.parametrize(
    "change", [("b = {2}", "b = {3}"), ("constant", "edge"), ("{1,0,0,2}", "{0,-1,0,0}")]
)
def test_pads_that_differ_or_crop_stay(change):
    assert_unchanged("PadPad", TWICE.replace(*change))


def test_pads_may_be_attributes():
    model = """<ir_version: 4, opset_import: ["": 9]> g (float[3] x) => (float[?] y) {
        t = Pad<pads=[1,0], value=2.0>(x)
        y = Pad<pads=[1,2], value=2.0>(t)
    }"""
    assert_rewrites("PadPad", model, "Pad")
    assert_unchanged("PadPad", model.replace(", value=2.0", "", 1))


def cut_off(start, stop, size="N"):
    return f"""g (float[{size}] x) => (float[?] y)
    <int64[2] p = {{2,2}}, int64[1] i = {{{start}}}, int64[1] j = {{{stop}}}> {{
        t = Pad(x, p)
        u = Slice(t, i, j)
        y = Exp(u)
    }}"""


@pytest.mark.parametrize(
    ("model", "left"),
    [(cut_off(2, -2), "Exp"), (cut_off(1, -2), "Pad Exp"), (cut_off(3, 5, 4), "Slice Exp")],
)
def test_padding_that_is_cut_off_is_not_added(model, left):
    assert_rewrites("SlicePad", model, left)


def test_a_slice_of_padding_and_some_data_stays():
    assert_unchanged("SlicePad", cut_off(1, 4, 4))
