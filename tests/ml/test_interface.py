"""Shapes behind the operators, and outputs that are maps."""

import json

import numpy as np
import onnx
import pytest

import onnxhone
from tests.ml.models import (
    assert_agree,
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
from tests.models import normal, ops, run

X = normal(4, 3)
WORDS = np.array([["a b", "c", "a"]] * 4, object)
TOKENIZER = 'com.microsoft.Tokenizer<mark = 0, mincharnum = 1, pad_value = "#", tokenexp = "[a-z]">'


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        (f"v = {scaler()}(x)", X.astype("i8")),
        ("v = ml.Normalizer(x)", X.astype("f8")),
        ("v = ml.Binarizer(x)", X),
        ("v = ml.Imputer<imputed_value_floats = [1.0]>(x)", X),
        ('v = ml.OneHotEncoder<cats_strings = ["a", "c"]>(x)', WORDS),
        ('v = ml.CategoryMapper<cats_strings = ["a"], cats_int64s = [1]>(x)', WORDS),
        ('v = ml.LabelEncoder<keys_strings = ["a"], values_floats = [1.0]>(x)', WORDS),
        ("i = Constant<value_ints = [2, 0]>() v = ml.ArrayFeatureExtractor(x, i)", X),
        ("v = ml.FeatureVectorizer<inputdimensions = [3, 2]>(x, x)", X),
        (f"v = {linear(3, 2)}(x)", X),
        (f"v, p = {linear(3, 1, 'ab')}(x)", X),
        (f"l, v = {linear(3, 1, 'ab')}(x)", X),
        (f"v = {machine()}(x)", X),
        (f"l, v = {machine(labels='abcd')}(x)", X),
        (f"l, v = {machine(labels='abcd', prob_a=[1.0] * 6, prob_b=[0.0] * 6)}(x)", X),
        (f"v = {trees(grow(), 2)}(x)", X.astype("f8")),
        (f"l, v = {trees(grow(), labels=[3, 5])}(x)", X),
        (f"v = {new_trees(grow(), 2, 'f8')}(x)", X.astype("f8")),
        (f"v = {TOKENIZER}(x)", WORDS),
    ],
    ids=lambda item: item.partition("<")[0][-24:] if isinstance(item, str) else "",
)
def test_a_cut_has_the_type_and_shape_that_the_runtime_gives(nodes, x):
    given = typed(x.dtype.str[1:3], "4,3")
    version = 5 if "TreeEnsemble<" in nodes else 3
    original = model(f"{nodes} y = Shape(v)", given, "int64[?] y", ml=version)
    original.opset_import.add(domain="com.microsoft", version=1)
    cut = onnxhone.optimize(original, "none", outputs="v")
    (found,), stated = run(cut, x=x), cut.graph.output[0].type.tensor_type
    assert onnx.helper.tensor_dtype_to_np_dtype(stated.elem_type) == found.dtype
    sizes = [size.dim_value for size in stated.shape.dim]
    assert sizes == ([*found.shape[:-1], 0] if "Tokenizer" in nodes else list(found.shape))


def zipped(labels):
    kind, key = ("strings", "string") if isinstance(labels[0], str) else ("int64s", "int64")
    maps = node("ZipMap", **{f"classlabels_{kind}": labels})
    nodes = f"label, p = {linear(3, 3, labels, post_transform='SOFTMAX')}(x) y = {maps}(p)"
    return model(nodes, results=f"{key}[N] label, seq(map({key}, float)) y")


@pytest.mark.parametrize("labels", [[7, 3, 5], ["é", "b", "a"]])
def test_maps_become_a_matrix_with_its_labels_in_the_metadata(labels):
    result = onnxhone.optimize(original := zipped(labels), "none", tensor_outputs=True, verify=True)
    onnx.checker.check_model(result, full_check=True)
    assert ops(result) == ["LinearClassifier"]
    assert [output.name for output in result.graph.output] == ["label", "y"]
    assert {p.key: json.loads(p.value) for p in result.metadata_props} == {"y.labels": labels}
    rows = [[row[label] for label in labels] for row in run(original, x=X)[1]]
    np.testing.assert_array_equal(run(result, x=X)[1], rows)


def test_the_summary_suggests_the_flag_and_verify_takes_its_result(command, tmp_path):
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(zipped([0, 1, 2]), source)
    assert "--tensor-outputs" in "".join(command(source, target, "--patterns", "ml")[1:])
    status, *texts = command(source, target, "--patterns", "ml", "--tensor-outputs")
    assert status == 0 and "--tensor-outputs" not in "".join(texts)
    assert command("verify", source, target)[0] == 0


def test_maps_that_no_zip_map_gives_stay_with_a_warning():
    maps = "seq(map(int64, float))"
    with pytest.warns(onnxhone.ModelWarning, match="stays maps"):
        onnxhone.optimize(model("", f"{maps} x", f"{maps} x"), "none", tensor_outputs=True)


@pytest.mark.parametrize(("offset", "domains"), [(1, ["ai.onnx.ml"]), (1e6, ["", "ai.onnx.ml"])])
def test_the_standard_opset_is_imported_only_if_a_rewrite_needs_it(offset, domains):
    original = model(f"s = {scaler((offset, 0, 0))}(x) y = {linear()}(s)", opset=0)
    result = onnxhone.optimize(original, "ml")
    assert sorted(entry.domain for entry in result.opset_import) == domains
    assert_agree(original, result, 1e-5, x=X)


def test_constants_fold_through_numeric_encoders_and_others_stay_quietly():
    nodes = """a = ml.LabelEncoder<keys_int64s = [1], values_floats = [5.0]>(i)
        b = ml.LabelEncoder<keys_strings = ["a"], values_floats = [5.0]>(s) y = Sum(x, a, b)"""
    original = model(nodes, constants='int64[3] i = {1, 2, 1}, string[1] s = {"a"}')
    result = onnxhone.optimize(original, "ml", strict=True)
    assert ops(result) == ["LabelEncoder", "Sum"]
    assert_agree(original, result, x=X)
