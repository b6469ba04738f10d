"""The `lowering` pack: it spells an operator with others, where an engine lacks it."""

import importlib

import onnxhone

opt_in = True

_TOPICS = """
    activations arithmetic attention comparisons defaults einsum functions gathers layouts
    logic loops matrices normalizations ranks reductions respellings rotary
    sampling scatters selections spectra
"""


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    """Most runs lower nothing, so the topics are imported only here."""
    topics = (importlib.import_module(f"{__name__}.{name}") for name in _TOPICS.split())
    return [pattern for topic in topics for pattern in topic.PATTERNS]
