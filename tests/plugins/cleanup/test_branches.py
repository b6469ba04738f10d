import numpy as np
import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.plugins.cleanup.literals import weights


def squeezed(readers, y="?,?"):
    """`q` is `x` without its last axis, if that is of size 1."""
    return f"""g (float[2,3,C] x) => (float[{y}] y)
    <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] last = {{-1}}, int64 two = {{2}},
     {weights(w=(1, 3, 3), v=(2, 3))}> {{
        n = Shape<start=-1>(x)
        c = Equal(n, one)
        q = If(c) <then_branch = t () => (float[] a) {{ a = Squeeze(x, last) }},
                   else_branch = e () => (float[] b) {{ b = Identity(x) }}>
        {readers}
    }}"""


BATCHED = """s = Shape(q) rank = Size(s) is_matrix = Equal(rank, two) other = Not(is_matrix)
    p = If(other) <then_branch = t2 () => (float[] a2) { a2 = Unsqueeze(q, zero) },
                   else_branch = e2 () => (float[] b2) { b2 = Identity(q) }>
    u = Unsqueeze(p, zero)
    y = RNN<hidden_size=3>(u, w, w)"""


@pytest.mark.parametrize(
    ("model", "size", "left"),
    [
        (squeezed("y = Transpose<perm=[1,0]>(q)"), 1, "Squeeze Transpose"),
        (squeezed("r = Mul(q, q) y = Concat<axis=0>(r, v)"), 1, "Squeeze Mul Concat"),
        (squeezed("y = Conv(q, w)", "?,?,?"), 4, "Conv"),
        (squeezed(BATCHED, "?,?,?,?"), 1, "Reshape RNN"),
    ],
)
def test_the_branch_that_a_reader_needs_is_taken(model, size, left):
    feeds = {"x": np.arange(6 * size, dtype="f4").reshape(2, 3, size)}
    assert_rewrites("ForcedBranch", model, left, also="cleanup", feeds=feeds)


@pytest.mark.parametrize(
    "readers",
    [
        "y = Flatten(q)",
        "t = Transpose(q) y = Flatten(t)",
        """y = If(c) <then_branch = t2 () => (float[] a2) { a2 = Transpose<perm=[1,0]>(q) },
                      else_branch = e2 () => (float[] b2) { b2 = Flatten(q) }>""",
    ],
    ids=["any rank", "no perm", "a reader that may not run"],
)
def test_an_if_whose_branches_can_both_run_stays(readers):
    assert_unchanged("ForcedBranch", squeezed(readers))
