"""Finding the rewrite after which a model first stops agreeing with its original."""

import bisect
from collections.abc import Callable

import onnx_ir as ir

from onnxhone._check.running.runner import CannotRunError
from onnxhone._check.verify.comparison import Verifier
from onnxhone._errors import Error, VerificationError
from onnxhone._rewrite.record import Report


def check(
    verifier: Verifier,
    model: ir.Model,
    report: Report,
    replay: Callable[[int], ir.Model],
) -> None:
    """Put the verification of `model` in the report. If it fails, raise and name the culprit.

    `replay(n)` stops after n rewrites.
    """
    rewrites = report.rewrites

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
        report.verification = verification = verifier.judge(model)
    except CannotRunError as error:
        raise Error(f"{error}; {culprit()}") from error
    if not verification.agree:
        raise VerificationError(f"{verification}; {culprit()}")
