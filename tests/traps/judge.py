"""Judge the result of optimizing a small model that invites a wrong rewrite.

A case is a model in ONNX textual syntax with two kinds of special comment:

``# feeds: {...}``
    One set of inputs, by name; a case has one or more. A value is a nested list ("nan",
    "inf" and "-0.0" may stand for numbers), or ``{"shape": [...], "seed": n}`` for a random
    or empty array, or, for a sequence, a list of those. The graph declares the element type.

``# check: {...}`` (optional)
    ``min_ops``: op types that must remain at least so often; the body of a local function
    counts once per call. ``max_bytes``: limit on the serialized result. ``skip_values``:
    compare only shapes and types. ``exact``: compare bit for bit (any NaN equals any NaN).
    ``node_names``: names that nodes of the result must still have.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime

FOLDER = Path(__file__).parent / "cases"
# Relative to the expected value plus the largest finite magnitude in its tensor.
TOLERANCE = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-13}
CHECK_KEYS = {"min_ops", "max_bytes", "skip_values", "exact", "node_names"}
RANDOM_OPS = re.compile(r"= (Random|Multinomial)")


def load_model(case_path: Path) -> onnx.ModelProto:
    """Return the model of a case, to be handed to the optimizer."""
    return onnx.parser.parse_model(case_path.read_text(encoding="utf-8"))


def draws_random_numbers(case_path: Path) -> bool:
    """From opset 22 on, ONNX Runtime has no kernel for such a case and cannot judge it."""
    return bool(RANDOM_OPS.search(case_path.read_text(encoding="utf-8")))


def judge(case_path: Path, optimized: onnx.ModelProto) -> str | None:
    """Return None if `optimized` may stand in for the case's model, else a one-line reason.

    A fault in the case itself raises an exception instead.
    """
    original = load_model(case_path)
    feed_sets = _directives(case_path, "feeds")
    check = {k: v for line in _directives(case_path, "check") for k, v in line.items()}
    if not feed_sets or not check.keys() <= CHECK_KEYS:
        raise ValueError(f"{case_path.name}: no feeds, or an unknown check")
    onnx.checker.check_model(original, full_check=True)
    reference = _runtime(original)

    try:
        onnx.checker.check_model(optimized, full_check=True)
    except Exception as error:
        return f"checker: {_one_line(error)}"
    if reason := _interface_change(original, optimized) or _broken_limit(optimized, check):
        return reason
    try:
        candidate = _runtime(optimized)
    except Exception as error:
        return f"does not load: {_one_line(error)}"

    types = {value.name: value.type for value in original.graph.input}
    names = [value.name for value in original.graph.output]
    for number, feed_set in enumerate(feed_sets, 1):
        feeds = {name: _feed(spec, types[name]) for name, spec in feed_set.items()}
        expected = reference.run(names, feeds)
        try:
            actual = candidate.run(names, feeds)
        except Exception as error:
            return f"feeds {number}: does not run: {_one_line(error)}"
        for name, want, got in zip(names, expected, actual, strict=True):
            if reason := _difference(want, got, check):
                return f"feeds {number}: output {name}: {reason}"
    return None


def _directives(case_path: Path, key: str) -> list[dict[str, Any]]:
    prefix = f"# {key}:"
    lines = case_path.read_text(encoding="utf-8").splitlines()
    return [json.loads(line.removeprefix(prefix)) for line in lines if line.startswith(prefix)]


def _feed(spec: Any, declared: onnx.TypeProto) -> Any:
    if declared.HasField("sequence_type"):
        return [_feed(item, declared.sequence_type.elem_type) for item in spec]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
    if not isinstance(spec, dict):
        return np.array(spec, dtype=object).astype(dtype)
    random = np.random.RandomState(spec.get("seed", 0))  # Stable across numpy releases.
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(spec["shape"]), dtype)
    low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[dtype.kind]
    return np.asarray(random.randint(low, high, spec["shape"]), dtype)


def _runtime(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _type_name(declared: onnx.TypeProto) -> str:
    kind = declared.WhichOneof("value")
    if kind == "tensor_type":
        return onnx.TensorProto.DataType.Name(declared.tensor_type.elem_type).lower()
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({_type_name(getattr(declared, kind).elem_type)})"
    return str(kind)


def _interface(model: onnx.ModelProto, overridable: bool) -> dict[str, list[str]]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    return {
        "inputs": [
            f"{_type_name(value.type)} {value.name}{' = ...' if value.name in defaults else ''}"
            for value in model.graph.input
            if overridable or value.name not in defaults
        ],
        "outputs": [f"{_type_name(value.type)} {value.name}" for value in model.graph.output],
    }


def _interface_change(original: onnx.ModelProto, optimized: onnx.ModelProto) -> str | None:
    # Before IR 4 every initializer had to be listed as an input, and is a constant even so.
    overridable = original.ir_version >= 4
    before, after = _interface(original, overridable), _interface(optimized, overridable)
    for side in before:
        if before[side] != after[side]:
            return f"{side} ({', '.join(before[side])}) became ({', '.join(after[side])})"
    return None


def _count_ops(nodes: Iterable[onnx.NodeProto], model: onnx.ModelProto) -> Counter[str]:
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    counts: Counter[str] = Counter()
    for node in nodes:
        if function := functions.get((node.domain, node.op_type, node.overload)):
            counts += _count_ops(function.node, model)
        else:
            counts[node.op_type] += 1
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                counts += _count_ops(graph.node, model)
    return counts


def _broken_limit(model: onnx.ModelProto, check: dict[str, Any]) -> str | None:
    if "max_bytes" in check and model.ByteSize() > check["max_bytes"]:
        return f"{model.ByteSize()} bytes, at most {check['max_bytes']} allowed"
    if lost := set(check.get("node_names", ())) - {node.name for node in model.graph.node}:
        return f"no node is named {min(lost)}"
    counts = _count_ops(model.graph.node, model)
    for op_type, least in check.get("min_ops", {}).items():
        if counts[op_type] < least:
            return f"{counts[op_type]} {op_type} left, at least {least} needed"
    return None


def _difference(want: Any, got: Any, check: dict[str, Any]) -> str | None:
    if type(want) is not type(got):
        return f"{type(got).__name__}, expected {type(want).__name__}"
    if isinstance(want, list):
        if len(want) != len(got):
            return f"{len(got)} elements, expected {len(want)}"
        reasons = (_difference(w, g, check) for w, g in zip(want, got, strict=True))
        return next(filter(None, reasons), None)
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return f"{got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    if check.get("skip_values"):
        return None
    want, got = want.ravel(), got.ravel()
    if want.dtype.kind != "f":
        same = want == got
    elif check.get("exact"):
        same = (want == got) & (np.signbit(want) == np.signbit(got))
        same |= np.isnan(want) & np.isnan(got)
    else:
        tolerance = TOLERANCE[want.dtype.name]
        peak = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        same = np.isclose(
            got.astype(float), want.astype(float), tolerance, tolerance * peak, equal_nan=True
        )
    if same.all():
        return None
    index = int(np.argmin(same))
    return f"element {index} is {got.item(index)!r}, expected {want.item(index)!r}"


def _one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:240]
