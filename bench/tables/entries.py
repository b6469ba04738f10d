"""From what runs at each opset to the entries of a backend's file, and their text."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from bench.processes import ROOT

FOLDER = ROOT / "plugins" / "onnxhone_backends"
LOWEST_OPSET = 7
_NAMES = {"float": "float32", "double": "float64"}

Entry = dict[str, Any]


def schema_at(operator: str, opset: int) -> onnx.defs.OpSchema | None:
    if not onnx.defs.has(operator, opset, ""):
        return None
    schema = onnx.defs.get_schema(operator, opset)
    return None if schema.deprecated else schema


def standard_operators() -> list[str]:
    return sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def data_variable(schema: onnx.defs.OpSchema) -> str:
    """The type variable that an entry's `types` speak of."""
    result = schema.outputs[0].type_str
    if not schema.inputs or any(given.type_str == result for given in schema.inputs):
        return result
    return schema.inputs[0].type_str


def type_names(spelled: Sequence[str]) -> set[str]:
    """The tensor types among ONNX's `tensor(float)`, `seq(tensor(float))` and so on."""
    names = (text[len("tensor(") : -1] for text in spelled if text.startswith("tensor("))
    return {_NAMES.get(name, name) for name in names}


def allowed_types(schema: onnx.defs.OpSchema) -> set[str]:
    variable = data_variable(schema)
    constraints = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    return type_names(constraints.get(variable, [variable]))


def element_type(name: str) -> int:
    spelled = {ours: theirs for theirs, ours in _NAMES.items()}.get(name, name)
    return onnx.TensorProto.DataType.Value(spelled.upper())


def entries(verdicts: Mapping[int, Mapping[str, bool]]) -> list[Entry] | None:
    """The fewest entries that accept what runs, given whether each type does at each opset.

    None if nothing runs, and no entry if everything does.
    """
    runs: list[tuple[list[int], dict[str, bool]]] = []
    for opset, types in sorted(verdicts.items()):
        if runs and all(runs[-1][1].get(name, ran) == ran for name, ran in types.items()):
            runs[-1][0].append(opset)
            runs[-1][1].update(types)
        else:
            runs.append(([opset], dict(types)))
    found = []
    for opsets, types in runs:
        entry: Entry = {"opsets": [opsets[0], opsets[-1]]} if len(runs) > 1 else {}
        if not all(types.values()):
            entry["types"] = sorted(name for name, ran in types.items() if ran)
        if any(types.values()):
            found.append(entry)
    return [entry for entry in found if entry] if found else None


def _key(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value)


def _line(key: str, value: Any) -> str:
    line = f"{_key(key)} = {_value(value)}"
    if len(line) <= 100 or not isinstance(value, list):
        return line
    if isinstance(value[0], dict):
        rows = [f"{_value(entry)}," for entry in value]
    else:
        rows = textwrap.wrap(_value(value)[1:-1] + ",", 96, break_long_words=False)
    return "\n    ".join([f"{_key(key)} = [", *rows]) + "\n]"


def _section(table: Mapping[str, Any], path: str) -> list[str]:
    lines = [_line(k, v) for k, v in table.items() if k not in ("operators", "until") and v != []]
    if path and lines:
        lines.insert(0, f"\n[{path}]")
    if operators := table.get("operators"):
        lines.append(f"\n[{path}.operators]" if path else "\n[operators]")
        for name, found in sorted(operators.items()):
            lines.append(_line(name, found if len(found) > 1 else (*found, {})[0]))
    for version, changes in table.get("until", {}).items():
        lines += _section(changes, f'until."{version}"')
    return lines


def write_table(name: str, command: str, table: Mapping[str, Any]) -> Path:
    """Write a hidden backend, for others to extend. `operators` maps names to lists of entries."""
    head = {"format_version": 1, "name": name, "hidden": True}
    path = FOLDER / f"{name}.toml"
    lines = [f"# Written by `python -m {command}`. Do not edit.", *_section(head | table, "")]
    path.write_text("\n".join(lines) + "\n")
    return path
