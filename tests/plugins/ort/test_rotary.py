import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_ort.rotary import ContribRotaryEmbedding
from tests.plugins.attention_models import feeds
from tests.plugins.rotary_models import (
    CONCAT,
    HALVES,
    SIDE_BY_SIDE,
    SPELLINGS,
    by_whole,
    rotation,
)

ROTATE_HALF = SPELLINGS["rotate half"]


def test_tables_that_the_batch_shares():
    original = rotation(ROTATE_HALF, 17, angles="S,4")
    expected = "Cos Sin com.microsoft::RotaryEmbedding"
    assert_rewrites(ContribRotaryEmbedding(), original, expected, also="cleanup+onnxruntime")


@pytest.mark.parametrize("angles", ["1,1,S,4", "B,1,S,4", "B,1,1,4"])
@pytest.mark.parametrize("spelling", ["rotate half", "unbound"])
def test_partial_rotations_of_inputs_that_may_be_empty(spelling, angles):
    original = rotation(SPELLINGS[spelling], 17, "B,2,S,12", angles, partial=True)
    result = onnxhone.optimize(original, patterns="cleanup+onnxruntime", strict=True)
    left = [node.op_type for node in result.graph.node]
    assert left[-1] == "RotaryEmbedding"
    assert onnxhone.verify(original, result, feeds=feeds(original, {"B": 0}, {"S": 0})).agree


def test_the_standard_operator_wins():
    result = onnxhone.optimize(rotation(ROTATE_HALF, 23), "default+onnxruntime", target_opset=23)
    assert (result.graph.node[-1].domain, result.graph.node[-1].op_type) == ("", "RotaryEmbedding")


def test_pairs_with_two_angles_stay():
    original = rotation(SIDE_BY_SIDE + by_whole(HALVES, CONCAT), 17)
    assert_unchanged(ContribRotaryEmbedding(), original, also="cleanup")
