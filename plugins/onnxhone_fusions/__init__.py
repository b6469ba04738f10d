"""The `fusions` pack: it forms the standard fused operators that the model's opset has."""

import onnxhone
from onnxhone_fusions import (
    activations,
    attention,
    fused_heads,
    gelu,
    matrices,
    norm_weights,
    normalizations,
    rotary,
    softmax,
)
from onnxhone_fusions.attention import heads, masks
from onnxhone_fusions.attention.block import Block, read_block
from onnxhone_fusions.attention.heads import MERGED, SPLIT, Layout
from onnxhone_fusions.attention.masks import Mask
from onnxhone_fusions.formulas import (
    Affine,
    Nodes,
    affine_uses,
    is_moderate,
    operands,
    other_operand,
    read_gated,
    read_polynomial,
    require_fusable_type,
    sole_user,
)
from onnxhone_fusions.gelu import Gelu
from onnxhone_fusions.matrices import is_dequantized
from onnxhone_fusions.rotary.operands import Operands, make_operands
from onnxhone_fusions.rotary.rotation import Rotation
from onnxhone_fusions.rotary.standard import RotaryEmbedding
from onnxhone_fusions.rotary.tables import make_table

__all__ = [
    "MERGED",
    "SPLIT",
    "Affine",
    "Block",
    "Gelu",
    "Layout",
    "Mask",
    "Nodes",
    "Operands",
    "RotaryEmbedding",
    "Rotation",
    "affine_uses",
    "heads",
    "is_dequantized",
    "is_moderate",
    "make_operands",
    "make_table",
    "masks",
    "operands",
    "other_operand",
    "read_block",
    "read_gated",
    "read_polynomial",
    "require_fusable_type",
    "sole_user",
]

backend = "portable"

_TOPICS = (
    normalizations,
    activations,
    norm_weights,
    gelu,
    softmax,
    matrices,
    rotary,
    attention,
    fused_heads,
)


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return [pattern for topic in _TOPICS for pattern in topic.PATTERNS]
