import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged


def reshaped(x, target):
    """`n` and `m` are the first and the last size of `x`."""
    return f"""g (float[{x}] x) => (float[?,?,?] y)
    <int64[1] two = {{2}}, int64[1] rest = {{-1}}> {{
        n = Shape<end=1>(x)
        m = Shape<start=-1>(x)
        target = Concat<axis=0>({target})
        y = Reshape(x, target)
    }}"""


@pytest.mark.parametrize(("x", "target"), [("N,6", "n, two, rest"), ("4,M", "two, two, m")])
def test_zero_and_minus_one_stand_for_sizes(x, target):
    assert_rewrites("ConstantReshape", reshaped(x, target), "Reshape")


def test_minus_one_is_not_put_beside_a_size_that_may_be_zero():
    model = reshaped("N,1,2,M", "n, two, m")
    assert_rewrites("ConstantReshape", model, "Shape Concat Reshape")


def test_sizes_that_change_places_are_still_computed():
    assert_unchanged("ConstantReshape", reshaped("N,2,M", "m, two, n"))


def test_a_run_of_reshapes_is_one():
    model = """g (float[N,M,4] x) => (float[?,4] y) <int64[1] axis = {1}> {
        u = Unsqueeze(x, axis)
        y = Flatten<axis=3>(u)
    }"""
    assert_rewrites("ReshapeReshape", model, "Reshape")
    assert_rewrites("ReshapeReshape", model.replace(",4]", ",K]"), "Flatten")


def test_an_inner_reshape_with_other_users_is_bypassed():
    model = """g (float[N,4] x) => (float[N,4] y, float[N,1,4] u) <int64[1] axis = {1}> {
        u = Unsqueeze(x, axis)
        s = Squeeze(u, axis)
        y = Relu(s)
    }"""
    assert_rewrites("ReshapeReshape", model, "Unsqueeze Relu")


def of_unknown_rank(first, a, second, b):
    return f"""<ir_version: 8, opset_import: ["": 11]>
    g (float[N,1,1,1,3,1] x) => (int64[?] y) {{
        s = Squeeze(x)
        r = Unsqueeze<axes=[0,1,2]>(s)
        t = Relu(r)
        u = {first}<axes={a}>(t)
        v = {second}<axes={b}>(u)
        y = Shape(v)
    }}"""


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        (("Unsqueeze", [3], "Unsqueeze", [0, 5]), ["Unsqueeze"]),
        (("Unsqueeze", [-1], "Unsqueeze", [-1, -4]), ["Unsqueeze"]),
        (("Squeeze", [0], "Squeeze", [1]), ["Squeeze"]),
        (("Unsqueeze", [-1], "Squeeze", [-1]), []),
    ],
)
def test_unit_axes_need_no_rank(steps, left):
    around = ["Squeeze", "Unsqueeze", "Relu", "Shape"]
    assert_rewrites("UnitAxes", of_unknown_rank(*steps), around + left)


def test_axes_from_both_ends_need_the_rank():
    assert_unchanged("UnitAxes", of_unknown_rank("Unsqueeze", [0], "Unsqueeze", [-1]))


STACK = """g (float[2,3] a, float[2,3] b) => (float[?,?,?] y) <int64[1] axis = {%d}> {
    u = Unsqueeze(a, axis)
    v = Unsqueeze(b, axis)
    y = Concat<axis=%d>(u, v)
}"""


def test_a_stack_is_reshaped_once():
    assert_rewrites("ReshapeStack", STACK % (1, 1), "Concat Reshape")


def test_a_stack_along_a_new_last_axis_stays():
    assert_unchanged("ReshapeStack", STACK % (2, 2))
