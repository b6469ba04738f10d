"""The check on the engine, as part of a run: when it is made, and what the run says of it."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._check.engines import command
from onnxhone._check.engines.loop import Finding, Loop
from onnxhone._check.engines.parts import Part
from onnxhone._check.engines.remedies import Remedies, Replay
from onnxhone._check.engines.trials import USUAL, Examiner, Outcome
from onnxhone._check.running.feeds import converted
from onnxhone._check.running.processes import Engine, MissingEngineError, Symptom, engine_of
from onnxhone._check.running.runner import LONGEST, REFERENCE
from onnxhone._check.verify.comparison import Verifier
from onnxhone._driver.plan import Settings
from onnxhone._errors import Error, VerificationError
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.record import EngineCheck, Refusal, census
from onnxhone._rewrite.run import Run
from onnxhone._target.backends.backend import Backend, WrongResult
from onnxhone._target.passes import advice
from onnxhone._target.passes.pipeline import load
from onnxhone._target.passes.rewriting import Rewriting

_TRIVIAL = """<ir_version: 7, opset_import: ["": 11]>
g (float[1,2,4,4] x) => (float[1,2,4,4] y) { y = Relu(x) }"""


class Engines:
    """The backend's engine and the check command, as far as they are given."""

    def __init__(self, backend: Backend | None, settings: Settings, run: Run) -> None:
        self.own, self._run = engine_of(backend) if backend else None, run
        limit, given = settings["time_limit"], settings["check_command"]
        self.command = None
        limits = {self.own: limit} if self.own and limit else {}
        if given is not None:
            words, limit = command.words_of(given), limit or LONGEST
            self.command = Engine("the check command", command.opener(words, limit), lambda: None)
            limits[self.command] = limit + 1  # The command is ended first, and with care.
        self.examiner = Examiner([*filter(None, (self.own, self.command))], limits, run)

    @contextlib.contextmanager
    def started(self) -> Iterator["Engines"]:
        with contextlib.ExitStack() as engines:
            for engine in self.examiner.engines:
                engines.enter_context(engine).start()
            if self.own:
                REFERENCE.start()
            yield self

    def loop(self, model: ir.Model, verifier: Verifier | None, remedies: Any = None) -> Loop:
        runs = verifier.ordinary_runs if verifier else []
        self.examiner.reference_seconds = verifier.slowest if verifier else 0
        sets = [converted(feeds, model) for feeds, _ in runs]
        return Loop(self.examiner, sets, [wanted for _, wanted in runs], self._run, remedies)


@dataclasses.dataclass(frozen=True)
class Shipping:
    """`verifier` gives the original's results. `replay` makes the run again."""

    engines: Engines
    rewriting: Rewriting
    settings: Settings
    verifier: Callable[[], Verifier]
    replay: Replay
    run: Run

    def check(self, model: ir.Model) -> tuple[ir.Model, bool]:
        """The mended model; and whether it departs from the original, whatever the engine does."""
        engines, run = self.engines, self.run
        try:
            return self._check(model)
        except MissingEngineError as error:
            if engines.own is None or engines.own not in engines.examiner.engines:
                raise
            run.report.hints.append(f"the result was not checked on {engines.own.name}: {error}")
        engines.examiner.engines = [*filter(None, [engines.command])]
        if engines.command:
            return self._check(model)
        advice.conclude(self.rewriting.target, run)
        return model, False

    def _check(self, model: ir.Model) -> tuple[ir.Model, bool]:
        engines, run = self.engines, self.run
        has_own = engines.own is not None and engines.own in engines.examiner.engines
        if engines.own and has_own:
            engines.own.give_back(engines.own.take())
        verifier = self._verifier(needed=has_own)
        keeps_opset = self.settings["target_opset"] is not None
        loop = engines.loop(
            model, verifier, Remedies(self.rewriting, self.replay, keeps_opset, run)
        )
        draft, outcome = loop.run(model, run.report)
        if draft.report is not run.report:
            self._adopt(draft.model, draft.report)
        error = outcome.error if outcome.error != math.inf else None
        version = engines.own.version if engines.own and has_own else None
        run.report.engine = EngineCheck(version, error, loop.repairs, self._summary(outcome, loop))
        if loop.lines:
            lines = "; ".join(dict.fromkeys(loop.lines))
            run.report.hints.append(f"in a backend file, these lines say the same: {lines}")
        self._conclude(loop, outcome, has_own)
        departs = not outcome.symptom and not outcome.is_swamped and (error or 0) > USUAL
        return draft.model, departs and any(c.error == c.tolerance for c in outcome.checks)

    def _verifier(self, needed: bool) -> Verifier | None:
        """A command runs nothing, but true values make better parts for it too."""
        try:
            return self.verifier()
        except Error as error:
            if self.settings.verifies:
                raise
            if needed:
                self.run.warn(f"the engine only loaded the result, and ran nothing: {error}")
            return None

    def _adopt(self, model: ir.Model, new: Any) -> None:
        report = self.run.report
        for warning in new.warnings:
            if warning not in report.warnings:
                self.run.warn(warning)
        report.rewrites, report.conflicts, report.refused = new.rewrites, new.conflicts, new.refused
        report.fallback = new.fallback
        report.patterns = {name: tally for name, tally in new.patterns.items() if tally.fired}
        report.after = dataclasses.replace(census(model), file_bytes=None)

    def _summary(self, outcome: Outcome, loop: Loop) -> str:
        engines = self.engines.examiner.engines
        names = " and ".join(f"{one.name} {one.version or ''}".strip() for one in engines)
        if outcome.symptom and outcome.symptom is not Symptom.WRONG:
            return f"{outcome.engine} fails on the result"
        if outcome.error is None:
            unjudged = "; its outputs are random, so its parts were compared" * outcome.is_swamped
            return f"the result is accepted by {names}{unjudged}"
        sets = len({check.inputs for check in outcome.checks})
        text = f"on {names}, the largest error on {sets} sets of inputs is {outcome.error:.2g}"
        if loop.left or not (loop.rounding or outcome.is_swamped):
            return text
        places = ", ".join(dict.fromkeys(fault.node.op_type for fault in loop.rounding))
        return (
            f"{text}: the model magnifies the engine's rounding{f' in {places}' if places else ''}"
        )

    def _conclude(self, loop: Loop, outcome: Outcome, has_own: bool) -> None:
        """What the engine was seen to do takes the place of what its table says."""
        run, target = self.run, self.rewriting.target
        seen = [refusal for finding in loop.left for refusal in _refusals(finding)]
        known = [one for one in run.report.refused if one.node not in {r.node for r in seen}]
        if has_own and outcome.error is not None and not loop.left:
            # A fault may show only on other inputs, so its warning stays.
            doubts = (one for one in known if isinstance(one.reason, WrongResult))
            known = [one._replace(reason=f"{one.reason}; not on these inputs") for one in doubts]
        run.report.refused = [*seen, *known]
        if loop.left and self._fails_on_all(loop.left[0]):
            raise Error(f"{outcome.engine} fails even on a single Relu: {outcome.detail}")
        name = loop.left[0].fault.outcome.engine if loop.left else None
        advice.conclude(target, run, name)
        if outcome.symptom is Symptom.WRONG and not loop.rounding:
            raise VerificationError(
                f"{outcome.engine} computes the result wrongly: {outcome.detail}"
            )
        if outcome.symptom and outcome.symptom is not Symptom.WRONG and not loop.left:
            message = f"{outcome.engine} cannot run the result: {outcome.detail}"
            if run.strict:
                raise Error(message)
            run.warn(message)
        elif not loop.is_complete:
            run.warn(
                "parts of the result could not be judged on the engine, and may fail there too"
            )
        elif not loop.left and (outcome.symptom or outcome.is_swamped) and outcome.error:
            run.warn(f"the engine's own rounding moves an output by {outcome.error:.2g}")

    def _fails_on_all(self, first: Finding) -> bool:
        """As a command does that has a bad flag."""
        import onnx.parser

        if self.engines.command is None or first.fault.outcome.engine != self.engines.command.name:
            return False
        trivial = Part(load(onnx.parser.parse_model(_TRIVIAL)), [])
        return bool(self.engines.examiner.examine(trivial).symptom)


def _refusals(finding: Finding) -> Sequence[Refusal]:
    fault, nodes, flag = finding
    others = [node.op_type for node in fault.nodes[:-1]]
    company = f"with {', '.join(others)} before it, " if 0 < len(others) < 5 else ""
    reason = f"{company}{fault.outcome.detail}"
    reason = WrongResult(reason) if fault.outcome.symptom is Symptom.WRONG else reason
    if fault.outcome.symptom is Symptom.HANG:
        flag = flag or "a longer --time-limit"
    obstacle = flag and f"try {flag}"
    return [Refusal(traversal.label(node), operator_name(node), reason, obstacle) for node in nodes]
