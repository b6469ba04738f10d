"""The `cleanup` pack: it removes and simplifies, and brings in no fused operator."""

import onnxhone
from onnxhone_cleanup import expands, shuffles

backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)


@onnxhone.hookimpl
def onnxhone_options() -> list[onnxhone.Option[int]]:
    return [expands.LONG_RUN, expands.LARGE, shuffles.SHORTEST_ROW]
