"""The one way in which a rewrite reaches the graph: check all of it, then make all of it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone import ops
from onnxhone._graph import annotation, links
from onnxhone._graph.builder import Builder
from onnxhone._graph.editor import Editor
from onnxhone._graph.policy import DeclinedError, InvalidRewriteError, is_weight
from onnxhone._model.io import traversal
from onnxhone._model.io.validation import callee, misuse
from onnxhone._model.operators.facts import UNKNOWN, Fact

_FUNCTIONS_SINCE = 8  # The IR version.
_FREE_TO_REPEAT = ops.LAYOUT | {"Identity", "Expand", "Shape", "Size", "Constant"}


class Change(NamedTuple):
    removed: Sequence[ir.Node]
    added: Sequence[ir.Node]


class DeadCode(NamedTuple):
    """What loses its last use when some values are replaced."""

    nodes: dict[ir.Node, None]  # Users come before what they read.
    constants: list[ir.Value]


def dead_code(
    editor: Editor, replaced: Iterable[ir.Value], reused: Iterable[ir.Value | None] = ()
) -> DeadCode:
    """`reused` are the values that the replacement reads."""
    gone, needed, inference = set(replaced), set(reused), editor.inference
    found, lost = DeadCode({}, []), Counter[ir.Value]()

    def unused(value: ir.Value) -> bool:
        return value in gone or not (
            value in needed or value.is_graph_output() or len(links.uses(value)) > lost[value]
        )

    suspects = [value.producer() for value in replaced]
    while suspects:
        node = suspects.pop()
        if node is None or node in found.nodes or not all(map(unused, node.outputs)):
            continue
        if gone.isdisjoint(node.outputs) and inference.must_run(node):
            continue
        found.nodes[node] = None
        for value in filter(None, node.inputs):
            lost[value] += 1
            if not unused(value):
                continue
            suspects.append(value.producer())
            if value.is_initializer() and value in inference.constants:
                found.constants.append(value)
    return found


def check_kept(editor: Editor, replaced: Iterable[ir.Value], leaving: DeadCode) -> None:
    policy = editor.policy
    if not policy.keeps_anything:
        return
    touched = [*leaving.nodes, *filter(None, (value.producer() for value in replaced))]
    kept = [traversal.label(n) for n in traversal.walk(touched) if policy.keeps_node(n)]
    kept += [value.name or "" for value in leaving.constants if policy.keeps(value.name)]
    if kept:
        raise DeclinedError(f"{kept[0]!r} is to be kept")


def growth(editor: Editor, added: int, leaving: DeadCode) -> int:
    """By how many bytes constants grow. Declines the rewrite if that is too many."""
    if not editor.policy.allows_growth(added, from_weight=True):
        constants = editor.inference.constants
        leaves = [*leaving.constants, *(value for node in leaving.nodes for value in node.outputs)]
        added -= sum(constants[value].nbytes for value in leaves if value in constants)
        read = [constants[v] for node in leaving.nodes for v in node.inputs if v in constants]
        if not editor.policy.allows_growth(added, any(map(is_weight, read))):
            raise DeclinedError(f"the file would grow by {added} bytes")
        return added
    return 0


def clear_away(editor: Editor, leaving: DeadCode) -> None:
    for node in leaving.nodes:
        editor.remove(node)
    for value in leaving.constants:
        editor.drop_constant(value)


def commit(
    builder: Builder,
    matched: Sequence[ir.Node],
    only_if_smaller: bool = False,
    trusted: bool = False,
    demanded: bool = False,
    accept: Callable[[Change], None] | None = None,
) -> Change:
    """Make what `builder` has staged part of the graph, or raise and change nothing.

    A `trusted` rewrite is a core step's, which may move what patterns may not. A `demanded` one
    is a lowering, which need not pay. `accept` has the last word.
    """
    transaction = _Transaction(builder, matched)
    transaction.check_valid()
    transaction.check_wanted(only_if_smaller, trusted, demanded)
    if accept is not None:
        accept(Change(list(transaction.leaving.nodes), transaction.nodes))
    return transaction.carry_out()


def amend(
    builder: Builder,
    inputs: Sequence[ir.Value | None],
    attributes: Sequence[ir.Attr] | None = None,
    op_type: str | None = None,
    outputs: int | None = None,
) -> None:
    """Restate the builder's root in place, for another opset or in other types.

    It keeps its name, its subgraphs and its first `outputs`. `inputs` may be staged values.
    """
    node, opset = builder._root, builder._version(builder._root.domain)
    stated = list(node.attributes.values()) if attributes is None else attributes
    op_type, outputs = op_type or node.op_type, outputs or len(node.outputs)
    now = node.op_type, list(node.inputs), list(node.attributes.values()), len(node.outputs)
    if (op_type, list(inputs), stated, outputs) == now:
        return
    draft = links.unattached_node(node.domain, op_type, inputs, stated, outputs)
    if (fault := misuse(draft, opset)) and not misuse(node, opset):
        raise InvalidRewriteError(f"the restated {traversal.describe(node)} {fault}")
    transaction = _Transaction(builder, (), [value for value in inputs if value])
    transaction.check_valid()
    transaction.carry_out()
    builder._editor.restate(node, draft)


class _Transaction:
    def __init__(
        self, builder: Builder, matched: Sequence[ir.Node], read: Sequence[ir.Value] | None = None
    ) -> None:
        """`read` are the new inputs of a root that stays."""
        self.read, self.growth = read, 0
        self.builder, self.editor, self.matched = builder, builder._editor, matched
        self.root, self.graph = builder._root, builder._scope
        self.facts = self.editor.inference.facts
        # A staged value that replaces an old one *becomes* it: name, users and all.
        self.becomes: dict[ir.Value, ir.Value] = {}
        self.aliases: dict[ir.Value, ir.Value] = {}  # Old values whose users read another.
        self.replaced = {old: new for old, new in builder._replacements.items() if old is not new}
        if not self.replaced and read is None:
            raise InvalidRewriteError("it replaces no value")
        self.staged = set(builder._constants)
        for node in traversal.walk(builder._nodes):
            self.staged.update(node.outputs, *(g.inputs for g in traversal.subgraphs(node)))
        for old in self.replaced:
            if old.producer() not in self.editor.position or old.graph is not self.graph:
                raise InvalidRewriteError(f"{old.name!r} is not the output of a node in its scope")
        for old in self.replaced:
            self._settle(old, self._final(old))
        self.nodes, self.constants, self.reused = self._needed()
        self.leaving = dead_code(self.editor, self.replaced, self.reused)

    def _final(self, value: ir.Value) -> ir.Value:
        for _ in range(len(self.replaced) + 1):
            if value not in self.replaced:
                return value
            value = self.replaced[value]
        raise InvalidRewriteError("it would make a cycle")

    def _settle(self, old: ir.Value, new: ir.Value) -> None:
        if new in self.staged and new not in self.becomes:
            self.becomes[new] = old
        elif not old.is_graph_output() or self._can_be_renamed(new):
            self.aliases[old] = new
        else:
            producer = old.producer()
            assert producer is not None
            if producer.op_type == "Identity" and not producer.domain and producer.inputs[0] is new:
                raise DeclinedError("an output of the graph needs a node of its own")
            copy = self.builder.make_node("Identity", [new]).outputs[0]
            self.staged.add(copy)
            self.becomes[copy] = old

    def _can_be_renamed(self, value: ir.Value) -> bool:
        producer = value.producer()
        return (
            producer is not None
            and producer.graph is self.graph
            and not value.is_graph_output()
            and not self.editor.policy.keeps_node(producer)
            and value not in self.aliases.values()
        )

    def _needed(self) -> tuple[list[ir.Node], list[ir.Value], dict[ir.Value, None]]:
        """The staged nodes and constants that the replacement depends on, and the old values."""
        wanted = dict.fromkeys([*self.becomes, *self.aliases.values(), *(self.read or ())])
        nodes = []
        for node in reversed(self.builder._nodes):
            if not wanted.keys().isdisjoint(node.outputs):
                nodes.append(node)
                wanted.update({self._final(v): None for v in traversal.all_reads(node) if v})
        constants = [value for value in self.builder._constants if value in wanted]
        return nodes[::-1], constants, {v: None for v in wanted if v not in self.staged}

    def check_valid(self) -> None:
        scopes = list(self.editor.scopes(self.graph))
        for value in self.reused:
            if not self.editor.is_live(value):
                raise DeclinedError(f"{value.name!r} has left the graph")
            if value.graph is not None and not any(value.graph is scope for scope in scopes):
                raise InvalidRewriteError(f"{value.name!r} is not in scope")
        for old, new in self.replaced.items():
            if fault := _mismatch(self.facts.get(old, UNKNOWN), self.facts.get(new, UNKNOWN)):
                raise InvalidRewriteError(f"it would change the {fault} of {old.name!r}")
        self._check_cycles()
        if len(self.nodes) > 1:  # A node may read an old value that a later one replaces.
            self.nodes = traversal.in_order(
                self.nodes,
                lambda node: [value and self._final(value) for value in traversal.all_reads(node)],
            )

    def _first(self) -> int:
        nodes = [old.producer() for old in self.replaced] or [self.root]
        return min(self.editor.position[node] for node in nodes if node)

    def _check_cycles(self) -> None:
        """Follow the new dependencies back. Nothing before the first replaced node can be one."""
        position = self.editor.position
        first = self._first()
        cleared = set[ir.Value]()

        def sources(value: ir.Value) -> Sequence[ir.Value | None]:
            if value in self.replaced:
                return [self.replaced[value]]
            producer = value.producer()
            if producer is None or position.get(producer, first) < first:
                return ()
            return traversal.all_reads(producer)

        for start in self.replaced:
            path = {start: iter(sources(start))}
            while path:
                earlier = next(reversed(path.values()))
                step = next((v for v in earlier if v is not None and v not in cleared), None)
                if step is None:
                    cleared.add(path.popitem()[0])
                elif step in path:
                    raise InvalidRewriteError("it would make a cycle")
                else:
                    path[step] = iter(sources(step))

    def check_wanted(self, only_if_smaller: bool, trusted: bool, demanded: bool) -> None:
        editor, leaving = self.editor, self.leaving
        if only_if_smaller and len(self.nodes) >= len(leaving.nodes):
            raise DeclinedError("the graph would not get smaller")
        added = sum(self.builder._constants[value].nbytes for value in self.constants)
        added -= max(0, _listed_bytes(leaving.nodes) - _listed_bytes(self.nodes)) if added else 0
        self.growth = (
            0 if demanded and not editor.policy.limited else growth(editor, added, leaving)
        )
        if trusted:
            return
        check_kept(editor, self.replaced, leaving)
        if editor.policy.avoided:
            brought = Counter((n.domain, n.op_type) for n in self.nodes)
            brought -= Counter((n.domain, n.op_type) for n in leaving.nodes)
            if avoided := sorted(brought.keys() & editor.policy.avoided):
                raise DeclinedError(f"{avoided[0][1]} is to be avoided")
        if self.nodes and (repeated := self._repeated()) is not None:
            raise DeclinedError(
                f"{traversal.describe(repeated)} has other users, and would be computed twice"
            )

    def _repeated(self) -> ir.Node | None:
        """A matched node that has to stay, though the replacement does not read it."""
        staying = [node for node in self.matched if node not in self.leaving.nodes]
        read = set[ir.Value | None](self.reused)
        while feeding := [node for node in staying if not read.isdisjoint(node.outputs)]:
            read.update(value for node in feeding for value in node.inputs)
            staying = [node for node in staying if node not in feeding]
        for node in staying:
            computes_sizes = self.facts.get(node.outputs[0], UNKNOWN).values is not None
            if not computes_sizes and (node.domain or node.op_type not in _FREE_TO_REPEAT):
                return node
        return None

    def carry_out(self) -> Change:
        editor, inference = self.editor, self.editor.inference
        near = self._first()
        old_facts = {old: self.facts.get(old, UNKNOWN) for old in self.replaced}
        stem = self.root.outputs[0].name or self.root.op_type
        clear_away(editor, self.leaving)
        self.facts.update(old_facts)
        editor.policy.spend(self.growth)
        actual = dict(self.becomes)
        for value in self.constants:
            actual[value] = self._add_constant(value, actual.get(value))
        self._name_nodes()

        def insert(node: ir.Node, graph: ir.Graph) -> None:
            inference.opsets.setdefault(node.domain, self.builder._version(node.domain))
            for index, new in enumerate(node.outputs):
                if (old := self.becomes.get(new)) is None:
                    if new.name != "":  # An output that a copied node leaves out.
                        new.name = editor.value_names.fresh(new.name or f"{stem}_{node.op_type}")
                    continue
                editor.hand_over(old, node, index)
                inference.constants.pop(old, None)
                if inference.add(old, self.facts.pop(new)):
                    editor.changed(old)
            inputs = [v and actual.get(final := self._final(v), final) for v in node.inputs]
            editor.insert(node, graph, inputs, near)
            if callee(editor.model, node):  # Nothing is inferred through a call.
                for value in node.outputs:
                    if not value.is_graph_output():
                        annotation.publish(value, self.facts[value])
            for body in traversal.subgraphs(node):
                editor.owner[body], inner = node, list(body)
                for formal in body.inputs:
                    formal.name = editor.value_names.fresh(f"{stem}_input")
                links.reorder(body, [])
                for step in inner:
                    insert(step, body)

        if functions := self.builder._functions:
            editor.model.functions.update(functions)
            editor.model.ir_version = max(editor.model.ir_version, _FUNCTIONS_SINCE)
        for node in self.nodes:
            insert(node, self.graph)
        for old in sorted(self.aliases, key=ir.Value.is_graph_output):
            self._alias(old, actual.get(self.aliases[old], self.aliases[old]))
        return Change(list(self.leaving.nodes), self.nodes)

    def _add_constant(self, staged: ir.Value, old: ir.Value | None) -> ir.Value:
        editor, tensor = self.editor, self.builder._constants[staged]
        if old is None and editor.pool and (twin := editor.pool.twin(self.graph, tensor)):
            return twin
        if old is None:
            staged.name = editor.value_names.fresh(staged.name or "")
        editor.make_constant(old or staged, self.graph, tensor)
        return old or staged

    def _alias(self, old: ir.Value, new: ir.Value) -> None:
        editor, inference = self.editor, self.editor.inference
        # What is known inside a subgraph may not hold outside it.
        if new.graph is self.graph and new not in inference.constants:
            known = self.facts.get(new, UNKNOWN)
            if inference.add(new, self.facts[old]) | inference.add(new, known):
                editor.changed(new)
        if old.is_graph_output():
            producer, index = new.producer(), new.index()
            assert producer is not None and index is not None
            self.facts[old] = self.facts[new]
            if new in inference.constants:
                inference.constants[old] = inference.constants[new]
            editor.hand_over(old, producer, index)
            editor.enqueue(producer)
            old, new = new, old
        editor.redirect(old, new)
        if old.producer() not in editor.position:
            inference.forget(old)

    def _name_nodes(self) -> None:
        """The principal old node passes on its name and metadata; other nodes get a prefix."""
        if not self.nodes or not self.matched:
            for node in self.nodes:
                node.name = node.name and self.editor.node_names.fresh(node.name)
            return
        old = [n for n in self.matched if n.op_type in ops.PRODUCTS and n in self.leaving.nodes]
        new = [n for n in self.nodes if n.op_type in ops.PRODUCTS]
        principal = old[0] if len(old) == 1 else self.root
        heirs = dict(zip(new, old)) if len(new) == len(old) else {}
        if not heirs:
            alike = [node for node in self.nodes if node.op_type == principal.op_type]
            final = [n for n in self.nodes if not self.becomes.keys().isdisjoint(n.outputs)]
            heirs[(alike or final or self.nodes)[-1]] = principal
        for node in [*heirs, *(node for node in self.nodes if node not in heirs)]:
            wish = node.name or (principal.name and f"{principal.name}_{node.op_type}")
            if source := heirs.get(node):
                wish = node.name or source.name
                node.doc_string = source.doc_string
                node.metadata_props.update(source.metadata_props)
            node.name = self.editor.node_names.fresh(wish) if wish else ""


def _listed_bytes(nodes: Iterable[ir.Node]) -> int:
    """Classical models keep their weights in attributes."""
    attributes = (a for node in nodes if node.domain for a in node.attributes.values())
    return sum(4 * len(a.value) for a in attributes if a.type is ir.AttributeType.FLOATS)


def _mismatch(old: Fact, new: Fact) -> str | None:
    if old.dtype and new.dtype and old.dtype != new.dtype:
        return f"type from {old.dtype.name} to {new.dtype.name}"
    if (old.dtype and new.other) or (old.other and new.dtype):
        return "type"
    if old.shape is None or new.shape is None or old.shape == new.shape:
        return None
    gaps = (a - b for a, b in zip(old.shape, new.shape) if a is not None and b is not None)
    if len(old.shape) != len(new.shape) or any(isinstance(gap, int) and gap for gap in gaps):
        before, after = (",".join(map(str, known.shape or ())) for known in (old, new))
        return f"shape from [{before}] to [{after}]"
    return None
