import functools

import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_fusions.rotary.standard import RotaryEmbedding
from tests.plugins import attention_models
from tests.plugins.attention_models import feeds, in_float16
from tests.plugins.rotary_models import (
    CONCAT,
    FOR_PAIRS,
    HALVES,
    IN_HALVES,
    SIDE_BY_SIDE,
    SPELLINGS,
    STACK,
    STRIDED,
    between_heads,
    by_halves,
    by_whole,
    rotation,
)

check = functools.partial(attention_models.check, [RotaryEmbedding()])
ROTATE_HALF = SPELLINGS["rotate half"]


def test_rotate_half():
    original = rotation(ROTATE_HALF, 23, "B,S,8", "B,S,4")
    assert_rewrites(RotaryEmbedding(), original, "Cos Sin RotaryEmbedding", also="cleanup")


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(spelling, partial):
    original = rotation(SPELLINGS[spelling], 23, f"B,2,S,{12 if partial else 8}", partial=partial)
    inputs = feeds(original, {"B": 0}, {"S": 0}, {"S": 1})
    check(original, "Cos Sin RotaryEmbedding", inputs)


@pytest.mark.parametrize(
    ("x", "angles", "expected"),
    [
        ("B,2,S,8", "S,4", "Expand Expand"),
        ("B,S,2,8", "B,S,1,4", "Reshape Reshape"),
        ("B,S,8", "B,S,4", ""),
        ("S,2,8", "S,1,4", "Reshape Reshape Reshape"),
    ],
)
def test_layouts(x, angles, expected):
    check(rotation(ROTATE_HALF, 23, x, angles), f"{expected} Cos Sin RotaryEmbedding")


def test_heads_stay_merged():
    check(between_heads(23), "Gather Slice Cos Sin RotaryEmbedding")


def test_float16():
    check(in_float16(rotation(ROTATE_HALF, 23)), "Cos Sin RotaryEmbedding")


@pytest.mark.parametrize(
    "spelling",
    [
        SIDE_BY_SIDE + by_whole(HALVES, CONCAT),
        IN_HALVES + by_whole(STRIDED, STACK),
        IN_HALVES + by_whole(STRIDED, CONCAT),
        FOR_PAIRS + by_halves(STRIDED, CONCAT),
        FOR_PAIRS + by_halves(HALVES, STACK),
        ROTATE_HALF.replace("Neg(x2)", "Neg(x1)").replace("Identity(x1)", "Identity(x2)"),
        ROTATE_HALF.replace("both = ", "other = Neg(angles)  both = ").replace(
            "s, angles", "s, other"
        ),
        SPELLINGS["halves"].replace("Mul(x1, sin)", "Mul(x1, cos)"),
    ],
    ids=range(8),
)
def test_near_misses(spelling):
    assert_unchanged(RotaryEmbedding(), rotation(spelling, 23), also="cleanup")


@pytest.mark.parametrize(("x", "angles"), [("B,2,S,8", "B,2,S,4"), ("1,2,S,8", "B,1,S,4")])
def test_tables_that_the_kernel_cannot_take(x, angles):
    assert_unchanged(RotaryEmbedding(), rotation(ROTATE_HALF, 23, x, angles), also="cleanup")
