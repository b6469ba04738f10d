"""What is known of values beyond their shapes. Each function works in a rule's body or a class.

An analysis that gives up says "unknown", and unknown never allows a rewrite.
"""

from onnxhone._rewrite.patterns.binding import query
from onnxhone._rewrite.patterns.syntax import END
from onnxhone.analysis._affine import (
    PRECISE,
    Affine,
    is_moderate,
    is_modest,
    read_affine,
    read_numbers,
)
from onnxhone.analysis._axes import Flow, aligned, flow_of, has_flows
from onnxhone.analysis._axes.layers import hides_keys
from onnxhone.analysis._cuts import (
    Cut,
    cuts_of,
    make_slice,
    make_split,
    slices_freely,
    spans,
    splits_freely,
)
from onnxhone.analysis._layouts import Permutation, Plan, inverse, regroup
from onnxhone.analysis._ranges import Range, range_of
from onnxhone.analysis._sensitivity import is_divisor, is_rounded
from onnxhone.analysis._shapes import (
    Shape,
    constant_target,
    count,
    in_rank,
    keeps_shape,
    make_reshape,
    reshapes_freely,
    unit_axes,
)

__all__ = [
    "END",
    "PRECISE",
    "Affine",
    "Cut",
    "Flow",
    "Permutation",
    "Plan",
    "Range",
    "Shape",
    "aligned",
    "constant_target",
    "count",
    "cuts_of",
    "flow_of",
    "has_flows",
    "hides_keys",
    "in_rank",
    "inverse",
    "is_divisor",
    "is_moderate",
    "is_modest",
    "is_rounded",
    "keeps_shape",
    "make_reshape",
    "make_slice",
    "make_split",
    "query",
    "range_of",
    "read_affine",
    "read_numbers",
    "regroup",
    "reshapes_freely",
    "slices_freely",
    "spans",
    "splits_freely",
    "unit_axes",
]
