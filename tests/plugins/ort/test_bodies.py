"""Each operator's body, against the runtime's kernel."""

import onnx.parser
import pytest

import onnxhone
import onnxhone_ort
from onnxhone import op, rule
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone.testing import assert_rewrites
from onnxhone_ort.operators import DOMAIN, OPERATORS

BODIES = {operator.name: operator.body for operator in OPERATORS if operator.body}
INPUTS = """float[2,3,16] x, float[2,3,16] z, float[16] b, float[2,2,4,8] past, float[2,3,8] k,
    float[2,1,3,3] mask, float[2,1,3,7] wide, float[3,3,1] w, float[5,2] c, float[5,2] s"""
CONSTANTS = "int32[2] last = {2, 2}, int32 n = {3}, int64[1] at = {1}, int64[2,3] p = {0,4,2,1,1,3}"
NODES = [
    "Gelu(x)",
    "BiasGelu(x, b)",
    "FastGelu(x, b)",
    "QuickGelu(x)",
    "FusedMatMul<alpha = 0.5, transA = 1>(x, k)",
    "FusedMatMul<transB = 1>(x, z)",
    "FusedConv(x, w, , z)",
    'FusedConv<activation = "Clip", activation_params = [-0.5, 1.0], strides = [2]>(x, w)',
    'FusedConv<activation = "HardSigmoid", activation_params = [0.1, 0.4]>(x, w, , z)',
    "MultiHeadAttention<num_heads = 2, scale = 0.5>(x, past, past)",
    "MultiHeadAttention<num_heads = 2, scale = 0.5>(x, z, x, , , wide, past, past)",
    """GroupQueryAttention<num_heads = 2, kv_num_heads = 1, scale = 0.5, softcap = 2.0, causal = 0>
        (x, k, k, , , last, n, , , , mask)""",
    "RotaryEmbedding(x, at, c, s)",
    "RotaryEmbedding<interleaved = 1, num_heads = 2, rotary_embedding_dim = 4>(x, p, c, s)",
    "RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(past, at, c, s)",
]


@pytest.mark.parametrize("node", NODES)
def test_a_body_is_what_the_kernel_does(node):
    name = node.replace("<", "(").partition("(")[0]
    outputs = 3 if name == "GroupQueryAttention" or "wide" in node else 1
    names = ["y", "keys", "values"][:outputs]
    original = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18, "{DOMAIN}": 1]>
        g ({INPUTS}) => ({", ".join(names)}) <{CONSTANTS}> {{ {", ".join(names)} = {DOMAIN}.{node} }}"""
    )

    @rule(lambda *xs, **rest: getattr(op.domain(DOMAIN), name)(*xs, outputs=outputs, **rest))
    def spell(*xs, **rest):
        results = BODIES[f"{DOMAIN}::{name}"](*xs, **rest)
        return results[:outputs] if isinstance(results, tuple) else results

    result = onnxhone.optimize(original, [spell], strict=True)
    assert {node.domain for node in result.graph.node} == {""}
    assert onnxhone.verify(original, result).agree


@pytest.mark.parametrize(
    "pattern",
    [pattern for pattern in onnxhone_ort.onnxhone_patterns() if pattern.examples],
    ids=lambda pattern: pattern.name,
)
def test_each_pattern_rewrites_its_example(pattern):
    for example in listed(pattern.examples):
        assert_rewrites(pattern, example, also="onnxruntime")
