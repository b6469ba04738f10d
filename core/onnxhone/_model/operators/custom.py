"""What a pack can teach onnxhone about an operator of another domain."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone._errors import suggestion
from onnxhone._model.io.tensors import Array
from onnxhone.dims import Size


class TensorInfo(NamedTuple):
    """A tensor's element type and shape. None stands for whatever is not known."""

    dtype: ir.DataType | None
    shape: Sequence[Size | None] | None


@dataclass(frozen=True)
class Operator:
    """The meaning of "domain::Op", for the hook `onnxhone_operators`.

    Both functions get the inputs, with None for an absent one, and the attributes. `infer` gives a
    `TensorInfo` for each output; `fold` gives an array for each, and is called only where `infer`
    gave constant shapes. `body` is its meaning for the prover: a function from inputs, and
    attributes as keywords, to an expression of the rule language. `version` is that of the domain,
    for a model that lacks it. With `float16`, its float32 operands may be float16 together, but for
    the inputs at the positions in `float32_inputs`. `flow` answers `analysis.flow_of` for it.
    """

    name: str
    infer: Callable[[list[Any], Mapping[str, Any]], Sequence[TensorInfo]] | None = None
    fold: Callable[[list[Any], Mapping[str, Any]], Sequence[Array]] | None = None
    side_effects: bool = False
    body: Callable[..., Any] | None = None
    version: int | None = None
    float16: bool = False
    float32_inputs: Sequence[int] = ()
    flow: Callable[[Any, ir.Node, int], Any] | None = None


@functools.cache
def operator_key(name: str) -> tuple[str, str]:
    """The domain and type in "Op" or "domain::Op"."""
    domain, _, op_type = name.rpartition("::")
    return "" if domain == "ai.onnx" else domain, op_type


def operator_name(node: ir.Node) -> str:
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def slip(name: str, described: Iterable[str]) -> str:
    """The end of a message, if `name` is not among the described operators but very like one."""
    domain, op_type = operator_key(name)
    others = [key[1] for key in map(operator_key, described) if domain and key[0] == domain]
    # A name that holds another, such as MatMulNBitsMlp, is a relative of it.
    if any(
        other == op_type or (other in op_type and len(op_type) > len(other) + 1) for other in others
    ):
        return ""
    return suggestion(op_type, others, cutoff=0.75) if others else ""
