"""What the operators of the default domain are, as sets of their names."""

from collections.abc import Mapping

__all__ = [
    "AFFINE",
    "BROADCASTING",
    "CLAMPING",
    "COMMUTATIVE",
    "COMPARISONS",
    "CONVOLUTIONS",
    "DISCONTINUOUS",
    "ELEMENTWISE",
    "LAYOUT",
    "LINEAR",
    "MIRRORED",
    "MONOTONE",
    "MOVING",
    "NORMALIZATIONS",
    "PICKING",
    "POOLS",
    "PRODUCTS",
    "QUANTIZATION",
    "RANDOM",
    "REDUCTIONS",
    "REPEATING",
    "RESHAPING",
    "ROUNDING",
    "SOFTMAXES",
    "UNARY",
]


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Element by element on the first input. Clip's other inputs are scalars.
UNARY = _set(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp
    Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
)
COMPARISONS = _set("Equal Greater GreaterOrEqual Less LessOrEqual")
# Element by element on all inputs. Before opset 8, Max, Mean, Min and Sum do not broadcast.
BROADCASTING = COMPARISONS | _set(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow Sub Sum
    Where Xor"""
)
ELEMENTWISE = UNARY | BROADCASTING
COMMUTATIVE = _set("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Max Mean Min Mul Or Sum Xor")
# The comparison that gives the same result on swapped inputs.
MIRRORED: Mapping[str, str] = {
    "Less": "Greater",
    "Greater": "Less",
    "LessOrEqual": "GreaterOrEqual",
    "GreaterOrEqual": "LessOrEqual",
}
AFFINE = _set("Add Div Mul Neg Sub")  # With a constant operand, x * scale + shift.
CLAMPING = _set("Clip Max Min Relu")
ROUNDING = _set("Ceil Floor Round")
DISCONTINUOUS = ROUNDING | COMPARISONS | _set("Mod")
# Unary, defined for all numbers, and never decreasing, whatever their attributes.
MONOTONE = ROUNDING | _set(
    "Asinh Atan Erf Exp Identity Relu Sigmoid Sign Sinh Softplus Softsign Tanh"
)

RESHAPING = _set("Flatten Reshape Squeeze Unsqueeze")  # The elements stay in their order.
LAYOUT = RESHAPING | {"Transpose"}  # Each element stays, once.
REPEATING = _set("Expand Tile")
PICKING = _set("Gather GatherElements GatherND Slice")
# Each element of the result is one of the first input.
MOVING = LAYOUT | REPEATING | PICKING | _set("Compress DepthToSpace Identity SpaceToDepth Split")

REDUCTIONS = frozenset(
    f"Reduce{kind}" for kind in _set("L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare")
)
SOFTMAXES = _set("Hardmax LogSoftmax Softmax")  # Before opset 13, over all axes from `axis` on.
CONVOLUTIONS = _set("Conv ConvTranspose")
PRODUCTS = CONVOLUTIONS | _set("Gemm MatMul")
POOLS = _set("AveragePool LpPool MaxPool")
# Their second input scales the result, and their third is added to it.
NORMALIZATIONS = _set(
    """BatchNormalization GroupNormalization InstanceNormalization LayerNormalization
    RMSNormalization"""
)
# Linear in the first input: f(a * x + y) = a * f(x) + f(y).
LINEAR = MOVING | _set("AveragePool CumSum GlobalAveragePool MatMul Neg ReduceMean ReduceSum")

QUANTIZATION = _set("DequantizeLinear QuantizeLinear")
RANDOM = _set("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
