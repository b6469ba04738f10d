import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged


def gathered(*indices, shape="N,5"):
    return f"""g (float[{shape}] x) => (float[?,?] y)
    <int64[{len(indices)}] i = {{{",".join(map(str, indices))}}}> {{
        t = Gather<axis=1>(x, i)
        y = Relu(t)
    }}"""


@pytest.mark.parametrize("indices", [(1, 2, 3), (0, 2, 4), (-2, -1), (3,)])
def test_evenly_spaced_indices_are_a_slice(indices):
    assert_rewrites("GatherSlice", gathered(*indices), "Slice Relu")


def test_gathering_every_position_does_nothing():
    assert_rewrites("GatherSlice", gathered(0, 1, 2, 3, 4), "Relu")


@pytest.mark.parametrize(
    "model",
    [gathered(0, 1, 3), gathered(-1, 0), gathered(2, 1), gathered(1, 1), gathered(0, shape="2,N")],
)
def test_other_indices_stay(model):
    assert_unchanged("GatherSlice", model)


def on_a_grid(body, inputs="float[B,S] x", output="float[?,?] y"):
    """`rows` and `columns` count along the axes of `like`; `grid` pairs them."""
    return f"""g (float[B,S] like, {inputs}) => ({output})
    <int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{-1}}, int64[1] first = {{0}}> {{
        shape = Shape(like)
        b = Gather(shape, zero)
        s = Gather(shape, one)
        counted = Range(zero, b, one)
        rows = Unsqueeze(counted, last)
        columns = Range(zero, s, one)
        r = Expand(rows, shape)
        c = Expand(columns, shape)
        r1 = Unsqueeze(r, last)
        c1 = Unsqueeze(c, last)
        grid = Concat<axis=-1>(r1, c1)
        {body}
        y = Identity(t)
    }}"""


FLATTENED = """flat = Reshape(x, last) offsets = Mul(rows, s) i = Add(offsets, columns)
    t = Gather(flat, i)"""


def test_gathering_on_the_whole_grid_does_nothing():
    assert_rewrites("GatherSlice", on_a_grid("t = GatherND(x, grid)"), "Identity")


def test_gathering_a_flattened_value_in_order_only_reshapes_it():
    assert_rewrites("GatherSlice", on_a_grid(FLATTENED), "Identity", also="cleanup")


@pytest.mark.parametrize("body", ["t = GatherND(x, grid)", FLATTENED])
def test_a_value_that_may_be_longer_than_the_grid_stays(body):
    assert_unchanged("GatherSlice", on_a_grid(body, "float[B,T] x"))


def test_a_transposed_grid_stays():
    model = on_a_grid("t = GatherND(x, grid)", "float[S,B] x").replace("(r1, c1)", "(c1, r1)")
    assert_unchanged("GatherSlice", model)


def test_scattering_everywhere_gives_the_updates():
    model = on_a_grid("old = Neg(like) t = ScatterND(old, grid, like)")
    assert_rewrites("ScatterConcat", model, "Identity")
    assert_unchanged("ScatterConcat", model.replace("(old,", "(x,"))  # It may be a longer cache.
    assert_unchanged("ScatterConcat", model.replace("ScatterND", 'ScatterND<reduction="add">'))


@pytest.mark.parametrize("column", [0, 3, -1])
def test_scattering_into_a_column_is_a_concat(column):
    model = f"""g (float[N,4] x) => (float[N,4] y) <int64 zero = {{0}},
    int64 one = {{1}}, int64[1] last = {{-1}}, int64[1] column = {{{column}}}> {{
        u = Gather<axis=1>(x, one)
        shape = Shape(u)
        n = Squeeze(shape, last)
        counted = Range(zero, n, one)
        rows = Unsqueeze(counted, last)
        repeated = Expand(column, shape)
        columns = Unsqueeze(repeated, last)
        grid = Concat<axis=1>(rows, columns)
        y = ScatterND(x, grid, u)
    }}"""
    assert_rewrites("ScatterConcat", model, "Gather Slice Unsqueeze Concat")


def test_constant_indices_must_be_in_order():
    model = """g (float[2,3] x, float[2,3] u) => (float[2,3] y) <int64[2,1] i = {0,1}> {
        t = ScatterND(x, i, u)
        y = Relu(t)
    }"""
    assert_rewrites("ScatterConcat", model, "Relu")
    assert_unchanged("ScatterConcat", model.replace("{0,1}", "{1,0}"))


def test_an_overwritten_scatter_goes():
    model = """g (float[4] x, float[2] u, float[2] v) => (float[4] y) <int64[2,1] i = {3,1}> {
        t = ScatterND(x, i, u)
        y = ScatterND(t, i, v)
    }"""
    assert_rewrites("scatter_scatter", model, "ScatterND")
    assert_unchanged("scatter_scatter", model.replace("ND(t", 'ND<reduction="add">(t'))


@pytest.mark.parametrize("test", ["GreaterOrEqual(columns, zero)", "Greater(zero, columns)"])
def test_a_range_is_never_negative(test):
    model = on_a_grid(f"t = {test}", output="bool[?] y")
    assert_rewrites("GridComparison", model, "Shape Expand Identity")


@pytest.mark.parametrize("test", ["GreaterOrEqual(columns, one)", "Greater(columns, zero)"])
def test_a_range_that_crosses_the_number_stays(test):
    assert_unchanged("GridComparison", on_a_grid(f"t = {test}", output="bool[?] y"))
