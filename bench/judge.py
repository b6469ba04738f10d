"""Count the nodes of optimized models and compare their outputs with the original's.

    python -m bench.judge ORIGINAL [OPTIMIZED ...]

Prints a line of JSON for the original and then for each optimized model. Both run in ONNX Runtime
with its optimizer off, on every input set. The error of an output is its largest absolute
difference over the original's largest magnitude; a changed shape or a NaN is a failure.
"""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from bench.corpus import input_sets
from bench.verdicts import Verdict

BOUND = 1e-4
LOOSER_BOUNDS = {
    "minilm_int8_hub": 3e-2,  # A rounding difference can move an activation to the next 8-bit step.
    "piper_hub": 1e-2,  # The waveform amplifies rounding.
}
# Rounding shifts the phase of Kokoro's waveform, so only its shape is compared. The values are
# compared upstream of the vocoder, at whichever of these tensors an optimizer has kept.
PROBES = {
    "kokoro_hub": (
        "/encoder/F0_proj/Conv_output_0",
        "/encoder/N_proj/Conv_output_0",
        "/decoder/decoder/decode.3/Div_4_output_0",
    )
}

Tensors = dict[str, np.ndarray]


class DisagreementError(Exception):
    """Outputs differ in a way that no number describes."""


def count_nodes(model: onnx.ModelProto) -> int:
    """Count through subgraphs, with functions inlined and Constant left out."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def count(nodes: Iterable[onnx.NodeProto]) -> int:
        total = 0
        for node in nodes:
            function = functions.get((node.domain, node.op_type, node.overload))
            total += count(function.node) if function else node.op_type != "Constant"
            for attribute in node.attribute:
                total += sum(count(graph.node) for graph in (attribute.g, *attribute.graphs))
        return total

    return count(model.graph.node)


def with_probes(path: Path, probes: Iterable[str]) -> bytes:
    """The model with those of `probes` that it computes as further outputs."""
    model = onnx.load(path)
    computed = {name for node in model.graph.node for name in node.output}
    kept = [name for name in probes if name in computed]
    if not kept:
        raise DisagreementError("none of the tensors to compare has kept its name")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in kept)
    return bytes(model.SerializeToString())


def relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    difference = np.abs(expected.astype(np.float64) - actual).max(initial=0)
    return float(difference / (np.abs(expected).max(initial=0) or 1))


def largest_error(expected: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> float:
    """Of any output. A NaN stays one."""
    for want, got in zip(expected, found, strict=True):
        if want.shape != got.shape:
            raise DisagreementError(f"an output has the shape {got.shape}, not {want.shape}")
    return float(np.max(list(map(relative_error, expected, found))))


class Reference:
    """An original model's outputs, computed once for all its optimized versions."""

    def __init__(self, path: Path) -> None:
        self.bound = LOOSER_BOUNDS.get(path.stem, BOUND)
        self.probes = PROBES.get(path.stem, ())
        self.feeds: list[Tensors] = [dict(np.load(file)) for file in input_sets(path)]
        self.expected = self.run(path)

    def run(self, path: Path) -> list[Tensors]:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        source = with_probes(path, self.probes) if self.probes else path
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return [dict(zip(names, session.run(names, feeds), strict=True)) for feeds in self.feeds]

    def error(self, path: Path) -> float:
        """The largest relative error of any output on any input set."""
        errors = [0.0]
        for expected, actual in zip(self.expected, self.run(path), strict=True):
            if lost := expected.keys() - actual.keys() - set(self.probes):
                raise DisagreementError(f"output {min(lost)} is missing")
            for name in expected.keys() & actual.keys():
                want, got = expected[name], actual[name]
                if want.shape != got.shape:
                    raise DisagreementError(f"{name} has shape {got.shape}, not {want.shape}")
                if np.isnan(error := relative_error(want, got)):
                    raise DisagreementError(f"{name} holds NaN")
                if not self.probes or name in self.probes:
                    errors.append(error)
        return max(errors)

    def judge(self, path: Path) -> Verdict:
        verdict = Verdict()
        try:
            verdict.nodes = count_nodes(onnx.load(path, load_external_data=False))
            verdict.error = self.error(path)
        except Exception as error:  # The errors of onnxruntime share no narrower base class.
            verdict.failure = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        else:
            if verdict.error > self.bound:
                verdict.failure = f"error {verdict.error:.1e}, over the bound {self.bound:.0e}"
        return verdict


def main() -> None:
    original, *optimized = map(Path, sys.argv[1:])
    reference = Reference(original)
    nodes = count_nodes(onnx.load(original, load_external_data=False))
    print(json.dumps(asdict(Verdict(nodes, 0.0))), flush=True)
    for path in optimized:
        print(json.dumps(asdict(reference.judge(path))), flush=True)


if __name__ == "__main__":
    main()
