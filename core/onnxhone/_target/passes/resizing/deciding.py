"""Answering whether a number stands for an old size: by what the graph forces, else by the user."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._graph.policy import Policy
from onnxhone._target.passes.resizing.carrying import Carried
from onnxhone._target.passes.resizing.regrouping import FixedSizeError

Answer = Callable[[str], bool | None]
_NEAREST = 4  # Questions before a node that fails which are tried as its cause.
_MOST_SHOWN = 3


class _Attempt(NamedTuple):
    model: ir.Model
    carried: Carried
    forced: Mapping[str, bool]

    def gets_past(self, place: int) -> bool:
        return self.carried.failure is None or self.carried.failure[0] > place


def decide(
    carry: Callable[[Answer], tuple[ir.Model, Carried]],
    follows: Sequence[str],
    stays: Sequence[str],
) -> ir.Model:
    """`carry` resizes a new copy of the model. `follows` and `stays` are globs of nodes' labels."""
    following, staying = Policy(keep=follows), Policy(keep=stays)

    def attempt(forced: Mapping[str, bool]) -> _Attempt:
        def answer(node: str) -> bool | None:
            # A node's own name comes before a glob, so that --size-stays "*" can cover the rest.
            said = node in follows or (node not in stays and following.keeps(node))
            return said if said or staying.keeps(node) else forced.get(node)

        return _Attempt(*carry(answer), forced)

    def solved(forced: Mapping[str, bool]) -> _Attempt:
        """With the numbers following that have to, or else as far as that gets."""
        best = attempt(forced)
        while best.carried.failure:
            place, _, upstream = best.carried.failure
            suspects = [q.node for q in best.carried.questions if q.shapes and q.node in upstream]
            nearest = suspects[::-1][:_NEAREST]
            options = [[node] for node in nearest] + [nearest] * (len(nearest) > 1)
            tried = (attempt({**best.forced, **dict.fromkeys(some, True)}) for some in options)
            if (better := next((one for one in tried if one.gets_past(place)), None)) is None:
                break
            best = better
        return best

    best = solved({})
    if best.carried.failure:
        raise FixedSizeError(best.carried.failure[1])
    questions = list(best.carried.questions)
    # A number stays if the graph does not work with it following.
    while questions and questions[0].shapes:
        if not solved({**best.forced, questions[0].node: True}).carried.failure:
            break
        questions.pop(0)
    if questions:
        more = len(questions) - _MOST_SHOWN
        raise Error(
            "; ".join(question.text for question in questions[:_MOST_SHOWN])
            + f"; and {more} more nodes" * (more > 0)
            + f". Say which with --size-follows or --size-stays {questions[0].node!r}, or a glob"
        )
    return best.model
