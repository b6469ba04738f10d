"""Have optimized models judged in another process, so that the caller stays small."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.processes import measure, module


@dataclass
class Verdict:
    """What could be learned of a model. `failure` is empty if it agrees with the original."""

    nodes: int | None = None
    error: float | None = None
    failure: str = ""


def judge(original: Path, optimized: Sequence[Path]) -> list[Verdict]:
    """The verdict on the original, then on each optimized model.

    One process judges them all. If a model crashes it, another takes over the rest.
    """
    run = measure(module("bench.judge", original, *optimized))
    verdicts = [Verdict(**json.loads(line)) for line in run.stdout.splitlines()]
    if not verdicts:
        return [Verdict(failure=f"the original does not run: {run.failure}")] * (1 + len(optimized))
    if len(verdicts) <= len(optimized):
        rest = optimized[len(verdicts) :]
        verdicts.append(Verdict(failure=f"crashes onnx or ONNX Runtime: {run.failure}"))
        verdicts += judge(original, rest)[1:] if rest else []
    return verdicts
