"""The `onnxruntime-gpu` pack: the forms that let ONNX Runtime use flash attention."""

import onnxhone

opt_in = True
backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)
