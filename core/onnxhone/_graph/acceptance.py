"""Whether the engine would still run the model after a rewrite."""

from collections import Counter

import onnx_ir as ir

from onnxhone._graph import links
from onnxhone._graph.builder import Builder
from onnxhone._graph.commit import Change
from onnxhone._graph.policy import DeclinedError, Legality
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import operator_name


class AvoidedError(DeclinedError):
    """The engine would run the new node, but its backend advises against it."""


def check(target: Legality, g: Builder, change: Change, heeds_avoid: bool = True) -> None:
    """Declines a rewrite that brings in a refused node, other than in the place of one like it."""
    spare: Counter[str] | None = None
    for node in traversal.walk([*change.added, *g._called]):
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
            raise kind(f"{target} refuses the new {node.op_type}: {cause}")
        spare[_kind(node)] -= 1
    users = [user for old in g._replacements if target.contextual for user, _ in links.uses(old)]
    for user in (user for user in users if operator_name(user) in target.contextual):
        with g._previewing():
            reason = target.refusal(g, user)
        if reason and user not in change.removed and not target.refusal(g, user):
            raise DeclinedError(f"{target} would refuse {traversal.describe(user)}: {reason}")


def _kind(node: ir.Node) -> str:
    """A sequence is spelled as SequenceConstruct on its way to being folded."""
    name = operator_name(node)
    return "SplitToSequence" if name == "SequenceConstruct" else name
