"""What a file holds beyond its graph survives, and weights are never read from a changed file."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

import onnxhone
from tests.models import normal, parse, run, with_weights


def dense():
    text = "g (float[N,64] x) => (float[N,64] y) { a = MatMul(x, w) t = Tanh(a) y = MatMul(t, v) }"
    return with_weights(parse(text), w=normal(64, 128), v=normal(128, 64, seed=1))


@pytest.mark.parametrize("options", [{}, {"max_float_type": "float16"}])
def test_weights_are_not_read_from_a_file_that_was_replaced(tmp_path, options):
    path = tmp_path / "m.onnx"
    ir.save(ir.from_proto(dense()), path, external_data="m.data")
    result = onnxhone.optimize(ir.load(path), [], **options)
    other = with_weights(dense(), unused=normal(64, 64))
    other.graph.initializer.reverse()
    ir.save(ir.from_proto(other), path, external_data="m.data")
    with pytest.raises(Exception, match="has changed since the model was read") as caught:
        try:
            ir.save(result, tmp_path / "again.onnx")
        except ir.serde.SerdeError as error:
            while error.__cause__:
                error = error.__cause__
            raise error from None
    assert isinstance(caught.value, onnxhone.Error)
    with pytest.raises(onnxhone.Error, match="has changed"):
        result.graph.initializers["w"].const_value.numpy()


def test_the_external_data_of_a_sparse_initializer_comes_along(tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { y = Add(x, s) }")
    values = numpy_helper.from_array(np.float32([5, 7]), "s")
    (tmp_path / "values.bin").write_bytes(values.raw_data)
    onnx.external_data_helper.set_external_data(values, "values.bin")
    values.ClearField("raw_data")
    indices = numpy_helper.from_array(np.int64([1, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "out").mkdir()
    onnxhone.optimize_file(tmp_path / "in.onnx", tmp_path / "out/m.onnx", patterns=[])
    (y,) = run(onnx.load(tmp_path / "out/m.onnx"), x=np.zeros(4, "f4"))
    assert y.tolist() == [0, 5, 0, 7]


def annotated():
    model = dense()
    model.ir_version = 11
    for name, shape in ("t", ["N", 128]), ("w", [64, 128]):
        info = helper.make_tensor_value_info(name, 1, shape, f"about {name}", ["DATA_BATCH", ""])
        info.type.denotation = "TENSOR"
        model.graph.value_info.append(info)
    model.configuration.add(name="pair", num_devices=2)
    devices = model.graph.node[0].device_configurations.add(configuration_id="pair")
    devices.sharding_spec.add(tensor_name="x", device=[0, 1])
    return model


@pytest.mark.parametrize("options", [{}, {"target_opset": 12}, {"target_opset": 23}])
def test_notes_and_denotations_stay(options):
    result = onnxhone.optimize(annotated(), [], **options)
    infos = {info.name: info for info in result.graph.value_info}
    for name in "tw":
        kind = infos[name].type
        notes = infos[name].doc_string, kind.denotation, kind.tensor_type.shape.dim[0].denotation
        assert notes == (f"about {name}", "TENSOR", "DATA_BATCH")
    assert (
        result.graph.node[0].device_configurations
        == annotated().graph.node[0].device_configurations
    )
    assert result.ir_version >= 11


def test_device_configurations_stay_in_a_model_of_onnx_ir():
    result = ir.to_proto(onnxhone.optimize(ir.from_proto(annotated()), []))
    assert result.configuration == annotated().configuration
    assert (
        result.graph.node[0].device_configurations
        == annotated().graph.node[0].device_configurations
    )


@pytest.mark.parametrize("place", ["input", "cast"])
def test_an_unknown_element_type_is_named(place):
    model = parse("g (float[2] x) => (float[2] y) { y = Cast<to = 1>(x) }")
    if place == "input":
        model.graph.input[0].type.tensor_type.elem_type = 99
    else:
        model.graph.node[0].attribute[0].i = 99
    with pytest.raises(onnxhone.Error, match=r"99.*the installed onnx lacks"):
        onnxhone.optimize(model, [])


def test_external_tensors_are_aligned(tmp_path):
    model = parse(
        "g (float[1] x) => (float[1025] y, float[20001] z, float[1027] u) { y = Add(x, a) z = Add(x, b) u = Add(x, c) }"
    )
    onnx.save(
        with_weights(model, a=normal(1025), b=normal(20001), c=normal(1027)), tmp_path / "m.onnx"
    )
    onnxhone.optimize_file(
        tmp_path / "m.onnx", tmp_path / "o.onnx", external_data=True, patterns=[]
    )
    stored = onnx.load(tmp_path / "o.onnx", load_external_data=False).graph.initializer
    offsets = [int(e.value) for t in stored for e in t.external_data if e.key == "offset"]
    assert offsets == [0, 8192, 88256]


@pytest.mark.parametrize("step", ["s = Shape(x) t = Reshape(x, s)", "t = Neg(x)", "t = Neg(a)"])
def test_a_loop_of_no_trips_gives_the_shape_that_it_gave(step):
    model = parse(f"""g (float[N,3] x, int64 n) => (float[?,?,?] y) <bool go = {{1}}> {{
        last, y = Loop(n, go, x) <body = b (int64 i, bool on, float[?,?] a) => (bool o, float[?,?] a2, float[?,?] t) {{
            o = Identity(on) a2 = Abs(a) {step}
        }}>
    }}""")
    feeds = {"x": normal(2, 3), "n": np.array(0)}
    assert (
        run(onnxhone.optimize(model, "cleanup"), **feeds)[0].shape == run(model, **feeds)[0].shape
    )
