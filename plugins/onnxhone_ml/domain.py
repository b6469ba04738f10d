"""The domain's names, and the small models on which the prover tries the patterns."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

from onnxhone import op

Array: TypeAlias = NDArray[Any]

DOMAIN = "ai.onnx.ml"
ml = op.domain(DOMAIN)


def named(*op_types: str) -> tuple[str, ...]:
    return tuple(f"{DOMAIN}::{op_type}" for op_type in op_types)


def example(
    nodes: str, given: str = "float[2,2] x", results: str = "y", constants: str = ""
) -> str:
    """A model of these nodes, in which `ml.` stands for the domain."""
    header = f'<ir_version: 10, opset_import: ["": 18, "{DOMAIN}": 3]>'
    constants = constants and f"<{constants}>"
    body = nodes.replace("ml.", f"{DOMAIN}.")
    return f"{header} g ({given}) => ({results}) {constants} {{{body}}}"
