"""The `demand` pack: the graph computes only the part of a value that is read."""

from typing import Any

import onnxhone
from onnxhone_demand.padding.packing import PACK_TOKENS

backend = "portable"


@onnxhone.hookimpl
def onnxhone_patterns() -> list[onnxhone.PatternOptimization]:
    return onnxhone.patterns_in(__name__)


@onnxhone.hookimpl
def onnxhone_options() -> list[onnxhone.Option[Any]]:
    return [PACK_TOKENS]
