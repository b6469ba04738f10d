"""Finding the nodes whose narrowing costs most precision on the user's inputs."""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone import ops
from onnxhone._check.running import halves
from onnxhone._check.running.distance import TOLERANCE, distance
from onnxhone._check.running.feeds import converted, given_feeds
from onnxhone._check.running.runner import Runner, seed_alike
from onnxhone._graph.inference import Inference
from onnxhone._model.io import reading
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.pipeline import infer
from onnxhone._target.passes.widths import LEAST_ROUNDED

_AIM = 0.9  # Of the tolerance: the rewrites before narrowing have added their own rounding.
_FEWEST_PARTS = 16  # A loss that is spread evenly is not traced to smaller parts of the graph.
_LOPSIDED = 2  # A half that loses this many times more than the other holds a culprit.
_MOST_TRIALS = 96


class Trials:
    """Runs narrowed models against the wide one."""

    def __init__(
        self,
        inference: Inference,
        feeds: Any,
        dtype: ir.DataType,
        tolerance: tuple[float, float] | None,
        wide_sums: bool,
        run: Run,
    ) -> None:
        self._wide_sums = wide_sums
        self._wide, self._run, self._tolerance = inference.model, run, tolerance
        self._allowed, self._count = _AIM * (TOLERANCE[dtype] if tolerance is None else 1), 0
        seed_alike(wide := reading.copy(self._wide), wide)
        with Runner(wide, "the model that is to be narrowed") as runner:
            self._runs = [(given, runner.run(given)) for given in given_feeds(feeds, wide)]

    def excess(self, model: ir.Model, is_final: bool = False) -> float:
        """The largest error of an output over the one that is allowed, as a GPU would round.

        A final model must also hold as the CPU provider rounds.
        """
        self._count += 1
        self._run.progress(f"narrowing: trial {self._count}", len(self._run.report.rewrites))
        seed_alike(reading.copy(self._wide), model)
        plain = self._error(model) if is_final else 0
        confined, _ = halves.confined(infer(model, self._run), self._wide_sums)
        return max(plain, self._error(confined)) / self._allowed

    def _error(self, model: ir.Model) -> float:
        with Runner(model, "the narrowed model") as runner:
            results = [
                (wanted, runner.run(converted(given, model))) for given, wanted in self._runs
            ]
        pairs = ((want, got[name]) for wanted, got in results for name, want in wanted.items())
        return max(distance(*pair, self._tolerance)[0] for pair in pairs)


def lossy_nodes(
    inference: Inference, excess: Callable[[Sequence[ir.Node], bool], float]
) -> list[ir.Node]:
    """Few nodes that bring `excess` down to 1 if they stay wide. It is told which trials are final.

    Runs of nodes are judged by the error that they cause when they alone are narrow. The worst run
    is halved while that tells more, and then stays wide.
    """
    facts = inference.facts
    nodes = [
        node
        for node in inference.model.graph
        if any(facts.get(v, UNKNOWN).dtype in TOLERANCE for v in (*node.inputs, *node.outputs) if v)
    ]
    wide, trials, total = list[ir.Node](), 0, excess((), True)
    runs = [(-total, 0, len(nodes), True)]  # The loss, the ends, and whether it stands out.
    while runs and total > 1:
        _, start, stop, stands_out = heapq.heappop(runs)
        is_long = stop - start > max(1, 0 if stands_out else len(nodes) // _FEWEST_PARTS)
        if is_long and trials < _MOST_TRIALS:
            parts, trials = ((start, (start + stop) // 2), ((start + stop) // 2, stop)), trials + 2
            losses = [excess([*nodes[:first], *nodes[last:]], False) for first, last in parts]
            for loss, other, ends in zip(losses, losses[::-1], parts):
                heapq.heappush(runs, (-loss, *ends, loss > _LOPSIDED * other))
            continue
        wide += nodes[start:stop]
        if math.hypot(*(run[0] for run in runs)) <= 1:  # Rounding errors add up about so.
            total = excess(wide, True)
    order = {node: place for place, node in enumerate(nodes)}
    return sorted(wide, key=lambda node: (node.op_type not in ops.PRODUCTS, order[node]))


def rounded_weights(
    inference: Inference, wide: Sequence[ir.Node], excess: Callable[[Sequence[ir.Node]], float]
) -> list[ir.Node]:
    """The `wide` nodes whose weights can be stored narrow, since it is mostly sums that lose."""
    constants = inference.constants
    sizes = {
        n: max((constants[v].nbytes for v in n.inputs if v in constants), default=0) for n in wide
    }
    heavy = sorted((n for n in wide if sizes[n] > LEAST_ROUNDED), key=lambda n: -sizes[n])
    rounded, pending = list[ir.Node](), [heavy] if heavy else []
    for _ in range(_MOST_TRIALS // 3):
        if not pending:
            break
        if excess([*rounded, *(some := pending.pop())]) <= 1:
            rounded += some
        elif middle := len(some) // 2:
            pending += some[middle:], some[:middle]
    return rounded
