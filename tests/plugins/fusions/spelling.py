"""Test models written as formulas, since most tests here differ only in how one is spelled."""

import ast
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow"}


def model(formula: str, opset: int = 23, dtype: Any = np.float32, **given: Any) -> onnx.ModelProto:
    """The graph of assignments and a last expression, as in "d = x - 1; Softmax(d, axis=0)".

    In `given`, a list is the shape of an input, a tuple that of a random constant, and an array
    is a constant. In the formula, a number has the type `dtype` and a list is of int64.
    """
    writer = _Writer(dtype, given)
    *assignments, result = ast.parse(formula).body
    for assignment in assignments:
        writer.names[assignment.targets[0].id] = writer.write(assignment.value)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [
        helper.make_tensor_value_info(name, element, shape)
        for name, shape in given.items()
        if isinstance(shape, list)
    ]
    output = onnx.ValueInfoProto(name=writer.write(result.value))
    graph = helper.make_graph(writer.nodes, "main", inputs, [output], writer.constants)
    imports = [helper.make_opsetid("", opset)]
    made = helper.make_model(graph, ir_version=10, opset_imports=imports)
    inferred = onnx.shape_inference.infer_shapes(made, strict_mode=True)
    made.graph.output[0].type.CopyFrom(inferred.graph.output[0].type)
    return made


class _Writer:
    def __init__(self, dtype: Any, given: dict[str, Any]) -> None:
        self.dtype, self.nodes, self.constants = dtype, [], []
        self.names = {name: name for name in given}
        random = np.random.default_rng(0)
        for name, value in given.items():
            if isinstance(value, tuple):
                self.names[name] = self.constant(random.uniform(0.5, 2, value).astype(dtype))
            elif not isinstance(value, list):
                self.names[name] = self.constant(value)

    def constant(self, array: Any) -> str:
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op_type: str, operands: list[ast.expr], **attributes: Any) -> str:
        inputs = [self.write(operand) for operand in operands]
        self.nodes.append(helper.make_node(op_type, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def write(self, expression: ast.expr) -> str:
        if isinstance(expression, ast.Name):
            return self.names[expression.id]
        if isinstance(expression, ast.BinOp):
            return self.node(_OPERATORS[type(expression.op)], [expression.left, expression.right])
        if isinstance(expression, ast.Call):
            attributes = {word.arg: ast.literal_eval(word.value) for word in expression.keywords}
            return self.node(expression.func.id, expression.args, **attributes)
        literal = ast.literal_eval(expression)
        return self.constant(
            np.array(literal, np.int64 if isinstance(literal, list) else self.dtype)
        )
