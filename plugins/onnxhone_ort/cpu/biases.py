"""What ResidualSum does, with Add alone, so that a model for any engine may have it.

Clean-up lets the runtime see shapes that the exporter's nodes hid, and it would then slow a model
down that it ran well before.
"""

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.analysis import is_modest
from onnxhone.captures import Floating, Tensor, Weight
from onnxhone_ort.residuals import is_only_normalized


@rule(
    lambda x, bias, y: op.alone(x + bias) + y,
    priority=Priority.ADAPT,
    assumes="no_overflow",
)
def bias_after_residual(g: Graph, out: Tensor, x: Floating, bias: Weight, y: Tensor) -> Tensor:
    """(x + bias) + y = (x + y) + bias, before a layer norm

    The runtime forms no SkipLayerNormalization of an Add that broadcasts.
    """
    prefer(x.rank == 3 and x.shape == y.shape and bias.rank == 1, "the runtime leaves this sum")
    prefer(not g.is_constant(y) and is_only_normalized(g, out), "the runtime leaves this sum")
    require(
        bias.size and is_modest(bias.numpy()), "a large bias may be meant to round", rounding=True
    )
    return (x + y) + bias
