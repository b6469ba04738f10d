"""The functions that users call."""

import copy
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

import onnx
import onnx_ir as ir

from onnxhone._engine.record import Report
from onnxhone._engine.run import Run
from onnxhone._errors import Error, suggestion
from onnxhone._io import writing
from onnxhone._io.carried import model_extras
from onnxhone._packs.selection import select
from onnxhone._passes.interface import Cut, FixShapes, FreezeDefaults
from onnxhone._passes.narrowing import NarrowTypes
from onnxhone._passes.opsets import ConvertOpset
from onnxhone._passes.pipeline import Pass, apply_all, like, load
from onnxhone._passes.rewriting import Rewrite
from onnxhone._report import data, html
from onnxhone._report.explanation import Explanation, Listener
from onnxhone._verify import bisection
from onnxhone._verify.comparison import Verification, Verifier

Names = str | Iterable[str]
AnyPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """Each is also a flag of the command; docs/commands.md says what they do."""

    patterns: Any
    skip: Names
    avoid_op: Names
    keep: Names
    fold_limit: int | str | None
    annotations: bool
    target_opset: int | None
    stop_after: int | None
    strict: bool
    input_shape: Mapping[str, Sequence[int | str]] | Names
    dim: Mapping[str, int | str] | Names
    freeze_defaults: bool
    inputs: Names
    outputs: Names
    max_float_type: Any
    max_signed_type: Any
    max_unsigned_type: Any
    keep_wide: Names
    narrow_io: bool
    verify: bool
    feeds: Any
    rtol: float | None
    atol: float | None
    report: AnyPath | None


@overload
def optimize(model: ir.Model, patterns: Any = ..., **options: Any) -> ir.Model: ...
@overload
def optimize(
    model: onnx.ModelProto | AnyPath | Callable[..., Any], patterns: Any = ..., **options: Any
) -> onnx.ModelProto: ...
def optimize(model: Any, patterns: Any = "default", **options: Any) -> Any:
    """A smaller, faster model with the same results. The one given is not changed.

    `model` is a ModelProto, a path or an onnxscript function, for which a ModelProto is returned,
    or an `ir.Model`, for which another is.
    """
    job = Job(model, {**options, "patterns": patterns})
    result = like(model, job.optimized())
    job.finish()
    return result


def optimize_file(
    source: AnyPath, target: AnyPath, *, external_data: bool = False, **options: Unpack[Options]
) -> Report:
    """Optimize from file to file, with the weights left on disk. `target` may be `source`."""
    return Job(source, options).write(Path(target), external_data)


def verify(
    original: Any,
    other: Any,
    *,
    feeds: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verification:
    """Run two models in ONNX Runtime. The result's `agree` says whether they give the same results.

    Raises `Error` if either cannot be run.
    """
    first, second = load(original), load(other)
    return Verifier(first, feeds, rtol, atol).judge(second, "the second model")


def explain(model: Any, pattern: Any, **options: Unpack[Options]) -> Explanation:
    """Optimize `model` with `pattern` among the patterns, and tell what became of that one."""
    run = Run(options.get("strict", False))
    entries = select(pattern, (), run.complain).patterns
    if not entries:
        raise Error(f"{pattern!r} names no pattern")
    others = options.get("patterns", "default")
    listener = Listener(entries)
    job = Job(
        model,
        {
            **options,
            "patterns": [*(others if isinstance(others, list | tuple) else [others]), pattern],
        },
    )
    job.run.watcher = listener
    job.optimized()
    return listener.explanation(job.run.report)


class Job:
    """One model and one set of options."""

    def __init__(self, source: Any, options: Mapping[str, Any]) -> None:
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(
                f"there is no option {name!r}{suggestion(name, Options.__annotations__)}"
            )
        self._source, self._start = source, time.perf_counter()
        self._options = {name: value for name, value in options.items() if value is not None}
        if not isinstance(count := self._options.get("stop_after", 0), int) or count < 0:
            raise Error(f"stop_after is a number of rewrites, not {count!r}")
        self.run = Run(self._options.get("strict", False), self._options.get("stop_after"))
        self._rewrite = Rewrite(
            **self._pick("patterns", "skip", "avoid_op", "keep", "fold_limit", "annotations")
        )
        self._opset = (
            ConvertOpset(options["target_opset"]) if "target_opset" in self._options else None
        )
        self._narrowing = NarrowTypes(
            **self._pick(
                "max_float_type", "max_signed_type", "max_unsigned_type", "keep_wide", "narrow_io"
            )
        )
        self._report = Path(options["report"]) if "report" in self._options else None
        if self._report is not None:
            if self._report.suffix.lower() not in (".json", ".html", ".htm"):
                raise Error(f"the name of the report {self._report} must end in .json or .html")
            writing.check_target(self._report)

    def optimized(self) -> ir.Model:
        self.run.progress("reading", 0)
        model = load(self._source)
        model = apply_all(self._passes(model), model, self.run)
        self._note_overrides()
        if self._options.get("verify") or self._pick("feeds", "rtol", "atol"):
            report = self.run.report
            self.run.progress("verifying", len(report.rewrites))
            original = apply_all(self._interface_passes(), load(self._source), Run(silent=True))
            verifier = Verifier(
                original, **self._pick("feeds", "rtol", "atol"), converts=self._narrowing._narrow_io
            )
            report.verification = bisection.check(verifier, model, report.rewrites, self._replay)
        return model

    def write(self, target: Path, external_data: bool) -> Report:
        writing.check_target(target)
        models = [
            Path(path).resolve()
            for path in (self._source, target)
            if isinstance(path, str | os.PathLike)
        ]
        if self._report is not None and self._report.resolve() in models:
            raise Error(f"the report {self._report} would overwrite a model")
        model = self.optimized()
        self.run.progress("writing", len(self.run.report.rewrites))
        external = external_data or model_extras(model).had_external_data
        self.run.report.after.file_bytes = writing.write(model, target, external)
        return self.finish()

    def finish(self) -> Report:
        report = self.run.report
        report.seconds = time.perf_counter() - self._start
        if self._report is not None:
            is_path = isinstance(self._source, str | os.PathLike)
            title = Path(self._source).name if is_path else "model"
            text = (
                data.as_json(report)
                if self._report.suffix.lower() == ".json"
                else html.page(report, title)
            )
            writing.write_text(text, self._report)
        return report

    def _note_overrides(self) -> None:
        """Converting an opset or a type cannot always heed --avoid-op."""
        before, after = self.run.report.before.operators, self.run.report.after.operators
        for name in self._rewrite._avoid_op:
            if (
                after.get(name)
                and not before.get(name)
                and (self._opset or self._narrowing._limits)
            ):
                self.run.warn(f"the conversion needed {name}, which was to be avoided")

    def _replay(self, rewrites: int) -> ir.Model:
        model = load(self._source)
        return apply_all(self._passes(model), model, Run(stop_after=rewrites, silent=True))

    def _interface_passes(self) -> list[Pass]:
        passes: list[Pass] = [FreezeDefaults()] if self._options.get("freeze_defaults") else []
        passes += (
            [Cut(**chosen)] if (chosen := self._pick("inputs", "outputs", nonempty=True)) else []
        )
        passes += (
            [FixShapes(**chosen)]
            if (chosen := self._pick("input_shape", "dim", nonempty=True))
            else []
        )
        return [_Prepare(self._rewrite), *passes] if passes else []

    def _passes(self, model: ir.Model) -> list[Pass]:
        passes, rewrite = self._interface_passes(), self._rewrite
        if self._opset is not None:
            # Before the opset goes down, folding makes constants of what must become attributes.
            first = copy.copy(rewrite)
            first._ceiling = self._opset._target
            lowers = self._opset._target < model.opset_imports.get("", 0)
            passes += [first if lowers else _Prepare(rewrite), self._opset]
        passes.append(rewrite)
        return [*passes, self._narrowing, rewrite] if self._narrowing._limits else passes

    def _pick(self, *names: str, nonempty: bool = False) -> dict[str, Any]:
        chosen = {name: self._options[name] for name in names if name in self._options}
        return {name: value for name, value in chosen.items() if value or not nonempty}


class _Prepare(Pass):
    """Loads the packs, for what they know of custom operators, and inlines functions."""

    def __init__(self, rewrite: Rewrite) -> None:
        self._rewrite = rewrite

    def _apply(self, model: ir.Model, run: Run) -> ir.Model:
        self._rewrite._prepare(model, run)
        return model
