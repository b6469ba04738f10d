"""Nodes that give back their input."""

from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, op, require, rule


class NoOp(PatternOptimization):
    """A pattern that says only when its root gives back its first input."""

    def holds(self, g: Graph, node: ir.Node) -> None:
        raise NotImplementedError

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        self.holds(g, node)
        return MatchResult(self, [node], self.apply, benefit=4)

    def apply(self, g: Builder, node: ir.Node) -> ir.Value | None:
        return node.inputs[0]


class IdentityNoOp(NoOp):
    """Identity(x) = x, and so is Concat, Sum, Mean, Min or Max of one input"""

    roots = ("Identity", "Concat", "Sum", "Mean", "Min", "Max")

    def holds(self, g: Graph, node: ir.Node) -> None:
        require(len(node.inputs) == 1, "it has several inputs")


@rule(lambda x, to: op.Cast(x, to=to))
def cast_no_op(g: Graph, x: Any, to: int) -> Any:
    """Cast(x) = x, when x already has the type"""
    require(g.get_type(x) == to, "the type changes")
    return x


class DropoutNoOp(NoOp):
    """Dropout(x) = x, unless it is training"""

    roots = ("Dropout",)

    def holds(self, g: Graph, node: ir.Node) -> None:
        require(not g.has_side_effects(node), "it may be in training mode")


class ReshapeNoOp(NoOp):
    """Reshape, Flatten, Squeeze, Expand or Tile of x = x, when the shape stays"""

    roots = ("Reshape", "Flatten", "Squeeze", "Expand", "Tile")

    def holds(self, g: Graph, node: ir.Node) -> None:
        require(g.same_shape(node.inputs[0], node.outputs[0]), "the shape may change")


class SliceNoOp(NoOp):
    """x[:] = x"""

    roots = ("Slice",)

    def holds(self, g: Graph, node: ir.Node) -> None:
        require(not g.get_slices(node), "it may leave something out")


class PadNoOp(NoOp):
    """Pad(x) = x, when every pad is 0"""

    roots = ("Pad",)

    def holds(self, g: Graph, node: ir.Node) -> None:
        pads = g.get_constant_or_attribute(node, "pads")
        require(pads is not None and not any(pads), "a pad may not be 0")


class SplitNoOp(NoOp):
    """Split(x) into one part = x"""

    roots = ("Split",)

    def holds(self, g: Graph, node: ir.Node) -> None:
        require(len(node.outputs) == 1, "it has several outputs")


class ReduceNoOp(PatternOptimization):
    """A sum, mean, product, minimum or maximum over axes of size 1 only drops those axes"""

    roots = ("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax")

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        axes, shape = g.get_constant_or_attribute(node, "axes"), g.get_shape(node.inputs[0])
        require(axes is not None, "the axes are not constant")
        require(
            all(-len(shape) <= a < len(shape) and shape[a] == 1 for a in axes),
            "an axis may be longer than 1",
        )
        dropped = (
            [] if g.get_attribute(node, "keepdims") else sorted({a % len(shape) for a in axes})
        )

        def apply(g: Builder, node: ir.Node) -> Any:
            return (
                g.make_node("Squeeze", node.inputs[:1], axes=dropped) if dropped else node.inputs[0]
            )

        return MatchResult(self, [node], apply)


class ResizeNoOp(NoOp):
    """Resize(x) = x, when every scale is 1"""

    roots = ("Resize",)

    def holds(self, g: Graph, node: ir.Node) -> None:
        require(g.same_shape(node.inputs[0], node.outputs[0]), "the shape may change")
        require(g.main_opset >= 11, "it is the Resize of opset 10")
        mode = g.get_attribute(node, "coordinate_transformation_mode")
        require(not mode.startswith("tf_"), "it shifts or crops")
        by_sizes = len(node.inputs) > 3 and node.inputs[3] is not None
        require(by_sizes or g.get_uniform(node.inputs[2]) == 1, "a scale is not 1")


PATTERNS: list[PatternOptimization] = [
    IdentityNoOp(),
    cast_no_op,
    DropoutNoOp(),
    ReshapeNoOp(),
    SliceNoOp(),
    PadNoOp(),
    SplitNoOp(),
    ReduceNoOp(),
    ResizeNoOp(),
]
