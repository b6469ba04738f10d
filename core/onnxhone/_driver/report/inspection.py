"""A description of a model that needs none of its weights."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._driver.report.text import printable, size_text, table
from onnxhone._model.io.types import type_proto, type_text
from onnxhone._rewrite.record import census, weights

_LARGEST = 10
_LISTS = ("operator", "refused", "left"), ("on the CPU", "fallback", "fallback_left")


def describe(model: ir.Model, path: str) -> dict[str, Any]:
    def interface(values: Sequence[ir.Value]) -> list[dict[str, Any]]:
        return [{"name": v.name, "type": type_text(type_proto(v.type, v.shape))} for v in values]

    counted, stored = census(model), list(weights(model.graph))
    parameters, sizes = Counter[str](), Counter[str]()
    for _, tensor in stored:
        parameters[tensor.dtype.name.lower()] += tensor.size
        sizes[tensor.dtype.name.lower()] += tensor.nbytes
    largest = sorted(stored, key=lambda item: -item[1].nbytes)[:_LARGEST]
    return {
        "path": path,
        "file_bytes": counted.file_bytes,
        "ir_version": model.ir_version,
        "producer": f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        "opsets": {domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
        "inputs": interface([value for value in model.graph.inputs if not value.is_initializer()]),
        "defaults": sum(value.is_initializer() for value in model.graph.inputs),
        "outputs": interface(model.graph.outputs),
        "functions": len(model.functions),
        "nodes": counted.nodes,
        "operators": counted.operators,
        "parameters": parameters.total(),
        "weight_bytes": sizes.total(),
        "types": {
            name: {"parameters": parameters[name], "bytes": size}
            for name, size in sizes.most_common()
        },
        "largest_tensors": [
            {
                "name": name,
                "type": t.dtype.name.lower(),
                "shape": list(t.shape.numpy()),
                "bytes": t.nbytes,
            }
            for name, t in largest
        ],
    }


def as_text(models: Sequence[dict[str, Any]]) -> str:
    """One column for each model."""
    rows: list[Sequence[object]] = [("", *(model["path"] for model in models))]
    sections = [_sections(model) for model in models]
    for title in sections[0]:
        keys = dict.fromkeys(key for section in sections for key in section[title])
        rows += [[""] * (len(models) + 1), [title, *[""] * len(models)]] if title and keys else []
        rows += [
            (f"{'  ' * bool(title)}{key}", *(s[title].get(key, "-") for s in sections))
            for key in keys
        ]
    verdicts = (_verdict(model["path"], model["backend"]) for model in models if "backend" in model)
    return "\n\n".join([table(rows), *verdicts])


def _verdict(path: str, backend: dict[str, Any]) -> str:
    unfit = [("opset", "opset_fits"), ("IR version", "ir_version_fits")]
    lines = [f"the {what} is outside its range" for what, key in unfit if not backend[key]]
    for heading, *keys in _LISTS:
        before, after = (Counter((r["operator"], r["reason"]) for r in backend[k]) for k in keys)
        if rows := [(*kind, before[kind], after[kind] or "none") for kind in before | after]:
            lines.append(table([(heading, "reason", "nodes", "left with --backend"), *rows], 2))
    lines += [f"with --backend: {printable(warning)}" for warning in backend["warnings"]]
    title = f"backend {backend['name']} on {path}:"
    return "\n".join([printable(title) + ("" if lines else " it refuses nothing"), *lines])


def _sections(model: dict[str, Any]) -> dict[str, dict[str, object]]:
    general = {
        "file": size_text(model["file_bytes"]),
        "producer": model["producer"] or "-",
        "IR version": model["ir_version"],
        **{f"opset {domain}": version for domain, version in model["opsets"].items()},
        **{key: model[key] for key in ("nodes", "parameters")},
        **{key: model[key] for key in ("functions", "defaults") if model[key]},
    }
    return {
        "": general,
        **{
            side: {value["name"]: value["type"] for value in model[side]}
            for side in ("inputs", "outputs")
        },
        "operators": model["operators"],
        "weights": {
            name: f"{t['parameters']:,} in {size_text(t['bytes'])}"
            for name, t in model["types"].items()
        },
        "largest tensors": {
            t["name"]: f"{t['type']}[{','.join(map(str, t['shape']))}] {size_text(t['bytes'])}"
            for t in model["largest_tensors"][:5]
        },
    }
