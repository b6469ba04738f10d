"""The `demand` pack: the graph computes only the part of a value that is read."""

import onnxhone
from onnxhone_demand.patterns import PATTERNS

backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return list(PATTERNS)
