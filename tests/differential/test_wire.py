"""Reading and writing, which walk the wire format themselves, against protobuf's own parser."""

import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

import onnxhone
from onnxhone._model.io import encoding, reading, tensors, writing
from onnxhone._model.io.to_proto import to_proto
from tests.differential.settings import GRAPHS, SEED


def tensor(source, name):
    """Around the size from which bytes are left on disk, raw or in the field of its type."""
    dtype = np.dtype(source.choice(["float32", "float32", "float64", "float16", "int64", "uint8"]))
    count = source.choice([0, 1, 5, *(tensors.LARGE // dtype.itemsize + n for n in (-1, 0, 3))])
    array = np.random.default_rng(source.getrandbits(32)).integers(0, 99, count).astype(dtype)
    if source.random() < 0.6:
        return numpy_helper.from_array(array, name)
    return helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(dtype), [count], array)


def holder(source, name, depth):
    """A node with tensors or graphs in any kind of attribute."""
    makers = {
        "t": lambda: tensor(source, "t"),
        "ts": lambda: [tensor(source, "t") for _ in range(2)],
        "sparse": lambda: sparse(source, "s"),
    }
    if depth:
        makers["g"] = lambda: graph(source, f"{name}g", depth - 1)
        makers["gs"] = lambda: [graph(source, f"{name}{i}", depth - 1) for i in range(2)]
    attributes = {key: makers[key]() for key in source.sample(list(makers), source.randint(1, 2))}
    return helper.make_node("Hold", [], [name], domain="test", alpha=0.5, **attributes)


def sparse(source, name):
    values = tensor(source, name)
    indices = numpy_helper.from_array(np.arange(values.dims[0]))
    return helper.make_sparse_tensor(values, indices, [values.dims[0] + 1])


def graph(source, name, depth):
    weights = [tensor(source, f"{name}w{i}") for i in range(source.randint(1, 2))]
    nodes = [holder(source, f"{name}h", depth), helper.make_node("Shape", [f"{name}w0"], [name])]
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["n"])]
    scattered = [sparse(source, f"{name}s")] if source.random() < 0.2 else []
    return helper.make_graph(nodes, name, [], outputs, weights, sparse_initializer=scattered)


def model(source):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("test", 1)]
    function = helper.make_function("test", "F", [], ["f"], [holder(source, "f", 1)], opsets)
    if source.random() < 0.5:
        function.attribute_proto.append(helper.make_attribute("default", tensor(source, "d")))
    main = graph(source, "m", source.choice([0, 1, 1, 2]))
    return helper.make_model(main, opset_imports=opsets, functions=[function], ir_version=10)


def varint(number, padding=0):
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    *more, last = groups + [0] * padding
    return bytes([*(group | 128 for group in more), last])


def spelled(source, message):
    """The message's bytes as other writers may give them, which parse to the same message.

    Fields come in any order, lengths have needless bytes, and a message comes in two parts.
    """
    fields = []
    for field, value in message.ListFields():
        if field.message_type is None:
            alone = type(message)(**{field.name: value})
            fields.append([alone.SerializeToString()])
            continue
        bodies = [
            spelled(source, item) for item in ([value] if isinstance(value, Message) else value)
        ]
        if isinstance(value, Message) and source.random() < 0.2:
            bodies = halves(source, value)
        tag = varint(field.number << 3 | 2)
        fields.append([tag + varint(len(body), source.choice([0, 0, 1])) + body for body in bodies])
    turns = [parts for parts in fields for _ in parts]
    source.shuffle(turns)
    return b"".join(parts.pop(0) for parts in turns)


def halves(source, message):
    """Two messages that merge into this one. Of raw data that is given twice, the last counts."""
    first, second = type(message)(), type(message)()
    for half in first, second:
        half.CopyFrom(message)
    for field, _ in message.ListFields():
        if field.name == "raw_data":
            first.raw_data = bytes(source.choice([1, tensors.LARGE]))
        elif field.name == "float_data":
            del first.float_data[-1:], second.float_data[:-1]
        else:
            source.choice([first, second]).ClearField(field.name)
    return [spelled(source, first), spelled(source, second)]


def mutated(source, data):
    """Most bytes are weights, so changes are aimed near the text that marks the structure."""
    data = bytearray(data)
    for _ in range(source.choice([1, 1, 2, 4])):
        mark = source.choice([b"test", b"Hold", b"Shape", b"w0", b"alpha", b"B\x01", b"\x10\x01"])
        found = data.find(mark, source.randrange(len(data) + 1))
        at = max(0, found + source.randint(-12, 16))
        span = data[at : at + 1] or b"\0"
        replacements = [source.randbytes(1), bytes([span[0] ^ 1 << source.randrange(8)])] * 4
        data[at : at + 1] = source.choice([*replacements, b"", span * 2])
    return bytes(data[: source.randrange(len(data))] if source.random() < 0.05 else data)


def normalized(message):
    """With all data raw, since where a tensor keeps its numbers makes no difference."""
    if isinstance(message, onnx.TensorProto):
        if message.float_data or message.double_data:
            message.raw_data = message.raw_data or numpy_helper.to_array(message).tobytes()
            del message.float_data[:], message.double_data[:]
        message.ClearField("data_location")
        message.DiscardUnknownFields()
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                normalized(item)
    return message


def assert_same_model(data, folder, external):
    """Raises `onnxhone.Error` if the file is refused."""
    (folder / "in.onnx").write_bytes(data)
    writing.write(reading.read(folder / "in.onnx"), folder / "out.onnx", external)
    if external:
        writing.write(reading.read(folder / "out.onnx"), folder / "out.onnx")
    written = onnx.ModelProto.FromString((folder / "out.onnx").read_bytes())
    expected = to_proto(reading.from_memory(encoding.parse_model(data)))
    same = normalized(written).SerializeToString() == normalized(expected).SerializeToString()
    assert same


@pytest.fixture
def sources(request):
    return (random.Random(f"{request.node.name} {SEED} {i}") for i in range(min(GRAPHS // 8, 1000)))


def test_any_spelling_of_a_model_gives_that_model(sources, tmp_path):
    for source in sources:
        original = model(source)
        data = spelled(source, original)
        assert onnx.ModelProto.FromString(data) == original
        assert_same_model(data, tmp_path, external=source.random() < 0.3)


def test_changed_bytes_give_what_protobuf_reads_or_are_refused(sources, tmp_path):
    for source in sources:
        original = spelled(source, model(source))
        for data in (mutated(source, original) for _ in range(12)):
            try:
                assert_same_model(data, tmp_path, external=False)
            except onnxhone.Error:
                continue
            except DecodeError:
                pytest.fail("a file that protobuf refuses was read")
