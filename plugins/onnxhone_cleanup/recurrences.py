"""LSTM, GRU and RNN."""

import onnx_ir as ir

from onnxhone import Graph, MatchResult, PatternOptimization, prefer
from onnxhone_cleanup import layout_examples

_STATES = (5, 6)  # The positions of initial_h and initial_c.


class ZeroState(PatternOptimization):
    """LSTM, GRU or RNN that starts from a state of zeros = the same without that state"""

    roots = ("LSTM", "GRU", "RNN")
    assumes = "finite"  # Without a state, a runtime may skip the product of 0 and an infinite R.
    examples = layout_examples.ZERO_STATE

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        inputs = [
            None if i in _STATES and g.get_uniform(value) == 0 else value
            for i, value in enumerate(node.inputs)
        ]
        prefer(inputs != list(node.inputs), "no initial state is known to be zero")
        return MatchResult(self, [node], lambda g, _: g.remake(node, inputs, node.outputs))
