from onnxhone import PatternOptimization

PATTERNS: list[PatternOptimization] = []
