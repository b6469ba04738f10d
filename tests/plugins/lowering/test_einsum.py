import numpy as np
import pytest

from onnxhone.testing import assert_rewrites
from onnxhone_lowering.einsum import LowerEinsum
from tests.plugins.lowering.checks import lowered, parse


def model(equation, *shapes, dtype="float"):
    inputs = ", ".join(f"{dtype}{s and f'[{s}]'} x{i}" for i, s in enumerate(shapes))
    names = ", ".join(f"x{i}" for i in range(len(shapes)))
    return f'g ({inputs}) => (y) {{ y = Einsum<equation = "{equation}">({names}) }}'


@pytest.mark.parametrize(
    ("equation", "shapes", "left"),
    [
        ("bhid,bhjd->bhij", ("B,2,L,4", "B,2,M,4"), "Transpose MatMul"),
        ("bsd,dk->bsk", ("B,S,3", "3,2"), "MatMul"),
        ("kd,dm->mk", ("2,3", "3,4"), "Transpose Transpose MatMul"),
        ("i,j->ij", ("2", "3"), "Unsqueeze Mul"),
    ],
)
def test_few_nodes_are_left(equation, shapes, left):
    assert_rewrites(LowerEinsum(), parse(model(equation, *shapes)), left)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqc,bchw->bqhw", ("B,Q,3", "B,3,H,W")),
        ("bhwc,hkc->bhwk", ("B,2,W,3", "2,4,3")),
        ("bqhd,bkhd->bhqk", ("B,Q,2,3", "B,K,2,3")),
        ("bshd,hdm->bsm", ("B,S,2,3", "2,3,4")),
        ("bchw,bdhw->bcd", ("B,2,H,W", "B,3,H,W")),
        ("...ij, ...jk", ("2,1,3,4", "1,N,4,2")),
        ("ij,jk,kl->li", ("N,2", "2,M", "M,3")),
        ("ij,j", ("N,3", "3")),
        ("i,i->", ("N", "N")),
        ("ijk->ki", ("2,N,3",)),
        ("bii->ib", ("2,N,N",)),
        ("ii", ("3,3",)),
        ("ia,bZ", ("2,3", "4,N")),
        ("ij,ij->ji", ("N,3", "N,3")),
        ("ij,jk->ik", ("2,1", "3,2")),
        (",ij->j", ("", "2,3")),
    ],
)
def test_any_equation(equation, shapes, opset):
    def oracle(feeds):  # ONNX Runtime's Einsum crashes on some empty tensors.
        return [np.einsum(equation, *feeds.values())]

    lowered(model(equation, *shapes), "Einsum", opset=opset, edges=False, oracle=oracle)


def test_integers():
    lowered(model("bik,bjk->bij", "2,3,4", "2,2,4", dtype="int64"), "Einsum")


def test_within_a_rank():
    text = """g (float[B,2,3,4] a, float[B,2,2,4] b) => (y) <int64[1] s = {-1}>
        { t = Einsum<equation = "bhwc,bxyc->bhwxy">(a, b) y = Reshape(t, s) }"""
    assert "MatMul" in lowered(text, max_rank=4, edges=False, empty=False)
