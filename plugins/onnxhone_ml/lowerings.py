"""For engines without the domain: each numeric operator is its body."""

from collections.abc import Callable
from typing import Any

from onnxhone import PatternOptimization, Priority, rule
from onnxhone.captures import Tensor
from onnxhone_ml.domain import example, ml
from onnxhone_ml.operators import BODIES
from onnxhone_ml.trees.examples import NEW_STUMP, stump, voting_stump

_LINEAR = "coefficients = [1.5, -0.5, 1.0, 2.0], intercepts = [0.25, 1.0]"
_VECTORS = """coefficients = [1.0, -2.0], kernel_params = [0.5, 1.0, 2.0], rho = [0.5],
    support_vectors = [1.0, 2.0, 0.5, -1.0]"""
_CLASSES = "vectors_per_class = [1, 1], classlabels_ints = [3, 5]"


def _lowering(
    op_type: str, spelling: str, *examples: str, assumes: Any = ()
) -> PatternOptimization:
    body: Callable[..., Any] = BODIES[op_type]

    def spell(*inputs: Tensor, **attributes: Any) -> Any:
        return body(*inputs, **attributes)

    spell.__doc__ = f"{op_type} = {spelling}"
    return rule(
        lambda *inputs, **attributes: getattr(ml, op_type)(*inputs, outputs=..., **attributes),
        priority=Priority.LOWER,
        min_opset=12,
        name=f"Lower{op_type}",
        assumes=assumes,
        examples=examples,
    )(spell)


lower_extractor = _lowering(
    "ArrayFeatureExtractor",
    "a Gather on the last axis",
    example("y = ml.ArrayFeatureExtractor(x, i)", constants="int64[1] i = {1}"),
)
lower_binarizer = _lowering(
    "Binarizer", "Cast(x > threshold)", example("y = ml.Binarizer<threshold = 0.5>(x)")
)
lower_vectorizer = _lowering(
    "FeatureVectorizer",
    "a Concat",
    example("y = ml.FeatureVectorizer<inputdimensions = [2, 2]>(x, x)"),
    assumes="non_empty",  # On no rows, ONNX Runtime's kernel ends the process.
)
lower_imputer = _lowering(
    "Imputer",
    "Where(x is not the marker, x, values)",
    example("y = ml.Imputer<imputed_value_floats = [3.0, 4.0], replaced_value_float = 1.0>(x)"),
)
lower_label_encoder = _lowering(
    "LabelEncoder",
    "a Gather at the place of the equal key",
    example(
        "y = ml.LabelEncoder<keys_int64s = [1, 2], values_floats = [12.0, 40.0]>(x)", "int64[2] x"
    ),
)
lower_linear_classifier = _lowering(
    "LinearClassifier",
    "a Gemm, its ArgMax and its transform",
    example(f"y, p = ml.LinearClassifier<{_LINEAR}, classlabels_ints = [3, 5]>(x)", results="y, p"),
)
lower_linear_regressor = _lowering(
    "LinearRegressor",
    "a Gemm and its transform",
    example(f"y = ml.LinearRegressor<{_LINEAR}, targets = 2>(x)"),
)
lower_normalizer = _lowering(
    "Normalizer",
    "x over the norm of its row, unless that is 0",
    example('y = ml.Normalizer<norm = "L1">(x)'),
    assumes="finite",
)
lower_one_hot = _lowering(
    "OneHotEncoder",
    "Cast(x == categories)",
    example("y = ml.OneHotEncoder<cats_int64s = [1, 2, 4]>(x)", "int64[2] x"),
)
lower_svm_classifier = _lowering(
    "SVMClassifier",
    "a Gemm of its kernel, and the votes of each pair of classes",
    example(f"y, p = ml.SVMClassifier<{_VECTORS}, {_CLASSES}>(x)", results="y, p"),
    assumes="finite",
)
lower_svm_regressor = _lowering(
    "SVMRegressor",
    "a Gemm of its kernel",
    example(f"y = ml.SVMRegressor<{_VECTORS}, n_supports = 2>(x)"),
    assumes="finite",
)
lower_scaler = _lowering(
    "Scaler",
    "(x - offset) * scale",
    example("y = ml.Scaler<offset = [1.0, -2.0], scale = [2.0, 0.5]>(x)"),
)
lower_ensemble = _lowering("TreeEnsemble", "Gathers and a comparison for each level", NEW_STUMP)
lower_tree_classifier = _lowering(
    "TreeEnsembleClassifier",
    "Gathers and a comparison for each level, an ArgMax and a transform",
    example(f"y, p = {voting_stump()}(x)", results="y, p"),
)
lower_tree_regressor = _lowering(
    "TreeEnsembleRegressor", "Gathers and a comparison for each level", example(f"y = {stump()}(x)")
)
