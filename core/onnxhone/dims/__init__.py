"""Integer expressions over named dimensions. A name stands for a size, so it is never negative."""

from onnxhone.dims._algebra import Dim, Size, at_least, maximum, minimum, quotient
from onnxhone.dims._text import (
    parse,
    parse_expression_tokens,
    rename_dynamic_dimensions,
    rename_dynamic_expression,
    rename_expression,
)

__all__ = [
    "Dim",
    "Size",
    "at_least",
    "maximum",
    "minimum",
    "parse",
    "parse_expression_tokens",
    "quotient",
    "rename_dynamic_dimensions",
    "rename_dynamic_expression",
    "rename_expression",
]
