"""Rotary embeddings as exporters spell them, for the tests of both packs that fuse them."""

import onnx

from tests.plugins.attention_models import model

_CONSTANTS = """
    int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i4 = {4}, int64[1] i8 = {8},
    int64[5] pairs = {0, 0, 0, 4, 2}, int64[4] whole = {0, 0, 0, 8}, int64 g0 = {0}, int64 g1 = {1},
    int64[1] last = {-1}, int64[5] twice = {1, 1, 1, 1, 2}
"""
TABLES = "cos = Cos(both)  sin = Sin(both)"
IN_HALVES = f"both = Concat<axis = -1>(angles, angles)  {TABLES}"
SIDE_BY_SIDE = f"""
    a5 = Unsqueeze(angles, last)  tiled = Tile(a5, twice)  both = Reshape(tiled, whole)  {TABLES}
"""
FOR_PAIRS = "cos = Cos(angles)  sin = Sin(angles)"
HALVES = "x1 = Slice(x, i0, i4, last)  x2 = Slice(x, i4, i8, last)"
STRIDED = "x1 = Slice(x, i0, i8, last, two)  x2 = Slice(x, i1, i8, last, two)"
UNBOUND = "x5 = Reshape(x, pairs)  x1 = Gather<axis = -1>(x5, g0)  x2 = Gather<axis = -1>(x5, g1)"
CONCAT = "joined = Concat<axis = -1>(first, second)"
STACK = """
    f5 = Unsqueeze(first, last)  s5 = Unsqueeze(second, last)
    stacked = Concat<axis = -1>(f5, s5)  joined = Reshape(stacked, whole)
"""


def by_whole(cut: str, join: str) -> str:
    return f"""
        {cut}  first = Neg(x2)  second = Identity(x1)  {join}
        by_cos = Mul(x, cos)  by_sin = Mul(sin, joined)  turned = Add(by_cos, by_sin)
    """


def by_halves(cut: str, join: str) -> str:
    return f"""
        {cut}  c1 = Mul(x1, cos)  s2 = Mul(x2, sin)  c2 = Mul(cos, x2)  s1 = Mul(x1, sin)
        first = Sub(c1, s2)  second = Add(s1, c2)  {join}  turned = Identity(joined)
    """


SPELLINGS = {
    "rotate half": IN_HALVES + by_whole(HALVES, CONCAT),
    "rotate every two": SIDE_BY_SIDE + by_whole(STRIDED, STACK),
    "halves": FOR_PAIRS + by_halves(HALVES, CONCAT),
    "strided": FOR_PAIRS + by_halves(STRIDED, STACK),
    "unbound": FOR_PAIRS + by_halves(UNBOUND, STACK),
}


def rotation(
    spelling: str, opset: int, x: str = "B,2,S,8", angles: str = "B,1,S,4", partial: bool = False
) -> onnx.ModelProto:
    if partial:
        body = f"""
            x = Slice(input, i0, i8, last)  rest = Slice(input, i8, end, last)
            {spelling}  y = Concat<axis = -1>(turned, rest)
        """
    else:
        body = f"x = Identity(input)  {spelling}  y = Identity(turned)"
    inputs, output = f"float[{x}] input, float[{angles}] angles", f"float[{x}] y"
    return model(inputs, body, opset, output, f"{_CONSTANTS}, int64[1] end = {{99}}")


def between_heads(opset: int) -> onnx.ModelProto:
    """Heads are split before the rotation and merged after it; constant tables are gathered."""
    rows = ", ".join(str((row * 4 + column % 4) / 20) for row in range(5) for column in range(8))
    body = f"""
        x4 = Reshape(input, split)  x = Transpose<perm = [0, 2, 1, 3]>(x4)
        rows = Gather(table, positions)  both = Unsqueeze(rows, i1)  {TABLES}
        {by_whole(HALVES, CONCAT)}
        back = Transpose<perm = [0, 2, 1, 3]>(turned)  y = Reshape(back, merge)
    """
    constants = f"{_CONSTANTS}, float[5,8] table = {{{rows}}}"
    return model("float[B,S,16] input, int64[B,S] positions", body, opset, constants=constants)
