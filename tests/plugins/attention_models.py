"""Attention blocks as exporters spell them, for the tests of both packs that fuse them."""

from typing import Any

import numpy as np
import onnx
import onnx.parser

import onnxhone

_INT64 = onnx.TensorProto.INT64
LOWEST = "-3.4028234e38"
CONSTANTS = f"""
    int64[4] split = {{0, 0, -1, 8}}, int64[3] merge = {{0, 0, -1}}, int64[1] two = {{2}},
    float half = {{0.5}}, float zero = {{0}}, float lowest = {{{LOWEST}}},
    float minus_inf = {{-inf}}, float billion = {{-1e9}}, float slight = {{-3}}, float cap = {{2}}
"""
QKV = "float[B,S,16] q, float[B,T,16] k, float[B,T,16] v"
KEEP = "bool[B,1,S,T] keep"
HEADS = """
    q4 = Reshape(q, split)  qh = Transpose<perm = [0, 2, 1, 3]>(q4)
    k4 = Reshape(k, split)  kh = Transpose<perm = [0, 2, 1, 3]>(k4)
    v4 = Reshape(v, split)  vh = Transpose<perm = [0, 2, 1, 3]>(v4)
"""
PRODUCT = "kt = Transpose<perm = [0, 1, 3, 2]>(kh)  dots = MatMul(qh, kt)"
PLAIN = "p = Softmax<axis = -1>(s)"
GUARDED = "w = Softmax<axis = -1>(s)  bad = IsNaN(w)  p = Where(bad, zero, w)"
ZEROED = "w = Softmax<axis = -1>(s)  p = Where(keep, w, zero)"
MERGE = "ot = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape(ot, merge)"


def model(
    inputs: str, body: str, opset: int, outputs: str = "float[?,?,?] y", constants: str = ""
) -> onnx.ModelProto:
    constants = ", ".join(filter(None, [CONSTANTS, constants]))
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {opset}]>
        main ({inputs}) => ({outputs}) <{constants}> {{ {body} }}
    """)


def block(
    scores: str, opset: int, inputs: str = "", softmax: str = PLAIN, constants: str = ""
) -> onnx.ModelProto:
    """Two heads. `scores` computes `s` from `dots`."""
    body = f"{HEADS} {PRODUCT} {scores} {softmax} o = MatMul(p, vh) {MERGE}"
    return model(", ".join(filter(None, [QKV, inputs])), body, opset, constants=constants)


def feeds(graph: onnx.ModelProto, *more: dict[str, int], **given: Any) -> list[dict[str, Any]]:
    """Random inputs for each set of sizes. A mask hides a whole row, and parts of others."""
    random, sets = np.random.default_rng(0), []
    for changed in ({}, {"B": 1}, *more):
        sizes, arrays = {"B": 2, "S": 3, "T": 5, "P": 2, **changed}, {}
        sizes["U"] = sizes["P"] + sizes["S"]
        for value in graph.graph.input:
            tensor = value.type.tensor_type
            shape = [dim.dim_value or sizes[dim.dim_param] for dim in tensor.shape.dim]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            array = random.standard_normal(shape)
            if dtype.kind == "b" or value.name in given:
                array = array > -0.5
                array[(slice(1),) * (len(shape) - 1)] = False
            if value.name in given:
                array = np.where(array, 0, given[value.name])
            arrays[value.name] = array.astype(dtype)
        sets.append(arrays)
    return sets


def grouped(opset: int, *, past: bool, mask: str = "1") -> onnx.ModelProto:
    """Four query heads on two of the key, a guarded mask of -inf, and the present as outputs."""
    total = "U" if past else "S"
    inputs = f"float[B,S,32] q, float[B,S,16] k, float[B,S,16] v, bool[B,{mask},S,{total}] keep"
    inputs += ", float[B,2,P,8] k0, float[B,2,P,8] v0" if past else ""
    join = "Concat<axis = 2>({0}0, {0}h)" if past else "Identity({0}h)"
    body = f"""
        {HEADS}  kc = {join.format("k")}  vc = {join.format("v")}
        batch = Shape<end = 1>(q)
        total = {"Shape<start = 2, end = 3>(kc)" if past else "Shape<start = 1, end = 2>(q)"}
        repeated = Concat<axis = 0>(batch, four, total, eight)
        k5 = Unsqueeze(kc, two)  ke = Expand(k5, twice)  kr = Reshape(ke, repeated)
        v5 = Unsqueeze(vc, two)  ve = Expand(v5, twice)  vr = Reshape(ve, repeated)
        kt = Transpose<perm = [0, 1, 3, 2]>(kr)  scaled = Mul(kt, half)  dots = MatMul(qh, scaled)
        mask = Where(keep, zero, minus_inf)  s = Add(dots, mask)
        {GUARDED} o = MatMul(p, vr) {MERGE}
    """
    outputs = "float[?,?,?] y, float[?,?,?,?] kc, float[?,?,?,?] vc"
    if past:  # Nothing else shows that there are as many new keys as queries.
        body, outputs = f"{body} both = Concat<axis = 2>(q, k)", f"{outputs}, float[?,?,?] both"
    constants = "int64[5] twice = {1, 1, 2, 1, 1}, int64[1] four = {4}, int64[1] eight = {8}"
    return model(inputs, body, opset, outputs, constants)


def folded_into_batch(opset: int) -> onnx.ModelProto:
    """Batched matrix products of rank 3, with a clamped mask added in four axes."""
    body = f"""
        {HEADS} q3 = Reshape(qh, rows)  k3 = Reshape(kh, rows)  v3 = Reshape(vh, rows)
        kt = Transpose<perm = [0, 2, 1]>(k3)  dots = MatMul(q3, kt)
        dots4 = Reshape(dots, by_head)  masked = Add(dots4, mask)  clamped = Max(masked, lowest)
        s = Reshape(clamped, flat)  {PLAIN}  o3 = MatMul(p, v3)  o = Reshape(o3, unfolded)  {MERGE}
    """
    constants = """int64[3] rows = {-1, 3, 8}, int64[4] by_head = {-1, 2, 3, 3},
        int64[3] flat = {-1, 3, 3}, int64[4] unfolded = {-1, 2, 3, 8}"""
    inputs = "float[B,3,16] q, float[B,3,16] k, float[B,3,16] v, float[B,1,3,3] mask"
    return model(inputs, body, opset, constants=constants)


def in_float16(graph: onnx.ModelProto) -> onnx.ModelProto:
    for value in (*graph.graph.input, *graph.graph.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in graph.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            array = onnx.numpy_helper.to_array(tensor)
            array = np.where(np.isfinite(array), np.maximum(array, -65504), array)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array.astype(np.float16), tensor.name))
    return graph


def check(patterns: Any, original: onnx.ModelProto, expected: str, inputs: Any = None) -> None:
    """As `assert_rewrites` beside the clean-up, without the variants, which take most of its time.

    `expected` leaves out arithmetic on sizes and axes of size 1, which are the clean-up's business.
    """
    result = onnxhone.optimize(original, patterns=["cleanup", *patterns], strict=True)
    sizes = {v.name for v in result.graph.value_info if v.type.tensor_type.elem_type == _INT64}
    left = sorted(
        node.op_type
        for node in result.graph.node
        if node.output[0] not in sizes and node.op_type not in ("Squeeze", "Unsqueeze")
    )
    assert left == sorted(expected.split()), onnx.printer.to_text(result.graph)
    onnx.checker.check_model(result, full_check=True)
    verification = onnxhone.verify(original, result, feeds=inputs or feeds(original))
    assert verification.agree, verification
