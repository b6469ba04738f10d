"""The `onnxruntime-gpu` pack: the forms of attention that ONNX Runtime's CUDA kernels need."""

import onnxhone

opt_in = True
backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)
