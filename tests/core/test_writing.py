"""What is written, and that nothing is lost on the way."""

import errno
import json
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnxhone
from onnxhone._model.io import writing
from tests.core.test_scheduler import on
from tests.models import assert_same, normal, ops, parse, run, with_weights

X = normal(2, 64)


def dense(seed=0, width=64):
    text = f"g (float[N,{width}] x) => (float[N,{width}] y) {{ t = Transpose(w) m = MatMul(x, t) y = MatMul(m, v) }}"
    return with_weights(
        parse(text), w=normal(width, width, seed=seed), v=normal(width, width, seed=seed + 1)
    )


def save_external(model, path, location=None):
    onnx.save(model, path, save_as_external_data=True, location=location or f"{path.name}.data")
    return path


def optimize_file(source, target, **options):
    return onnxhone.optimize_file(source, target, patterns="cleanup", **options)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_streaming_gives_the_bytes_that_protobuf_would(tmp_path):
    onnx.save(model := dense(width=200), tmp_path / "in.onnx")
    optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == onnxhone.optimize(
        model, "cleanup"
    ).SerializeToString()


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_never_all_in_memory(tmp_path, external):
    layers = " ".join(f"t{i} = Transpose(w{i}) h{i + 1} = MatMul(h{i}, t{i})" for i in range(24))
    model = parse(f"g (float[N,512] h0) => (float[N,512] h24) {{ {layers} }}")
    with_weights(model, **{f"w{i}": normal(512, 512, seed=i) for i in range(24)})
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=external)
    optimize_file(tmp_path / "in.onnx", tmp_path / "warm.onnx")
    tracemalloc.start()
    report = optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.after.operators == {"MatMul": 24}
    assert peak < report.before.weight_bytes / 4


@pytest.mark.parametrize("copier", ["absent", "refusing"])
def test_copying_does_without_the_kernels_help(tmp_path, monkeypatch, copier):
    def refuse(*_):
        raise OSError(errno.EXDEV, "cross-device")

    if copier == "absent":
        monkeypatch.delattr(os, "copy_file_range", raising=False)
    else:
        monkeypatch.setattr(os, "copy_file_range", refuse, raising=False)
    onnx.save(model := dense(), tmp_path / "in.onnx")
    optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert_same(model, onnx.load(tmp_path / "out.onnx"), x=X)


def test_what_protobuf_cannot_hold_goes_to_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "LARGEST_PROTOBUF", 20_000)
    onnx.save(model := dense(), tmp_path / "in.onnx")
    optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx")
    assert names(tmp_path) == ["in.onnx", "out.onnx", "out.onnx.data"]
    assert_same(model, onnx.load(tmp_path / "out.onnx"), x=X)


@pytest.mark.parametrize("suffix", ["onnxtxt", "textproto", "json"])
def test_the_outputs_extension_chooses_a_text_format(tmp_path, suffix):
    onnx.save(model := dense(width=4), tmp_path / "in.onnx")
    optimize_file(tmp_path / "in.onnx", tmp_path / f"out.{suffix}")
    assert "MatMul" in (tmp_path / f"out.{suffix}").read_text()
    assert_same(model, onnxhone.optimize(tmp_path / f"out.{suffix}", []), x=normal(2, 4))


def test_a_proto_returned_for_a_path_holds_its_weights(tmp_path):
    result = onnxhone.optimize(save_external(dense(), tmp_path / "in.onnx"), "cleanup")
    (tmp_path / "in.onnx.data").unlink()
    assert_same(dense(), result, x=X)


def test_in_place_leaves_one_model_and_one_data_file(tmp_path):
    path = save_external(dense(), tmp_path / "m.onnx")
    for data in ("m.onnx.1.data", "m.onnx.data"):
        optimize_file(path, path)
        assert names(tmp_path) == ["m.onnx", data]
    assert ops(onnx.load(path)) == ["MatMul", "MatMul"]
    assert_same(dense(), onnx.load(path), x=X)


def test_data_that_another_model_reads_is_neither_overwritten_nor_removed(tmp_path):
    other = save_external(dense(seed=5), tmp_path / "other.onnx", "out.onnx.data")
    shutil.copy(other, tmp_path / "out.onnx")
    optimize_file(save_external(dense(), tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert_same(dense(seed=5), onnx.load(other), x=X)
    assert_same(dense(), onnx.load(tmp_path / "out.onnx"), x=X)


@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
@pytest.mark.parametrize("call", [1, 2])
def test_a_full_disk_or_ctrl_c_leaves_everything_as_it_was(tmp_path, monkeypatch, failure, call):
    source, target = (
        save_external(dense(), tmp_path / "in.onnx"),
        save_external(dense(seed=5), tmp_path / "out.onnx"),
    )
    before, calls = {path: path.read_bytes() for path in tmp_path.iterdir()}, []

    def fsync(_):
        calls.append(1)
        if len(calls) == call:
            raise failure

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(onnxhone.Error if isinstance(failure, OSError) else KeyboardInterrupt):
        optimize_file(source, target)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


KILLED = """
import os, sys, onnxhone
name, real = sys.argv[2], getattr(os, sys.argv[2])
def die(*arguments, **options):
    real(*arguments, **options)
    os._exit(9)
setattr(os, name, die)
onnxhone.optimize_file(sys.argv[1], sys.argv[1], patterns=[])
"""


@pytest.mark.parametrize("moment", ["fsync", "replace"])
def test_a_kill_leaves_a_model_that_works(tmp_path, moment):
    path = save_external(dense(), tmp_path / "m.onnx")
    assert subprocess.run([sys.executable, "-c", KILLED, path, moment], check=False).returncode == 9
    np.testing.assert_allclose(run(path, x=X)[0], run(dense(), x=X)[0], 1e-4, 1e-4)


@pytest.mark.parametrize("location", ["/etc/hostname", "a/../../w", "..\\w", "C:\\w", "link"])
def test_data_outside_the_models_folder_is_refused(tmp_path, location):
    (folder := tmp_path / "inner").mkdir()
    model = onnx.load(save_external(dense(), folder / "m.onnx"), load_external_data=False)
    (folder / "link").symlink_to((folder / "m.onnx.data").rename(tmp_path / "w"))
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(onnxhone.Error, match="outside the model's folder"):
        optimize_file(folder / "m.onnx", tmp_path / "out.onnx")


def test_what_onnx_ir_has_no_place_for_is_carried_along():
    model = parse(
        "g (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { t = Mul(x, w) y = Abs(t) }"
    )
    model.training_info.add().update_binding.add(key="w", value="w_next")
    model.graph.quantization_annotation.add(tensor_name="t")
    model.graph.input[0].type.denotation = "IMAGE"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    result = onnxhone.optimize(model, "cleanup")
    assert (ops(result), result.training_info) == (["Mul", "Abs"], model.training_info)
    assert (result.graph.quantization_annotation, result.graph.input) == (
        model.graph.quantization_annotation,
        model.graph.input,
    )


def test_a_deferred_constant_that_fails_is_an_error_and_leaves_no_file(tmp_path):
    def apply(g, node):
        return g.make_lazy_initializer("late", np.float32, (128, 128), lambda: 1 / 0)

    onnx.save(dense(width=128), tmp_path / "in.onnx")
    with pytest.raises(
        onnxhone.Error, match=r"'late' of pattern user:Every failed: ZeroDivisionError"
    ):
        onnxhone.optimize_file(
            tmp_path / "in.onnx",
            tmp_path / "out.onnx",
            patterns=[on("Transpose", apply)],
            skip="fold",
        )
    assert names(tmp_path) == ["in.onnx"]


@pytest.mark.parametrize("suffix", ["onnx", "onnxtxt", "textproto", "json"])
@pytest.mark.parametrize("dtype", [t for t in ir.DataType if t and t != ir.DataType.STRING])
def test_every_type_comes_back_or_is_refused_before_writing(tmp_path, dtype, suffix):
    bits = np.random.default_rng(0).integers(0, 2 if dtype.name == "BOOL" else 120, dtype.bitwidth)
    tensor = onnx.TensorProto(name="w", data_type=dtype, dims=[8], raw_data=bytes(bits.tolist()))
    model = parse("g () => (float[8] y) { y = com.example.Use(w) }", domains=["com.example"])
    model.graph.initializer.append(tensor)
    onnx.save(model, tmp_path / "in.onnx")
    (target := tmp_path / f"out.{suffix}").write_text("earlier")
    if suffix == "onnxtxt" and (dtype.bitwidth < 8 or "COMPLEX" in dtype.name):
        with pytest.raises(onnxhone.Error, match=f"the {dtype.name.lower()} tensor 'w'"):
            optimize_file(tmp_path / "in.onnx", target)
        assert target.read_text() == "earlier"
    else:
        optimize_file(tmp_path / "in.onnx", target)
        assert onnxhone.optimize(target, []).graph.initializer[0] == tensor


def test_text_that_would_drop_a_sparse_weight_is_refused(tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
    parts = (onnx.numpy_helper.from_array(a, "w") for a in (np.float32([5]), np.int64([2])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    onnx.save(model, tmp_path / "in.onnx")
    with pytest.raises(onnxhone.Error, match=r"cannot hold .*sparse_initializer"):
        optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnxtxt")
    assert names(tmp_path) == ["in.onnx"]


@pytest.mark.parametrize(
    ("target", "report"),
    [
        ("weights.json", None),
        ("link", None),
        ("other.onnx_data", None),
        ("feeds.npz", None),
        ("out.onnx", "weights.json"),
    ],
)
def test_nothing_that_a_model_or_the_run_reads_is_overwritten(tmp_path, target, report):
    source = save_external(dense(), tmp_path / "in.onnx", "weights.json")
    save_external(dense(), tmp_path / "other.onnx", "other.onnx_data")
    (tmp_path / "link").symlink_to("weights.json")
    np.savez(feeds := tmp_path / "feeds.npz", x=X)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(onnxhone.Error, match=r"it holds the weights of|this run reads it"):
        optimize_file(source, tmp_path / target, feeds=feeds, report=report and tmp_path / report)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_data_that_the_input_reads_outlives_the_output_that_it_belonged_to(tmp_path):
    (tmp_path / "parts").mkdir()
    target = save_external(dense(), tmp_path / "parts/out.onnx")
    source = onnx.load(target, load_external_data=False)
    for tensor in source.graph.initializer:
        tensor.external_data[0].value = "parts/out.onnx.data"
    (tmp_path / "in.onnx").write_bytes(source.SerializeToString())
    optimize_file(tmp_path / "in.onnx", target)
    assert_same(dense(), onnx.load(tmp_path / "in.onnx"), x=X)


@pytest.mark.parametrize(
    ("model", "data", "target", "modes"),
    [
        (0o600, 0o600, "in.onnx", {0o600}),
        (0o644, 0o600, "in.onnx", {0o600}),
        (0o640, 0o640, "out.onnx", {0o640}),
        (0o400, 0o444, "out.onnx", {0o600}),
        (0o664, 0o664, "in.onnx", {0o664}),
    ],
)
def test_no_one_can_read_the_result_who_could_not_read_the_input(
    tmp_path, model, data, target, modes
):
    save_external(dense(), tmp_path / "in.onnx").chmod(model)
    (tmp_path / "in.onnx.data").chmod(data)
    optimize_file(tmp_path / "in.onnx", tmp_path / target)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob(f"{target}*")} == modes


@pytest.mark.parametrize("failure", ["refused", "verification", "unreadable"])
def test_a_run_that_fails_writes_its_report(tmp_path, failure):
    onnx.save(parse("g (float[9] x) => (float[9] y) { y = Erf(x) }"), tmp_path / "in.onnx")
    wrong = onnxhone.rule(lambda x: onnxhone.op.Erf(x))(lambda x: onnxhone.op.Tanh(x))
    options = {
        "refused": {"backend": onnxhone.Backend("npu", unsupported=["Erf"]), "strict": True},
        "verification": {"patterns": [wrong], "verify": True},
        "unreadable": {"feeds": tmp_path / "gone.npz"},
    }[failure]
    for report in (tmp_path / "report.html", tmp_path / "report.json"):
        with pytest.raises(onnxhone.Error) as raised:
            onnxhone.optimize_file(tmp_path / "in.onnx", tmp_path / "o", report=report, **options)
    written = json.loads(report.read_text())
    assert (written["error"], written["after"]["nodes"]) == (str(raised.value), 1)
    assert bool(written["refused"]) == (failure == "refused")
    assert (written["verification"] or {}).get("agree", True) == (failure != "verification")
    assert "the run failed" in (tmp_path / "report.html").read_text()
    assert names(tmp_path) == ["in.onnx", "report.html", "report.json"]
