"""Padding that a sliding window can do itself."""

from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, require
from onnxhone_cleanup.pads import flat_pads, widths_of


class PadWindow(PatternOptimization):
    """Conv or AveragePool of x padded with zeros = the same of x, with larger pads"""

    roots = ("Conv", "AveragePool")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        pad = g.node_before(node.inputs[0], "Pad")
        if pad is None:
            return self.none(node, "the input is not padded")
        auto_pad = g.get_attribute(node, "auto_pad")
        require(auto_pad in ("NOTSET", "VALID"), "its own pads depend on the input's size")
        own, kernel = g.get_attribute(node, "pads"), g.get_attribute(node, "kernel_shape")
        require(own is not None and kernel is not None, "the window is not known")
        require(auto_pad == "NOTSET" or not any(own), "it states pads that it does not use")
        require(g.get_constant_or_attribute(pad, "constant_value") == 0, "it may not add zeros")
        widths = widths_of(g, pad, len(kernel) + 2)
        require(not any(flat_pads(widths[:2])), "the batch or the channels are padded")
        pads = [a + b for a, b in zip(own, flat_pads(widths[2:]), strict=True)]
        attributes: dict[str, Any] = g.get_attributes(node) | {"auto_pad": None, "pads": pads}
        if node.op_type == "AveragePool":
            counts_pads = g.get_attribute(node, "count_include_pad") or not any(own)
            require(counts_pads, "it leaves its own pads out of the average")
            require(not g.get_attribute(node, "ceil_mode"), "the last window depends on the pads")
            require(set(g.get_attribute(node, "dilations", [1])) == {1}, "the window is dilated")
            require(all(p < k for p, k in zip(pads, kernel * 2)), "a pad would fill the window")
            sizes = g.get_shape(pad.inputs[0])[2:]
            require(all(g.at_least(size, 1) for size in sizes), "pooling refuses an empty image")
            attributes["count_include_pad"] = 1

        def apply(g: Builder, pad: ir.Node, node: ir.Node) -> ir.Node:
            return g.make_node(node.op_type, [pad.inputs[0], *node.inputs[1:]], **attributes)

        return MatchResult(self, [pad, node], apply)


PATTERNS: list[PatternOptimization] = [PadWindow()]
