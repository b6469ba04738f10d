import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged

END = 2**63 - 1


def slices(*operands, shape="N,6", opset=18):
    """A model whose outputs are Slices of x, each given as start, end and maybe axis and step."""
    constants, nodes = [], []
    for i, numbers in enumerate(operands):
        names = [f"c{i}_{j}" for j in range(len(numbers))]
        constants += [f"int64[1] {name} = {{{n}}}" for name, n in zip(names, numbers)]
        nodes.append(f"y{i} = Slice(x, {', '.join(names)})")
    outputs = ", ".join(f"float[?,?] y{i}" for i in range(len(operands)))
    return f"""<ir_version: 8, opset_import: ["": {opset}]>
    g (float[{shape}] x) => ({outputs}) <{", ".join(constants)}> {{ {" ".join(nodes)} }}"""


@pytest.mark.parametrize(
    "model",
    [
        slices((4, END, 1), (0, 1, -1, 1), (1, -2, 1)),
        slices((0, 2), (2, 99), shape="5,N"),
        slices((-99, 3, 1), (-3, 6, 1), opset=11),
    ],
)
def test_slices_that_tile_an_axis_become_a_split(model):
    assert_rewrites("SlicesSplit", model, "Split")


def test_bounds_may_be_attributes():
    model = """<ir_version: 4, opset_import: ["": 9]>
    g (float[N,6] x) => (float[N,2] a, float[N,4] b) {
        b = Slice<starts=[2], ends=[6], axes=[1]>(x)
        a = Slice<starts=[0], ends=[2], axes=[1]>(x)
    }"""
    assert_rewrites("SlicesSplit", model, "Split")


def test_other_slices_stay_beside_the_split():
    model = slices((0, 1, 1), (0, 3, 1), (1, 2, 1), (3, 6, 1), (0, 1, 0))
    assert_rewrites("SlicesSplit", model, "Split Slice Slice Slice")


def test_each_tiling_gets_a_split():
    model = slices((0, 2, 1), (0, 3, 1), (3, 6, 1), (2, 6, 1), (0, 1), (1, 4), shape="4,6")
    assert_rewrites("SlicesSplit", model, "Split Split Split")


def test_equal_parts_of_a_symbolic_size():
    model = """<ir_version: 8, opset_import: ["": 17]>
    g (float[N] v) => (float[?] y) <int64[1] zero = {0}, int64[1] end = {9223372036854775807}> {
        w = Neg(v)
        c = Concat<axis=0>(v, w)
        x = Relu(c)
        n = Shape(v)
        a = Slice(x, zero, n)
        b = Slice(x, n, end)
        y = Sub(a, b)
    }"""
    assert_rewrites("SlicesSplit", model, "Neg Concat Relu Split Sub")


@pytest.mark.parametrize(
    "model",
    [
        slices((0, 2, 1), (3, 6, 1)),
        slices((0, 4, 1), (3, 6, 1)),
        slices((0, 3, 1), (3, 5, 1)),
        slices((0, 3, 1, 2), (3, 6, 1, 2)),
        slices((0, 3, 0), (3, 6, 1), shape="6,6"),
        slices((0, 3, 0), (3, END, 0)),
    ],
    ids=["gap", "overlap", "short", "steps", "two axes", "maybe shorter"],
)
def test_slices_that_do_not_tile_stay(model):
    assert_unchanged("SlicesSplit", model)


def test_sibling_gathers_that_keep_the_axis_become_a_split():
    model = """g (float[N,3] x) => (float[N,1] a, float[N,2] b)
    <int64 i = {0}, int64[2] j = {1,2}, int64[1] axes = {1}> {
        first = Gather<axis=1>(x, i)
        a = Unsqueeze(first, axes)
        b = Gather<axis=1>(x, j)
    }"""
    assert_rewrites("SlicesSplit", model, "Split", also="cleanup")


def test_a_part_that_is_split_again():
    model = """g (float[4,8] x) => (float[?,?] a, float[?,?] b, float[?,?] c) {
        h, c = Split<axis=1, num_outputs=2>(x)
        a, b = Split<axis=-1, num_outputs=2>(h)
    }"""
    assert_rewrites("SplitSplit", model, "Split")
    assert_unchanged("SplitSplit", model.replace("axis=-1", "axis=0"))


def test_a_split_with_one_used_part_is_a_slice():
    model = "g (float[N,8] x) => (float[?,?] b) { a, b, c = Split<axis=1, num_outputs=3>(x) }"
    assert_rewrites("SplitSlice", model, "Slice")
    assert_unchanged("SplitSlice", model.replace("] b)", "] b, float[?,?] c)"))


def test_squeezed_parts_are_gathered():
    model = """g (float[N,3,1] x) => (float[?,?] y, float[?,?] z) <int64[1] axes = {1}> {
        a, b, c = Split<axis=1, num_outputs=3>(x)
        y = Squeeze(a, axes)
        z = Squeeze(c, axes)
    }"""
    assert_rewrites("UnbindGathers", model, "Gather Gather")
    assert_unchanged("UnbindGathers", model.replace("{1}", "{2}"))
