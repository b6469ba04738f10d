"""How a part of a node's results is computed from parts of its inputs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import Builder, Graph
from onnxhone.analysis import Flow
from onnxhone_demand.parts import Listed, Part

Inputs = list[ir.Value | None]


class Step(NamedTuple):
    flow: Flow
    positions: Listed | None = None  # In the inputs, if they differ from those in the results.
    # The node's outputs from the parts of its inputs, unless the same node gives them.
    restate: Callable[[Builder, Inputs], Sequence[ir.Value]] | None = None


# None says that the part cannot be computed by itself, or that this is not known.
Rule = Callable[[Graph, ir.Node, Part], Step | None]
