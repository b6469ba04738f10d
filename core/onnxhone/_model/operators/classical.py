"""Types and shapes behind the operators of `ai.onnx.ml`. ONNX's own inference gives few shapes."""

import math
from collections.abc import Callable

import onnx_ir as ir

from onnxhone._model.operators.call import Call, Table, UndecidedError, known
from onnxhone._model.operators.facts import UNKNOWN, Fact, Sizes, fact
from onnxhone.dims import Size

DOMAIN = "ai.onnx.ml"
# ZipMap, which gives no tensor, is left to ONNX.
rule = Table[Callable[[Call], list[Fact]]]()

_FLOAT, _INT64, _STRING = ir.DataType.FLOAT, ir.DataType.INT64, ir.DataType.STRING


def _x(call: Call) -> Fact:
    return call.inputs[0] or UNKNOWN


def _rows(call: Call) -> Size | None:
    """A vector is one row."""
    shape = _x(call).shape
    return None if not shape else shape[0] if shape[1:] else 1


def _count(call: Call, *names: str) -> int:
    """The length of whichever of these attributes is given."""
    return max(len(call[name] or ()) for name in names)


@rule("Binarizer", "Imputer")
def _same(call: Call) -> list[Fact]:
    return [fact(_x(call).dtype, _x(call).shape)]


@rule("Normalizer", "Scaler")
def _in_float(call: Call) -> list[Fact]:
    return [fact(_FLOAT, _x(call).shape)]


@rule("CategoryMapper", "LabelEncoder")
def _mapped(call: Call) -> list[Fact]:
    source = _x(call).dtype
    if call.op_type == "CategoryMapper" or call.opset == 1:
        dtype = source and (_INT64 if source == _STRING else _STRING)
    elif call["values_tensor"] is not None:
        dtype = call["values_tensor"].dtype
    else:
        dtype = _STRING if call["values_strings"] else _INT64 if call["values_int64s"] else _FLOAT
    return [fact(dtype, _x(call).shape)]


@rule("OneHotEncoder")
def _one_hot(call: Call) -> list[Fact]:
    shape, count = _x(call).shape, _count(call, "cats_int64s", "cats_strings")
    return [fact(_FLOAT, None if shape is None else (*shape, count))]


@rule("ArrayFeatureExtractor")
def _extracted(call: Call) -> list[Fact]:
    shape: Sizes | None = _x(call).shape
    try:
        count: Size | None = math.prod(known(call.shape(1)))
    except UndecidedError:
        count = None
    return [fact(_x(call).dtype, (*(shape[:-1] or [1]), count) if shape else None)]


@rule("FeatureVectorizer")
def _joined(call: Call) -> list[Fact]:
    return [fact(_FLOAT, (_rows(call), sum(call["inputdimensions"] or ()) or None))]


@rule("DictVectorizer")
def _of_dictionary(call: Call) -> list[Fact]:
    """Its type is that of the map's values, which ONNX finds."""
    return [fact(None, (1, _count(call, "int64_vocabulary", "string_vocabulary")))]


@rule("CastMap")
def _of_map(call: Call) -> list[Fact]:
    dtype = {"TO_FLOAT": _FLOAT, "TO_INT64": _INT64, "TO_STRING": _STRING}.get(call["cast_to"])
    return [fact(dtype, (1, call["max_map"] if call["map_form"] == "SPARSE" else None))]


@rule("LinearRegressor", "SVMRegressor", "TreeEnsemble", "TreeEnsembleRegressor")
def _regressed(call: Call) -> list[Fact]:
    width = 1 if call.op_type == "SVMRegressor" else call["targets"] or call["n_targets"]
    dtype = _x(call).dtype if call.op_type == "TreeEnsemble" else _FLOAT
    return [fact(dtype, (_rows(call), width))]


@rule("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
def _classified(call: Call) -> list[Fact]:
    classes = _count(call, "classlabels_ints", "classlabels_int64s", "classlabels_strings")
    width: int | None = classes or None
    if call.op_type == "LinearClassifier":
        scores = _count(call, "intercepts")
        width = 2 if (scores, classes) == (1, 2) else scores or None
    elif call.op_type == "SVMClassifier" and call["vectors_per_class"] and not call["prob_a"]:
        width = max(classes * (classes - 1) // 2, 2)  # One for each pair of classes.
    labels = _STRING if call["classlabels_strings"] else _INT64
    return [fact(labels, (_rows(call),)), fact(_FLOAT, (_rows(call), width))]
