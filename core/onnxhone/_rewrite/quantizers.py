"""What quantization tools rely on, and no pattern may take from them unawares."""

from collections.abc import Collection

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph.commit import Change
from onnxhone._graph.policy import DeclinedError
from onnxhone._rewrite.patterns.protocol import PatternOptimization, Priority


def check(
    pattern: PatternOptimization, touched: Collection[ir.Node | None], change: Change
) -> None:
    gone = (node for node in change.removed if node.op_type in ops.QUANTIZATION)
    if not pattern.quantized and any(node in touched for node in gone):
        raise DeclinedError("QuantizeLinear and DequantizeLinear stay where they are")
    if pattern.priority < Priority.LOWER and all(n.op_type != "Gemm" for n in change.removed):
        for rows in (node.inputs[0] for node in change.added if node.op_type == "Gemm"):
            before = rows.producer() if rows else None
            if before and before in change.added and before.op_type in ("Reshape", "Flatten"):
                raise DeclinedError(
                    "a Gemm between new Reshapes would hide its weight from quantizers"
                )
