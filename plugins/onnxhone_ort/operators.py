from onnxhone import Operator

OPERATORS: list[Operator] = []
