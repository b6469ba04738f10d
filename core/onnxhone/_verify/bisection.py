"""Finding the rewrite after which a model first stops agreeing with its original."""

import bisect
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxhone._engine.record import Rewrite
from onnxhone._errors import Error, VerificationError
from onnxhone._runtime.runner import CannotRunError
from onnxhone._verify.comparison import Verification, Verifier


def check(
    verifier: Verifier,
    model: ir.Model,
    rewrites: Sequence[Rewrite],
    replay: Callable[[int], ir.Model],
) -> Verification:
    """Verify `model`, or raise and name the culprit. `replay(n)` stops after n rewrites."""

    def fails(count: int) -> bool:
        try:
            return not verifier.judge(replay(count)).agree
        except Error:
            return True

    def culprit() -> str:
        if not rewrites or fails(0):
            return "no rewrite is to blame, but a change of opset or type"
        rewrite = rewrites[bisect.bisect_left(range(1, len(rewrites)), True, key=fails)]
        place = f" at node {rewrite.node!r}" if rewrite.node else ""
        return (
            f"the cause is rewrite {rewrite.number}: pattern {rewrite.pattern!r} of pack "
            f"{rewrite.pack!r}{place}; --skip {rewrite.pack}:{rewrite.pattern} leaves it out"
        )

    try:
        verification = verifier.judge(model)
    except CannotRunError as error:
        raise Error(f"{error}; {culprit()}") from error
    if not verification.agree:
        raise VerificationError(f"{verification}; {culprit()}")
    return verification
