"""What may be done about a fault, in the order in which it is tried."""

import copy
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone._check.engines.locating import Fault
from onnxhone._check.engines.parts import key
from onnxhone._check.running.processes import Symptom
from onnxhone._errors import Error
from onnxhone._graph import annotation
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import Policy
from onnxhone._graph.queries import Graph
from onnxhone._model.io import reading, traversal
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.signatures import NEWEST_OPSET, versions
from onnxhone._rewrite.packs.selection import CORE
from onnxhone._rewrite.patterns.protocol import Priority
from onnxhone._rewrite.record import Report, census
from onnxhone._rewrite.run import Run
from onnxhone._target.backends.table import TYPE_NAMES
from onnxhone._target.legalizer import Legalizer
from onnxhone._target.passes.mending import NO_OPS, Legalize, Likeness, LowerAlike, Shield
from onnxhone._target.passes.opsets import ConvertOpset
from onnxhone._target.passes.pipeline import Pass, infer
from onnxhone._target.passes.rewriting import Rewriting
from onnxhone._target.selecting import with_lowerings

# The run again, without some patterns and up to a number of rewrites.
Replay = Callable[[Sequence[str], int | None], tuple[ir.Model, Report]]
_WIDESPREAD_OPSETS = (17, 13, 11)
_MANY_NODES = 32
_MOST_SUSPECTS = 6  # Of the nodes that fail together.


@dataclasses.dataclass(frozen=True)
class Draft:
    """A result, and how it departs from the one that the run gave."""

    model: ir.Model
    report: Report
    planned: int = 0  # How many of its rewrites are the run's own.
    skip: Sequence[str] = ()
    steps: Sequence[Pass] = ()
    named_sizes: bool = True


class Remedy(NamedTuple):
    """`line` would make a backend's file do the same."""

    text: str
    draft: Draft
    line: str = ""
    lowers: bool = False


class Remedies:
    def __init__(self, rewriting: Rewriting, replay: Replay, keeps_opset: bool, run: Run) -> None:
        selection = with_lowerings(rewriting.selection, run.packs)
        self._rewriting = dataclasses.replace(rewriting, selection=selection)
        self._replay, self._keeps_opset, self._run = replay, keeps_opset, run
        self._mended = set[str]()  # Operators.

    def of(self, draft: Draft, fault: Fault, exact: bool, only_lowerings: bool) -> Iterator[Remedy]:
        """With `exact`, none that changes the rounding is worth trying."""
        g, suspects = self._suspects(draft, fault)
        likenesses = [self._likeness(g, node, suspects) for node in suspects]
        is_refused, costly = fault.outcome.symptom is Symptom.REFUSAL, list[Remedy]()
        yield from () if only_lowerings else self._omissions(draft, fault, suspects)
        lowerings = self._lowerings(draft, g, suspects, likenesses, lossy=False)
        for remedy in sorted(lowerings, key=lambda one: census(one.draft.model).nodes):
            if _is_costly(draft.model, remedy.draft.model, len(likenesses[0].nodes(g))):
                costly.append(remedy)
            else:
                yield remedy
        if not only_lowerings:
            yield from self._opsets(draft, suspects) if is_refused else ()
            yield from self._shields(draft, likenesses, fault)
            yield from () if is_refused or exact else self._opsets(draft, suspects)
        yield from costly
        yield from () if exact else self._lowerings(draft, g, suspects, likenesses, lossy=True)

    def _omissions(self, draft: Draft, fault: Fault, suspects: list[ir.Node]) -> Iterator[Remedy]:
        """Of what the run itself did there."""
        if fault.outcome.symptom is Symptom.REFUSAL and _has_named_sizes(fault.nodes[:-1]):
            plain = self._made(dataclasses.replace(draft, named_sizes=False))
            text = "no named sizes in inner annotations"
            yield from [Remedy(text, plain, "named_sizes = false")] if plain else ()
        labels = set(map(traversal.label, suspects))
        own = draft.report.rewrites[: draft.planned]
        makers = (r for r in reversed(own) if r.pack != CORE and not labels.isdisjoint(r.added))
        for name in list(dict.fromkeys(f"{r.pack}:{r.pattern}" for r in makers))[:2]:
            yield from self.without(draft, name)

    def note(self, fault: Fault) -> None:
        self._mended.add(operator_name(fault.node))

    def alike(self, draft: Draft, fault: Fault) -> list[ir.Node]:
        g, suspects = self._suspects(draft, fault)
        return Likeness.of(g, suspects[0], suspects).nodes(g) if suspects else []

    def flag(self, draft: Draft, fault: Fault) -> str:
        """One that would let a lowering take the node, or would decide its condition."""
        g, suspects = self._suspects(draft, fault)
        if fault.node.op_type == "If":
            deciding = fault.subject.ancestors(filter(None, [fault.node.inputs[0].producer()]))  # type: ignore[union-attr]
            read = [fault.node.inputs[0], *(v for node in deciding for v in node.inputs)]
            for value in (v for v in read if v and v.is_graph_input() and not v.is_initializer()):
                if value.shape is not None and all(size == 1 for size in value.shape):
                    return f"--input-value {value.name}=VALUE"
        return self._offers(g, suspects[0])[1] if suspects else ""

    def without(self, draft: Draft, name: str) -> Iterator[Remedy]:
        if name not in draft.skip and (new := self.replayed(draft, [*draft.skip, name])):
            yield Remedy(f"left out {', '.join(new.skip)}", new, f"skip = {json.dumps(new.skip)}")

    def replayed(self, draft: Draft, skip: Sequence[str], count: int | None = None) -> Draft | None:
        try:
            model, report = self._replay(skip, count)
        except Error:
            return None
        bare = Draft(model, report, len(report.rewrites), skip, (), draft.named_sizes)
        return self._made(bare, Legalize(self._rewriting), *draft.steps)

    def _suspects(self, draft: Draft, fault: Fault) -> tuple[Graph, list[ir.Node]]:
        """The fault's nodes in the draft, from the last one back."""
        editor = self._rewriting.editor(draft.model, self._run.dry_run())
        editor.inference.refresh()
        by_key = {(key(node), node.op_type): node for node in editor.position}
        found = (by_key.get((key(node), node.op_type)) for node in reversed(fault.nodes))
        return Graph(editor), list(filter(None, found))[:_MOST_SUSPECTS]

    def _likeness(self, g: Graph, node: ir.Node, others: Sequence[ir.Node]) -> Likeness:
        """An operator that fails in a second form is not trusted in any."""
        found = Likeness.of(g, node, others)
        return dataclasses.replace(found, form=None) if found.operator in self._mended else found

    def _offers(self, g: Graph, node: ir.Node) -> tuple[list[Any], str]:
        rewriting = self._rewriting
        legalizer = Legalizer(g._editor, rewriting.selection, self._run.dry_run(), rewriting.target)
        lowerings = rewriting.stage(g._editor.model, Priority.LOWER, float("inf"))
        return legalizer.offers(lowerings, node)

    def _lowerings(
        self,
        draft: Draft,
        g: Graph,
        suspects: Sequence[ir.Node],
        likenesses: Sequence[Likeness],
        lossy: bool,
    ) -> Iterator[Remedy]:
        for node, likeness in zip(suspects, likenesses):
            for entry in self._offers(g, node)[0]:
                step = LowerAlike(self._rewriting, likeness, entry)
                if bool(entry.item.tolerance) == lossy and (new := self._changed(draft, step)):
                    line = "" if suspects[1:] else _table_line(g, node, new.model, self._run)
                    yield Remedy(f"lowered {node.op_type} by {entry}", new, line, lowers=True)

    def _opsets(self, draft: Draft, suspects: Sequence[ir.Node]) -> Iterator[Remedy]:
        """The model's own, the nearest in which the operator is another, and the widespread."""
        now = draft.model.opset_imports.get("", 0)
        changes = [s.since_version for n in suspects[:1] for s in versions(n.op_type, n.domain)]
        later = [version for version in changes if version > now]
        earlier = [version - 1 for version in sorted(changes)[1:] if version <= now]
        low, high = self._rewriting.target.key("opsets", (1, NEWEST_OPSET))
        wanted = [draft.report.before.opset, *sorted(later)[:2], *earlier[-1:], *_WIDESPREAD_OPSETS]
        for opset in () if self._keeps_opset else dict.fromkeys(filter(None, wanted)):
            if opset == now or not low <= opset <= min(high, NEWEST_OPSET):
                continue
            new = self._made(draft, _Convert(opset), Legalize(self._rewriting))
            if new and len(new.report.refused) <= len(draft.report.refused):
                yield Remedy(f"converted to opset {opset}", new, f"opsets = {[opset, opset]}")

    def _shields(
        self, draft: Draft, likenesses: Sequence[Likeness], fault: Fault
    ) -> Iterator[Remedy]:
        """A node that is refused by itself would be so beside any other."""
        if len(likenesses) == 1 and fault.outcome.symptom is Symptom.REFUSAL:
            return
        places = [(one, True) for one in likenesses if one.before or not likenesses[1:]]
        places += [(one, False) for one in likenesses[-1:]]
        for no_op in NO_OPS:
            for likeness, on_inputs in places:
                if new := self._changed(draft, Shield(self._rewriting, likeness, no_op, on_inputs)):
                    side = "before" if on_inputs else "after"
                    yield Remedy(f"put {no_op} {side} {likeness.operator}", new)

    def _changed(self, draft: Draft, step: Pass) -> Draft | None:
        new = self._made(draft, step)
        if new is None or len(new.report.refused) > len(draft.report.refused):
            return None
        fired = new.report.rewrites[len(draft.report.rewrites) :]
        return new if any(r.pack != CORE or r.pattern == "shield" for r in fired) else None

    def _made(self, draft: Draft, *steps: Pass) -> Draft | None:
        quiet, model = self._run.dry_run(), reading.copy(draft.model)
        quiet.report = copy.deepcopy(draft.report)
        try:
            for step in steps:
                model = step._apply(model, quiet)
        except Error:
            return None
        if self._rewriting.limits.annotations:
            named = draft.named_sizes and self._rewriting.selection.named_sizes
            annotation.annotate(infer(model, quiet), named)
        return dataclasses.replace(
            draft, model=model, report=quiet.report, steps=[*draft.steps, *steps]
        )


class _Convert(ConvertOpset):
    def _apply(self, model: ir.Model, run: Run, warns: bool = False) -> ir.Model:
        return super()._apply(model, run, warns)


def _is_costly(before: ir.Model, after: ir.Model, lowered: int) -> bool:
    """Whether a kernel has become a loop, or a great many nodes."""
    graphs = [traversal.graphs(model.graph) for model in (before, after)]
    old, new = (sum(map(len, side)) for side in graphs)
    return len(graphs[1]) > len(graphs[0]) or new - old > _MANY_NODES * lowered


def _has_named_sizes(nodes: Sequence[ir.Node]) -> bool:
    sizes = (size for node in nodes for value in node.outputs for size in value.shape or ())
    return any(not isinstance(size, int) and size.value for size in sizes)


def _table_line(g: Graph, guilty: ir.Node, mended: ir.Model, run: Run) -> str:
    """What tells the guilty node from those of its operator that are left, as a file says it."""
    name = operator_name(guilty)
    left = [node for node in traversal.walk(mended.graph) if operator_name(node) == name]
    if not left:
        return f"unsupported = {json.dumps([name])}"
    after = Graph(Editor(infer(mended, run.dry_run()), Policy(), shares=False))
    head = f"operators.{json.dumps(name) if guilty.domain else name} ="
    for attribute in guilty.attributes:
        allowed = [after.get_attribute(node, attribute) for node in left]
        is_plain = all(isinstance(one, int | float | str | list) for one in allowed)
        if is_plain and g.get_attribute(guilty, attribute) not in allowed:
            texts = ", ".join(dict.fromkeys(map(json.dumps, allowed)))
            return f"{head} {{ attributes = {{ {attribute} = [{texts}] }} }}"
    if (most := max(len(node.inputs) for node in left)) < len(guilty.inputs):
        return f"{head} {{ max_inputs = {most} }}"
    if all(after.has_type(node.inputs[0]) for node in left) and g.has_type(guilty.inputs[0]):
        types = {TYPE_NAMES[after.get_type(node.inputs[0])] for node in left}
        if TYPE_NAMES[g.get_type(guilty.inputs[0])] not in types:
            return f"{head} {{ types = {json.dumps(sorted(types))} }}"
    return ""
