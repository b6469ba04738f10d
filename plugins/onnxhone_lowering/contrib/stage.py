"""Declaring a lowering of one of the runtime's operators."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import Builder, Graph, MatchResult, PatternOptimization, Priority, build, require
from onnxhone_ort.operators import DOMAIN
from onnxhone_ort.signatures import is_understood

Spelling = Callable[..., Any]


class _Lowering(PatternOptimization):
    priority, min_opset, quantized = Priority.LOWER, 11, True

    def __init__(self, spell: Spelling) -> None:
        self._spell = spell

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult:
        is_known = is_understood(node.op_type, node.inputs, node.attributes)
        require(is_known, "it has an input or an attribute of a later release")
        return MatchResult(self, [node], self._apply)

    def _apply(self, g: Builder, node: ir.Node) -> None:
        found = self._spell(g, node, *node.inputs)
        results = dict(enumerate(found if isinstance(found, tuple) else [found]))
        used = [place for place, value in enumerate(node.outputs) if g.is_used(value)]
        require(all(results.get(place) is not None for place in used), "a rare output is read")
        for place, new in zip(used, build(g, tuple(results[place] for place in used))):
            g.replace(node.outputs[place], new)


def lowering(
    operators: str, *examples: str, assumes: Sequence[str] = (), tolerance: float = 0
) -> Callable[[Spelling], PatternOptimization]:
    """The function gets `g`, the node and its inputs. It gives the outputs, or None for a rare one.

    An operator is of the runtime's domain, unless it begins with "::".
    """
    roots = [name[2:] if name[:2] == "::" else f"{DOMAIN}::{name}" for name in operators.split()]
    header = f'<ir_version: 10, opset_import: ["": 18, "{DOMAIN}": 1]> '

    def decorate(spell: Spelling) -> PatternOptimization:
        declared = {
            "roots": roots,
            "examples": [header + example for example in examples],
            "assumes": assumes,
            "tolerance": tolerance,
            "__doc__": spell.__doc__,
            "__module__": spell.__module__,
        }
        return type(spell.__name__, (_Lowering,), declared)(spell)  # type: ignore[no-any-return]

    return decorate


def filled(inputs: Sequence[Any], count: int) -> list[Any]:
    """The first `count`, with None for each that is left out."""
    return [*inputs, *[None] * count][:count]
