"""The core steps that work from the worklist: prune, fold, merge and share."""

import time
from collections.abc import Callable, Hashable, Sequence

import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import NoMatch, one_line
from onnxhone._graph import commit, links
from onnxhone._graph.builder import Builder
from onnxhone._graph.commit import Change
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import DeclinedError, InvalidRewriteError
from onnxhone._model.io import tensors, traversal
from onnxhone._model.operators import folding
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.facts import UNKNOWN, Fact
from onnxhone._rewrite import flattening
from onnxhone._rewrite.packs.selection import CORE
from onnxhone._rewrite.run import Run


class Steps:
    def __init__(self, editor: Editor, run: Run, enabled: frozenset[str]) -> None:
        self._editor, self._inference, self._run = editor, editor.inference, run
        self._enabled, self._sharing = enabled, run.tally(CORE, "share")
        self._first_with: dict[Hashable, ir.Node] = {}
        table: list[tuple[str, bool, Callable[[ir.Node], Change | None]]] = [
            ("prune", False, self._prune),
            ("fold", False, self._fold),
            ("merge", False, self._merge),
            ("prune", True, self._prune),
            ("flatten", True, lambda node: flattening.flatten(editor, node)),
            ("prune", True, lambda node: flattening.drop_unused_results(editor, node)),
        ]
        steps = [(owns, run.tally(CORE, name), s) for name, owns, s in table if name in enabled]
        self._plain = [(tally, step) for owns, tally, step in steps if not owns]
        self._owning = [(tally, step) for owns, tally, step in steps if owns]

    def settle(self) -> None:
        """Bring inference up to date and run the steps, in graph order, until nothing is queued."""
        editor, run = self._editor, self._run
        while not run.stopped:
            if editor.new_constants:
                start = time.perf_counter()
                self._tidy_constant(editor.new_constants.pop())
                self._sharing.seconds += time.perf_counter() - start
                continue
            node = editor.dequeue()
            if node is None:
                return
            if node in editor.stale:
                editor.stale.remove(node)
                for value in self._inference.update(node):
                    editor.changed(value)
            for tally, step in (
                self._owning if editor.owner and traversal.subgraphs(node) else self._plain
            ):
                start = time.perf_counter()
                try:
                    change = step(node)
                except DeclinedError:
                    change = None
                tally.seconds += time.perf_counter() - start
                if change is not None:
                    run.record(tally, traversal.label(node), *change)
                    break

    def _tidy_constant(self, value: ir.Value) -> None:
        editor, graph, users = self._editor, value.graph, links.uses(value)
        if not value.is_initializer() or value not in self._inference.constants:
            return
        if value.is_graph_output() or editor.policy.keeps(value.name):
            return
        assert isinstance(graph, ir.Graph)
        if not users:
            if "prune" in self._enabled:
                editor.drop_constant(value)
                self._run.record(self._run.tally(CORE, "prune"), value.name or "")
        elif (twin := self._twin(value, graph)) is not None:
            editor.redirect(value, twin)
            editor.drop_constant(value)
            self._run.record(self._sharing, value.name or "")

    def _prune(self, node: ir.Node) -> Change | None:
        for value in node.outputs:
            if links.uses(value) or value.is_graph_output():
                return None
        if self._inference.must_run(node) or not node.outputs:
            return None
        editor = self._editor
        if editor.policy.keeps_anything and any(
            map(editor.policy.keeps_node, traversal.walk([node]))
        ):
            return None
        editor.remove(node)
        return Change([node], ())

    def _fold(self, node: ir.Node) -> Change | None:
        editor, inference = self._editor, self._inference
        if not node.outputs or inference.facts.get(node.outputs[0], UNKNOWN).static is None:
            return None
        if node.op_type == "Constant":
            return self._lift(node)
        known = [inference.facts.get(value, UNKNOWN) for value in node.outputs]
        if any(f.static is None or f.dtype is None for f in known):
            return None
        evident = all(map(folding.is_evident, known))
        if not evident and not all(v is None or v in inference.constants for v in node.inputs):
            return None
        if inference.has_side_effects(node) or node.op_type in ops.QUANTIZATION:
            return None
        if node.op_type == "Identity" and not node.domain and not node.outputs[0].is_graph_output():
            return self._replace(node, node.inputs)
        wanted = [v for v in node.outputs if links.uses(v) or v.is_graph_output()]
        sizes = [folding.stored_size(f) for v, f in zip(node.outputs, known) if v in wanted]
        if not wanted or max(sizes) > folding.LARGEST_FOLD:
            return None
        leaving = commit.dead_code(editor, wanted)
        commit.check_kept(editor, wanted, leaving)
        growth = commit.growth(editor, sum(sizes), leaving)
        results = self._compute(node, known, evident)
        if results is None:
            return None
        graph = node.graph
        assert graph is not None
        commit.clear_away(editor, leaving)
        editor.policy.spend(growth)
        for value, tensor in zip(node.outputs, results):
            if value in wanted:
                editor.make_constant(value, graph, tensor)
        return Change(list(leaving.nodes), ())

    def _lift(self, node: ir.Node) -> Change | None:
        """A Constant becomes an initializer, or leaves its users to an equal one.

        Half the nodes of some exports are Constants, so this takes the shortest way.
        """
        editor, value, graph = self._editor, node.outputs[0], node.graph
        tensor = self._inference.constants.get(value)
        if (
            tensor is None
            or graph is None
            or (editor.policy.keeps_anything and editor.policy.keeps_node(node))
        ):
            return None
        twin = self._twin(value, graph)
        if twin is not None:
            editor.redirect(value, twin)
        editor.remove(node)
        if twin is None:
            editor.make_constant(value, graph, tensor)
        return Change([node], ())

    def _twin(self, value: ir.Value, graph: ir.Graph) -> ir.Value | None:
        pool = self._editor.pool
        if pool is None or _is_quantized(value) or value.is_graph_output():
            return None
        return pool.twin(
            graph, self._inference.constants[value], value if value.is_initializer() else None
        )

    def _compute(
        self, node: ir.Node, known: list[Fact], evident: bool
    ) -> Sequence[ir.TensorProtocol] | None:
        inference = self._inference
        if evident:
            return [folding.spelled_out(fact) for fact in known]
        inputs = [inference.constants[value] for value in node.inputs if value]
        call = inference.call(node)
        operator = inference.operators.get(operator_name(node))
        if (function := inference.kernel(node, call, known)) is None:
            return None
        if operator is None:
            if node.op_type in ops.RESHAPING and isinstance(
                source := inputs[0], tensors.StoredTensor
            ):
                shape = known[0].static or ()
                return [tensors.StoredTensor(source.dtype, shape, source.source, source.offset)]
            return folding.fold(call, function, inputs, known)
        try:
            return folding.fold(call, function, inputs, known)
        except NoMatch:
            return None
        except Exception as error:
            inference.on_fault(operator, f"raised on {traversal.describe(node)}: {one_line(error)}")
            return None

    def _merge(self, node: ir.Node) -> Change | None:
        """Two nodes are one if they do the same to the same inputs, or give the same sizes."""
        editor, inference = self._editor, self._inference
        if (
            len(node.outputs) == 1
            and (known := inference.facts.get(node.outputs[0], UNKNOWN)).exact
        ):
            holder = editor.holders.get((node.graph, known))
            rival = holder and holder.producer()
            if rival is None or rival not in editor.position or len(rival.outputs) != 1:
                rival = node
            first, second = self._in_order(rival, node)
            editor.holders[node.graph, known] = first.outputs[0]
        else:
            key = self._signature(node)
            rival = self._first_with.setdefault(key, node)
            if rival is not node and (
                rival not in editor.position or self._signature(rival) != key
            ):
                rival = node
            first, second = self._in_order(rival, node)
            self._first_with[key] = first
        if first is second or inference.has_side_effects(node) or node.op_type in ops.QUANTIZATION:
            return None
        if node.op_type == "Constant" and any(
            map(_is_quantized, (*first.outputs, *second.outputs))
        ):
            return None
        return self._replace(second, first.outputs)

    def _in_order(self, a: ir.Node, b: ir.Node) -> tuple[ir.Node, ir.Node]:
        return (a, b) if self._editor.position[a] <= self._editor.position[b] else (b, a)

    def _signature(self, node: ir.Node) -> Hashable:
        inputs = node.inputs
        commutes = (
            len(inputs) == 2
            and node.op_type in ops.COMMUTATIVE
            and not (node.domain or node.attributes)
        )
        return (
            node.graph,
            node.op_identifier(),
            frozenset(inputs) if commutes else tuple(inputs),
            self._inference.attribute_key(node),
            tuple([bool(value.name) for value in node.outputs]),
        )

    def _replace(self, node: ir.Node, values: Sequence[ir.Value | None]) -> Change | None:
        builder = Builder(self._editor, node)
        for old, new in zip(node.outputs, values):
            if old.name and new is not None:
                builder.replace(old, new)
        try:
            return commit.commit(builder, [node])
        except (
            InvalidRewriteError
        ):  # Two values at one position, of which the kept one is the later.
            return None
        finally:
            builder._discard()


def _is_quantized(constant: ir.Value) -> bool:
    return any(user.op_type in ops.QUANTIZATION for user, _ in links.uses(constant))
