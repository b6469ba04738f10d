"""Programs that users have copied from the manual still run.

`programs/` holds the listings of the first release, and those that fix the names of the typed rule
language. They are text, so that no formatter or renaming touches them: never edit one.
"""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import onnxhone
from onnxhone import op, rule
from tests.models import assert_same, normal, ops, parse, run

PROGRAMS = Path(__file__).with_name("programs")
ROOT = Path(__file__).parents[2]
SIGNS = """g (float[batch,3] x) => (float[batch,3] y) <float two = {2}, float one = {1}> {
    t = Transpose<perm=[1, 0]>(x) u = Transpose<perm=[1, 0]>(t) r = Relu(u) rr = Relu(r)
    h = Div(rr, two) d = Mul(h, two) s = Sigmoid(d) m = Mul(s, two) y = Sub(m, one)
}"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Runs a program beside a model.onnx, and gives the names that it defined."""
    onnx.save(parse(SIGNS), tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)

    def execute(name, **given):
        return runpy.run_path(shutil.copy(PROGRAMS / f"{name}.txt", f"{name}.py"), given)

    return execute


def test_the_readme(program):
    better = program("readme")["better"]
    assert "Transpose" not in ops(better)
    assert_same(parse(SIGNS), better, x=normal(2, 3))


def test_the_patterns(program):
    defined = program("patterns")
    rules = [defined[name] for name in ("transpose_transpose", "halve", "tanh")]
    result = onnxhone.optimize(parse(SIGNS), [*rules, defined["ReluRelu"]()], strict=True)
    assert ops(result) == ["Transpose", "Relu", "Mul", "Tanh"]
    assert_same(parse(SIGNS), result, x=normal(2, 3))


def test_the_functions_and_pipelines(program, capsys):
    program("python")
    static = onnx.load("static.onnx")
    assert static.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    assert {p.key: p.value for p in static.metadata_props} == {"checked_by": "release pipeline"}
    assert_same(parse(SIGNS), static, x=normal(1, 3))
    assert "cleanup:SlicesSplit did not fire" in capsys.readouterr().out


def test_the_pack(install):
    install("mypack", (PROGRAMS / "packs.txt").read_text("utf-8"))
    text = """g (float[2] x) => (float[2] y) <float[2] c = {1, 2}> {
        t = com.example.Twice(c) unread = com.example.Print(x) y = Add(x, t)
    }"""
    result = onnxhone.optimize(parse(text, domains=["com.example"]), "mypack", strict=True)
    assert ops(result) == ["Print", "Add"]
    del result.graph.node[0]
    assert run(result, x=normal(2) * 0)[0].tolist() == [2, 4]


def test_the_typed_rules(program):
    defined = program("typed_rules")
    model = parse("""g (float[2,3,4] x) => (float[4,3,2] y) <float c = {3}> {
        t = Transpose<perm=[1, 0, 2]>(x) e = Elu<alpha=0.5>(t) u = Transpose<perm=[2, 0, 1]>(e) m = Mul(u, c) y = Relu(m)
    }""")
    rules = [defined["relu_before_scale"], defined["transposes_around_unary"]]
    result = onnxhone.optimize(model, rules, strict=True)
    assert ops(result) == ["Transpose", "Elu", "Relu", "Mul"]
    assert_same(model, result, x=normal(2, 3, 4))


def test_the_proof(program):
    pytest.importorskip("z3")
    right = rule(lambda x: op.Sin(op.Identity(x)))(lambda x: op.Sin(x))
    assert program("proof", onnxhone=onnxhone, my_rule=right)["proof"].verdict == "proved"
    wrong = rule(lambda x: op.Floor(x))(lambda x: op.Ceil(x))
    proof = program("proof", onnxhone=onnxhone, my_rule=wrong)["proof"]
    assert proof.verdict == "refuted"
    assert not onnxhone.verify(
        proof.model, onnxhone.optimize(proof.model, wrong), feeds=proof.feeds
    )


SLIPS = {
    "op.Rleu": 'has no attribute "Rleu"',
    'onnxhone.optimize("model.onnx", target_opsets=23)': "target_opsets",
}


def test_mypy_accepts_the_typed_listings_and_finds_slips(tmp_path):
    pytest.importorskip("mypy")
    rules, proof = ((PROGRAMS / f"{n}.txt").read_text("utf-8") for n in ("typed_rules", "proof"))
    lines = f"import onnxhone\n{rules}\nmy_rule = relu_before_scale\n{proof}".splitlines()
    (path := tmp_path / "listings.py").write_text("\n".join([*lines, *SLIPS]), "utf-8")
    # From the project's folder, so that the cache of its own check serves.
    done = subprocess.run(
        [sys.executable, "-m", "mypy", path], cwd=ROOT, capture_output=True, text=True
    )
    errors = [line for line in done.stdout.splitlines() if ": error: " in line]
    places = [f"listings.py:{len(lines) + 1 + i}: " for i in range(len(SLIPS))]
    assert [error for error in errors if not any(place in error for place in places)] == []
    for place, cause in zip(places, SLIPS.values()):
        assert any(place in error and cause in error for error in errors), done.stdout + done.stderr
