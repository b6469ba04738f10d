"""Write ONNX Runtime's tables from the kernel registry of each release.

    python -m bench.tables.kernels FOLDER

FOLDER holds the earlier releases, each from `pip install --no-deps --target FOLDER/1.20
onnxruntime==1.20.1`. The installed one is the newest.

A node runs if it has a kernel, if it is in float16 and has one for float32, or if the runtime
expands its function body. The last depends on the model's opset, so it is tried.
"""

import argparse
import json
import os
import pickle
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from bench.processes import ROOT, module
from bench.tables.cases import Case, cases
from bench.tables.entries import (
    LOWEST_OPSET,
    Entry,
    allowed_types,
    data_variable,
    element_type,
    entries,
    schema_at,
    standard_operators,
    type_names,
    write_table,
)

COMMAND = "bench.tables.kernels"
OPSETS = range(LOWEST_OPSET, onnx.defs.onnx_opset_version() + 1)
_OPEN_END = 2**31 - 1
_OTHER_DOMAINS = ("com.microsoft", "com.microsoft.nchwc", "ai.onnx.ml")
_FLOATS = {"float16", "bfloat16", "float32", "float64"}
_TRIED = _FLOATS | {"bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"}
_WITHOUT_KERNEL = {"Constant", "SequenceMap"}  # They become an initializer and a Loop.
# No one type says whether these run.
_OF_SEVERAL_TYPES = {"Cast", "CastLike", "DequantizeLinear", "EyeLike", "If", "Loop", "Scan"}

Kernel = tuple[int, int, dict[str, list[str]]]


def _one_node(case: Case, opset: int, name: str, ir_version: int = 10) -> bytes:
    """The case with its data in another type, less what the operator lacks at this opset."""
    schema = onnx.defs.get_schema(case.node.op_type, opset)
    node = helper.make_node(schema.name, case.node.input[: schema.max_input], case.node.output)
    node.attribute.extend(a for a in case.node.attribute if a.name in schema.attributes)
    inputs = []
    for index, given in enumerate(node.input):
        if given:
            array, formal = case.feeds[given], schema.inputs[min(index, len(schema.inputs) - 1)]
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            is_data = formal.type_str == data_variable(schema)
            if is_data or (name in _FLOATS and array.dtype.kind == "f"):
                dtype = element_type(name)
            inputs.append(helper.make_tensor_value_info(given, dtype, array.shape))
    graph = helper.make_graph([node], "main", inputs, [onnx.ValueInfoProto(name=node.output[0])])
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version).SerializeToString()


def _trials() -> Iterator[tuple[str, bytes]]:
    relu = cases()["Relu"][0]
    for opset in OPSETS:
        yield f"opset {opset}", _one_node(relu, opset, "float32")
    for version in range(3, onnx.IR_VERSION + 1):
        yield f"ir {version}", _one_node(relu, 13, "float32", version)
    for operator, found in cases().items():
        case = min(
            found, key=lambda case: {a.dtype.name for a in case.feeds.values()} - _TRIED != set()
        )
        for opset in OPSETS:
            schema = schema_at(operator, opset)
            if schema and (schema.has_function or schema.has_context_dependent_function):
                for name in allowed_types(schema) & _TRIED:
                    yield f"{operator} {opset} {name}", _one_node(case, opset, name)


def matches(schema: onnx.defs.OpSchema, kernel: Kernel) -> bool:
    """A range with no end holds only for the version at which it starts."""
    (first, last, _), since = kernel, schema.since_version
    return first == since or first < since <= last < _OPEN_END


def kernel_types(schema: onnx.defs.OpSchema, kernels: Sequence[Kernel]) -> set[str] | None:
    """The types of the kernels that the runtime matches with this schema; None without any."""
    variable, found = data_variable(schema), None
    for first, last, constraints in kernels:
        if matches(schema, (first, last, constraints)):
            known = type_names(constraints.get(variable, []))
            found = (found or set()) | (known or allowed_types(schema))
    return found


def standard_table(
    kernels: dict[str, list[Kernel]], opened: set[str], newest: int
) -> dict[str, list[Entry] | None]:
    """The entries of each operator that exists up to the opset `newest`."""
    table = {}
    for operator in standard_operators():
        verdicts = {}
        for opset in range(LOWEST_OPSET, newest + 1):
            if (schema := schema_at(operator, opset)) is None or operator in _WITHOUT_KERNEL:
                continue
            found = kernel_types(schema, kernels.get(operator, []))
            runs = (found or set()) | ({"float16"} if found and "float32" in found else set())
            verdicts[opset] = {
                name: name in runs or f"{operator} {opset} {name}" in opened
                for name in allowed_types(schema)
                if not name.startswith("complex") and operator not in _OF_SEVERAL_TYPES
            } or {"any": found is not None or f"{operator} {opset} float32" in opened}
        if verdicts:
            table[operator] = entries(verdicts)
    return table


def other_table(
    kernels: dict[str, list[Kernel]], giving_t: set[str]
) -> dict[str, list[Entry] | None]:
    """Types are given only where one variable says them all, and is that of the first output."""
    table: dict[str, list[Entry] | None] = {}
    for name, found in kernels.items():
        if name.rpartition("::")[0] in _OTHER_DOMAINS:
            types = type_names([t for *_, constraints in found for t in constraints.get("T", [])])
            plain = all(constraints.keys() == {"T"} for *_, constraints in found)
            plain = plain and name in giving_t and {"float32"} <= types <= _FLOATS
            table[name] = [{"types": sorted(types | {"float16"})}] if plain else []
    return table


def _ask(site: Path | None, trials: Path) -> dict[str, Any]:
    environment = os.environ | ({"PYTHONPATH": str(site.absolute())} if site else {})
    command = module("bench.tables.registry", trials)
    output = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    answer = json.loads(output.splitlines()[-1])
    kernels, opened = defaultdict(list), set(answer["opened"])
    for domain, operator, *kernel in answer["kernels"]:
        kernels[f"{domain}::{operator}" if domain else operator].append(kernel)
    newest = max(opset for opset in OPSETS if f"opset {opset}" in opened)
    return {
        "version": answer["version"].rpartition(".")[0],
        "opsets": [LOWEST_OPSET, newest],
        "max_ir_version": max(int(key[3:]) for key in opened if key.startswith("ir ")),
        "table": standard_table(kernels, opened, newest)
        | other_table(kernels, set(answer["giving_t"])),
    }


def _clipped(found: list[Entry], newest: int) -> list[Entry]:
    """What entries say of the opsets up to `newest`."""
    kept = [entry for entry in found if entry.get("opsets", [0])[0] <= newest]
    if len(kept) == 1 and kept[0].get("opsets", [0, newest])[1] >= newest:
        return [{k: v for k, v in kept[0].items() if k != "opsets" or v[0] > LOWEST_OPSET}]
    ends = ((e, e.get("opsets")) for e in kept)
    return [e | {"opsets": [at[0], min(at[1], newest)]} if at else e for e, at in ends]


def changes(state: dict[str, Any], release: dict[str, Any]) -> dict[str, Any]:
    """How an earlier release differs from `state`, which becomes what it then describes."""
    keys = [key for key in ("opsets", "max_ir_version") if release.get(key) != state.get(key)]
    differing = {key: release[key] for key in keys}
    state |= differing
    differing |= {"unsupported": [], "operators": {}}
    for name, later in state["table"].items():
        if later is None or (name not in release["table"] and "::" not in name):
            continue
        found = release["table"].get(name)
        if found is None:
            differing["unsupported"].append(name)
        elif found != later and (found or [{}]) != _clipped(later, release["opsets"][1]):
            differing["operators"][name] = found
        else:
            continue
        state["table"][name] = found
    differing["unsupported"].sort()
    return {key: value for key, value in differing.items() if value}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    sites = sorted(parser.parse_args().folder.iterdir(), reverse=True)
    with tempfile.TemporaryDirectory() as folder:
        trials = Path(folder) / "trials.pickle"
        trials.write_bytes(pickle.dumps(dict(_trials())))
        newest, *earlier = [_ask(site, trials) for site in (None, *sites)]
    table = newest["table"]
    # Every default run reads this file, so other domains and earlier releases go in a second.
    kernels = {
        "opsets": newest["opsets"],
        "max_ir_version": newest["max_ir_version"],
        "unsupported": [name for name, found in table.items() if found is None],
        "operators": {name: found for name, found in table.items() if found and "::" not in name},
    }
    print(write_table("onnxruntime-kernels", COMMAND, kernels))
    releases = {
        "extends": "onnxruntime-kernels",
        "versions": [(newest, *earlier)[-1]["version"], newest["version"]],
        "operators": {name: found for name, found in table.items() if "::" in name},
        "until": {release["version"]: changes(newest, release) for release in earlier},
    }
    print(write_table("onnxruntime-releases", COMMAND, releases))


if __name__ == "__main__":
    main()
