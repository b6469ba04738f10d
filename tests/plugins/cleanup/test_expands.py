import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged


def model(body, x="3", z="N,3", y="float[?,?]"):
    """`s` is the shape of `z`."""
    return f"""g (float[{x}] x, float[{z}] z) => ({y} y)
    <float half = {{0.5}}, int64[1] zero = {{0}}, int64[2] twice = {{2,1}}> {{
        s = Shape(z)
        {body}
    }}"""


@pytest.mark.parametrize("made", ["Expand(x, s)", "ConstantOfShape<value=float[1]{2}>(s)"])
def test_broadcasting_stands_in_for_a_copy(made):
    assert_rewrites("NeedlessExpand", model(f"e = {made} y = Sub(e, z)"), "Sub")


def test_an_expand_that_gives_the_result_its_shape_stays():
    assert_unchanged("NeedlessExpand", model("e = Expand(x, s) y = Add(e, x)"))


def test_an_expand_that_spares_the_runtime_short_runs_stays():
    assert_unchanged("NeedlessExpand", model("e = Expand(x, s) y = Add(e, z)", z="20000,3"))


@pytest.mark.parametrize(
    ("user", "expected"), [("Add(u, z)", "Add"), ("Expand(u, s)", "Shape Expand")]
)
def test_broadcasting_adds_leading_axes(user, expected):
    assert_rewrites("NeedlessLeadingAxes", model(f"u = Unsqueeze(x, zero) y = {user}"), expected)


@pytest.mark.parametrize("user", ["Add(u, half)", "MatMul(u, z)"])
def test_a_leading_axis_that_shows_in_the_result_stays(user):
    assert_unchanged("NeedlessLeadingAxes", model(f"u = Unsqueeze(x, zero) y = {user}", z="3,3"))


def test_elementwise_operators_come_before_the_expand():
    result = assert_rewrites(
        "ExpandLast",
        model("e = Expand(x, s) m = Less(e, half) y = Cast<to=1>(m)"),
        "Shape Less Cast Expand",
    )
    assert result.graph.node[-1].op_type == "Expand"


def test_a_scalar_is_not_expanded_before_it_is_used():
    body = "e = Expand(half, s) y = Mul(e, x)"
    result = assert_rewrites("ExpandLast", model(body, z="N,1"), "Shape Mul Expand")
    assert result.graph.node[-1].op_type == "Expand"


def test_an_integer_divisor_is_not_used_before_it_is_expanded():
    body = "i = Cast<to=7>(x) e = Expand(i, s) y = Div(zero, e)"
    assert_unchanged("ExpandLast", model(body, y="int64[?,?]"))


def test_sizes_that_stay_need_not_be_computed():
    body = "top = ReduceMax(z, zero) y = Expand(top, s)"
    assert_rewrites("ExpandTarget", model(body, z="3,N"), "ReduceMax Expand")


def test_an_expand_that_only_adds_an_axis_is_unsqueeze():
    assert_rewrites("ExpandTarget", model("y = Expand(x, s)", z="1,3"), "Unsqueeze")


def test_a_size_that_may_be_stretched_is_still_computed():
    assert_unchanged("ExpandTarget", model("y = Expand(x, s)", x="M,3"))


def test_two_expands_are_one():
    body = "e = Expand(x, twice) y = Expand(e, s)"
    assert_rewrites("ExpandExpand", model(body, x="1", z="2,N"), "Shape Expand")
    assert_rewrites("ExpandExpand", model(body, x="1", z="1,3"), "Expand")


def test_a_filled_tensor_is_made_in_its_final_shape():
    body = "u = Transpose(z) t = Shape(u) c = ConstantOfShape(t) y = Transpose(c)"
    assert_rewrites("ReshapeFilled", model(body), "Shape ConstantOfShape")


def test_a_tile_of_a_unit_axis_is_expand():
    body = "t = Tile(x, twice) y = Add(t, z)"
    assert_rewrites("TileAsExpand", model(body, x="1,3", z="2,3"), "Expand Add")
    assert_unchanged("TileAsExpand", model(body, x="2,3", z="4,3"))


def test_a_divisor_that_may_be_zero_is_still_expanded_to_nothing():
    model = """g (int64[N] x, int64[1] d) => (int64[N] y) {
        s = Shape(x) e = Expand(d, s) y = Div(x, e)
    }"""
    assert_unchanged("NeedlessExpand", model)
    assert_unchanged("ExpandLast", model)


def test_an_operator_that_moves_before_an_expand_keeps_its_name():
    result = assert_rewrites("ExpandLast", model('e = Expand(x, s) ["act"] y = Tanh(e)'))
    assert [node.op_type for node in result.graph.node if node.name == "act"] == ["Tanh"]
