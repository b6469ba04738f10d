import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged

TABLE = "float[3,2] table = {1,2,3,4,5,6}"


def test_two_gathers_are_one():
    model = """g (float[3,4] x) => (float[?,?] y) <int64[3] i = {3,0,-2}, int64[2] j = {-1,0}> {
        t = Gather<axis=1>(x, i)
        y = Gather<axis=-1>(t, j)
    }"""
    assert_rewrites("gather_gather", model, "Gather")
    assert_unchanged("gather_gather", model.replace("axis=-1", "axis=0"))


def test_constant_indices_take_the_new_shape():
    model = """g (float[N,4,2] x) => (float[?,?,?] y) <int64 i = {2}, int64[1] axes = {1}> {
        t = Gather<axis=1>(x, i)
        y = Unsqueeze(t, axes)
    }"""
    assert_rewrites("GatherReshape", model, "Gather")
    assert_unchanged("GatherReshape", model.replace("{1}", "{0}"))


def test_a_table_takes_the_new_shape():
    model = f"""g (int64[N] i) => (float[?,?,?] y) <{TABLE}, int64[1] axes = {{2}}> {{
        t = Gather(table, i)
        y = Unsqueeze(t, axes)
    }}"""
    assert_rewrites("GatherReshape", model, "Gather")
    assert_unchanged("GatherReshape", model.replace("{2}", "{0}"))


def looked_up(ids, pick="Slice(ids, zero, n, one)"):
    return f"""g (float[N] x) => (float[?,?,?] y)
    <{TABLE}, int64[1,3] ids = {{{ids}}}, int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        n = Shape(x)
        i = {pick}
        y = Gather(table, i)
    }}"""


def test_a_table_is_looked_up_before_the_slice():
    assert_rewrites("GatherThroughIndices", looked_up("2,0,1"), "Shape Slice")


def test_a_table_is_looked_up_before_the_gather():
    model = f"""g (int64[N] k) => (float[?,?] y) <{TABLE}, int64[3] ids = {{2,-3,1}}> {{
        i = Gather(ids, k)
        y = Gather(table, i)
    }}"""
    assert_rewrites("GatherThroughIndices", model, "Gather")


def test_ids_that_the_table_lacks_stay():
    assert_unchanged("GatherThroughIndices", looked_up("0,1,7"))


@pytest.mark.parametrize("axis", [0, 1])
def test_one_index_throughout_expands_one_row(axis):
    model = f"""g (float[N,M] x) => (float[?,?,?] y) <{TABLE}> {{
        s = Shape(x)
        i = ConstantOfShape<value = int64[1] {{-1}}>(s)
        y = Gather<axis={axis}>(table, i)
    }}"""
    assert_rewrites("GatherOneRow", model, "Shape Concat Expand")


def test_differing_indices_stay():
    assert_unchanged("GatherOneRow", looked_up("0,0,1"))


def test_picking_from_equal_elements_needs_no_indices():
    model = """g (int64[2] i) => (float[2] y) <float[3] same = {4,4,4}> { y = Gather(same, i) }"""
    assert_rewrites("PickFromUniform", model, [])
    assert_unchanged("PickFromUniform", model.replace("4,4,4", "4,4,5"))


def test_a_table_of_strings_stays():
    model = """g (int64[N] i) => (string[?,?] y)
    <string[2] table = {"a","b"}, int64[1] axes = {1}> {
        t = Gather(table, i)
        y = Unsqueeze(t, axes)
    }"""
    assert_unchanged("GatherReshape", model)


def test_an_embedding_keeps_its_name():
    model = f"""g (int64[N] i) => (float[N,2,1] y) <{TABLE}, int64[1] axes = {{2}}> {{
        ["embedding"] t = Gather(table, i)
        y = Unsqueeze(t, axes)
    }}"""
    result = assert_rewrites("GatherReshape", model, "Gather")
    assert result.graph.node[0].name == "embedding"
