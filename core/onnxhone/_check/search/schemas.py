"""What an operator's schema admits."""

import functools
import re
from typing import Any

import onnx

from onnxhone._model.operators import signatures

_T = onnx.TensorProto
# Those that numpy and ONNX Runtime can exchange.
TYPES = (
    *(_T.FLOAT, _T.FLOAT16, _T.DOUBLE, _T.INT32, _T.INT64, _T.BOOL, _T.UINT8, _T.INT8),
    *(_T.UINT64, _T.UINT32, _T.INT16, _T.UINT16),
)
LOWEST_OPSET = 7  # ONNX Runtime has no kernels before it.
# A schema lists the choices of an attribute only in prose. The first of these that occurs counts.
_CAPITALS = re.compile(r"\b[A-Z][A-Z\d_]+\b")
_LISTS = (
    re.compile(r"""(?<=["'])\w+(?=["'])"""),
    re.compile(r"(?<=`)\w+(?=`)"),
    re.compile(r"(?:(?<=, )|(?<=, or ))\w+(?=[,.]|$)"),
)
_COUNTS = re.compile(
    r"(?<!new_)axis|group|_?type$|_dims?$|_size$|^start$|^p$|heads$|^precision$|_ratio$"
)


def choices(defined: onnx.defs.OpSchema, name: str) -> list[Any]:
    """The values of an attribute that is one of some words, or a flag. The default is first."""
    return _choices(defined.name, defined.domain, defined.since_version, name)


@functools.cache
def _choices(op_type: str, domain: str, version: int, name: str) -> list[Any]:
    every = [s for s in signatures.versions(op_type, domain) if name in s.attributes]
    defined = next(s for s in every if s.since_version == version)
    attribute = defined.attributes[name]
    default = attribute.default_value
    if default.type == default.INT:
        return (
            [default.i, 1 - default.i] if default.i in (0, 1) and not _COUNTS.search(name) else []
        )
    if attribute.type != attribute.type.STRING:
        return []
    first, texts = default.s.decode(), [s.attributes[name].description for s in every]
    lists = (_CAPITALS,) if first.isupper() else _LISTS
    words = [w for text in texts for w in next(filter(None, (p.findall(text) for p in lists)), ())]
    others = {a.default_value.s.decode() for a in defined.attributes.values()} - {first}
    others |= {*defined.attributes, *(formal.name for formal in defined.inputs)}
    own = {*re.findall(r"\w+", attribute.description)} - others
    return [*filter(None, dict.fromkeys([first, *(word for word in words if word in own)]))]


def takes(formal: onnx.defs.OpSchema.FormalParameter, dtype: int) -> bool:
    return f"tensor({_T.DataType.Name(dtype).lower()})" in formal.types
