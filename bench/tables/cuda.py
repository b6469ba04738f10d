"""Write the CUDA provider's table from the kernel registry of each release.

    python -m bench.tables.cuda FOLDER

FOLDER holds the releases, each from `python -m bench.providers.stubs FOLDER/1.23 1.23.2`. Those
before 1.23 do not load over the stubs.
"""

import argparse
import itertools
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from bench.providers import stubs
from bench.tables.entries import (
    Entry,
    data_variable,
    schema_at,
    standard_operators,
    type_names,
    write_table,
)
from bench.tables.kernels import OPSETS, Kernel, changes, matches

_ASK = """
import json, onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state
kernels = [(k.domain, k.op_name, *k.version_range, k.type_constraints)
           for k in state.get_all_opkernel_def() if k.provider == "CUDAExecutionProvider"]
schemas = state.get_all_operator_schema()
first = {f"{s.domain}::{s.name}": s.inputs[0].typeStr for s in schemas if s.inputs}
newest = max(s.since_version for s in schemas if not s.domain)
print(json.dumps([onnxruntime.__version__, kernels, first, newest]))
"""
_RARE = {"string", "complex64", "complex128"}


def _entries(schema: onnx.defs.OpSchema, kernels: Sequence[Kernel]) -> list[Entry]:
    """One for each set of limits on the types other than the data's."""
    allowed = {c.type_param_str: type_names(c.allowed_type_strs) for c in schema.type_constraints}
    variable, groups = data_variable(schema), defaultdict[str, set[str]](set)
    if schema.name == "QuantizeLinear":
        variable = schema.outputs[0].type_str
    for *_, constraints in filter(lambda kernel: matches(schema, kernel), kernels):
        taken = {name: type_names(constraints.get(name, [])) & of for name, of in allowed.items()}
        taken = {name: types for name, types in taken.items() if name in constraints}
        others = {
            n: sorted(t) for n, t in taken.items() if n != variable and allowed[n] - t - _RARE
        }
        groups[json.dumps(others, sort_keys=True)] |= taken.get(
            variable, allowed.get(variable, set())
        )
    found = []
    for others, types in sorted(groups.items()):
        entry = {"types": sorted(types)} if allowed.get(variable, set()) - types else {}
        found.append(entry | ({"type_constraints": json.loads(others)} if others != "{}" else {}))
    return found


def _standard(operator: str, kernels: Sequence[Kernel], newest: int) -> list[Entry] | None:
    schemas = ((opset, schema_at(operator, opset)) for opset in OPSETS if opset <= newest)
    each = [(opset, _entries(schema, kernels)) for opset, schema in schemas if schema]
    runs = [(found, [n for n, _ in run]) for found, run in itertools.groupby(each, lambda p: p[1])]
    if len(runs) == 1 and runs[0][0]:
        return runs[0][0]
    return [{"opsets": [at[0], at[-1]]} | entry for found, at in runs for entry in found] or None


def _ask(folder: Path) -> dict[str, Any]:
    output = subprocess.check_output([sys.executable, "-c", _ASK], env=stubs.environment(folder))
    version, listed, first, newest = json.loads(output.splitlines()[-1])
    kernels = defaultdict[str, list[Kernel]](list)
    for domain, operator, *kernel in listed:
        kernels[f"{domain}::{operator}" if domain else operator].append(tuple(kernel))
    newest = min(newest, OPSETS[-1])
    table = {
        operator: _standard(operator, kernels[operator], newest)
        for operator in standard_operators()
        if operator != "Constant" and any(schema_at(operator, n) for n in range(newest + 1))
    }
    for name, found in kernels.items():
        if name.startswith(("com.microsoft::", "ai.onnx.ml::")):
            types = type_names([t for *_, held in found for t in held.get(first.get(name), [])])
            table[name] = [{"types": sorted(types)}] if types else []
    return {"version": version.rpartition(".")[0], "opsets": [OPSETS[0], newest], "table": table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    newest, *earlier = map(_ask, sorted(parser.parse_args().folder.iterdir(), reverse=True))
    table = {
        "versions": [(newest, *earlier)[-1]["version"], newest["version"]],
        "opsets": newest["opsets"],
        "unsupported": [name for name, found in newest["table"].items() if found is None],
        "operators": {
            n: found for n, found in newest["table"].items() if found not in (None, [{}])
        },
    }
    table["until"] = {release["version"]: changes(newest, release) for release in earlier}
    print(write_table("onnxruntime-cuda-kernels", "bench.tables.cuda", table))


if __name__ == "__main__":
    main()
