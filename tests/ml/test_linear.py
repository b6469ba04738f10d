"""What comes before and after a linear model."""

import numpy as np
import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.ml.models import (
    TRANSFORMS,
    assert_agree,
    classified,
    edges,
    grow,
    linear,
    machine,
    model,
    node,
    scaler,
    trees,
    typed,
    weights,
)
from tests.models import normal, ops, run, with_weights

SCALER, LINEAR = "ai.onnx.ml::Scaler", "ai.onnx.ml::LinearRegressor"
X = normal(40, 3)


def optimized(original):
    return onnxhone.optimize(original, "ml", strict=True)


def test_a_scaler_and_a_projection_go_into_the_weights():
    nodes = f"s = {scaler()}(x) c = Sub(s, mean) p = MatMul(c, axes) y = {linear(2)}(p)"
    original = with_weights(model(nodes), mean=normal(3), axes=normal(3, 2))
    assert_rewrites("ml:StepsIntoWeights", original, [LINEAR])


def test_a_scaler_goes_into_a_product():
    original = with_weights(model(f"s = {scaler()}(x) y = MatMul(s, w)"), w=normal(3, 4))
    assert_rewrites("ml:StepsIntoWeights", original, ["Gemm"])


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("labels", [[3, 5], "abc"])
@pytest.mark.parametrize("kind", ["linear", "machine"])
def test_a_classifier_keeps_its_labels_and_its_transform(kind, labels, transform):
    classifier = (
        linear(3, 1 if len(labels) == 2 else 3, labels, post_transform=transform)
        if kind == "linear"
        else machine(labels=labels, post_transform=transform)
    )
    nodes = f"s = {scaler(scale=(-2, 0, 0.5))}(x) label, y = {classifier}(s)"
    original = model(nodes, results=classified(labels), ml=1)
    result = optimized(original)
    assert len(ops(result)) == 1
    assert_agree(original, result, 2e-5, x=X)


def test_a_large_offset_is_still_taken_away_first():
    original = model(f"s = {scaler(offset=(1.7e9, 0, 1e5))}(x) y = {linear()}(s)")
    result = optimized(original)
    assert ops(result) == ["Sub", "LinearRegressor"]
    assert_agree(original, result, 1e-5, x=(X + [1.7e9, 0, 1e5]).astype("f4"))


@pytest.mark.parametrize(
    "original",
    [
        model(f"s = {scaler()}(x) y = {linear()}(s)", typed("f8")),
        model(f"s = {scaler()}(x) y = {linear()}(s)", typed("i8")),
        model(f"s = {scaler()}(x) t = {linear()}(s) y = Floor(t)"),
        model(f"s = {scaler()}(x) y = {machine('RBF')}(s)"),
        model(f"s = {linear(3, 3, post_transform='SOFTMAX')}(x) y = {linear()}(s)"),
        model(f"s = Sub(x, k) y = {linear()}(s)", constants="float k = {1e6}"),
    ],
    ids=["float64", "integers", "rounded", "radial", "transform", "an offset of unknown size"],
)
def test_a_step_stays_before_the_weights(original):
    assert_unchanged("ml:StepsIntoWeights", original)


def test_a_linear_machine_needs_one_vector():
    assert_rewrites("ml:LinearKernel", model(f"y = {machine()}(x)"))
    assert_unchanged("ml:LinearKernel", model(f"y = {machine('POLY')}(x)"))


def test_a_linear_machine_keeps_its_probabilities():
    classifier = machine(labels="abc", prob_a=[-2.0, -1.0, -3.0], prob_b=[0.5, 0.0, 0.1])
    original = model(f"label, y = {classifier}(x)", results=classified("abc"))
    assert_agree(original, assert_rewrites("ml:LinearKernel", original), 2e-5, x=X)


def test_a_radial_kernel_is_a_product():
    def radial(gamma, each=100):
        return model(f"y = {machine('RBF', None, each, 64, gamma)}(x)", "float[N,64] x")

    x = normal(4, 64)
    x[:3, 0] = np.inf, -np.inf, np.nan
    assert_agree(radial(0.01), assert_rewrites("ml:RadialKernel", radial(0.01)), 2e-5, x=x)
    assert_unchanged("ml:RadialKernel", radial(10.0))
    assert_unchanged("ml:RadialKernel", radial(0.01, each=4))


def test_two_scalers_are_one():
    nodes = f"s = {scaler()}(x) y = {scaler((3, 1, 0), (-1, 2, 4))}(s)"
    assert_rewrites("ml:MergedScaler", model(nodes, constants="float[N,3] s"), [SCALER])


@pytest.mark.parametrize(
    "nodes",
    [
        f"s = {scaler((1e8, 0, 0), (1, 1, 1))}(x) y = {scaler()}(s)",
        f"s = {scaler(scale=(0, 1, 1))}(x) y = {scaler()}(s)",
        f"s = {scaler()}(x) t = {scaler()}(s) y = {trees(grow(modes=['EQ']))}(t)",
    ],
    ids=["a lost offset", "zero scale", "before trees"],
)
def test_two_scalers_stay(nodes):
    assert_unchanged("ml:MergedScaler", model(nodes))


def test_only_chosen_columns_are_scaled():
    def picking(nodes):
        return model(f"s = {scaler()}(x) {nodes}", constants="float[N,3] s, int64[2] i = {2, 0}")

    assert_rewrites("ml:ScalerAfterPicking", picking("y = Gather<axis = 1>(s, i)"))
    assert_unchanged("ml:ScalerAfterPicking", picking("y = Gather<axis = 0>(s, i)"))


def joined(last, first=scaler()):  # noqa: B008
    return model(
        f"s = {first}(x) c = Concat<axis = 1>(x, s) y = {last}(c)", constants="float[N,3] s"
    )


def test_a_scaler_passes_a_concat_on_its_way_into_a_model():
    assert_rewrites("ml:ScalerAfterConcat", joined(linear(6)), ["Concat", SCALER, LINEAR])
    original = joined(trees([(4, "LEQ", 1, 0, {0: 1}, {0: 2})]))
    result = optimized(original)
    assert ops(result) == ["Concat", "TreeEnsembleRegressor"]
    assert_agree(original, result, x=edges("f4", [1, -2, 0.3], [2, 0.7, 3]))


@pytest.mark.parametrize(
    "original",
    [
        joined("Relu"),
        joined(linear(6), scaler(offset=(1e6, 0, 0))),
        joined(trees([(4, "EQ", 1, 0, {0: 1}, {0: 2})])),
    ],
    ids=["no model", "a large offset", "equality"],
)
def test_a_scaler_that_would_stay_does_not_pass_a_concat(original):
    assert_unchanged("ml:ScalerAfterConcat", original)


def one_hot(categories, columns=1, zeros=1, dtype="O", last=None):
    """Three numbers, and columns of the same categories, before a linear model."""
    kind = "cats_strings" if dtype == "O" else "cats_int64s"
    encoder, names = node("OneHotEncoder", **{kind: categories}, zeros=zeros), range(columns)
    nodes = " ".join(f"h{n} = {encoder}(c{n}) f{n} = Flatten(h{n})" for n in names)
    nodes += f" j = Concat<axis = 1>(x, {', '.join(f'f{n}' for n in names)})"
    given = ", ".join([typed("f4"), *(typed(dtype, "N,1", f"c{n}") for n in names)])
    return model(f"{nodes} y = {last or linear(3 + columns * len(categories), 2)}(j)", given, ml=1)


WORDS, CODES = [f"k{n}" for n in range(8)], list(range(-6, 90, 3))


def test_words_are_looked_up_and_an_unknown_one_adds_nothing():
    words = np.resize(np.array([*WORDS, "unknown", ""], object), (40, 1))
    feeds = {"x": X, "c0": words, "c1": words[::-1]}
    result = assert_rewrites("ml:OneHotLookup", one_hot(WORDS, 2), feeds=feeds)
    assert "OneHotEncoder" not in ops(result)


@pytest.mark.parametrize("dtype", ["i8", "f4"])
def test_codes_are_looked_up_and_an_unknown_one_adds_nothing(dtype):
    codes = np.array([*range(-9, 24), 86, 87, 88, 2**24 + 1, 2**32 + 3, -(2**40), 3.5])[:, None]
    feeds = {f"c{n}": np.roll(codes, n).astype(dtype) for n in range(4)}
    original = one_hot(CODES, 4, dtype=dtype)
    result = optimized(original)
    assert "OneHotEncoder" not in ops(result)
    assert_agree(original, result, 1e-5, x=X, **feeds)


def test_an_unknown_word_still_fails_where_it_did():
    result = optimized(one_hot(WORDS, zeros=0))
    assert "Gather" in ops(result)
    run(result, x=X[:1], c0=np.array([["k1"]], object))
    with pytest.raises(Exception, match="out of data bounds"):
        run(result, x=X[:1], c0=np.array([["unknown"]], object))


@pytest.mark.parametrize(
    "original",
    [
        one_hot(WORDS[:3]),
        one_hot([*WORDS, "k0"]),
        one_hot(WORDS, last="Relu"),
        one_hot(CODES, dtype="i8"),
        one_hot([1000 * code for code in CODES], 4, dtype="i8"),
    ],
    ids=["few", "listed twice", "no model", "one column of codes", "far apart"],
)
def test_one_hot_columns_stay(original):
    assert_unchanged("ml:OneHotLookup", original)


def test_probabilities_need_no_norm():
    def normalized(transform="SOFTMAX", norm="L1", outputs=3, labels="abc"):
        classifier = linear(3, outputs, labels, post_transform=transform)
        nodes = f'label, p = {classifier}(x) y = ml.Normalizer<norm = "{norm}">(p)'
        return model(nodes, results=classified(labels))

    assert_rewrites("ml:normalized_softmax", normalized(), ["ai.onnx.ml::LinearClassifier"])
    for miss in normalized("LOGISTIC"), normalized(norm="L2"), normalized(outputs=1, labels="ab"):
        assert_unchanged("ml:normalized_softmax", miss)


def test_the_standard_norm_keeps_a_row_of_zeros():
    original = model('y = ml.Normalizer<norm = "L2">(x)')
    result = assert_rewrites("ml:standard_norm", original, ["LpNormalization"])
    assert_agree(original, result, 1e-6, x=np.vstack([X, 0 * X]))
    assert_unchanged("ml:standard_norm", model('y = ml.Normalizer<norm = "MAX">(x)'))


def looked_up(labels, last=0):
    nodes = f"""i = ArgMax<axis = 1, select_last_index = {last}>(x)
        p = ml.ArrayFeatureExtractor(labels, i) f = Cast<to = 1>(p) r = Reshape(f, flat)
        y = Cast<to = 7>(r)"""
    constants = f"int64[3] labels = {{{labels}}}, int64[1] flat = {{-1}}"
    return model(nodes, results="int64[N] y", constants=constants)


def test_a_label_is_gathered():
    assert_rewrites("ml:label_of_best", looked_up("0, 1, 2"), ["ArgMax"])
    assert_rewrites("ml:label_of_best", looked_up("7, -3, 5"), ["ArgMax", "Gather"])
    assert_unchanged("ml:label_of_best", looked_up("0, 1, 2", last=1))
    assert_unchanged("ml:label_of_best", looked_up("0, 1, 16777217"))


def counted(mode="TF", places="0, 1, 2"):
    nodes = f"""t = TfIdfVectorizer<mode = "{mode}", min_gram_length = 1, max_gram_length = 1,
        max_skip_count = 0, ngram_counts = [0], ngram_indexes = [{places}],
        pool_int64s = [0, 1, 2]>(x) y = Mul(t, w)"""
    return with_weights(model(nodes, typed("i8", "N,5")), w=np.array(weights(3), "f4"))


def test_the_weights_of_words_go_into_their_counts():
    assert_rewrites("ml:weighted_counts", counted(), ["TfIdfVectorizer"])
    assert_unchanged("ml:weighted_counts", counted("IDF"))
    assert_unchanged("ml:weighted_counts", counted(places="2, 0, 1"))
