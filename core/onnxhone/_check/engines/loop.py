"""Run, locate, mend, and run again, until the engine is right or nothing more can be done."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import ops
from onnxhone._check.engines.locating import Fault, Locator
from onnxhone._check.engines.parts import Part, Subject, key
from onnxhone._check.engines.remedies import Draft, Remedies, Remedy
from onnxhone._check.engines.trials import USUAL, Examiner, Outcome, Results
from onnxhone._check.running.processes import Symptom
from onnxhone._check.running.runner import Feeds
from onnxhone._model.io import traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._rewrite.record import Repair, Report
from onnxhone._rewrite.run import Run

_FINEST = 2e-5  # Plain float32 arithmetic stays below this.
_MAGNIFIED = 100  # What a model may make of an error on its way to the outputs.
_MOST_REPAIRS, _MOST_LEFT = 40, 6
_DEEPEST, _MOST_DETOURS = 4, 2  # Of mending what a lowering brought in.
_MOST_LOADS = 80  # For the remedies of one fault.
_MOST_OMISSIONS = 3  # Another pattern may do what the one that is left out did.
_MOST_HALVINGS = 6


Cure = list[tuple[Fault, Remedy]]


class Finding(NamedTuple):
    """A fault that stays, the nodes like the guilty one, and a flag that would help."""

    fault: Fault
    nodes: Sequence[ir.Node]
    flag: str


class Loop:
    """`wanted` are the original's results on `sets`. Without `remedies`, it only judges."""

    def __init__(
        self,
        examiner: Examiner,
        sets: Sequence[Feeds],
        wanted: Results,
        run: Run,
        remedies: Remedies | None = None,
    ) -> None:
        self._examiner, self._sets, self._wanted = examiner, sets, wanted
        self._run, self._remedies = run, remedies
        self.repairs: list[Repair] = []
        self.lines: list[str] = []
        self.left: list[Finding] = []
        self.rounding: list[Fault] = []  # Places at which the engine only rounds coarsely.
        self.is_complete = True  # Whether all that is not left was judged.
        self._without, self._deadline = set[str](), 0
        self._locator = Locator(examiner, USUAL)

    def run(self, model: ir.Model, report: Report) -> tuple[Draft, Outcome]:
        """The best result that was found, and how the whole of it fares."""
        draft, outcome = Draft(model, report, len(report.rewrites)), self._whole(model)
        while (fault := self._next_fault(draft.model, outcome)) is not None:
            if (
                len(self.repairs) >= _MOST_REPAIRS
                or len(self.left) + len(self.rounding) >= _MOST_LEFT
            ):
                self.is_complete = False
                break
            self._examiner.stage = f"looking for a remedy for {traversal.describe(fault.node)}"
            is_rounding = self._is_rounding(fault)
            if (cure := self._cure(draft, fault, is_rounding)) is None:
                self._leave(draft, fault, is_rounding)
                continue
            draft = cure[-1][1].draft
            for found, remedy in cure:
                node, symptom = found.node, found.outcome.symptom or Symptom.WRONG
                repair = Repair(
                    traversal.label(node), operator_name(node), symptom.value, remedy.text
                )
                self.repairs.append(repair)
                self.lines += filter(None, [remedy.line])
            self._examiner.stage = "verifying on the engine"
            outcome = self._whole(draft.model)
        if not outcome.symptom and not outcome.is_swamped:
            self.left, self.is_complete = [], True
        return draft, outcome

    def smallest(self, model: ir.Model) -> Fault | None:
        """The first fault that is no rounding, on as few nodes as can be found."""
        outcome = self._whole(model)
        while (fault := self._next_fault(model, outcome, patience=200)) is not None:
            if not self._is_rounding(fault) or len(self.rounding) >= _MOST_LEFT:
                return fault
            self._leave(Draft(model, Report()), fault, is_rounding=True)
        return None

    def _whole(self, model: ir.Model) -> Outcome:
        return self._examiner.examine(Part(model, self._sets), wanted=self._wanted)

    def _next_fault(self, model: ir.Model, whole: Outcome, patience: int = 12) -> Fault | None:
        """Among the nodes that have not been left yet."""
        if not whole.symptom and not whole.is_swamped:
            return None
        self._examiner.stage = "looking for the node that the engine fails on"
        subject, outcome = Subject(model, self._sets, self._run), whole
        if whole.is_swamped:
            self._without |= {key(node) for node in model.graph if _draws(node)}
        nodes = [node for node in model.graph if key(node) not in self._without]
        if self._without:
            outcome = self._examiner.examine(subject.part(nodes))
        if outcome.is_swamped:
            nodes, outcome = self._failing_half(subject, nodes, _MOST_HALVINGS)
        if not nodes or not outcome.symptom or (whole.symptom, outcome.symptom) not in _TELLING:
            self.is_complete &= not outcome.symptom
            return None
        # A small error at the outputs may be a far smaller one where it arises.
        floor = min(USUAL, max(_FINEST, (outcome.error or 1) / _MAGNIFIED))
        others = {key(node) for node in model.graph} - set(map(key, nodes))
        self._locator = Locator(self._examiner, floor, self._without | others, patience)
        return self._locator.locate(self._telling(subject, nodes, outcome), nodes, outcome)

    def _telling(self, subject: Subject, nodes: Sequence[ir.Node], outcome: Outcome) -> Subject:
        """With as few sets of inputs as show the fault. An engine may trip over an earlier run."""
        sets = subject.sets[: max(outcome.inputs, 1)]
        if sets[1:]:
            twice = subject.with_sets([sets[-1]] * 2)
            if self._locator.examine(twice, nodes).symptom:
                return twice
        return subject.with_sets(sets)

    def _failing_half(
        self, subject: Subject, nodes: list[ir.Node], depth: int
    ) -> tuple[list[ir.Node], Outcome]:
        """Where noise swamps the outputs, each half is fed the true values, and so on."""
        for half in (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]) if nodes[1:] else ():
            outcome = self._examiner.examine(subject.part(half), coarse=True)
            if outcome.is_swamped and depth:
                half, outcome = self._failing_half(subject, half, depth - 1)
            if outcome.symptom is Symptom.WRONG:
                return half, outcome
            self.is_complete &= not outcome.symptom
        return nodes, Outcome()

    def _is_rounding(self, fault: Fault) -> bool:
        if fault.outcome.symptom is not Symptom.WRONG:
            return False
        if (fault.outcome.error or 0) <= 2 * USUAL and len(fault.nodes) == 1:
            return True
        part = fault.subject.part(fault.nodes)
        return not self._examiner.examine(part, 2 * USUAL, coarse=True).symptom

    def _leave(self, draft: Draft, fault: Fault, is_rounding: bool) -> None:
        alike = self._remedies.alike(draft, fault) if self._remedies else []
        alike = alike or [fault.node]
        self._without |= {*map(key, alike), *(owner for owner, _ in fault.path[:1])}
        if is_rounding:
            self.rounding.append(fault)
            return
        flag = self._remedies.flag(draft, fault) if self._remedies else ""
        if not flag and (fixed := _with_fixed_sizes(fault)):
            flag = "" if self._examiner.examine(fixed).symptom else "--input-shape"
        self.left.append(Finding(fault, alike, flag))

    def _cure(self, draft: Draft, fault: Fault, exact: bool, depth: int = 0) -> Cure | None:
        """The remedies after which all works up to the fault. `depth` lowerings led here."""
        if self._remedies is None:
            return None
        self._deadline = self._deadline if depth else self._examiner.loads + _MOST_LOADS
        detours = []
        for remedy in self._remedies.of(draft, fault, exact, only_lowerings=depth > 1):
            if self._examiner.loads > self._deadline:
                return None
            if not (outcome := self._retried(remedy.draft, fault)).symptom:
                self._remedies.note(fault)
                return [(fault, remedy)]
            detours += [(remedy, outcome)] if remedy.lowers and not exact else []
        for remedy, outcome in detours[: _MOST_DETOURS * (depth < _DEEPEST)]:
            if (further := self._detour(draft, fault, remedy, outcome, depth + 1)) is not None:
                return [(fault, remedy), *further]
        for remedy in () if exact or depth else self._by_bisection(draft, fault):
            if not self._retried(remedy.draft, fault).symptom:
                return [(fault, remedy)]
        return None

    def _detour(
        self, before: Draft, fault: Fault, remedy: Remedy, outcome: Outcome, depth: int
    ) -> Cure | None:
        """Mends the nodes that a lowering brought in."""
        old = {(key(node), node.op_type) for node in traversal.walk(before.model.graph)}
        draft, cures = remedy.draft, Cure()

        def is_new(node: ir.Node) -> bool:
            return (key(node), node.op_type) not in old

        while outcome.symptom:
            if self._examiner.loads > self._deadline:
                return None
            subject, nodes = self._counterpart(draft, fault)
            inner = self._locator.locate(subject, nodes, outcome, is_new, fault.path)
            if (cure := self._cure(draft, inner, False, depth)) is None:
                return None
            draft, cures = cure[-1][1].draft, [*cures, *cure]
            outcome = self._retried(draft, fault)
        return cures

    def _retried(self, draft: Draft, fault: Fault) -> Outcome:
        return self._locator.examine(*self._counterpart(draft, fault))

    def _by_bisection(self, draft: Draft, fault: Fault) -> Iterator[Remedy]:
        """A rewrite may also have removed what kept the engine from its fault."""
        remedies = self._remedies
        assert remedies is not None

        def fails(count: int) -> bool:
            early = remedies.replayed(draft, draft.skip, count)
            return not early or bool(self._retried(early, fault).symptom)

        for _ in range(_MOST_OMISSIONS if draft.planned and not fails(0) else 0):
            place = bisect.bisect_left(range(1, draft.planned), True, key=fails)
            cause = draft.report.rewrites[place]
            if (
                remedy := next(remedies.without(draft, f"{cause.pack}:{cause.pattern}"), None)
            ) is None:
                return
            yield remedy
            draft = remedy.draft

    def _counterpart(self, draft: Draft, fault: Fault) -> tuple[Subject, list[ir.Node]]:
        """The beginning that failed, in another draft. All of it, if its end is gone."""
        subject, ends = Subject(draft.model, fault.subject.sets, self._run), set(fault.ends)
        for owner, attribute in fault.path:
            if (inner := subject.entered(owner, attribute)) is None:
                ends = {owner}
                break
            subject = inner
        else:
            ends |= {value.name or "" for node in fault.nodes for value in node.outputs} - {""}
        graph = subject.model.graph
        last = [node for node in graph if any(value.name in ends for value in node.outputs)]
        names = {value.name for node in last for value in node.outputs}
        is_there = len(ends) == 1 or any(value.name in names for value in fault.node.outputs)
        return subject, subject.ancestors(
            last if last and is_there else graph, self._locator.without
        )


# If the whole loads, a rest that does not has only been cut in a bad place.
_TELLING = {
    (whole, rest)
    for whole in (None, *Symptom)
    for rest in Symptom
    if rest is Symptom.WRONG or whole not in (None, Symptom.WRONG)
}


def _draws(node: ir.Node) -> bool:
    return any(inner.op_type in ops.RANDOM for inner in traversal.walk([node]))


def _with_fixed_sizes(fault: Fault) -> Part | None:
    """The failing beginning on its last set of inputs, if any of their sizes is free."""
    subject = fault.subject.with_sets(fault.subject.sets[-1:])
    shapes = (value.shape for value in subject.model.graph.inputs)
    if not subject.sets or all(shape is not None and shape.is_static() for shape in shapes):
        return None
    return subject.part(subject.ancestors(fault.nodes), fixed_sizes=True)
