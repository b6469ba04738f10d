"""The `demand` pack: the graph computes only the part of a value that is read."""

import onnxhone

backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)
