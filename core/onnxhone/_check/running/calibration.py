"""Narrowing with sample inputs to go by."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx_ir as ir

from onnxhone._check.running.losses import Trials, lossy_nodes
from onnxhone._check.running.measuring import measure
from onnxhone._graph.inference import Inference
from onnxhone._model.io import reading
from onnxhone._rewrite.run import Run
from onnxhone._target.passes.narrowing import Narrow, Narrowing
from onnxhone._target.passes.pipeline import infer
from onnxhone._target.passes.rewriting import Rewriting
from onnxhone.analysis import Range


class NarrowTypes(Narrowing):
    """Narrow every value that is wider than the limit for its kind.

    `keep_wide` are operators, or globs of node names, that keep their types. Inputs and outputs
    keep theirs through Casts, unless `narrow_io` is set. With `feeds`, ranges are measured, and
    the layers that lose most stay wide until the outputs are within the tolerance: the type's, or
    `rtol` and `atol`.
    """

    def __init__(
        self, *limits: Any, feeds: Any = None, rtol: Any = None, atol: Any = None, **settings: Any
    ) -> None:
        super().__init__(*limits, **settings)
        self._feeds = feeds
        self._tolerance = None if rtol is None and atol is None else (rtol or 0.0, atol or 0.0)

    def _measured(self, inference: Inference, run: Run) -> Mapping[ir.Value, Range]:
        if self._feeds is None or inference.opsets[""] < 9:  # Measuring takes a Where.
            return {}
        run.progress("measuring ranges", len(run.report.rewrites))
        return measure(inference, self._feeds)

    def _lossy(
        self, inference: Inference, narrow: Narrow, then: Rewriting | None, run: Run
    ) -> list[ir.Node]:
        limit = self._limits.get("float")
        if self._feeds is None or limit not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
            return []
        trials = Trials(inference, self._feeds, limit, self._tolerance, run)

        def excess(wide: Iterable[ir.Node], is_final: bool) -> float:
            trial = narrow(infer(reading.copy(inference.model), run), wide)
            trial = then._apply(trial, run.dry_run()) if then and is_final else trial
            return trials.excess(trial, is_final)

        return lossy_nodes(inference, excess)
