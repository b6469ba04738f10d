"""The `fusions` pack: it forms the standard fused operators that the model's opset has."""

import onnxhone
from onnxhone_fusions import normalizations, softmax
from onnxhone_fusions.activations import GeluCurve, gelu_multiple, spelled_gelu
from onnxhone_fusions.attention import heads, masks
from onnxhone_fusions.attention.block import Block, read_block
from onnxhone_fusions.attention.halves import NarrowMask
from onnxhone_fusions.attention.heads import MERGED, SPLIT, Layout
from onnxhone_fusions.attention.masks import Mask
from onnxhone_fusions.formulas import Gate, Narrow, gated
from onnxhone_fusions.matrices import is_dequantized
from onnxhone_fusions.rotary.operands import Operands, make_operands
from onnxhone_fusions.rotary.rotation import Rotation
from onnxhone_fusions.rotary.standard import RotaryEmbedding
from onnxhone_fusions.rotary.tables import make_table

__all__ = [
    "MERGED",
    "SPLIT",
    "Block",
    "Gate",
    "GeluCurve",
    "Layout",
    "Mask",
    "Narrow",
    "NarrowMask",
    "Operands",
    "RotaryEmbedding",
    "Rotation",
    "gated",
    "gelu_multiple",
    "heads",
    "is_dequantized",
    "make_operands",
    "make_table",
    "masks",
    "read_block",
    "spelled_gelu",
]

backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)


@onnxhone.hookimpl
def onnxhone_options() -> list[onnxhone.Option[int]]:
    return [normalizations.NORM_CHANNELS, softmax.INNER_SOFTMAX_SIZE]
