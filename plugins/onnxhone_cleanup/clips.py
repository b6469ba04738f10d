"""Min, Max, Relu and Clip with constant bounds, merged."""

from onnxhone import op, rule
from onnxhone.captures import Tensor, clamp


@rule(lambda x, inner, a, b, c, d: clamp(op.bind(inner, clamp(x, a, b)), c, d), name="ClampClamp")
def clamp_clamp(x: Tensor, inner: Tensor, a: float, b: float, c: float, d: float) -> Tensor:
    """Two of Min, Max, Relu and Clip are one: the outer one bounds the ends of the inner one"""
    low, high = min(max(a, c), d), min(max(b, c), d)
    return inner if (low, high) == (a, b) else clamp(x, low, high)
