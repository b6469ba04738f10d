"""What the file cases are built from.

The only Transpose nodes of a model are a pair that cancels, which shows that it was optimized.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, numpy_helper

WIDTH = 33  # Odd, so that a square of packed 4-bit values ends in half a byte.
SIGNATURE = f"(float[N,{WIDTH}] x) => (float[N,{WIDTH}] y)"
PAIR = "t = Transpose<perm=[1,0]>(x) u = Transpose<perm=[1,0]>(t)"
LAYERS = "m = MatMul(u, w1) a = Add(m, b1) h = Tanh(a) y = MatMul(h, w2)"
WEIGHT_SHAPES = {"w1": (WIDTH, WIDTH), "b1": (WIDTH,), "w2": (WIDTH, WIDTH)}


@dataclass
class Good:
    """A file to optimize, the model that it holds, and whether onnxruntime can run it."""

    path: Path
    model: ModelProto
    runs: bool = True


@dataclass
class Bad:
    """A file to refuse, and words of which a good message holds at least one."""

    path: Path
    keywords: list[str]


Builder = Callable[[Path], Good | Bad]


class Cases(dict[str, Builder]):
    """Functions that each write one case into a folder, by name."""

    def add(self, builder: Builder) -> Builder:
        self[builder.__name__] = builder
        return builder


def weight(name: str, *shape: int) -> TensorProto:
    """Multiples of 1/64, which every text format writes exactly."""
    values = np.random.default_rng(zlib.crc32(name.encode())).integers(-16, 17, shape) / 64
    return numpy_helper.from_array(values.astype(np.float32), name)


def make(
    body: str = LAYERS,
    *,
    signature: str = SIGNATURE,
    pair: str = PAIR,
    constants: str = "",
    tensors: Sequence[TensorProto] = (),
    opset: int = 17,
    ir: int = 8,
    domain: str = "",
    functions: str = "",
) -> ModelProto:
    """The pair from x to u, then `body`, with those of w1, b1 and w2 that it reads."""
    imports = f'"": {opset}' + (f', "{domain}": 1' if domain else "")
    model = onnx.parser.parse_model(
        f'<ir_version: {ir}, opset_import: [{imports}], producer_name: "tests">'
        f"main {signature} {f'<{constants}>' if constants else ''} {{ {pair} {body} }} {functions}"
    )
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(weight(n, *s) for n, s in WEIGHT_SHAPES.items() if n in read)
    model.graph.initializer.extend(tensors)
    return model


def write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def save(folder: Path, model: ModelProto, name: str = "model.onnx", runs: bool = True) -> Good:
    return Good(write(folder / name, model.SerializeToString()), model, runs)


def save_external(folder: Path, location: str, name: str = "model.onnx", gap: int = 0) -> Good:
    """Save with weights in `location`; a "{}" in it stands for the name of the tensor."""
    model, files = make(), dict[str, bytes]()
    for tensor in reversed(model.graph.initializer) if gap else model.graph.initializer:
        file = location.format(tensor.name)
        before = files.get(file, b"") + b"\xff" * gap
        files[file] = before + tensor.raw_data
        span = () if "{}" in location else (len(before), len(tensor.raw_data))
        onnx.external_data_helper.set_external_data(tensor, file, *span)
        tensor.ClearField("raw_data")
    path = save(folder, model, name).path
    for file, content in files.items():
        write(folder / file, content + b"\xff" * gap)
    return Good(path, make())
