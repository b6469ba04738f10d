"""Small models that invite a wrong rewrite come through every mode unharmed."""

import onnx
import pytest

import onnxhone
from tests.traps.judge import FOLDER, draws_random_numbers, judge, load_model

CASES = sorted(FOLDER.glob("*.onnxtxt"))
MODES = {
    "standard": ("cleanup+fusions", None),
    "opset23": ("cleanup+fusions", 23),
    "onnxruntime": ("cleanup+fusions+onnxruntime", None),
}
RUNS = [
    pytest.param(case, patterns, target_opset, id=f"{case.stem}-{mode}")
    for case in CASES
    for mode, (patterns, target_opset) in MODES.items()
    if not (target_opset and draws_random_numbers(case))
]


@pytest.mark.parametrize(("case", "patterns", "target_opset"), RUNS)
def test_result_is_right_and_final(case, patterns, target_opset):
    once = onnxhone.optimize(load_model(case), patterns=patterns, target_opset=target_opset)
    reason = judge(case, once)
    assert reason is None, f"{reason}\n{onnx.printer.to_text(once)}"

    twice = onnxhone.optimize(once, patterns=patterns, target_opset=target_opset)
    # The text comes first because its difference can be read.
    assert onnx.printer.to_text(twice) == onnx.printer.to_text(once)
    assert twice.SerializeToString() == once.SerializeToString()


def test_judge_accepts_every_unchanged_model():
    assert CASES
    assert [case.stem for case in CASES if judge(case, load_model(case))] == []


@pytest.mark.parametrize(
    ("name", "right", "wrong", "reason"),
    [
        ("downstream-batched-matmul-stays", "Add(m, b)", "Sub(m, b)", "output y: element 0"),
        ("downstream-batched-matmul-stays", "Add(m, b)", "Add(m, ghost)", "checker"),
        ("downstream-batched-matmul-stays", "2] x)", "2] x, float extra)", "inputs"),
        ("downstream-conv-keeps-its-name", '["/head/Conv"]', "[fused]", "no node is named"),
        ("random-two-draws", "b = RandomNormal<shape = [16]>()", "b = Neg(a)", "1 RandomNormal"),
    ],
    ids=["values", "invalid", "interface", "node-name", "merged-draws"],
)
def test_judge_rejects_a_wrong_result(name, right, wrong, reason):
    case = FOLDER / f"{name}.onnxtxt"
    text = case.read_text(encoding="utf-8")
    assert right in text
    assert reason in judge(case, onnx.parser.parse_model(text.replace(right, wrong)))
