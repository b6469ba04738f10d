"""The `lowering` pack: it spells an operator with others, where an engine lacks it."""

import onnxhone
from onnxhone_lowering import options

opt_in = True


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)


@onnxhone.hookimpl
def onnxhone_options() -> list[onnxhone.Option[int]]:
    return [options.LONGEST_TRIANGLE, options.EXACT_SUM]
