"""The inputs and attributes of ONNX Runtime's own operators that the flows allow for.

No version tells that such an operator has gained one, and it might tie the positions together.
"""

import onnx_ir as ir

# The most inputs, and the attributes.
_SIGNATURES = {
    "BiasGelu": (2, ""),
    "DequantizeLinear": (3, "axis"),
    "FastGelu": (2, ""),
    "FusedMatMul": (2, "alpha transA transB transBatchA transBatchB"),
    "Gelu": (1, ""),
    "MatMulBnb4": (3, "K N block_size quant_type training_mode transB"),
    "MatMulIntegerToFloat": (7, ""),
    "MatMulNBits": (6, "K N accuracy_level bits block_size weight_prepacked"),
    "MultiHeadAttention": (8, "mask_filter_value num_heads scale unidirectional"),
    "QLinearAdd": (8, ""),
    "QLinearLeakyRelu": (5, "alpha"),
    "QLinearMul": (8, ""),
    "QLinearSigmoid": (5, ""),
    "QuantizeLinear": (3, "axis"),
    "QuickGelu": (1, "alpha"),
    "RotaryEmbedding": (4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"),
    "SimplifiedLayerNormalization": (2, "axis epsilon stash_type"),
    "SkipLayerNormalization": (5, "epsilon"),
    "SkipSimplifiedLayerNormalization": (4, "epsilon"),
}


def is_understood(node: ir.Node) -> bool:
    if not node.domain and node.op_type != "SimplifiedLayerNormalization":
        return True
    most, known = _SIGNATURES.get(node.op_type, (0, ""))
    return not any(node.inputs[most:]) and set(known.split()).issuperset(node.attributes)
