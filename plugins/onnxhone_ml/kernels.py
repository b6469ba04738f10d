"""The kernels of support vector machines, in standard operators."""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import (
    Builder,
    Graph,
    MatchResult,
    NoMatch,
    PatternOptimization,
    Priority,
    build,
    op,
    prefer,
    require,
)
from onnxhone.analysis import is_moderate
from onnxhone_ml.distances import spread
from onnxhone_ml.domain import example
from onnxhone_ml.layers import MACHINES, restate
from onnxhone_ml.steps import width_of
from onnxhone_ml.vectors import Machine, read_machine

# gamma times the vectors' squared radius. A product's error in the exponent is that many roundings.
_WIDEST = 16
_FARTHEST = 1e15  # An infinite input would cancel to NaN. From here on the kernel is 0 as well.
_FEWEST_NUMBERS = 6000  # In the vectors. With fewer, one row is faster in one node.


def kernel(x: Any, machine: Machine) -> Any:
    """For each row of x and each support vector."""
    vectors, (gamma, offset, degree) = machine.vectors.astype(np.float32), machine.parameters
    if machine.kernel == "RBF":
        centre, radius = spread(vectors)
        require(gamma >= 0, "the kernel grows with the distance")
        if gamma * radius <= _WIDEST:
            x, vectors = op.Sub(x, centre), vectors - centre
            product = op.Gemm(x, 2 * gamma * vectors.T, -gamma * np.square(vectors).sum(1))
            return op.Exp(product - op.ReduceSum(x * x, axes=[1]) * gamma)
        gaps = op.Sub(op.Unsqueeze(x, axes=[1]), vectors)
        return op.Exp(op.ReduceSum(gaps * gaps, axes=[2], keepdims=0) * -gamma)
    product = op.MatMul(x, vectors.T)
    if machine.kernel == "LINEAR":
        return product
    if machine.kernel == "SIGMOID":
        return op.Tanh(product * gamma + offset)
    if machine.kernel == "POLY":
        return (product * gamma + offset) ** degree
    raise NoMatch(f"there is no kernel {machine.kernel}")


class RadialKernel(PatternOptimization):
    """An SVM with a radial kernel = a linear one on Exp(-gamma * distances), by one product"""

    roots = MACHINES
    priority = Priority.ADAPT  # A lowering of the whole machine has come first.
    min_opset = 7
    assumes = "finite"
    examples = example(
        """y = ml.SVMRegressor<coefficients = [1.0, -2.0], kernel_params = [0.5, 0.0, 0.0],
        kernel_type = "RBF", n_supports = 2, rho = [0.5],
        support_vectors = [1.0, 2.0, 0.5, -1.0]>(x)"""
    )

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        if g.get_attribute(node, "kernel_type") != "RBF":
            return self.none(node, "its kernel is not radial")
        machine, x = read_machine(g.get_attributes(node)), node.inputs[0]
        is_matrix = width_of(g, x) == machine.vectors.shape[1]
        require(is_matrix and g.get_type(x) == ir.DataType.FLOAT, "it reads no float32 matrix")
        require(machine.kernel == "RBF", "it has no support vectors")
        gamma, (centre, radius) = machine.parameters[0], spread(machine.vectors)
        is_ordinary = gamma > 0 and is_moderate(gamma) and abs(centre).max() < _FARTHEST / 2
        require(is_ordinary, "the kernel does not vanish far away")
        is_near = gamma * radius <= _WIDEST
        require(is_near, "the product would cancel the digits of a short distance", rounding=True)
        prefer(
            machine.vectors.size >= max(_FEWEST_NUMBERS, machine.weights.size),
            "it has few vectors, or many classes",
        )

        def apply(g: Builder, _: ir.Node) -> None:
            near = op.Clip(x, -_FARTHEST, _FARTHEST)
            restate(g, node, build(g, kernel(near, machine)), machine.weights, machine.bias)

        return MatchResult(self, [node], apply)
