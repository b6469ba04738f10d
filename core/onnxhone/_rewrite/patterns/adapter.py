"""onnxscript's `RewriteRule`, as a pattern."""

import functools
import inspect
import operator
from collections.abc import Collection, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._errors import Error, suggestion
from onnxhone._graph import annotation, links
from onnxhone._graph.builder import Builder
from onnxhone._graph.policy import DeclinedError
from onnxhone._graph.queries import Graph
from onnxhone._model.io import traversal
from onnxhone._model.io.tensors import adopt
from onnxhone._model.operators.custom import operator_name
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._rewrite.patterns.protocol import (
    ASSUMPTIONS,
    MatchResult,
    PatternOptimization,
    first_line,
    listed,
)
from onnxhone.dims import Dim

_NEEDED = ("_function", "get_replacement")
_REACH = 40  # Values around a root that are annotated for the rule to read.


def as_patterns(item: Any) -> list[PatternOptimization]:
    """The patterns in a pattern, a pattern's class, or an onnxscript rule or set of rules."""
    if isinstance(item, type) and issubclass(item, PatternOptimization):
        item = item()
    if isinstance(item, PatternOptimization):
        roots = item.roots or ()
        named = isinstance(roots, Collection) and all(isinstance(root, str) for root in roots)
        if not named or not all(
            isinstance(n, int | float) for n in (item.priority, item.min_opset)
        ):
            raise Error(f"in {item.name}, roots must be names, and priority and min_opset numbers")
        for name in set(listed(item.assumes)) - ASSUMPTIONS.keys():
            nearest = suggestion(name, ASSUMPTIONS, cutoff=0)
            raise Error(f"in {item.name}, there is no assumption {name!r}{nearest}")
        return [item]
    if hasattr(item, "try_rewrite"):
        return [ScriptRule(item)]
    if isinstance(item, list | tuple) or hasattr(item, "apply_to_model"):
        return [pattern for part in item for pattern in as_patterns(part)]
    raise Error(f"{item!r} is not a pattern, a rule or the name of one")


class ScriptRule(PatternOptimization):
    def __init__(self, rule: Any) -> None:
        self._rule = rule
        try:
            # No public field gives a rule's root, or its replacement without changing the model.
            identifier = rule._target_pattern.output_nodes[0].op_identifier()
            operator.attrgetter(*_NEEDED)(rule._replacement_pattern)
        except AttributeError as error:
            raise Error(
                f"cannot read the rules of this release of onnxscript ({error}); "
                "install 'onnxscript<0.8', or write the rule with onnxhone.rule"
            ) from error
        self.roots = (f"{identifier[0]}::{identifier[1]}".removeprefix("::"),) if identifier else ()

    @property
    def name(self) -> str:
        function = self._rule._replacement_pattern._function
        return str(self._rule.name or getattr(function, "__name__", "RewriteRule"))

    def _file(self) -> str:
        return inspect.getfile(self._rule._replacement_pattern._function)

    def _identity(self) -> str:
        return first_line(self._rule._replacement_pattern._function.__doc__) or "an onnxscript rule"

    def match(self, g: Graph, node: ir.Node, matched: list[MatchResult]) -> MatchResult | None:
        _show_facts(g, node)
        rule, model = self._rule, g._editor.model
        found = rule.match(model, node.graph, node, check_nodes_are_removable=rule.remove_nodes)
        if not found:
            return self.none(node, getattr(found, "reason", "") or "the rule's condition is false")
        read = [value for inner in found.nodes for value in inner.inputs if value]
        if any(value.const_value is not None and not g.is_constant(value) for value in read):
            return self.none(node, "the rule would take an input's default for a constant")
        if any(inner.graph is not node.graph for inner in found.nodes):
            return self.none(node, "the match crosses a scope")
        return MatchResult(
            self, found.nodes if rule.remove_nodes else [node], functools.partial(self.apply, node)
        )

    def apply(self, root: ir.Node, g: Builder, *_: ir.Node) -> None:
        """The rule builds real nodes. They are copied into the transaction, and unhooked again."""
        _show_facts(g, root)
        rule, model = self._rule, g._editor.model
        # A rule may keep what its check found until its rewrite, so it is matched anew.
        found = rule.match(model, root.graph, root, check_nodes_are_removable=rule.remove_nodes)
        nodes = found.nodes if found else ()
        watched = [value for node in nodes for value in (*node.inputs, *node.outputs) if value]
        try:
            delta = found and rule._replacement_pattern.get_replacement(found)
            if not delta:
                raise DeclinedError("the rule gave no replacement")
            staged: dict[Any, Any] = {
                v: g._stage(v.name, adopt(v.const_value)) for v in delta.new_initializers
            }
            watched += [value for node in delta.new_nodes for value in node.inputs if value]
            for domain, version in delta.used_opsets:
                if domain and version is not None:
                    g.import_domain(domain, version)
            for node in delta.new_nodes:
                inputs = [staged.get(value, value) for value in node.inputs]
                if rule.as_function:
                    body = functools.partial(_copied, g, found.nodes, found.outputs)
                    copy = g.make_call(operator_name(node), body, inputs, **node.attributes)
                else:
                    copy = _copy(g, node, inputs)
                staged.update(zip(node.outputs, copy.outputs))
            for old, new in zip(found.outputs, delta.new_outputs, strict=True):
                g.replace(old, staged.get(new, new))
        finally:
            for value in watched:
                for user, index in [use for use in links.uses(value) if use[0].graph is None]:
                    links.forget_use(value, user, index)


def _copy(g: Builder, node: ir.Node, inputs: Sequence[Any]) -> ir.Node:
    stated: dict[str, Any] = dict(node.attributes)
    return g.make_node(node.op_type, inputs, len(node.outputs), domain=node.domain, **stated)


def _copied(g: Builder, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> list[ir.Value]:
    """The matched nodes, staged again as the body of a function."""
    copies: dict[Any, Any] = {}
    for node in traversal.in_order(nodes, traversal.all_reads):
        copy = _copy(g, node, [copies.get(value, value) for value in node.inputs])
        copies.update(zip(node.outputs, copy.outputs))
    return [copies[value] for value in outputs]


def _show_facts(g: Graph, root: ir.Node) -> None:
    """Such rules read annotations, so those near the root are made true first."""
    values = list(dict.fromkeys(filter(None, (*root.outputs, *root.inputs[:_REACH]))))
    seen = set(values)
    for value in values:
        if (producer := value.producer()) is None:
            continue
        if not value.is_graph_output():
            annotation.publish(value, known := g._facts.get(value, UNKNOWN))
            if known.dtype and known.shape is not None:  # Two sizes are equal there by their names.
                sizes = [str(size) if isinstance(size, Dim) else size for size in known.shape]
                value.shape = ir.Shape(sizes, frozen=True)
        if g.is_constant(value):
            value.const_value = g._inference.constants[value]
        earlier = (
            [v for v in producer.inputs if v and v not in seen] if len(values) < _REACH else []
        )
        seen.update(earlier)
        values += earlier
