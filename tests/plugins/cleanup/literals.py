"""Pieces of ONNX text."""

import math
import zlib

import numpy as np


def weights(low=-1.0, dtype="float", **shapes):
    """Initializers of these names and shapes, holding fixed numbers from `low` to `low` + 2."""

    def declare(name, shape):
        numbers = low + 2 * np.random.default_rng(zlib.crc32(name.encode())).random(
            math.prod(shape)
        )
        dims = str(list(shape)) if shape else ""
        return f"{dtype}{dims} {name} = {{{', '.join(f'{n:.3f}' for n in numbers)}}}"

    return ", ".join(declare(name, shape) for name, shape in shapes.items())


def half(number):
    """A float16 is written as its bits."""
    return int(np.float16(number).view(np.uint16))


def at_opset(opset, model):
    return f'<ir_version: 10, opset_import: ["": {opset}]>{model}'
