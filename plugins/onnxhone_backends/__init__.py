"""The `backends` pack: a file for each engine that says what it runs, and what pays there."""

from pathlib import Path

import onnxhone
from onnxhone_backends.engines import ENGINES
from onnxhone_backends.propagation import (
    CROSSED,
    requantized_after,
    requantized_in_gemm,
    unchanged_input,
)

__all__ = ["CROSSED", "requantized_after", "requantized_in_gemm", "unchanged_input"]


@onnxhone.hookimpl
def onnxhone_backends() -> list[Path | type[onnxhone.Backend]]:
    taken = {engine.file for engine in ENGINES}
    return [*ENGINES, *sorted(set(Path(__file__).parent.glob("*.toml")) - taken)]
