"""Gemm: the layout nodes around it, and its bias."""

from typing import Annotated, TypeAlias

from onnxhone import Graph, Priority, op, prefer, require, rule
from onnxhone.analysis import keeps_shape
from onnxhone.captures import Op, Reshaping, Tensor, one_of, reshaped
from onnxhone_cleanup.arithmetic import Uniform
from onnxhone_cleanup.examples import examples

_Gemm: TypeAlias = Annotated[Op, one_of("Gemm")]
_Parting: TypeAlias = Annotated[Op, one_of("Reshape", "Unsqueeze")]
_Biased: TypeAlias = Annotated[Op, one_of("Gemm", "Conv", "ConvTranspose")]


@rule(
    lambda part, join, x, w, turned, b=None: part(op.Gemm(join(x), w, b, transB=turned)),
    name="FlattenedGemm",
    examples=[
        f"""g (float[2,3,2] x, float[2] b) => (float[?,?,?] y)
        <float[2,2] w = {{1, 2, 3, 5}}, int64[2] rows = {{-1, 2}}, int64[3] back = {{{back}}}>
        {{r = Reshape(x, rows) t = Gemm<transB={turned}>(r, w, b) y = Reshape(t, back)}}"""
        for turned, back in enumerate(["2, 3, 2", "3, 2, 2"])
    ],
)
def flattened_gemm(
    g: Graph, part: _Parting, join: Reshaping, x: Tensor, w: Tensor, turned: int, b: Tensor | None
) -> Tensor:
    """Reshape(Gemm(Reshape(x), w, b)) = x @ w + b, when the Reshapes only join and part rows"""
    shape, (depth, width) = part.output.shape, w.shape[::-1] if turned else w.shape
    prefer(len(shape) > 2, "the result is a matrix")
    require(
        shape[-1] == width and g.at_least(width, 1), "the last Reshape does more than part rows"
    )
    prefer(g.at_least(depth, 1), "the weight may be empty")
    require(b is None or b.shape[:-1] in ((), (1,)), "the bias differs by row")
    own = g.is_constant(w) and not g.is_used_more_than_once(w)
    prefer(own or not turned, "transposing the weight would take a node")
    product = reshaped(x, (*shape[:-1], depth)) @ (op.Transpose(w, perm=[1, 0]) if turned else w)
    return product if b is None else product + b


@rule(
    lambda gemm, a, b, first: op.either(
        gemm(op.bind(first, op.Transpose(a, perm=[1, 0])), b), gemm(a, op.Transpose(b, perm=[1, 0]))
    ),
    name="TransposeGemm",
)
def transpose_gemm(gemm: _Gemm, a: Tensor, b: Tensor, first: Tensor | None) -> Tensor:
    """Gemm(Transpose(a), b) = Gemm(a, b, transA), and so for b"""
    flag = "transB" if first is None else "transA"
    return gemm(a, b, **{flag: int(not gemm[flag])})


@rule(
    lambda gemm, a, b, c: op.alone(gemm(a, b, None)) + c, name="GemmAdd", priority=Priority.FINISH
)
def gemm_add(g: Graph, gemm: _Gemm, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Gemm(a, b) + c = Gemm(a, b, c), when c is no wider than the product"""
    require(keeps_shape(g, gemm.output, c), "the term may widen the product")
    return gemm(a, b, c, beta=None)


@rule(
    lambda layer, x, w, b: layer(x, w, b),
    name="ZeroBias",
    examples=examples("y = Gemm(m, n, zero)", opset=9),
)
def zero_bias(g: Graph, layer: _Biased, x: Tensor, w: Tensor, b: Uniform) -> Tensor:
    """Gemm, Conv or ConvTranspose with a bias of zeros = the same without one"""
    require(g.get_uniform(b) == 0, "the bias is not zero")
    require(layer.name != "Gemm" or g.main_opset >= 11, "this opset's Gemm needs a bias")
    return layer(x, w, None)
