"""What a run says at its end: flags that would allow more, and nodes that stay refused."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnxhone._errors import Error, VerificationError
from onnxhone._graph.editor import Editor
from onnxhone._graph.queries import Graph
from onnxhone._model.io.traversal import label
from onnxhone._model.operators.signatures import NEWEST_OPSET
from onnxhone._rewrite.record import Refusal
from onnxhone._rewrite.run import Run
from onnxhone._rewrite.scheduler import Scheduler
from onnxhone._target.backends import finding, table
from onnxhone._target.backends.backend import OnFallback, WrongResult
from onnxhone._target.passes.maps import zip_map
from onnxhone._target.target import Target

_LEAST_VOCABULARY = 8192
_MOST_GROUPS = 8


def hints(editor: Editor, scheduler: Scheduler, target: Target, lowered: bool) -> list[str]:
    model, found = editor.model, []
    # A backend has chosen the opset itself, and so has a user who went down to it.
    if not target.backend and not lowered and (held_back := scheduler.held_back()):
        counts = (f"{name} ({n})" for some in held_back.values() for name, n in some.items())
        found.append(f"--target-opset {max(held_back)} would allow: {', '.join(counts)}")
    if defaults := sum(value.is_initializer() for value in model.graph.inputs):
        found.append(
            f"{defaults} initializers are also inputs, so they are not constants; "
            "if no caller overrides them, --freeze-defaults allows more"
        )
    if (opset := model.opset_imports.get("", 0)) > NEWEST_OPSET:
        found.append(
            f"opset {opset} is newer than the installed onnx, so its nodes were left alone"
        )
    for value in filter(zip_map, model.graph.outputs):
        found.append(
            f"{value.name!r} is a map for each row, which is slow to make and which few engines "
            "have; --tensor-outputs makes it a matrix"
        )
    for value in _logits(Graph(editor), model.graph):
        found.append(
            f"if the caller reads only the last token of {value.name!r}, as a decoder's does, "
            f'--slice-output "{value.name}[:, -1:]" computes only that'
        )
    return found


def _logits(g: Graph, graph: ir.Graph) -> Iterator[ir.Value]:
    """Outputs with a score for each word of a vocabulary, at each position of the token ids."""
    ids = [v for v in graph.inputs if g.has_type(v) and g.get_type(v).is_integer()]
    lengths = {g.get_shape(v)[1] for v in ids if g.has_rank(v) and g.get_rank(v) == 2} - {1}
    for value in graph.outputs:
        shape = g.get_shape(value) if g.has_shape(value) else ()
        if len(shape) == 3 and shape[1] in lengths and g.at_least(shape[2], _LEAST_VOCABULARY):
            yield value


def report_refusals(editor: Editor, refusals: list[Refusal], target: Target, run: Run) -> None:
    run.report.refused, run.report.fallback = parted(refusals)
    g = Graph(editor)
    failed = {label(node) for node in editor.position if target.demand(g, node)}
    if unmet := [refusal for refusal in refusals if refusal.node in failed]:
        raise Error(f"cannot lower {grouped(unmet)}")
    if not run.asks_engine:
        conclude(target, run)


def parted(refusals: Sequence[Refusal]) -> tuple[list[Refusal], list[Refusal]]:
    """Those that nothing runs, and those that the fallback does."""
    refused, fallback = list[Refusal](), list[Refusal]()
    for refusal in refusals:
        (fallback if isinstance(refusal.reason, OnFallback) else refused).append(refusal)
    return refused, fallback


def conclude(target: Target, run: Run, engine: str | None = None) -> None:
    """A failure that the user will see is a warning, and one that would stay silent an error."""
    refusals, name = run.report.refused, engine or f"the backend {target.backend}"
    if wrong := [refusal for refusal in refusals if isinstance(refusal.reason, WrongResult)]:
        raise VerificationError(f"{name} would give a wrong result, by {grouped(wrong)}")
    if refusals:
        message = f"{name} refuses {grouped(refusals)}"
        if run.strict:
            raise Error(message)
        run.warn(message)


def oldest_release(editor: Editor, target: Target, run: Run) -> str | None:
    """The release from which on the backend refuses no more of the model than it does now."""
    if target.backend is None or not target.key("versions"):
        return None
    g, model = Graph(editor), editor.model
    accepted = [node for node in g.nodes() if not g.refusal(node)]
    for release in table.releases_before(target.backend._table, target.backend.version):
        older = Target(finding.find(target.named, run.packs, release))
        fits = g.main_opset <= older.key("opsets", (0, NEWEST_OPSET))[1]
        fits &= model.ir_version <= older.key("max_ir_version", model.ir_version)
        if not fits or any(older.refusal(g, node) for node in accepted):
            *major, minor = table.numbers(release, "")
            return f"{target.backend.name}@{'.'.join(map(str, (*major, minor + 1)))}"
    return f"{target.backend.name}@{target.key('versions')[0]}"


def grouped(refusals: Sequence[Refusal]) -> str:
    groups = defaultdict[tuple[str, ...], list[str]](list)
    for node, *rest in refusals:
        groups[tuple(rest)].append(node)
    parts = [
        f"{operator} node {nodes[0]!r}{f' and {len(nodes) - 1} more' if nodes[1:] else ''} "
        f"({'; '.join(filter(None, reasons))})"
        for (operator, *reasons), nodes in groups.items()
    ]
    more = len(parts) - _MOST_GROUPS
    return ", ".join(parts[:_MOST_GROUPS]) + (f", and {more} more kinds" if more > 0 else "")
