"""Each numeric operator in standard ones, against ONNX Runtime's own kernel."""

import numpy as np
import pytest

import onnxhone
from bench.engines.trials import Trial, attempt
from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.ml.models import (
    MODES,
    TRANSFORMS,
    assert_agree,
    classified,
    edges,
    grow,
    linear,
    machine,
    model,
    new_trees,
    node,
    scaler,
    trees,
    typed,
)
from tests.models import normal, run

X = 2 * normal(40, 3)


def lowered(original):
    refused = [f"{n.domain}::{n.op_type}" for n in original.graph.node if n.domain]
    return onnxhone.optimize(original, "none", lower_op=refused, strict=True)


def alone(operator, dtype="f4", labels=None, result=None, **options):
    results = classified(labels) if labels else result or "float[N,?] y"
    return model(f"{'label, ' * bool(labels)}y = {operator}(x)", typed(dtype), results, **options)


def check(original, x, tolerance=2e-5):
    assert_agree(original, lowered(original), tolerance, x=x)


def test_the_kit_passes_each_kind_of_model():
    assert_rewrites("ml:LowerScaler", alone(scaler()), ["Sub", "Mul"])
    assert_rewrites("ml:LowerImputer", alone(node("Imputer", imputed_value_floats=[7.0])))
    assert_rewrites("ml:LowerLinearRegressor", alone(linear()), ["Gemm"])
    assert_rewrites("ml:LowerSVMRegressor", alone(machine()), ["MatMul", "Gemm"])
    assert_rewrites("ml:LowerTreeEnsembleRegressor", alone(trees(grow(depth=2))))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "i4"])
def test_a_scaler(dtype):
    check(alone(scaler(scale=(-2, 0, 0.3)), dtype), edges(dtype), 0)


@pytest.mark.parametrize("marker", [np.nan, 1.0])
def test_an_imputer(marker):
    imputer = node("Imputer", imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=marker)
    check(alone(imputer), edges(), 0)


def test_an_imputer_of_integers():
    imputer = node("Imputer", imputed_value_int64s=[7], replaced_value_int64=-1)
    check(alone(imputer, "i8", result="int64[N,3] y"), edges("i8"))


def test_a_binarizer():
    check(alone(node("Binarizer", threshold=0.1)), np.nan_to_num(edges()), 0)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_normalizer(norm, dtype):
    x = np.vstack([X, -abs(X), 0 * X, np.minimum(X, 0)]).astype(dtype)
    check(alone(node("Normalizer", norm=norm), dtype), x)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_a_one_hot_encoder(dtype):
    encoder = node("OneHotEncoder", cats_int64s=[2, -1, 0])
    check(alone(encoder, dtype, result="float[N,3,3] y"), X.astype(dtype), 0)


def test_a_label_encoder():
    encoder = node("LabelEncoder", keys_floats=[1.0, 0.0], values_floats=[5.0, np.inf])
    check(alone(encoder, ml=2), edges(), 0)
    keys, values, default = np.array([2, 1]), np.array([0.5, 3]), np.array([9.0])
    encoder = node("LabelEncoder", keys_tensor=keys, values_tensor=values, default_tensor=default)
    check(alone(encoder, "i8", result="double[N,3] y", ml=4), edges("i8"), 0)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_each_transform(transform):
    check(alone(linear(3, 3, "abc", post_transform=transform), labels="abc"), X, 1e-4)
    forest = grow(votes=(0, 1, 2), choices=[0, 0.125, 0.25])
    check(alone(trees(forest, labels=[7, 3, 5], post_transform=transform), labels=[7]), edges())


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("labels", [[3, 5], "ab"])
def test_two_classes_with_one_score(transform, labels):
    check(alone(linear(3, 1, labels, post_transform=transform), labels=labels), X)
    check(alone(machine(labels=labels, post_transform=transform), labels=labels), X)
    for choices in [0, 0.25, 0.5], [-0.25, 0, 0.25]:
        ensemble = trees(grow(choices=choices), labels=labels, post_transform=transform)
        check(alone(ensemble, labels=labels), edges())


@pytest.mark.parametrize(
    ("kernel", "gamma"), [("RBF", 0.5), ("RBF", 9.0), ("POLY", 0.5), ("SIGMOID", 0.5)]
)
def test_each_kernel(kernel, gamma):
    check(alone(machine(kernel, "abcd", gamma=gamma), labels="abcd"), X, 1e-4)
    check(alone(machine(kernel, gamma=gamma, one_class=1)), X)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_each_input_reaches_its_leaf(mode, dtype):
    forest = grow(count=4, modes=[mode], votes=(0, 1, 2))
    check(alone(trees(forest, labels=[0, 1, 2]), dtype, [0]), edges(dtype), 0)


def test_a_tree_deeper_than_python_recurses():
    tree = {0: 0}
    for level in range(120):
        tree = level % 3, "LEQ", -level / 40, 0, {0: level}, tree
    check(alone(trees([tree])), X, 0)


@pytest.mark.parametrize("aggregate", ["AVERAGE", "MIN", "MAX"])
def test_each_aggregate(aggregate):
    forest = grow(count=3, votes=(0, 1))
    check(alone(trees(forest, 2, aggregate_function=aggregate, base_values=[1.0, 2.0])), edges())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_ensemble_of_opset_5(dtype):
    ensemble = new_trees(grow(count=4, modes=[*MODES, "MEMBER"], votes=None), 3, dtype)
    check(alone(ensemble, dtype, result=typed(dtype, name="y"), ml=5), edges(dtype), 0)


@pytest.mark.parametrize(
    ("name", "original"),
    [
        ("LowerNormalizer", alone(node("Normalizer", norm="L2"), "i4")),
        (
            "LowerLabelEncoder",
            alone(node("LabelEncoder", keys_floats=[np.nan], values_floats=[1.0])),
        ),
        ("LowerLinearRegressor", alone(linear(post_transform="LOGISTIC"))),
        ("LowerLinearClassifier", alone(linear(3, 1, "ab", post_transform="SOFTMAX"), labels="ab")),
        (
            "LowerSVMClassifier",
            alone(machine(labels="ab", prob_a=[1.0], prob_b=[0.0]), labels="ab"),
        ),
        ("LowerTreeEnsembleClassifier", alone(trees(grow(votes=(0, 1)), labels="ab"), labels="ab")),
        ("LowerTreeEnsembleClassifier", alone(trees(grow(votes=None), labels="abc"), labels="abc")),
        ("LowerTreeEnsembleRegressor", alone(trees(grow(), 2, base_values=[1.0, 2.0]))),
        ("LowerTreeEnsemble", alone(new_trees(grow(votes=None), 3, post_transform=1), ml=5)),
    ],
)
def test_what_runtimes_differ_on_is_not_lowered(name, original):
    assert_unchanged(f"ml:{name}", original)


@pytest.mark.parametrize("engine", ["openvino", "mnn"])
def test_another_engine_runs_a_pipeline_as_old_converters_write_it(engine):
    classifier = trees(grow(count=4, modes=MODES, votes=(0, 1, 2)), labels=[7, 3, 5])
    imputer = node("Imputer", imputed_value_floats=[0.1, np.nan, 2.0], replaced_value_float=np.nan)
    nodes = f"s = {imputer}(x) label, y = {classifier}(s)"
    originals = [model(nodes, results=classified([7]), ml=1, opset=opset) for opset in (0, 9)]
    x = edges()
    x[abs(x) < np.finfo("f4").tiny] = 0
    expected, trials = dict(zip(["label", "y"], run(originals[0], x=x))), []
    for original in originals:
        result = onnxhone.optimize(original, backend=engine, strict=True, verify=False)
        trials.append(Trial(result.SerializeToString(), {"x": x}, expected))
    assert [outcome for outcome in attempt(engine, trials) if not outcome.agrees(1e-6)] == []
