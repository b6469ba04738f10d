import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged


def sandwich(body, opset=18, result="float[?,?,?,?] y"):
    """`body` takes `a` and `b`, with channels last, to `r`, which is brought back."""
    return f"""<ir_version: 8, opset_import: ["": {opset}]>
    g (float[N,2,3,3] x, float[N,2,3,3] z) => ({result})
    <float[2] c = {{1, -2}}, float[3,3,1] square = {{1,2,3,4,5,6,7,8,9}}, int64[1] one = {{1}},
     int64[1] two = {{2}}, int64[2] hw = {{1,2}}, int64[8] pads = {{0,1,0,0,0,0,0,0}}> {{
        a = Transpose<perm=[0,2,3,1]>(x)
        b = Transpose<perm=[0,2,3,1]>(z)
        {body}
        y = Transpose<perm=[0,3,1,2]>(r)
    }}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r = Relu(a)", "Relu"),
        ("s = Mul(a, c) t = Add(s, b) r = Relu(t)", "Mul Add Relu"),
        ("r = Sub(square, a)", "Sub"),
        ("r = Concat<axis=-1>(a, b)", "Concat"),
        ("s, t = Split<axis=3, num_outputs=2>(a) r = Mul(s, t)", "Split Mul"),
        ("r = Slice(a, one, two, two)", "Slice"),
        ("r = Pad(a, pads)", "Pad"),
        ("r = Softmax<axis=2>(a)", "Softmax"),
        ("r = LogSoftmax(a)", "LogSoftmax"),
        ("m = ReduceMean(a, hw) s = Sigmoid(m) r = Mul(a, s)", "ReduceMean Sigmoid Mul"),
    ],
)
def test_transposes_around_a_region_cancel(body, expected):
    assert_rewrites("TransposeRegion", sandwich(body), expected)


def test_operands_that_are_attributes_move_too():
    body = "p = Pad<pads=[0,1,0,0,0,0,0,0]>(a) r = Slice<starts=[1], ends=[2], axes=[2]>(p)"
    assert_rewrites("TransposeRegion", sandwich(body, opset=9), "Pad Slice")


def test_a_value_that_is_needed_as_it_is_keeps_one_transpose():
    model = sandwich("r = Add(a, b)", result="float[?,?,?,?] y, float[?,?,?,?] r")
    assert_rewrites("TransposeRegion", model, "Add Transpose")


def test_a_reduction_that_drops_the_moved_axes_needs_no_transpose():
    model = """g (float[N,2,3,4] x) => (float[N,2] y) <int64[2] hw = {1,2}> {
        a = Transpose<perm=[0,2,3,1]>(x)
        y = ReduceMean<keepdims=0>(a, hw)
    }"""
    assert_rewrites("TransposeRegion", model, "ReduceMean")
    assert_unchanged(
        "TransposeRegion", model.replace("{1,2}", "{0,1}").replace("[N,2] y", "[4,2] y")
    )


def test_a_softmax_that_flattens_stays():
    assert_unchanged("TransposeRegion", sandwich("r = Softmax<axis=1>(a)", opset=11))


def test_a_normalization_keeps_the_last_axis():
    body = "m = ReduceMean<axes=[-1]>(a) r = Sub(a, m)"
    assert_unchanged("TransposeRegion", sandwich(body, opset=13))


def test_small_transposes_are_not_traded_for_a_large_one():
    model = """g (float[1,30] x, float[40,1] z) => (float[30,40] y) {
        a = Transpose(x)
        b = Transpose(z)
        y = Add(a, b)
    }"""
    assert_unchanged("TransposeRegion", model)


def regrouped(body):
    return f"""g (float[6,4] x) => (float[6,?] y)
    <int64[3] parted = {{2,3,4}}, int64[2] joined = {{6,-1}}, float[4] c = {{1,2,3,4}},
     float[3,1] rows = {{1,2,3}}> {{
        a = Reshape(x, parted)
        {body}
        y = Reshape(r, joined)
    }}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Sigmoid(a) r = Mul(a, s)", "Sigmoid Mul"),
        ("s = Add(a, c) r = LayerNormalization(s, c)", "Add LayerNormalization"),
        ("r = Concat<axis=2>(a, a)", "Concat"),
    ],
)
def test_reshapes_around_a_region_cancel(body, expected):
    assert_rewrites("ReshapeRegion", regrouped(body), expected)


@pytest.mark.parametrize("body", ["r = Add(a, rows)", "r = Softmax<axis=1>(a)"])
def test_what_tells_the_regrouped_axes_apart_stays(body):
    assert_unchanged("ReshapeRegion", regrouped(body))


def test_parts_that_are_reshaped_alike_are_reshaped_before_the_split():
    model = """g (float[1,6] x) => (float[3] y, float[3] z) <int64[1] first = {0}> {
        a, b = Split<axis=1, num_outputs=2>(x)
        y = Squeeze(a, first)
        z = Squeeze(b, first)
    }"""
    assert_rewrites("ReshapeRegion", model, "Squeeze Split")


def test_a_region_inside_a_branch_is_moved_there():
    model = """g (float[2,3] x, bool flag) => (float[?,?] y) {
        chosen = If(flag) <
            then_branch = yes () => (float[?,?] t) {
                a = Transpose(x) r = Relu(a) t = Transpose(r)
            },
            else_branch = no () => (float[?,?] e) { e = Neg(x) }
        >
        s = Softmax(chosen)
        y = Transpose(s)
    }"""
    assert_rewrites("TransposeRegion", model, "If Relu Neg Softmax Transpose")
