"""Write an engine's table by running ONNX's operator cases on it.

    python -m bench.tables.probing [ENGINE ...]

An operator is supported if some case gives ONNX Runtime's result. That case is then run in the
operator's other versions and types, and with each input computed. The failing cases that the table
does not explain are printed: they are work for the engine's own file, or for its class.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx
import onnxruntime

from bench.engines.trials import ENGINES, ON_DEVICE, attempt
from bench.tables import probes
from bench.tables.cases import cases
from bench.tables.entries import LOWEST_OPSET, Entry, allowed_types, schema_at, write_table
from bench.tables.others import other_trials
from bench.tables.probes import Probe

PROBED = tuple(engine for engine in ENGINES | ON_DEVICE if engine != "onnxruntime")
# A value of any other attribute that is a string or an integer is one of too many to list.
_CHOICES = {
    *("align_corners", "allowzero", "antialias", "approximate", "auto_pad", "ceil_mode"),
    *("coordinate_transformation_mode", "count_include_pad", "direction", "exclude_outside"),
    *("exclusive", "fmod", "interleaved", "inverse", "is_causal", "keep_aspect_ratio_policy"),
    *("largest", "layout", "mode", "nearest_mode", "noop_with_empty_axes", "onesided"),
    *("padding_mode", "reduction", "reverse", "select_last_index", "softcap", "sorted"),
    *("transA", "transB", "upper"),
}

Verdicts = list[tuple[Probe, bool]]
_SILENT = defaultdict[str, set[str]](set)  # For each engine, what ran and gave a wrong result.


def _run(engine: str, found: Iterable[Probe]) -> dict[str, Verdicts]:
    found, verdicts = list(found), defaultdict(list)
    for probe, outcome in zip(found, attempt(engine, [probe.trial for probe in found])):
        verdicts[probe.case.node.op_type].append((probe, outcome.agrees()))
        if not outcome.failure and not outcome.agrees():
            _SILENT[engine].add(probe.case.node.op_type)
            print(f"{engine} is off by {outcome.error:.2g} on {probe.case.name} in {probe.dtype}")
    return verdicts


def _passed(verdicts: Verdicts) -> list[Probe]:
    return [probe for probe, agrees in verdicts if agrees]


def _explains(entry: Entry, probe: Probe) -> bool:
    choices = entry.get("attributes", {})
    return any(probe.attribute(name) not in (*values, None) for name, values in choices.items())


def _attributes(verdicts: Verdicts) -> dict[str, list[Any]]:
    """The values that are left, of each attribute that has a bad one.

    A value is bad if it never passes, or if it is no default and all other failures have it.
    """
    found: dict[str, list[Any]] = {}
    for name in sorted(_CHOICES):
        defaults = {probe.default(name) for probe, _ in verdicts}
        tried = {probe.attribute(name) for probe, _ in verdicts} - {None}
        good = ({probe.attribute(name) for probe in _passed(verdicts)} | defaults) - {None}
        left = [p for p, ok in verdicts if not ok and not _explains({"attributes": found}, p)]
        if len(blamed := {probe.attribute(name) for probe in left}) == 1:
            good -= blamed - defaults
        if tried - good and good:
            found[name] = sorted(good)
    return found


def _opsets(operator: str, verdicts: Verdicts) -> list[list[int]]:
    """The runs of opsets that are left when the versions that failed are taken out."""
    failed = {probe.schema.since_version for probe, agrees in verdicts if not agrees}
    runs: list[list[int]] = []
    for opset in range(LOWEST_OPSET, probes.OPSETS[-1] + 1) if failed else ():
        if (schema := schema_at(operator, opset)) and schema.since_version not in failed:
            if runs and runs[-1][1] == opset - 1:
                runs[-1][1] = opset
            else:
                runs.append([opset, opset])
    return runs


def _types(probe: Probe, verdicts: Verdicts) -> list[str] | None:
    """A type that could not be tried is given the benefit of the doubt."""
    failed = {other.dtype for other, agrees in verdicts if not agrees}
    allowed = allowed_types(onnx.defs.get_schema(probe.case.node.op_type, probes.OPSETS[-1]))
    return sorted(allowed.intersection(probes.TYPES) - failed) if failed else None


def _try_cases(engine: str) -> dict[str, Verdicts]:
    """An operator that fails with constant operands is tried with fed ones, and on integers."""
    tried = _run(engine, (p for found in cases().values() for p in probes.of_cases(found, True)))
    failing = [name for name, verdicts in tried.items() if not _passed(verdicts)]
    fed = (p for name in failing for p in probes.of_cases(cases()[name], False))
    whole = (p for name in failing for p in probes.in_other_types(tried[name][0][0], ["int32"]))
    for again in (_run(engine, whole), _run(engine, fed)):
        tried |= {name: verdicts for name, verdicts in again.items() if _passed(verdicts)}
    return tried


def table(engine: str) -> Mapping[str, Any]:
    tried = _try_cases(engine)
    first = {name: found[0] for name, verdicts in tried.items() if (found := _passed(verdicts))}
    # The case with the most inputs tells most about which of them must be constant.
    widest = {name: max(_passed(tried[name]), key=lambda p: len(p.case.feeds)) for name in first}

    def vary(bases: Mapping[str, Probe], how: Callable[[Probe], Iterable[Probe]]) -> Any:
        return _run(engine, (probe for base in bases.values() for probe in how(base)))

    # Where the Casts around a node fail by themselves, a probe says nothing about the node.
    alone = _run(engine, probes.in_other_types(first["Identity"], probes.TYPES))["Identity"]
    untried = {probe.dtype for probe, agrees in alone if not agrees and engine not in ON_DEVICE}
    types = vary(first, lambda p: probes.in_other_types(p, set(probes.TYPES) - untried))
    versions = vary(first, probes.in_other_versions)
    inputs = vary(widest, probes.with_a_free_input)
    operators = {}
    for name, probe in sorted(first.items()):
        fixed = [max(p.free - widest[name].free) for p, agrees in inputs[name] if not agrees]
        entry = {
            "types": _types(probe, types[name]),
            "attributes": _attributes(tried[name]),
            "constant_inputs": fixed,
        }
        entry = {key: value for key, value in entry.items() if value}
        runs = _opsets(name, versions[name])
        if entry or runs:
            operators[name] = [{"opsets": run} | entry for run in runs] or [entry]
        if left := [p.case.name for p, ok in tried[name] if not ok and not _explains(entry, p)]:
            print(f"{engine} also fails {len(left)} of {len(tried[name])}:", *left[:6])
    names, trials = zip(*other_trials(engine in ON_DEVICE))
    others = dict(zip(names, attempt(engine, trials)))
    running = first.keys() | {name for name, outcome in others.items() if outcome.agrees()}
    silent = _SILENT[engine] | {n for n, o in others.items() if not o.failure and not o.agrees()}
    unsupported = (tried.keys() | others.keys()) - running
    operators |= {name: [{"types": ["float16", "float32"]}] for name in running if "::" in name}
    # With a fallback, most that is refused runs well elsewhere.
    silent = set() if engine in ON_DEVICE else silent
    return {
        "opsets": [LOWEST_OPSET, probes.OPSETS[-1]],
        "unsupported": sorted(unsupported),
        "wrong": sorted(silent & (unsupported | operators.keys())),
        "operators": operators,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=PROBED, metavar="ENGINE")
    onnxruntime.set_default_logger_severity(4)
    for engine in parser.parse_args().engines:
        if engine not in PROBED:
            parser.error(f"{engine} is none of {', '.join(PROBED)}")
        print(write_table(f"{engine}-operators", "bench.tables.probing", table(engine)), flush=True)


if __name__ == "__main__":
    main()
