"""From a model that fails on an engine to the fewest nodes that still do."""

import bisect
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxhone._check.engines.parts import Subject, key
from onnxhone._check.engines.trials import Examiner, Outcome
from onnxhone._check.running.processes import Symptom
from onnxhone._graph import links

Path = tuple[tuple[str, str], ...]  # Into subgraphs: the key of each owner, and its attribute.
_WINDOWS = (1, 2, 4, 8, 16, 64, 256)


class Fault(NamedTuple):
    """`nodes` of `subject` fail by themselves, and so does all up to the nodes keyed `ends`."""

    subject: Subject
    nodes: Sequence[ir.Node]
    outcome: Outcome
    ends: Collection[str]
    path: Path = ()

    @property
    def node(self) -> ir.Node:
        """The one with which the fault came in."""
        return self.nodes[-1]


class Locator:
    """`without` are the keys of nodes to leave out. `patience` is for dropping needless nodes."""

    def __init__(
        self, examiner: Examiner, floor: float, without: Collection[str] = (), patience: int = 12
    ) -> None:
        self._examiner, self.floor, self.without = examiner, floor, without
        self._patience = patience

    def examine(self, subject: Subject, nodes: Collection[ir.Node]) -> Outcome:
        return self._examiner.examine(subject.part(nodes), self.floor)

    def locate(
        self,
        subject: Subject,
        nodes: Sequence[ir.Node],
        outcome: Outcome,
        is_new: Callable[[ir.Node], bool] = lambda node: True,
        path: Path = (),
    ) -> Fault:
        """`nodes` have this outcome. Those before the first that `is_new` are known to work.

        First comes the shortest beginning that fails, since cutting off the end of a graph
        disturbs an engine least. Then what surrounds its last node.
        """
        is_wrong, worst = outcome.symptom is Symptom.WRONG, outcome

        def fails(some: Collection[ir.Node]) -> bool:
            nonlocal worst
            found = self.examine(subject, some)
            # If the whole loads, a part that does not has only been cut in a bad place.
            is_alike = found.symptom is Symptom.WRONG if is_wrong else bool(found.symptom)
            worst = found if is_alike else worst
            return is_alike

        def beginning(count: int) -> list[ir.Node]:
            return subject.ancestors(steps[: count + 1], self.without)

        steps = [node for node in nodes if node not in subject.derived] or list(nodes)
        first = next((place for place, node in enumerate(steps) if is_new(node)), 0)
        places = range(len(steps) - 1)
        last = bisect.bisect_left(
            places, True, min(first, len(places)), key=lambda n: fails(beginning(n))
        )
        failing, is_wrong = beginning(last), worst.symptom is Symptom.WRONG
        near = _by_distance(subject, failing, steps[last])
        window = next((near[:n] for n in _WINDOWS if n < len(near) and fails(near[:n])), near)
        fewest = set(_shrunk(window, fails, self._patience))
        guilty = [node for node in failing if node in fewest]
        fault = Fault(subject, guilty, worst, [key(node) for node in steps[: last + 1]], path)
        return self._within(fault) or fault

    def _within(self, fault: Fault) -> Fault | None:
        """The fault inside a subgraph, unless the node that owns it is at fault itself."""
        for name, attribute in fault.node.attributes.items():
            if attribute.type is not ir.AttributeType.GRAPH:
                continue
            if (inner := fault.subject.entered(key(fault.node), name)) is None:
                continue
            body = {key(node) for node in attribute.value}
            own = [node for node in inner.model.graph if key(node) in body]
            if inner.derived.issuperset(own):  # Few engines take a model without an input.
                continue
            nodes = inner.ancestors(own, self.without)
            outcome = self.examine(inner, nodes)
            if outcome.symptom and outcome.inputs and not inner.runs():
                continue  # These inputs are not meant for this branch.
            if outcome.symptom is Symptom.WRONG or (
                outcome.symptom and fault.outcome.symptom is not Symptom.WRONG
            ):
                path = (*fault.path, (key(fault.node), name))
                return self.locate(inner, nodes, outcome, own.__contains__, path)
        return None


def _by_distance(subject: Subject, nodes: Sequence[ir.Node], start: ir.Node) -> list[ir.Node]:
    """Those that `start` is connected with come first, and of these what it depends on."""
    order = {node: place for place, node in enumerate(nodes)}
    found = [start]
    for node in found:
        before = {value.producer() for value in subject.reads(node)}
        near = sorted(before & order.keys() - set(found), key=order.__getitem__, reverse=True)  # type: ignore[arg-type]
        found += sorted(near, key=subject.derived.__contains__)  # type: ignore[arg-type]
    siblings = (user for node in found[:2] for v in node.outputs for user, _ in links.uses(v))
    found[4:4] = [node for node in dict.fromkeys(siblings) if node in order and node not in found]
    return list(dict.fromkeys([*found, *reversed(nodes)]))


def _shrunk(
    nodes: list[ir.Node], fails: Callable[[list[ir.Node]], bool], patience: int
) -> list[ir.Node]:
    """Drops ever shorter runs of `nodes` while the rest fails. The first alone is known to work."""
    size, first = len(nodes) // 2, nodes[0]
    while size and patience > 0:
        for stop in range(len(nodes), 0, -size):
            rest = [*nodes[: max(stop - size, 0)], *nodes[stop:]]
            if rest and rest != [first] and (patience := patience - 1) >= 0 and fails(rest):
                nodes = rest
        size //= 2
    return nodes
