"""The functions that users call."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

import onnx
import onnx_ir as ir

from onnxhone._driver.plan import AnyPath, Keywords, Options, Settings, plan
from onnxhone._errors import Error
from onnxhone._model.io import writing
from onnxhone._model.io.carried import model_extras
from onnxhone._rewrite.record import Report
from onnxhone._rewrite.run import Progress, Run
from onnxhone._target.legalizer import Legalizer
from onnxhone._target.passes import advice
from onnxhone._target.passes.pipeline import apply_all, like, load
from onnxhone._target.selecting import select

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from onnxhone._check.verify.verdict import Verification
    from onnxhone._driver.report.explanation import Explanation

__all__ = ["Options", "explain", "optimize", "optimize_file", "verify"]


class _Exported(Protocol):
    """PyTorch's `ONNXProgram`."""

    model: ir.Model
    exported_program: Any


_Program = TypeVar("_Program", bound=_Exported)


@overload
def optimize(model: ir.Model, patterns: Any = ..., **options: Unpack[Keywords]) -> ir.Model: ...
@overload
def optimize(model: bytes, patterns: Any = ..., **options: Unpack[Keywords]) -> bytes: ...
@overload
def optimize(model: _Program, patterns: Any = ..., **options: Unpack[Keywords]) -> _Program: ...
@overload
def optimize(
    model: onnx.ModelProto | AnyPath | Callable[..., Any],
    patterns: Any = ...,
    **options: Unpack[Keywords],
) -> onnx.ModelProto: ...
def optimize(model: Any, patterns: Any = "default", **options: Unpack[Keywords]) -> Any:
    """A smaller, faster model with the same results. The one given is not changed.

    `model` is a ModelProto, a path or an onnxscript function, for which a ModelProto is returned,
    or bytes, an `ir.Model` or PyTorch's `ONNXProgram`, for which another of that kind is.
    """
    settings = Settings.of({**options, "patterns": patterns})
    _check_targets(model, None, settings)
    with _reported(model, settings, run := _start(settings)):
        return like(model, _optimized(model, settings, run))


def optimize_file(
    source: AnyPath, target: AnyPath, *, external_data: bool = False, **options: Unpack[Options]
) -> Report:
    """Optimize from file to file, with the weights left on disk. `target` may be `source`."""
    return write(source, Path(target), external_data, Settings.of(options))


def verify(
    original: Any,
    other: Any,
    *,
    feeds: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    backend: Any = None,
    time_limit: float | None = None,
) -> Verification:
    """Run two models in ONNX Runtime. The result's `agree` says whether they give the same results.

    With `backend`, the other runs on that engine. Raises `Error` if either cannot be run.
    """
    from onnxhone._driver.verifying import compare

    given = {"feeds": feeds, "rtol": rtol, "atol": atol, "time_limit": time_limit}
    return compare(original, other, Settings.of({**given, "backend": backend}))


def explain(model: Any, pattern: Any, **options: Unpack[Options]) -> Explanation:
    """Optimize `model` with `pattern` among the patterns, and tell what became of that one."""
    from onnxhone._driver.report.explanation import Listener

    others = options.get("patterns", "default")
    chosen = [*(others if isinstance(others, list | tuple) else [others]), pattern]
    settings = Settings.of({"verify": False, **options, "patterns": chosen})
    run = _start(settings)
    entries = select(pattern, (), run.packs).patterns
    if not entries:
        raise Error(f"{pattern!r} names no pattern")
    run.watcher = listener = Listener(entries)
    _optimized(model, settings, run)
    return listener.explanation(run.report)


def fitness(source: AnyPath, backend: Any) -> dict[str, Any]:
    """What a backend refuses in a model as it is, and what of that is left after optimizing."""
    run = Run(silent=True)
    planned, model = plan(Settings.of({"backend": backend}), run), load(source)
    target = planned.rewriting.target
    run.learn_operators(model, planned.rewriting.selection)
    editor = planned.rewriting.editor(model, run)
    editor.inference.refresh()
    refusals = Legalizer(editor, planned.rewriting.selection, run, target).refusals()
    refused, fallback = advice.parted(refusals)
    low, high = target.key("opsets", (0, 1 << 30))
    opset, version = model.opset_imports.get("", low), model.ir_version
    try:
        apply_all(planned.passes, model, run)
    except Error as error:
        run.warn(str(error))
    return {
        "name": str(target.backend),
        "opset_fits": low <= opset <= high,
        "ir_version_fits": version <= target.key("max_ir_version", version),
        "refused": [refusal._asdict() for refusal in refused],
        "left": [refusal._asdict() for refusal in run.report.refused],
        "fallback": [refusal._asdict() for refusal in fallback],
        "fallback_left": [refusal._asdict() for refusal in run.report.fallback],
        "warnings": run.report.warnings,
    }


def write(
    source: Any,
    target: Path,
    external: bool,
    settings: Settings,
    progress: Progress | None = None,
    title: str = "",
) -> Report:
    """Warnings begin with `title`."""
    _check_targets(source, target, settings)
    with _reported(source, settings, run := _start(settings, progress)):
        run.title = title
        model = _optimized(source, settings, run)
        run.progress("writing", len(run.report.rewrites))
        external = external or model_extras(model).had_external_data
        run.report.after.file_bytes = writing.write(model, target, external)
    return run.report


def reduce(source: Path, target: Path, settings: Settings, progress: Progress | None = None) -> str:
    from onnxhone._driver import verifying

    if target.resolve() == source.resolve():
        raise Error(f"the part {target} would overwrite the model")
    _check_targets(source, target, settings)
    _check_targets(source, target.with_suffix(".npz"), settings)
    return verifying.reduce(source, target, settings, progress)


def _check_targets(source: Any, target: Path | None, settings: Settings) -> None:
    """Refuse an output or a report that would take the place of what the run reads."""
    report, feeds = settings["report"], settings["feeds"]
    others = [*(feeds if isinstance(feeds, list | tuple) else [feeds]), settings["backend"]]
    models = [Path(path) for path in (source, target) if path and _is_path(path)]
    if report is not None and report.resolve() in map(Path.resolve, models):
        raise Error(f"the report {report} would overwrite a model")
    for written in filter(None, (target, report)):
        writing.check_target(written)
        writing.check_spared(written, models, is_model=written is target)
        if written.exists() and written.resolve() in map(_resolved, filter(_is_path, others)):
            raise Error(f"cannot write {written}: this run reads it")


def _resolved(path: AnyPath) -> Path:
    return Path(path).resolve()


def _start(settings: Settings, progress: Progress | None = None) -> Run:
    return Run(bool(settings["strict"]), settings["stop_after"], progress)


def _optimized(source: Any, settings: Settings, run: Run) -> ir.Model:
    planned = plan(settings := settings.with_feeds_renamed(), run)
    if settings["tune"]:
        from onnxhone._driver.tuning import tuned

        settings = tuned(source, settings, planned.reference(source, run), run)
        planned = plan(settings, run)
    asks_engine = planned.rewriting.target.key("verify") and settings["verify"] is not False
    if not (asks_engine or settings.verifies or settings["check_command"] is not None):
        return planned.optimized(source, settings, run)
    from onnxhone._driver.verifying import Checked

    return Checked(source, settings, planned, run).optimized()


@contextlib.contextmanager
def _reported(source: Any, settings: Settings, run: Run) -> Iterator[None]:
    """Writes the report at the end. It is needed most when the run fails."""
    try:
        yield
    except Error as error:
        run.report.error = str(error)
        with contextlib.suppress(Error):
            _write_report(source, settings["report"], run)
        raise
    _write_report(source, settings["report"], run)


def _write_report(source: Any, path: Path | None, run: Run) -> None:
    report = run.report
    report.seconds = time.perf_counter() - run.start
    if path is not None:
        from onnxhone._driver.report import data, html

        title = Path(source).name if _is_path(source) else "model"
        is_json = path.suffix.lower() == ".json"
        writing.write_text(data.as_json(report) if is_json else html.page(report, title), path)


def _is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)
