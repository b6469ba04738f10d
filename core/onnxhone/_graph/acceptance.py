"""Whether the engine would still run the model after a rewrite."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnxhone._graph import links
from onnxhone._graph.builder import Builder
from onnxhone._graph.commit import Change
from onnxhone._graph.policy import DeclinedError
from onnxhone._io import traversal
from onnxhone._operators.custom import operator_name

if TYPE_CHECKING:
    from onnxhone._backends.target import Target


class AvoidedError(DeclinedError):
    """The engine would run the new node, but its backend advises against it."""


def check(target: Target, g: Builder, change: Change, heeds_avoid: bool = True) -> None:
    """Declines a rewrite that brings in a refused node, other than in the place of one like it."""
    spare: Counter[str] | None = None
    for node in traversal.walk(change.added):
        reason = target.refusal(g, node)
        if reason is None and any(v and v.producer() in change.added for v in node.inputs):
            with g._previewing():
                reason = target.refusal(g, node)
        if reason is None and not (heeds_avoid and target.avoids(node)):
            continue
        if spare is None:
            barred = (n for n in change.removed if target.avoids(n) or target.refusal(g, n))
            spare = Counter(map(_kind, barred))
        if not spare[_kind(node)]:
            kind = DeclinedError if reason else AvoidedError
            cause = reason or "it is to be avoided"
            raise kind(f"{_who(target)} refuses the new {node.op_type}: {cause}")
        spare[_kind(node)] -= 1
    if target.backend is None or not target.backend.contextual:
        return
    users = [user for old in g._replacements for user, _ in links.uses(old)]
    for user in filter(target.depends_on_producer, users):
        with g._previewing():
            reason = target.refusal(g, user)
        if reason and user not in change.removed and not target.refusal(g, user):
            raise DeclinedError(f"{_who(target)} would refuse {traversal.describe(user)}: {reason}")


def _kind(node: ir.Node) -> str:
    """A sequence is spelled as SequenceConstruct on its way to being folded."""
    name = operator_name(node)
    return "SplitToSequence" if name == "SequenceConstruct" else name


def _who(target: Target) -> str:
    return f"the backend {target.backend}" if target.backend else "the target"
