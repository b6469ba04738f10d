"""The steps of a `Pipeline`. Each is also a function from `ir.Model` to a new `ir.Model`."""

from onnxhone._check.running.calibration import NarrowTypes
from onnxhone._target.passes.interface import Cut, FreezeDefaults, Rename
from onnxhone._target.passes.maps import TensorOutputs
from onnxhone._target.passes.operands import FixInputs, SliceOutputs
from onnxhone._target.passes.opsets import ConvertOpset
from onnxhone._target.passes.rewriting import InlineFunctions, Rewrite
from onnxhone._target.passes.shapes import FixShapes

__all__ = [
    "ConvertOpset",
    "Cut",
    "FixInputs",
    "FixShapes",
    "FreezeDefaults",
    "InlineFunctions",
    "NarrowTypes",
    "Rename",
    "Rewrite",
    "SliceOutputs",
    "TensorOutputs",
]
