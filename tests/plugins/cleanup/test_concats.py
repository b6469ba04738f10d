import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged


def test_an_empty_part_goes():
    model = "g (float[2,0] e, float[2,N] x) => (float[2,?] y) { y = Concat<axis=-1>(x, e, x) }"
    assert_rewrites("ConcatEmpty", model, "Concat")
    assert_unchanged("ConcatEmpty", model.replace("2,0", "2,M"))


def test_nested_concats_are_one():
    model = """g (float[2,2] a, float[2,2] b) => (float[?,?] y) {
        t = Concat<axis=1>(a, b)
        u = Concat<axis=1>(b, t)
        y = Concat<axis=-1>(u, a)
    }"""
    assert_rewrites("ConcatConcat", model, "Concat")


def test_concats_along_two_axes_stay():
    model = """g (float[2,2] a, float[1,4] b) => (float[?,?] y) {
        t = Concat<axis=1>(a, a)
        y = Concat<axis=0>(t, b)
    }"""
    assert_unchanged("ConcatConcat", model)


def rejoined(parts):
    return f"""g (float[N,6] x) => (float[?,?] y) {{
        a, b, c = Split<axis=1, num_outputs=3>(x)
        t = Concat<axis=1>({parts})
        y = Relu(t)
    }}"""


@pytest.mark.parametrize(
    ("parts", "left"),
    [("a, b, c", "Relu"), ("b, c", "Slice Relu"), ("a, b, c, a", "Split Concat Relu")],
)
def test_adjacent_parts_of_a_split_are_not_joined_again(parts, left):
    assert_rewrites("ConcatAdjacent", rejoined(parts), left)


def test_parts_in_another_order_stay():
    assert_unchanged("ConcatAdjacent", rejoined("c, b, a"))


def test_adjacent_slices_are_one():
    model = """g (float[9] x) => (float[?] y)
    <int64[1] i = {1}, int64[1] j = {3}, int64[1] k = {3}, int64[1] l = {-2}> {
        a = Slice(x, i, j)
        b = Slice(x, k, l)
        y = Concat<axis=0>(a, b)
    }"""
    assert_rewrites("ConcatAdjacent", model, "Slice")
    assert_unchanged("ConcatAdjacent", model.replace("k = {3}", "k = {4}"))


def cut_apart(node, constants, outputs="float[?] y"):
    return f"""g (float[2] a, float[3] b, float[N] c, float[2] d) => ({outputs}) <{constants}> {{
        t = Concat<axis=0>(a, b, c, d)
        {node}
    }}"""


def sliced(start, stop):
    return cut_apart("y = Slice(t, i, j)", f"int64[1] i = {{{start}}}, int64[1] j = {{{stop}}}")


@pytest.mark.parametrize(
    ("start", "stop", "left"),
    [(2, 5, "Identity"), (3, 4, "Slice"), (2, -2, "Concat"), (1, 5, "Slice Concat")],
)
def test_a_slice_takes_only_the_parts_that_it_reaches(start, stop, left):
    assert_rewrites("SliceConcat", sliced(start, stop), left)


@pytest.mark.parametrize(("start", "stop"), [(5, 6), (1, 4)], ids=["either part", "more nodes"])
def test_other_slices_of_a_concat_stay(start, stop):
    assert_unchanged("SliceConcat", sliced(start, stop))


def gathered(indices):
    return cut_apart("y = Gather(t, i)", f"int64[2] i = {{{indices}}}")


@pytest.mark.parametrize("indices", ["4, 2", "-1, -2"])
def test_a_gather_reads_the_one_part_that_it_reaches(indices):
    assert_rewrites("GatherConcat", gathered(indices), "Gather")


@pytest.mark.parametrize("indices", ["1, 2", "0, -1", "5, 5"])
def test_a_gather_that_may_reach_two_parts_stays(indices):
    assert_unchanged("GatherConcat", gathered(indices))


def test_a_split_gives_the_parts_back():
    model = """g (float[N,2] a, float[N,3] b) => (float[?,?] y, float[?,?] z) <int64[2] s = {2,3}> {
        t = Concat<axis=1>(a, b)
        p, q = Split<axis=-1>(t, s)
        y = Relu(p)
        z = Neg(q)
    }"""
    assert_rewrites("SplitConcat", model, "Relu Neg")
    assert_unchanged("SplitConcat", model.replace("{2,3}", "{3,2}"))
