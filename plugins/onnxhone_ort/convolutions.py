"""FusedConv: a convolution with its activation, and a residual sum between the two."""

from typing import Annotated, Any

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.captures import Op, Tensor, one_of
from onnxhone_fusions import is_dequantized
from onnxhone_ort.bodies import ACTIVATIONS
from onnxhone_ort.operators import ms

# The kernel has Tanh too, but that usually ends a network, where one node gains nothing and people
# refer to it by name.
Activation = Annotated[Op, one_of(ACTIVATIONS.keys() - {"Tanh"})]


@rule(
    lambda x, w, z, f, b=None, **window: f(op.either(conv := op.Conv(x, w, b, **window), conv + z)),
    name="FusedConv",
    priority=Priority.FINISH + 1,  # Whatever Conv itself can take in has gone by then.
    assumes="no_overflow",
    examples="""g (float[1,1,2] x, float[2,1,1] w, float[1,2,2] z) => (float[1,2,2] y)
        { c = Conv(x, w) s = Add(c, z) y = LeakyRelu(s) }""",
)
def fused_conv(
    g: Graph, x: Tensor, w: Tensor, b: Tensor, z: Tensor, f: Activation, **window: Any
) -> Any:
    """f(Conv(x, w, b) + z) = FusedConv(x, w, b, z), with or without z"""
    prefer(not any(is_dequantized(g, value) for value in (x, w, b)), "it is quantized")
    if z is not None:
        add = g.node_before(f.inputs[0])
        require(add and g.same_shape(*add.inputs), "the addend may have another shape")
    numbers = [f[name] for name in ACTIVATIONS[f.name]]
    require(None not in numbers, "a parameter of the activation is not constant")
    require(f.name != "Clip" or numbers[0] <= numbers[1], "the bounds cross")
    parameters = [1.0 * number for number in numbers] or None
    return ms.FusedConv(x, w, b, z, activation=f.name, activation_params=parameters, **window)
