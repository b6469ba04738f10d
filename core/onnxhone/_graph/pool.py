"""Finding an initializer that equals another, without reading more of either than it takes."""

from collections.abc import Hashable

import onnx_ir as ir

from onnxhone._model.io.tensors import Tensor, adopt

_PREFIX = 256
_MOST_RIVALS = 8  # Tensors that begin alike, such as padded tables, are not all compared.


class ConstantPool:
    def __init__(self) -> None:
        self._members: dict[Hashable, list[ir.Value]] = {}

    def twin(
        self, graph: ir.Graph, tensor: ir.TensorProtocol, joining: ir.Value | None = None
    ) -> ir.Value | None:
        """An initializer of `graph` equal to `tensor`. If there is none, `joining` is added."""
        tensor = tensor if isinstance(tensor, Tensor) else adopt(tensor)
        if tensor.cost:  # It is computed when it is written, and not before.
            return None
        members = self._members.setdefault((graph, tensor.dtype, tensor.dims, _prefix(tensor)), [])
        if joining in members:
            return None
        members[:] = [value for value in members if value.is_initializer() and value.graph is graph]
        for member in members:
            assert member.const_value is not None
            if _prefix_is_all(tensor) or _same_bytes(tensor, adopt(member.const_value)):
                return member
        if joining is not None:
            members[:] = [*members[-_MOST_RIVALS:], joining]
        return None


def _prefix_is_all(tensor: Tensor) -> bool:
    return tensor.dtype == ir.DataType.STRING or tensor.nbytes <= _PREFIX


def _prefix(tensor: Tensor) -> Hashable:
    if tensor.dtype == ir.DataType.STRING:
        return tuple(tensor.numpy().flat)
    return next(tensor.chunks(_PREFIX), b"")[:_PREFIX]


def _same_bytes(a: Tensor, b: Tensor) -> bool:
    theirs, held = b.chunks(1 << 20), b""
    for chunk in a.chunks(1 << 20):
        while len(held) < len(chunk):
            held += next(theirs)
        if not held.startswith(chunk):
            return False
        held = held[len(chunk) :]
    return True
