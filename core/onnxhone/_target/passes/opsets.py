"""Converting a model to another opset of the default domain."""

import dataclasses

import onnx
import onnx_ir as ir

from onnxhone._errors import Error
from onnxhone._graph import commit
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import Policy
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._model.io.carried import graph_extras, model_extras
from onnxhone._model.io.validation import callee
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.signatures import NEWEST_OPSET
from onnxhone._rewrite.inlining import inline_for_conversion
from onnxhone._rewrite.packs.selection import Selection
from onnxhone._rewrite.patterns.protocol import Priority
from onnxhone._rewrite.run import Run
from onnxhone._target.backends import finding
from onnxhone._target.backends.backend import Backend
from onnxhone._target.conversion import Conversion, is_redefined
from onnxhone._target.passes.pipeline import Pass, infer
from onnxhone._target.passes.rewriting import Rewriting
from onnxhone._target.selecting import with_lowerings
from onnxhone._target.target import Target

LOWEST_TARGET = 11
# For each IR version that brought element types, the number of the first.
_TYPES_SINCE = {9: 17, 10: 21, 11: 23, 12: 24, 13: 25, 14: 27}


class ConvertOpset(Pass):
    """Raise the opset, or lower it as far as 11. Local functions are inlined on the way.

    What the target opset cannot state is lowered first.
    """

    def __init__(self, target_opset: int) -> None:
        if not isinstance(target_opset, int) or not 1 <= target_opset <= NEWEST_OPSET:
            raise Error(
                f"there is no opset {target_opset!r}: the installed onnx goes up to {NEWEST_OPSET}"
            )
        self.target = target_opset

    def _apply(self, model: ir.Model, run: Run, warns: bool = True) -> ir.Model:
        """With `warns`, it names the nodes that lose their kernel in the reference engine."""
        source, target = model.opset_imports.get("", self.target), self.target
        model_extras(model).opset_chosen = True
        if source == target:
            return model
        if source > NEWEST_OPSET or source < 7:
            raise Error(f"cannot convert from opset {source}: opsets 7 to {NEWEST_OPSET} are known")
        if target < min(source, LOWEST_TARGET):
            raise Error(
                f"cannot lower opset {source} to {target}: the lowest target is {LOWEST_TARGET}"
            )
        inline_for_conversion(model, run)
        for node in traversal.walk(model.graph):
            if callee(model, node) is not None:
                raise Error(
                    f"cannot convert {traversal.describe(node)}: its function has another opset"
                )
        editor = Editor(infer(model, run), Policy(), shares=False)
        engine = finding.reference(run.packs) if warns else None
        refused, goal = without_kernel(editor.inference, engine), Target(opset=target)
        if any(goal.demand(Graph(editor, node.graph), node) for node in editor.position):
            # No limit on rewrites holds up a conversion, so no core step may run beside it.
            quiet = run.dry_run()
            lowerings = with_lowerings(Selection(steps=frozenset()), run.packs)
            Rewriting(lowerings, goal, last=False)._apply(model, quiet)
            for name, operator, *reasons in quiet.unconverted:
                cause = "; ".join(filter(None, reasons))
                raise Error(f"cannot convert to opset {target}: {operator} node {name!r}: {cause}")
            editor = Editor(infer(model, run), Policy(), shares=False)
        lost = _convert(editor, target)
        if target > source:
            model.ir_version = max(model.ir_version, least_ir_version(target))
        else:
            fit_ir_version(model, least_ir_version(target))
        _warn(run, lost, "lost allowzero, so empty inputs may no longer work")
        if engine is not None:
            now = without_kernel(infer(model, run), engine)
            lost = [node for output, node in now.items() if output not in refused]
            name = engine.name
            _warn(run, lost, f"has no kernel in {name} at opset {target}; try --backend {name}")
        return model


@dataclasses.dataclass(frozen=True)
class RaiseForLowerings(Pass):
    """Raises the opset to what the lowerings of another domain's refused nodes need.

    Converters of classical models import an opset as old as their few standard nodes allow.
    """

    rewriting: Rewriting

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        opset, target = model.opset_imports.get("", 0), self.rewriting.target
        highest = target.key("opsets", (1, NEWEST_OPSET))[1]
        needs = {
            root: entry.item.min_opset
            for entry in self.rewriting.selection.patterns
            if entry.item.priority >= Priority.LOWER
            and 7 <= opset < entry.item.min_opset <= highest
            for root in entry.item._root_names()
        }
        nodes = [n for n in traversal.walk(model.graph) if n.domain and operator_name(n) in needs]
        if not nodes:
            return model
        g = Graph(Editor(infer(model, run), Policy(target=target), shares=False))
        needed = max((needs[operator_name(n)] for n in nodes if g.refusal(n)), default=opset)
        return ConvertOpset(needed)._apply(model, run, warns=False) if needed > opset else model


def least_ir_version(opset: int) -> int:
    return min(row[1] for row in onnx.helper.VERSION_TABLE if row[2] >= opset)


def _convert(editor: Editor, target: int) -> list[ir.Node]:
    """Gives the Reshapes that lose `allowzero`."""
    builders = [Builder(editor, node) for node in editor.position]
    todo = [
        (g, Conversion(g, g._root, target)) for g in builders if is_redefined(g, g._root, target)
    ]
    editor.model.opset_imports[""] = target
    for g, c in todo:
        inputs = [g._as_value(operand, None) for operand in c.inputs]
        commit.amend(g, inputs, c.stated, c.op_type, c.outputs)
    editor.sort()
    return [c.node for _, c in todo if c.loses_allowzero]


def fit_ir_version(model: ir.Model, wanted: int) -> int:
    """Lower the IR version to `wanted`, or as far as the model's content allows. Returns it."""
    model.ir_version = min(model.ir_version, max(wanted, _needed_ir_version(model)))
    return model.ir_version


def _needed_ir_version(model: ir.Model) -> int:
    graphs = traversal.graphs(model.graph)
    types = {value.dtype for graph in graphs for value in traversal.values(graph)}
    newest = max(filter(None, types), default=0)
    needs = [4, *(version for version, first in _TYPES_SINCE.items() if newest >= first)]
    needs += [10 if function.overload else 8 for function in model.functions.values()]
    extras = model_extras(model).rest
    needs += [11] * bool(getattr(extras, "configuration", ())) + [7] * bool(extras.training_info)
    needs += [6] * any(graph_extras(graph).sparse for graph in graphs)
    return max(needs)


def without_kernel(inference: Inference, backend: Backend | None) -> dict[ir.Value, ir.Node]:
    """The standard nodes that an engine has no kernel for, by their first outputs."""
    if backend is None:
        return {}
    g = Graph(Editor(inference, Policy(), shares=False))
    standard = (node for node in g.nodes() if node.outputs and not node.domain)
    return {node.outputs[0]: node for node in standard if Backend.refusal(backend, g, node)}


def _warn(run: Run, nodes: list[ir.Node], fault: str) -> None:
    if nodes:
        named = ", ".join(map(traversal.describe, nodes[:3]))
        run.warn(f"{named}{f' and {len(nodes) - 3} more' if len(nodes) > 3 else ''}: {fault}")
