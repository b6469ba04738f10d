"""The steps of a `Pipeline`. Each is also a function from `ir.Model` to a new `ir.Model`."""

from onnxhone._passes.interface import Cut, FreezeDefaults
from onnxhone._passes.narrowing import NarrowTypes
from onnxhone._passes.operands import FixInputs, SliceOutputs
from onnxhone._passes.opsets import ConvertOpset
from onnxhone._passes.rewriting import InlineFunctions, Rewrite
from onnxhone._passes.shapes import FixShapes

__all__ = [
    "ConvertOpset",
    "Cut",
    "FixInputs",
    "FixShapes",
    "FreezeDefaults",
    "InlineFunctions",
    "NarrowTypes",
    "Rewrite",
    "SliceOutputs",
]
