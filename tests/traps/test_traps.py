"""Small models that invite a wrong rewrite come through every mode unharmed."""

import re

import onnx
import pytest

import onnxhone
from tests.traps.judge import FOLDER, draws_random_numbers, judge, load_model

CASES = sorted(FOLDER.glob("*.onnxtxt"))
STANDARD = "cleanup+fusions+demand"
MODES = {
    "standard": {"patterns": STANDARD},
    "opset23": {"patterns": STANDARD, "target_opset": 23},
    "onnxruntime": {"patterns": f"{STANDARD}+onnxruntime"},
}
BACKENDS = {"onnxruntime": f"{STANDARD}+onnxruntime+onnxruntime-cpu"} | dict.fromkeys(
    ("openvino", "opencv", "tract", "mnn"), STANDARD
)
QUANTIZERS = ["LowerQuantizer", "LowerDequantizer", "LowerQuantizedPair"]
RUNS = [
    pytest.param(case, options, id=f"{case.stem}-{mode}")
    for case in CASES
    for mode, options in MODES.items()
    if not ("target_opset" in options and draws_random_numbers(case))
]


@pytest.mark.filterwarnings("ignore::onnxhone.ModelWarning")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_result_for_a_backend_is_right(case, backend):
    """By its table alone. The judge wants quantizers to stay, which MNN computes wrongly."""
    options = {"backend": backend, "verify": False, "skip": QUANTIZERS}
    try:
        result = onnxhone.optimize(load_model(case), BACKENDS[backend], **options)
    except onnxhone.VerificationError as error:
        assert backend == "mnn" and re.search("uantizeLinear node|--target-opset 11", str(error))
        return
    reason = judge(case, result)
    assert reason is None, f"{reason}\n{onnx.printer.to_text(result)}"


@pytest.mark.parametrize(("case", "options"), RUNS)
def test_result_is_right_and_final(case, options):
    once = onnxhone.optimize(load_model(case), **options)
    reason = judge(case, once)
    assert reason is None, f"{reason}\n{onnx.printer.to_text(once)}"

    twice = onnxhone.optimize(once, **options)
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
