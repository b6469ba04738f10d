"""A whole export at once, new names, and the other forms in which a model is held."""

import io
import json
import os
import stat

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnxhone
from onnxhone._model.io import folders
from tests.models import assert_same, normal, ops, parse, run, with_weights

ENCODER = "g (float[B,3] x) => (float[B,3] h) { a = Neg(x) b = Neg(a) h = Relu(b) }"
DECODER = "g (float[N,3] h) => (float[N,400] logits) { a = Identity(h) logits = MatMul(a, w) }"


def decoder():
    return with_weights(parse(DECODER), w=normal(3, 400))


@pytest.fixture
def export(tmp_path):
    (folder := tmp_path / "in" / "onnx").mkdir(parents=True)
    onnx.save(parse(ENCODER), folder / "encoder.onnx")
    data = {"save_as_external_data": True, "location": "decoder.onnx_data"}
    onnx.save(decoder(), folder / "decoder.onnx", **data)
    (folder.parent / "config.json").write_text("{}")
    (folder.parent / ".git").mkdir()
    (folder.parent / ".git" / "HEAD").write_text("main")
    return folder.parent


def tree(folder):
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def test_each_model_is_optimized_and_the_rest_is_copied(export, command):
    status, output, _ = command(export, out := export.with_name("out"), "--verify")
    assert status == 0
    assert [line.split()[:3] for line in output.splitlines()[1:3]] == [
        ["onnx/decoder.onnx", "2", "1"],
        ["onnx/encoder.onnx", "3", "1"],
    ]
    models = "onnx/decoder.onnx", "onnx/decoder.onnx.data", "onnx/encoder.onnx"
    assert tree(out).keys() == {"config.json", "onnx", *models}
    assert_same(decoder(), onnx.load(out / models[0]), h=normal(2, 3))


def test_a_name_applies_where_it_exists(export, tmp_path):
    options = {"dim": "B=2", "slice_output": "logits[-1:]", "rename": {"h": "hidden"}}
    reports = onnxhone.optimize_folder(export, tmp_path / "out", **options)
    encoder, decoder = (onnx.load(tmp_path / "out" / name).graph for name in sorted(reports)[::-1])
    assert encoder.input[0].type.tensor_type.shape.dim[0].dim_value == 2
    assert encoder.output[0].name == decoder.input[0].name == "hidden"
    assert run(onnx.load(tmp_path / "out/onnx/decoder.onnx"), hidden=normal(4, 3))[0].shape == (
        1,
        400,
    )


@pytest.mark.parametrize(
    "flag",
    [
        "--dim=b=1",
        "--input-shape=y:1,3",
        "--input-value=y=1",
        "--slice-output=logit[0]",
        "--rename=y=z",
        "--outputs=h,y",
    ],
)
def test_a_name_that_exists_nowhere_is_an_error(export, command, flag):
    status, _, errors = command(export, export.with_name("out"), flag)
    assert status == 2 and "no model in" in errors and not export.with_name("out").exists()


def test_feeds_serve_the_models_whose_inputs_they_hold(export, tmp_path):
    reports = onnxhone.optimize_folder(export, tmp_path / "out", feeds={"x": normal(5, 3)})
    sets = [len({check.inputs for check in r.verification.checks}) for r in reports.values()]
    assert sets[0] > 1 == sets[1]
    with pytest.raises(onnxhone.Error, match="lack an input of each model"):
        onnxhone.optimize_folder(export, tmp_path / "out", feeds={"y": normal(5, 3)})


def test_each_model_has_its_report(export, tmp_path):
    onnxhone.optimize_folder(export, tmp_path / "out", report=tmp_path / "r.json")
    assert json.loads((tmp_path / "r.onnx.encoder.json").read_text())["before"]["nodes"] == 3


@pytest.mark.parametrize("exists", [False, True])
def test_a_failure_leaves_the_target_as_it_was(export, tmp_path, command, exists):
    if exists:
        onnxhone.optimize_folder(export, tmp_path / "out", patterns=[])
    before = tree(tmp_path)
    status, _, errors = command(export, tmp_path / "out", "--input-shape", "x:1,2,3")
    assert status == 2 and "onnx/encoder.onnx: " in errors and tree(tmp_path) == before


def test_so_does_a_failure_among_the_last_moves(export, tmp_path, monkeypatch):
    onnxhone.optimize_folder(export, tmp_path / "out", patterns=[])
    before, moves, move = tree(tmp_path), iter([1, 1, 0]), folders.shutil.move
    monkeypatch.setattr(folders.shutil, "move", lambda a, b: move(a if next(moves) else "gone", b))
    with pytest.raises(onnxhone.Error, match="cannot write"):
        onnxhone.optimize_folder(export, tmp_path / "out")
    assert tree(tmp_path) == before


def test_in_place_twice(export):
    (export / "onnx" / "decoder.onnx.data").write_text("notes")
    for _ in range(2):
        onnxhone.optimize_folder(export, export)
    assert_same(decoder(), onnx.load(export / "onnx" / "decoder.onnx"), h=normal(2, 3))
    assert tree(export)["onnx/decoder.onnx.data"] == b"notes"
    assert tree(export)["config.json"] == b"{}" and tree(export)[".git/HEAD"] == b"main"


def test_the_weights_of_another_model_in_the_target_are_spared(export, tmp_path):
    (folder := tmp_path / "out" / "onnx").mkdir(parents=True)
    data = {"save_as_external_data": True, "location": "decoder.onnx.data"}
    onnx.save(decoder(), folder / "mine.onnx", **data)
    before = tree(tmp_path)
    with pytest.raises(onnxhone.Error, match="holds the weights of"):
        onnxhone.optimize_folder(export, tmp_path / "out")
    assert tree(tmp_path) == before


def test_a_target_inside_is_not_read_and_one_outside_is_refused(export):
    for _ in range(2):
        assert len(onnxhone.optimize_folder(export, export / "fast")) == 2
    with pytest.raises(onnxhone.Error, match="it holds"):
        onnxhone.optimize_folder(export / "onnx", export)


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_links_are_followed_and_private_folders_stay_so(export, tmp_path):
    (export / "config.json").rename(tmp_path / "blob")
    (export / "config.json").symlink_to("../blob")
    (export / "onnx" / "up").symlink_to("..")
    (export / "onnx").chmod(0o700)
    onnxhone.optimize_folder(export, out := tmp_path / "out")
    assert not (out / "config.json").is_symlink() and tree(out)["config.json"] == b"{}"
    assert stat.S_IMODE((out / "onnx").stat().st_mode) == 0o700


def test_a_folder_without_a_model(tmp_path, command):
    assert "no .onnx file" in command(tmp_path, tmp_path / "out")[2]


TWO = """g (float[2] a, float[2] b, bool c) => (float[2] y) <float[2] b = {1, 2}> { t = Sub(a, b)
    y = If(c) <then_branch = p () => (float[2] u) { u = Abs(t) },
               else_branch = q () => (float[2] v) { v = Neg(a) }> }"""


@pytest.mark.parametrize(
    "names", [{"a": "b", "b": "a"}, {"a": "t", "y": "u"}, {"b": "v", "c": "a", "a": "x:0"}]
)
def test_new_names_may_be_any_that_no_other_input_keeps(names):
    feeds = {"a": normal(2), "b": normal(2, seed=1), "c": np.array(True)}
    result = onnxhone.optimize(parse(TWO), rename=names, feeds=feeds)
    onnx.checker.check_model(result, full_check=True)
    ends = [value.name for value in (*result.graph.input, *result.graph.output)]
    assert ends == [names.get(name, name) for name in "abcy"]
    renamed = {names.get(name, name): array for name, array in feeds.items()}
    np.testing.assert_array_equal(run(result, **renamed), run(parse(TWO), **feeds))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t=s", "no input or output 't'"),
        ("a=y", "would be called 'y'"),
        ("a=", "cannot be renamed"),
    ],
)
def test_names_that_cannot_be(text, message):
    with pytest.raises(onnxhone.Error, match=message):
        onnxhone.optimize(parse(TWO), rename=text)


def test_bytes_give_bytes():
    buffer = io.BytesIO(parse(ENCODER).SerializeToString())
    for given in (buffer.getvalue(), buffer.getbuffer()):
        assert ops(onnx.load_from_string(onnxhone.optimize(given, verify=True))) == ["Relu"]
    with pytest.raises(onnxhone.Error, match="zip archive"):
        onnxhone.optimize(b"PK\x03\x04 a checkpoint")


def test_a_program_gives_a_program():
    class Program:
        """As much of torch.onnx.ONNXProgram as its constructor documents."""

        def __init__(self, model, exported_program):
            self.model, self.exported_program = model, exported_program

    given = Program(ir.from_proto(parse(ENCODER)), "exported")
    result = onnxhone.optimize(given)
    assert type(result) is Program and result.exported_program == "exported"
    assert (len(given.model.graph), len(result.model.graph)) == (3, 1)
