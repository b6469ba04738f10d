"""What a backend may say of its engine."""

from onnxhone import Option

LONGEST_TRIANGLE = Option("triangle", 256, "The longest CumSum that is faster as a MatMul.")
EXACT_SUM = Option("exact_sum", 2**16, "Larger integers may be rounded by ReduceSum.")
