"""The bodies of the operators, what folds them, and the tokenizer that converters of text use.

The prover reads the bodies, and the lowerings build them. A guard ends one that has no meaning.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Operator, TensorInfo, require
from onnxhone_ml import predictors, preprocessing
from onnxhone_ml.domain import DOMAIN, Array
from onnxhone_ml.trees import bodies as trees

BODIES: dict[str, Callable[..., Any]] = {
    "ArrayFeatureExtractor": preprocessing.array_feature_extractor,
    "Binarizer": preprocessing.binarizer,
    "FeatureVectorizer": preprocessing.feature_vectorizer,
    "Imputer": preprocessing.imputer,
    "LabelEncoder": preprocessing.label_encoder,
    "LinearClassifier": predictors.linear_classifier,
    "LinearRegressor": predictors.linear_regressor,
    "Normalizer": preprocessing.normalizer,
    "OneHotEncoder": preprocessing.one_hot_encoder,
    "SVMClassifier": predictors.svm_classifier,
    "SVMRegressor": predictors.svm_regressor,
    "Scaler": preprocessing.scaler,
    "TreeEnsemble": trees.tree_ensemble,
    "TreeEnsembleClassifier": trees.classifier,
    "TreeEnsembleRegressor": trees.regressor,
}


def _extracted(arrays: list[Array], attributes: Mapping[str, Any]) -> list[Array]:
    x, indices = arrays
    require((indices >= 0).all() and (indices < x.shape[-1]).all(), "an index is out of range")
    return [np.atleast_2d(x[..., indices.ravel()])]


def _encoded(arrays: list[Array], attributes: Mapping[str, Any]) -> list[Array]:
    keys, values = preprocessing.mapping(attributes)
    require(keys.size and len(np.unique(keys)) == len(keys), "runtimes differ on a repeated key")
    order = np.argsort(keys)
    places = order[np.searchsorted(keys[order], arrays[0]).clip(max=len(keys) - 1)]
    return [values[np.where(keys[places] == arrays[0], places + 1, 0)]]


def _tokens(inputs: list[Any], attributes: Mapping[str, Any]) -> list[TensorInfo]:
    shape = inputs[0].shape
    return [TensorInfo(ir.DataType.STRING, None if shape is None else [*shape, None])]


_FOLDS = {"ArrayFeatureExtractor": _extracted, "LabelEncoder": _encoded}
OPERATORS = [
    *(
        Operator(f"{DOMAIN}::{name}", fold=_FOLDS.get(name), body=body)
        for name, body in BODIES.items()
    ),
    Operator("com.microsoft::Tokenizer", _tokens),
]
