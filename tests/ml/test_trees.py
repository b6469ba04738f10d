"""Trees keep every input on its side. The oracle is ONNX Runtime, on and beside each threshold."""

import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.ml.models import (
    MODES,
    assert_agree,
    attribute,
    classified,
    edges,
    grow,
    model,
    new_trees,
    scaler,
    trees,
    typed,
)
from tests.models import ops

REGRESSOR = "ai.onnx.ml::TreeEnsembleRegressor"
A, B = trees(grow(1, count=1)), trees(grow(2, count=1))
OFFSET, SCALE = np.array([1.5, -1000.3, 1e7], "f4"), np.array([0.1, -3.3, 7e4], "f4")


def optimized(original):
    return onnxhone.optimize(original, "ml", strict=True)


def stump(yes, no, threshold=1, mode="LEQ", missing=0, feature=0):
    return feature, mode, threshold, missing, yes, no


def test_a_scaler_goes_into_the_splits():
    assert_rewrites("ml:StepIntoSplits", model(f"s = {scaler()}(x) y = {A}(s)"), [REGRESSOR])


@pytest.mark.parametrize("mode", MODES[:4])
@pytest.mark.parametrize("version", [1, 3, 5])
def test_no_float_changes_sides(mode, version):
    ensemble = (new_trees if version == 5 else trees)(grow(count=4, modes=[mode]))
    original = model(f"s = {scaler(OFFSET, SCALE)}(x) y = {ensemble}(s)", ml=version)
    result = optimized(original)
    assert len(ops(result)) == 1
    assert_agree(original, result, x=edges("f4", OFFSET, SCALE))


@pytest.mark.parametrize(("version", "left"), [(1, 3), (3, 1)])
def test_thresholds_in_float64_need_the_attributes_of_opset_3(version, left):
    nodes = f"m = Sub(x, o) s = Div(m, q) y = {trees(grow(count=4))}(s)"
    constants = "double[3] o = {1.1, -2.7, 0.3}, double[3] q = {0.3, -7.0, 3.0}"
    original = model(nodes, typed("f8"), constants=constants, ml=version)
    result = optimized(original)
    assert len(ops(result)) == left
    assert_agree(original, result, x=edges("f8", [1.1, -2.7, 0.3], 1 / np.array([0.3, -7, 3])))


def test_chosen_columns_go_into_the_splits():
    nodes = f"s = ml.ArrayFeatureExtractor(x, i) y = {A}(s)"
    original = model(nodes, constants="int64[3] i = {2, 0, 0}")
    assert_agree(original, assert_rewrites("ml:StepIntoSplits", original, [REGRESSOR]), x=edges())


@pytest.mark.parametrize(
    "original",
    [
        model(f"s = {scaler(scale=(0, 0, 0))}(x) y = {A}(s)"),
        model(f"s = {scaler()}(x) y = {trees(grow(modes=['EQ']))}(s)"),
        model(f"s = {scaler()}(x) y = {A}(s)", typed("i8")),
        model(f"s = {scaler()}(x) y = {A}(s)", typed("f8")),
        model(f"s = Gather(x, i) y = {A}(s)", "float[3,3] x", constants="int64[3] i = {2, 0, 1}"),
        model(f"s = Div(k, x) y = {A}(s)", constants="float k = {2}"),
    ],
    ids=["zero scale", "equality", "integers", "float64", "rows", "reciprocal"],
)
def test_a_step_stays_before_the_splits(original):
    assert_unchanged("ml:StepIntoSplits", original)


def test_what_follows_one_tree_goes_into_its_leaves():
    nodes = f"""t = {trees([stump({0: 1}, {0: 2})])}(x) i = Cast<to = 7>(t)
        n = ml.LabelEncoder<keys_int64s = [1], values_floats = [12.0], default_float = 3.0>(i)
        y = Log(n)"""
    assert_rewrites("ml:LeafTable", model(nodes), [REGRESSOR])


def test_the_votes_of_ada_boost_are_one_ensemble():
    def voter(n):
        ensemble = trees(grow(n, count=1, votes=(0, 1, 2)), 3)
        return f"""p{n} = {ensemble}(x) best{n} = ArgMax<axis = 1>(p{n})
            is{n} = Equal(best{n}, classes) vote{n} = Where(is{n}, ones, loss)"""

    first, second = voter(0).replace("is0 =", "s = Shape(p0) ONES is0 ="), voter(1)
    first = first.replace("ONES", "ones = ConstantOfShape<value = float[1] {1}>(s)")
    constants = "int64[1,3] classes = {0, 1, 2}, float loss = {-0.5}"
    original = model(f"{first} {second} y = Add(vote0, vote1)", constants=constants)
    result = optimized(original)
    assert ops(result) == ["TreeEnsembleRegressor"]
    assert_agree(original, result, x=edges())


@pytest.mark.parametrize(
    "nodes",
    [
        f"t = {trees(grow(count=2))}(x) y = Exp(t)",
        f"t = {A}(x) y = Softmax<axis = 0>(t)",
        f"t = {A}(x) y = Mul(t, x)",
        f"t = {trees([stump({0: 0}, {0: 2})])}(x) y = Log(t)",
    ],
    ids=["two trees", "rows are mixed", "the input is read", "an infinity"],
)
def test_no_table_of_leaves(nodes):
    assert_unchanged("ml:LeafTable", model(nodes))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE"])
@pytest.mark.parametrize("step", ["Mul(t, k)", "Sub(k, t)", "Div(t, k)"])
def test_arithmetic_goes_into_the_leaves(aggregate, step):
    ensemble = trees(grow(votes=(0, 1)), 2, aggregate_function=aggregate, base_values=[0.5, 1.0])
    original = model(f"t = {ensemble}(x) y = {step}", constants="float[2] k = {3, -0.5}")
    assert_rewrites("ml:ScaledLeaves", original, [REGRESSOR])


@pytest.mark.parametrize(
    "nodes",
    [
        f"t = {trees(grow(), aggregate_function='MAX')}(x) y = Mul(t, k)",
        f"t = {trees(grow(votes=(0, 1)), 2, post_transform='SOFTMAX')}(x) y = Mul(t, k)",
        f"t = {trees(grow(choices=[1e6, 1e6 + 1]), base_values=[-2e6])}(x) y = Mul(t, k)",
        f"t = {trees([stump({0: 1}, {1: 2})] * 2, 2)}(x) y = Add(t, k)",
        f"t = {trees(grow())}(x) u = Mul(t, k) y = Floor(u)",
    ],
    ids=["maximum", "transform", "cancelling", "a target without a vote", "rounded"],
)
def test_arithmetic_stays_behind_the_leaves(nodes):
    assert_unchanged("ml:ScaledLeaves", model(nodes, constants="float k = {-3.3}"))


def test_a_sum_of_ensembles_is_one():
    average = trees(grow(3), aggregate_function="AVERAGE", base_values=[0.25])
    original = model(f"a = {A}(x) b = {average}(x) y = Sum(a, x, b)")
    result = assert_rewrites("ml:SummedTrees", original, [REGRESSOR, "Sum"])
    assert_agree(original, result, 1e-6, x=edges())


def test_single_trees_merge_before_a_decision_since_the_additions_are_the_same():
    original = model(f"a = {A}(x) b = {B}(x) s = Add(a, b) y = Sign(s)")
    assert_rewrites("ml:SummedTrees", original, [REGRESSOR, "Sign"])
    assert_unchanged(
        "ml:SummedTrees", model(f"a = {A}(x) b = {trees(grow())}(x) s = Add(a, b) y = Sign(s)")
    )


@pytest.mark.parametrize(
    "second",
    [f"n = Neg(x) b = {B}(n)", f"b = {trees(grow(), aggregate_function='MIN')}(x)"],
    ids=["another input", "minimum"],
)
def test_unlike_ensembles_stay_apart(second):
    assert_unchanged("ml:SummedTrees", model(f"a = {A}(x) {second} y = Add(a, b)"))
    assert_unchanged("ml:AveragedTrees", model(f"a = {A}(x) {second} y = Mean(a, b)"))


def test_a_mean_of_ensembles_is_one():
    assert_rewrites("ml:AveragedTrees", model(f"a = {A}(x) b = {B}(x) y = Mean(a, b)"), [REGRESSOR])
    nodes = f"a = {A}(x) b = {trees(grow())}(x) c = Concat<axis = AXIS>(a, b) y = ReduceMean(c, i)"
    across, along = (model(nodes.replace("AXIS", n), constants="int64[1] i = {1}") for n in "10")
    assert_rewrites("ml:AveragedTrees", across, [REGRESSOR, "Div"])
    assert_unchanged("ml:AveragedTrees", along)


@pytest.mark.parametrize(
    "tree",
    [
        stump(stump({0: 1}, {0: 2}, threshold=2), {0: 3}),
        stump(stump({0: 1}, {0: 1}, feature=1), {0: 3}),
        stump(stump({0: 1}, {0: 2}), stump({0: 1}, {0: 2}), feature=1),
    ],
    ids=["unreachable", "equal leaves", "equal subtrees"],
)
def test_an_idle_split_goes(tree):
    result = assert_rewrites("ml:IdleSplits", model(f"y = {trees([tree])}(x)"), [REGRESSOR])
    assert len(attribute(result, "nodes_modes")) == 3


@pytest.mark.parametrize(
    "tree",
    [
        stump(stump({0: 1}, {0: 2}, threshold=2), {0: 3}, missing=1),
        stump(stump({0: 1}, {0: 2}, mode="LT"), {0: 3}),
        stump(stump({0: 1}, {0: 2}), stump({0: 1}, {0: 2}, missing=1), feature=1),
    ],
    ids=["NaN gets there", "the threshold gets there", "NaN tells the sides apart"],
)
def test_a_split_that_one_input_needs_stays(tree):
    assert_unchanged("ml:IdleSplits", model(f"y = {trees([tree])}(x)"))


def test_the_only_negative_weight_of_two_classes_stays():
    """Without one, the runtime takes the score for a probability."""
    ensemble = trees([stump(stump({0: 0.25}, {0: -1}, threshold=2), {0: 0.75})], labels=[0, 1])
    assert_unchanged("ml:IdleSplits", model(f"label, y = {ensemble}(x)", results=classified([0])))


def test_a_whole_tree_of_opset_5_becomes_a_leaf():
    original = model(f"y = {new_trees([*grow(count=1), stump({0: 5}, {0: 5})])}(x)", ml=5)
    assert_agree(original, assert_rewrites("ml:IdleSplits", original), x=edges())


def test_votes_of_zero_go():
    forest = [stump({0: 1, 1: 0, 2: 0}, {0: 0, 1: 0.5, 2: 0.5})]
    original = model(f"label, y = {trees(forest, labels='abc')}(x)", results=classified("abc"))
    assert attribute(assert_rewrites("ml:IdleVotes", original), "class_ids") == [0, 1, 2]


@pytest.mark.parametrize(
    "ensemble",
    [
        trees([stump({0: 1, 1: 0}, {0: 0, 1: 1})], 2, base_values=[1.0, 2.0]),
        trees([stump({0: 1, 1: 0}, {0: 0, 1: 1})] * 2, 2, aggregate_function="MIN"),
        trees([stump({0: 1, 1: 0}, stump({0: 0, 1: 1}, {0: 1, 1: 1}, 2, "EQ"), 1, "EQ")], 2),
    ],
    ids=["base values", "minimum", "the runtime would join two categories"],
)
def test_votes_of_zero_stay(ensemble):
    assert_unchanged("ml:IdleVotes", model(f"y = {ensemble}(x)"))


def test_a_vote_of_zero_stays_where_it_may_win():
    ensemble = trees([stump({0: -1, 1: 0, 2: -2}, {0: 1, 1: 1, 2: 2})], labels=[0, 1, 2])
    assert_unchanged("ml:IdleVotes", model(f"label, y = {ensemble}(x)", results=classified([0])))


@pytest.mark.parametrize(
    ("votes", "labels", "choices"),
    [
        ((0, 1, 2), "abc", None),
        ((0,), "ab", [0.25, 1]),
        ((0,), "ab", [-1, 2]),
        ((0, 1), "ab", None),
    ],
)
def test_a_classifier_without_its_label_is_a_regressor(votes, labels, choices):
    ensemble = trees(grow(count=1, votes=votes, choices=choices), labels=labels)
    assert_rewrites("ml:ScoresAlone", model(f"label, y = {ensemble}(x)"), [REGRESSOR])


def test_a_classifier_stays():
    nodes = f"label, y = {trees(grow(votes=(0, 1, 2)), labels='abc')}(x)"
    assert_unchanged("ml:ScoresAlone", model(nodes, results=classified("abc")))
    assert_unchanged("ml:ScoresAlone", model(nodes, typed("i8")))
    assert_unchanged("ml:ScoresAlone", model(f"label, y = {trees(grow(), labels='ab')}(x)"))


@pytest.mark.parametrize("seed", range(12))
def test_random_pipelines_keep_their_results(seed):
    labels, votes = [("ab", (0,)), ([3, 5], (0, 1)), ("abc", (0, 1, 2)), ([7, 3, 5], None)][
        seed % 4
    ]
    forest = grow(seed, 3, 4, MODES[: 4 + seed % 3], votes, [0, 0.25, 1, -seed // 6])
    nodes = f"s = {scaler(OFFSET, SCALE)}(x) label, y = {trees(forest, labels=labels)}(s)"
    original = model(nodes, results=classified(labels), ml=1 + seed % 4)
    assert_agree(original, optimized(original), x=edges("f4", OFFSET, SCALE))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("nodes_truenodeids = [1, 0, 0]", "nodes_truenodeids = [0, 0, 0]"),
        ("nodes_truenodeids = [1, 0, 0]", "nodes_truenodeids = [9, 0, 0]"),
        ("nodes_featureids = [0, 0, 0]", "nodes_featureids = [7, 0, 0]"),
        ("target_ids = [0, 0]", "target_ids = [0, 4]"),
        ('"BRANCH_LEQ"', '"BRANCH"'),
    ],
    ids=["cycle", "absent node", "absent feature", "absent target", "unknown mode"],
)
def test_a_broken_ensemble_is_left_alone(right, wrong):
    ensemble = trees([stump({0: 1}, {0: 2})])
    assert right in ensemble
    original = model(f"s = {scaler()}(x) y = {ensemble.replace(right, wrong)}(s)")
    assert ops(optimized(original)) == ops(original)


def test_a_set_of_opset_5_stays_whole():
    """Its tests of equality would share a subtree, which the runtime refuses."""
    ensemble = new_trees([stump(stump({0: 1}, {0: 1}), {0: 2}, mode="MEMBER")])
    original = model(
        f"s = Gather<axis = 1>(x, i) y = {ensemble}(s)", constants="int64[1] i = {2}", ml=5
    )
    assert_agree(original, optimized(original), x=edges())
