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
from onnxhone_ml.distances import spread, squared_distances
from onnxhone_ml.domain import example
from onnxhone_ml.layers import MACHINES, restate
from onnxhone_ml.steps import width_of
from onnxhone_ml.vectors import Machine, read_machine

# gamma times the vectors' squared radius. A product's error in the exponent is that many roundings.
_WIDEST = 16
_FEWEST_NUMBERS = 6000  # In the vectors. With fewer, one row is faster in one node.


def kernel(x: Any, machine: Machine) -> Any:
    """For each row of x and each support vector."""
    vectors, (gamma, offset, degree) = machine.vectors.astype(np.float32), machine.parameters
    if machine.kernel == "RBF":
        centre, radius = spread(vectors)
        if abs(gamma) * radius <= _WIDEST:
            return op.Exp(squared_distances(x, vectors, centre, -gamma))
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
        is_near = abs(machine.parameters[0]) * spread(machine.vectors)[1] <= _WIDEST
        require(is_near, "the product would cancel the digits of a short distance", rounding=True)
        prefer(
            machine.vectors.size >= max(_FEWEST_NUMBERS, machine.weights.size),
            "it has few vectors, or many classes",
        )

        def apply(g: Builder, _: ir.Node) -> None:
            restate(g, node, build(g, kernel(x, machine)), machine.weights, machine.bias)

        return MatchResult(self, [node], apply)
