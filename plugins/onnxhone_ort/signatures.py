"""The inputs and attributes that the shape rules and flows allow for.

These operators gain both from release to release while their domain stays at version 1, so only a
node itself can show that it is newer than its rule.
"""

from collections.abc import Iterable, Sequence

_WINDOW = "auto_pad kernel_shape pads strides"
_PRODUCT = "alpha transA transB"
_ROTARY = "interleaved is_packed_batching num_heads rotary_embedding_dim scale"
_ATTENTION = "mask_filter_value num_heads scale unidirectional"
_EXPERTS = """activation_alpha activation_beta activation_type k normalize_routing_weights
    swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer"""

# The most inputs, or None for any number, and the attributes.
SIGNATURES: dict[str, tuple[int | None, str]] = {
    "Attention": (
        7,
        f"{_ATTENTION} do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim",
    ),
    "BiasGelu": (2, ""),
    "DequantizeLinear": (3, "axis"),
    "DynamicQuantizeLSTM": (
        12,
        "activation_alpha activation_beta activations clip direction hidden_size input_forget",
    ),
    "DynamicQuantizeMatMul": (5, ""),
    "EmbedLayerNormalization": (9, "epsilon mask_index_type"),
    "FastGelu": (2, ""),
    "FusedConv": (4, f"{_WINDOW} activation activation_params dilations group"),
    "FusedGemm": (
        3,
        f"{_PRODUCT} activation activation_alpha activation_beta activation_gamma beta",
    ),
    "FusedMatMul": (2, f"{_PRODUCT} transBatchA transBatchB"),
    "GatherBlockQuantized": (4, "bits block_size gather_axis quantize_axis"),
    "Gelu": (1, ""),
    "GroupQueryAttention": (
        17,
        """causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads
        local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved
        scale sliding_window_cache smooth_softmax softcap v_quant_type""",
    ),
    "MRotaryEmbedding": (4, f"{_ROTARY} mrope_layout mrope_section"),
    "MatMulBnb4": (3, "K N block_size quant_type training_mode transB"),
    "MatMulIntegerToFloat": (7, ""),
    "MatMulNBits": (6, "K N accuracy_level bits block_size weight_prepacked"),
    "MoE": (8, _EXPERTS),
    "MultiHeadAttention": (10, _ATTENTION),
    "QAttention": (9, f"{_ATTENTION} do_rotary past_present_share_buffer"),
    "QEmbedLayerNormalization": (18, "epsilon"),
    "QGemm": (9, _PRODUCT),
    "QLinearAdd": (8, ""),
    "QLinearAveragePool": (5, f"{_WINDOW} ceil_mode channels_last count_include_pad"),
    "QLinearConcat": (None, "axis"),
    "QLinearConv": (9, f"{_WINDOW} channels_last dilations group"),
    "QLinearGlobalAveragePool": (5, "channels_last"),
    "QLinearLeakyRelu": (5, "alpha"),
    "QLinearMul": (8, ""),
    "QLinearSigmoid": (5, ""),
    "QLinearSoftmax": (5, "axis opset"),
    "QLinearWhere": (9, ""),
    "QMoE": (
        21,
        f"""{_EXPERTS} accuracy_level block_size expert_weight_bits fc1_expert_weight_bits
        fc2_expert_weight_bits fc3_expert_weight_bits quant_type weights_prepacked""",
    ),
    "QuantizeLinear": (3, "axis"),
    "QuickGelu": (1, "alpha"),
    "RotaryEmbedding": (4, _ROTARY),
    "SimplifiedLayerNormalization": (2, "axis epsilon stash_type"),
    "SkipLayerNormalization": (5, "epsilon"),
    "SkipSimplifiedLayerNormalization": (4, "epsilon"),
    "TransposeMatMul": (2, _PRODUCT),
}


def is_understood(name: str, inputs: Sequence[object], attributes: Iterable[str]) -> bool:
    most, known = SIGNATURES[name]
    return (most is None or not any(inputs[most:])) and set(known.split()).issuperset(attributes)
