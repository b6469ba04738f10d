"""Write a model with gigabytes of external weights, holding one weight in memory at a time.

Writes large.onnx, large.onnx.data and the input set large.0.npz. Every fourth weight is read
through a Transpose, which an optimizer folds and so has to compute.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import onnx

WIDTH = 4096
WEIGHT_BYTES = 4 * WIDTH * WIDTH


def layer(index: int) -> str:
    weight, source = f"w{index}", f"h{index - 1}" if index else "x"
    transpose = ""
    if index % 4 == 0:
        transpose, weight = f"t{index} = Transpose({weight})", f"t{index}"
    return f"{transpose} m{index} = MatMul({source}, {weight}) h{index} = Tanh(m{index})"


def build(folder: Path, gigabytes: float) -> None:
    layers = math.ceil(gigabytes * 1e9 / WEIGHT_BYTES)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> large (float[B,{WIDTH}] x)'
        f" => (float[B,{WIDTH}] h{layers - 1}) {{ {' '.join(map(layer, range(layers)))} }}"
    )
    random = np.random.default_rng(0)
    values = random.standard_normal(WIDTH * WIDTH + layers, np.float32) / math.sqrt(WIDTH)
    location = "large.onnx.data"
    with (folder / location).open("wb") as data:
        for index in range(layers):
            tensor = model.graph.initializer.add(
                name=f"w{index}",
                data_type=onnx.TensorProto.FLOAT,
                dims=(WIDTH, WIDTH),
                data_location=onnx.TensorProto.EXTERNAL,
            )
            span = {"location": location, "offset": data.tell(), "length": WEIGHT_BYTES}
            for key, value in span.items():
                tensor.external_data.add(key=key, value=str(value))
            # Shifted windows on one draw are quick to make, and no two are equal.
            data.write(values[index : index + WIDTH * WIDTH].data)
    onnx.save(model, folder / "large.onnx")
    np.savez(folder / "large.0.npz", x=random.standard_normal((2, WIDTH), np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.build_large", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=3)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    build(arguments.folder, arguments.gigabytes)


if __name__ == "__main__":
    main()
