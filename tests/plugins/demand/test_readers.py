import numpy as np
import onnx
import pytest

import onnxhone
from onnxhone import patterns_in
from onnxhone.testing import assert_rewrites
from tests.models import normal, ops, parse, run, with_weights
from tests.plugins.demand.graphs import END, assert_cuts, assert_stays, graph, weight_shapes

X = "float[B,S,8] x"


def sliced(start, stop, step=1, inputs=X):
    body = "p = MatMul(x, w) y = Slice(p, a, b, one, c)"
    return graph(inputs, body, w=(8, 8), a=[start], b=[stop], c=[step])


@pytest.mark.parametrize("bounds", [(0, 1), (-1, END), (-3, 2**31 - 1), (0, END, 2), (0, 5, 2)])
def test_a_slice_moves_before_a_product(bounds):
    assert ops(assert_rewrites("demand", sliced(*bounds))) == ["Slice", "MatMul"]


@pytest.mark.parametrize("bounds", [(1, 2), (-3, -1)])
def test_a_slice_that_may_be_empty_takes_from_a_wider_one(bounds):
    assert ops(assert_rewrites("demand", sliced(*bounds))) == ["Slice", "MatMul", "Slice"]


@pytest.mark.parametrize("bounds", [(1, END), (0, -1), (0, 512), (-2, 5), (3, 0, -1), (2, 2)])
def test_a_slice_that_may_take_nearly_all_stays(bounds):
    assert_stays(sliced(*bounds))


def test_any_run_of_a_static_axis_moves():
    assert_cuts(sliced(3, -2, 2, "float[B,9,8] x"), "x")


def test_a_slice_of_two_axes_cuts_rows_and_columns():
    body = "p = MatMul(x, w) y = Slice(p, a, b, c)"
    result = assert_cuts(graph(X, body, w=(8, 8), a=[0, 2], b=[1, 4], c=[1, 2]), "x")
    assert weight_shapes(result) == [[8, 2]]


@pytest.mark.parametrize("index", ["first", "last"])
def test_one_token(index):
    model = graph(X, f"p = MatMul(x, w) y = Gather<axis=1>(p, {index})", "float[?,?] y", w=(8, 8))
    assert ops(assert_rewrites("demand", model)) == ["Gather", "MatMul", "Squeeze"]


def test_the_last_token_by_its_computed_place():
    body = """s = Shape<start=1, end=2>(x) i = Sub(s, one) p = MatMul(x, w)
        y = Slice(p, i, s, one) z = Gather<axis=1>(p, i)"""
    result = assert_rewrites("demand", graph(X, body, "float[?,?,?] y, float[?,?,?] z", w=(8, 8)))
    assert ops(result)[:2] == ["Slice", "MatMul"]


def test_siblings_share_what_is_computed():
    body = "p = MatMul(x, w) y = Gather<axis=1>(p, first) z = Gather<axis=1>(p, last)"
    result = assert_rewrites("demand", graph(X, body, "float[?,?] y, float[?,?] z", w=(8, 8)))
    assert ops(result)[:2] == ["Gather", "MatMul"]


def test_repeated_indices_are_computed_once():
    model = graph(X, "p = MatMul(x, w) y = Gather<axis=2>(p, i)", w=(8, 16), i=[9, -1, 9, 2])
    assert weight_shapes(assert_rewrites("demand", model, "MatMul Gather")) == [[8, 3]]


@pytest.mark.parametrize(
    ("other", "output"),
    [
        ("z = Neg(p)", "float[?,?,?] z"),
        ("", "float[?,?,?] p"),
        ("z = Gather<axis=2>(p, zero)", "float[?,?,?] z"),
        ("z = Slice(p, back, end, one)", "float[?,?,?] z"),
        ("z = Shape(p)", "int64[3] z"),
    ],
)
def test_a_value_that_another_user_needs_stays(other, output):
    body = f"p = MatMul(x, w) y = Slice(p, zero, one, one) {other}"
    assert_stays(graph(X, body, f"float[?,?,?] y, {output}", w=(8, 8)))


@pytest.mark.parametrize("names", ["y, z, u", "y, u, z", "u, y, z"])
def test_unused_parts_of_a_split_leave_the_weight(names):
    body = f"p = MatMul(x, w) q = Add(p, b) {names} = Split<axis=-1, num_outputs=3>(q)"
    model = graph(X, body, "float[?,?,?] y, float[?,?,?] z", w=(8, 12), b=(12,))
    assert weight_shapes(assert_rewrites("demand", model, "MatMul Add Split")) == [[8], [8, 8]]


def test_a_split_that_is_used_in_full_stays():
    body = "p = MatMul(x, w) y, z = Split<axis=-1, num_outputs=2>(p)"
    assert_stays(graph(X, body, "float[?,?,?] y, float[?,?,?] z", w=(8, 12)))


def test_slices_that_cover_the_axis_together_stay():
    body = "p = MatMul(x, w) y = Slice(p, zero, two, two) z = Slice(p, two, end, two)"
    assert_stays(graph(X, body, "float[?,?,?] y, float[?,?,?] z", w=(8, 4)))


PICKS = {
    "pairs": """i = ArgMax<axis=1>(ids) r = Range(first, n, step) c = Unsqueeze(r, one)
        both = Concat<axis=1>(c, i) y = GatherND(p, both)""",
    "flattened": """i = ArgMax<axis=1, keepdims=0>(ids) r = Range(first, n, step) o = Mul(r, length)
        at = Add(i, o) f = Flatten<axis=2>(p) y = Gather(f, at)""",
    "batch_dims": "i = ArgMax<axis=1>(ids) y = GatherND<batch_dims=1>(p, i)",
    "elements": """i = ArgMax<axis=1>(ids) u = Unsqueeze(i, one) e = Expand(u, width)
        row = GatherElements<axis=1>(p, e) y = Squeeze(row, one)""",
}
WRAPPED = "j = Sub(i, step) k = Mod(j, length) at = Add(k, o)"
PICKS["wrapped"] = PICKS["flattened"].replace("at = Add(i, o)", WRAPPED)


def picked(pick, **changes):
    body = f"""s = Shape(x) n = Gather(s, first) length = Gather(s, step)
        ids = ReduceSum<keepdims=0>(x, two) placed = Add(x, places) p = MatMul(placed, w) {pick}"""
    constants = {"w": (8, 8), "step": 1, "width": [1, 1, 8]} | changes
    return graph(f"{X}, float[S,8] places", body, "float[?,?] y", **constants)


@pytest.mark.parametrize("pick", PICKS.values(), ids=PICKS)
def test_one_computed_token_of_each_item(pick):
    result = assert_rewrites("demand", picked(pick))
    cuts = {node.input[0] for node in result.graph.node if node.op_type == "GatherElements"}
    assert cuts == {"x"}


@pytest.mark.parametrize(
    "pick",
    [
        PICKS["pairs"].replace("(c, i)", "(i, c)"),
        PICKS["pairs"].replace("c = Unsqueeze(r, one)", "m = Neg(r) c = Unsqueeze(m, one)"),
        PICKS["flattened"].replace("Mul(r, length)", "Mul(r, n)"),
        # One less than the first position is in the item before.
        PICKS["flattened"].replace("at = Add(i, o)", "j = Sub(i, step) at = Add(j, o)"),
        PICKS["wrapped"].replace("Mod", "Mod<fmod=1>"),
    ],
)
def test_a_token_that_may_be_of_another_item_stays(pick):
    assert_stays(picked(pick))


def test_a_few_computed_positions():
    model = graph(f"{X}, int64[2] at", "p = MatMul(x, w) y = Gather<axis=1>(p, at)", w=(8, 8))
    assert_cuts(model, "x", feeds={"x": normal(2, 7, 8), "at": np.array([-1, 3])})


def test_any_number_of_computed_positions_stays():
    assert_stays(graph(f"{X}, int64[K] at", "p = MatMul(x, w) y = Gather<axis=1>(p, at)", w=(8, 8)))


@pytest.mark.parametrize(
    "pattern", patterns_in("onnxhone_demand.patterns"), ids=lambda pattern: pattern.name
)
def test_each_example_fires(pattern, unprofitably):
    for example in pattern.examples:
        assert onnxhone.explain(parse(example), pattern.name, patterns="demand").fired


@pytest.mark.parametrize("read", ["y[:, -1:]", "y[:, 0]"])
def test_a_caller_states_what_it_reads(read):
    model = graph(X, "p = MatMul(x, w) y = Tanh(p)", w=(8, 8))
    result = onnxhone.optimize(model, "demand", slice_output=[read], verify=True)
    assert ops(result)[1:3] == ["MatMul", "Tanh"]


def merged_decoder(outputs="float[B,S,64] logits", more=""):
    made = parse(f"""g (bool first, float[B,S,8] x) => ({outputs}) {{
        logits = If(first) <then_branch = a () => (float[B,S,64] p) {{ t = Relu(x) p = MatMul(t, w) }},
        else_branch = b () => (float[B,S,64] q) {{ u = Tanh(x) q = MatMul(u, w) }}> {more} }}""")
    return with_weights(made, w=normal(8, 64))


@pytest.mark.parametrize(("part", "index"), [("-1:", np.s_[:, -1:]), ("0", np.s_[:, 0])])
@pytest.mark.parametrize("is_read", [False, True])
def test_a_sliced_output_is_cut_in_both_branches_unless_it_is_read(part, index, is_read):
    more = ("float[B,S,64] logits, float[B,S,64] z", "z = Neg(logits)") if is_read else ()
    model = merged_decoder(*more)
    result = onnxhone.optimize(model, "cleanup+demand", slice_output=f"logits[:, {part}]")
    onnx.checker.check_model(result, full_check=True)
    (choice,) = (node for node in result.graph.node if node.op_type == "If")
    firsts = {branch.g.node[0].op_type for branch in choice.attribute}
    assert firsts == {"Relu", "Tanh"} if is_read else firsts <= {"Slice", "Gather"}
    for first in (True, False):
        feeds = {"first": np.array(first), "x": normal(2, 5, 8)}
        (logits, *rest), (cut, *others) = run(model, **feeds), run(result, **feeds)
        np.testing.assert_allclose(cut, logits[index], 1e-5, 1e-5, strict=True)
        np.testing.assert_allclose(others, rest, 1e-5, 1e-5)
