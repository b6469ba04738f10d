"""Which branches of a model's Ifs some inputs reach, and inputs that may reach others."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from onnxhone import ops
from onnxhone._check.running.processes import Engine
from onnxhone._check.running.runner import CannotRunError, Feeds, Runner
from onnxhone._graph import links
from onnxhone._graph.inference import Inference
from onnxhone._graph.policy import Policy
from onnxhone._model.io import reading, traversal
from onnxhone._rewrite.inlining import inline
from onnxhone._rewrite.run import Run
from onnxhone._target.backends import runtime

_MARK = "__branch_"
_MOST_TRIES = 40
_TRACER = Engine("ONNX Runtime", runtime.open_traced, runtime.version).kept()


def has_branches(model: ir.Model) -> bool:
    bodies = (model.graph, *model.functions.values())
    return any(node.op_type == "If" for body in bodies for node in traversal.walk(body))


def cover(
    model: ir.Model, given: Sequence[Feeds], others: Iterator[Feeds]
) -> tuple[list[Feeds], list[str]]:
    """Those of `others` that reach a branch which `given` do not, and the branches left."""
    marked, titles = _marked(model)
    left, useful = set(titles), list[Feeds]()
    for sets in (given, itertools.islice(others, _MOST_TRIES)):
        if left and (tried := list(sets)):
            for feeds, ran in zip(tried, _nodes_run(marked, tried)):
                useful += [feeds] if sets is not given and left & ran else []
                left -= ran
    return useful, [title for mark, title in titles.items() if mark in left]


def _nodes_run(model: ir.Model, sets: Sequence[Feeds]) -> list[set[str]]:
    """For each set of inputs, the names of the nodes that ran; none if the run failed."""
    with Runner(model, "the original", _TRACER) as runner:
        try:
            return runner.ask("run", sets)  # type: ignore[no-any-return]
        except CannotRunError:  # One set has ended the process.
            return (
                [ran for one in sets for ran in _nodes_run(model, [one])] if sets[1:] else [set()]
            )


def variations(feeds: Feeds, inference: Inference) -> Iterator[Feeds]:
    """Inputs that differ in one way which a condition may depend on."""
    arrays = {
        n: a for n, a in feeds.items() if isinstance(a, np.ndarray) and a.dtype.kind in "biuf"
    }
    compared = (
        inference.array(value).ravel().tolist()
        for node in traversal.walk(inference.model.graph)
        if node.op_type in ops.COMPARISONS
        for value in node.inputs
        if value in inference.constants and value and inference.constants[value].size == 1
    )
    numbers = list(dict.fromkeys(n for (n,) in compared if isinstance(n, int | float)))
    by_size = sorted(arrays.items(), key=lambda item: item[1].size)
    for name, array in by_size:
        if array.dtype == bool:
            yield from ({**feeds, name: np.full_like(array, truth)} for truth in (False, True))
        elif array.dtype.kind == "f":
            yield from ({**feeds, name: np.asarray(np.abs(array) * sign)} for sign in (-1, 1))
    for number, (name, array) in itertools.product([*numbers, 0], by_size):
        for near in () if array.dtype == bool else (number, number + 1, number - 1):
            with np.errstate(all="ignore"):
                yield {**feeds, name: np.full(array.shape, near).astype(array.dtype)}


def _marked(model: ir.Model) -> tuple[ir.Model, dict[str, str]]:
    """A copy with a named node at the end of each branch, and what each of those stands for."""
    copy, titles = reading.copy(model), dict[str, str]()
    inline(copy, Policy(), Run())
    for node in list(traversal.walk(copy.graph)):
        for side in ("then", "else") if (node.domain, node.op_type) == ("", "If") else ():
            branch, mark = node.attributes[f"{side}_branch"].value, f"{_MARK}{len(titles)}"
            if branch.outputs:
                result = ir.Value(name=mark, type=branch.outputs[0].type)
                marker = ir.Node("", "Identity", [branch.outputs[0]], outputs=[result], name=mark)
                links.reorder(branch, [*branch, marker])
                branch.outputs[0] = result
                titles[mark] = f"the {side} branch of {traversal.describe(node)}"
    return copy, titles
