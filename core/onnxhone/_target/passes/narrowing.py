"""Narrowing element types, and widening them."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._graph.editor import Editor
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import Policy
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._rewrite.inlining import inline_for_conversion
from onnxhone._rewrite.packs.selection import Selection
from onnxhone._rewrite.patterns.protocol import Priority, listed
from onnxhone._rewrite.run import Run
from onnxhone._target.backends import finding
from onnxhone._target.legalizer import Legalizer
from onnxhone._target.passes.pipeline import Pass, infer
from onnxhone._target.passes.precision import Precision
from onnxhone._target.passes.retyping import retype
from onnxhone._target.passes.rewriting import Rewriting
from onnxhone._target.passes.widths import Goal, Harm, Widths, identity
from onnxhone._target.selecting import with_lowerings
from onnxhone._target.target import Target
from onnxhone.analysis import Range

_Type = ir.DataType
CHOICES = {
    "float": {
        "float64": _Type.DOUBLE,
        "float32": _Type.FLOAT,
        "float16": _Type.FLOAT16,
        "bfloat16": _Type.BFLOAT16,
    },
    "signed": {f"int{bits}": ir.DataType[f"INT{bits}"] for bits in (64, 32, 16, 8)},
    "unsigned": {f"uint{bits}": ir.DataType[f"UINT{bits}"] for bits in (64, 32, 16, 8)},
}
Narrow = Callable[[Inference, Iterable[ir.Node]], ir.Model]  # With these nodes kept wide.
_LOSSY = "loses too much on the given inputs"
_DEFAULT = "is a weight that is also an input; --freeze-defaults would let it shrink"


class Narrowing(Pass):
    """Narrow every value that is wider than the limit for its kind, judging by the graph alone."""

    def __init__(
        self,
        max_float_type: Any = None,
        max_signed_type: Any = None,
        max_unsigned_type: Any = None,
        *,
        min_float_type: Any = None,
        keep_wide: str | Iterable[str] = (),
        narrow_io: bool = False,
    ) -> None:
        given = zip(CHOICES, (max_float_type, max_signed_type, max_unsigned_type))
        self._limits = {kind: _limit(kind, limit) for kind, limit in given if limit is not None}
        self._least = None if min_float_type is None else _limit("float", min_float_type, "min")
        self._keep_wide = [glob for text in listed(keep_wide) for glob in {text, *text.split(",")}]
        self._narrow_io = narrow_io
        if not (self._limits or self._least) and (self._keep_wide or narrow_io):
            raise Error("--keep-wide and --narrow-io need a limit, such as --max-float-type")
        if self._least and self._least.bitwidth > self._limits.get("float", self._least).bitwidth:
            raise Error("--min-float-type is wider than --max-float-type")

    def _apply(self, model: ir.Model, run: Run, then: Rewriting | None = None) -> ir.Model:
        """`then` is what the run does to the narrowed model, which may round again."""
        inline_for_conversion(model, run)
        model.opset_imports.setdefault("", 13)  # For the Casts.
        rewriting = then or Rewriting(Selection(steps=frozenset(["share"])))
        target = self._engine(rewriting.target, run)
        if self._least:
            goal = Goal({"float": self._least}, target, self._narrow_io, widens=True)
            model = retype(inference := infer(model, run), Widths(inference, goal), run)
        if not self._limits:
            return model
        inference, found = self._precisions(model, run)
        if self._made_way(inference, found, rewriting, run):
            inference, found = self._precisions(model, run)
        exempt, kept_wide = self._exempt(model, run), run.report.kept_wide
        for node in (node for node in traversal.walk(model.graph) if node.op_type != "Constant"):
            reasons = (
                r
                for p in found.values()
                for r in (p.delicate.get(node), *map(p.unfit.get, node.outputs))
            )
            if reason := next(filter(None, reasons), None):
                kept_wide.setdefault(reason, []).append(node.outputs[0].name or "")
        harms = {dtype: Harm.of(one.unfit, one.delicate) for dtype, one in found.items()}
        goal = Goal(self._limits, target, self._narrow_io, harms=harms)

        def decide(known: Inference, wide: Iterable[ir.Node]) -> Widths:
            """`known` may be of a copy, so nodes and values go by their names."""
            return Widths(known, goal, {*map(identity, (*exempt, *traversal.walk(wide)))})

        def narrow(known: Inference, wide: Iterable[ir.Node]) -> ir.Model:
            return retype(known, decide(known, wide), run)

        if lossy := self._lossy(inference, narrow, then, run):
            kept_wide[_LOSSY] = [traversal.label(node) for node in lossy]
        widths = decide(inference, lossy)
        for node in reversed(widths.lacking):
            reason = f"{target.backend} lacks {node.op_type} in the narrow type"
            kept_wide.setdefault(reason, []).append(node.outputs[0].name or "")
        kept_wide |= {_DEFAULT: widths.defaults} if widths.defaults else {}
        if self._limits.get("float") == _Type.BFLOAT16 and not target:
            run.warn("ONNX Runtime has no CPU kernels in bfloat16 for MatMul, Add and most others")
        return retype(inference, widths, run)

    def _engine(self, target: Target, run: Run) -> Target:
        """The backend, or else the reference. That would leave next to nothing in bfloat16."""
        if target.backend or self._limits.get("float") == _Type.BFLOAT16:
            return Target(target.backend)
        return Target(finding.reference(run.packs))

    def _precisions(
        self, model: ir.Model, run: Run
    ) -> tuple[Inference, dict[ir.DataType, Precision]]:
        inference = infer(model, run)
        measured = self._measured(inference, run)
        g, kinds = Graph(Editor(inference, Policy())), [*self._limits.values()]
        has_doubles = any(known.dtype == _Type.DOUBLE for known in inference.facts.values())
        kinds += [_Type.FLOAT] * ("float" in self._limits and has_doubles)
        return inference, {t: Precision(g, self._limits, measured, t) for t in dict.fromkeys(kinds)}

    def _made_way(
        self,
        inference: Inference,
        found: Mapping[ir.DataType, Precision],
        rewriting: Rewriting,
        run: Run,
    ) -> bool:
        """Offers the nodes that would stay wide to the patterns that may let them be narrowed."""
        model, target = inference.model, rewriting.target.with_any_type()
        delicate = {node for t, one in found.items() if t.bitwidth == 16 for node in one.delicate}
        if not delicate:
            return False
        selection = with_lowerings(rewriting.selection, run.packs, Priority.NARROW)
        rewriting = dataclasses.replace(rewriting, selection=selection, target=target)
        entries = rewriting.stage(model, Priority.NARROW, Priority.LOWER)
        roots = {name.rpartition("::")[2] for e in entries for name in e.item._root_names()}
        if not any(node.op_type in roots for node in delicate):
            return False
        editor = rewriting.editor(model, run)
        editor.inference.refresh()
        changed = Legalizer(editor, selection, run, target).lower(entries, delicate.__contains__)
        editor.sort()
        return changed

    def _exempt(self, model: ir.Model, run: Run) -> set[ir.Node]:
        nodes, exempt = list(traversal.walk(model.graph)), set[ir.Node]()
        for glob in self._keep_wide:
            policy = Policy(keep=[glob])
            named = [n for n in nodes if policy.keeps(n.op_type) or policy.keeps(n.name)]
            if not named and "," not in glob:
                run.warn(f"no operator or node is called {glob!r}, so none is kept wide for it")
            exempt.update(named)
        return exempt

    def _measured(self, inference: Inference, run: Run) -> Mapping[ir.Value, Range]:
        return {}

    def _lossy(
        self, inference: Inference, narrow: Narrow, then: Rewriting | None, run: Run
    ) -> list[ir.Node]:
        return []


def _limit(kind: str, given: Any, end: str = "max") -> ir.DataType:
    choices = {n: t for n, t in CHOICES[kind].items() if end == "max" or t.bitwidth >= 32}
    name = getattr(given, "__name__", str(given)).lower()
    found = choices.get({"float": "float32", "double": "float64"}.get(name, name))
    if found is None:
        raise Error(f"--{end}-{kind}-type takes one of {', '.join(choices)}, not {name}")
    return found
