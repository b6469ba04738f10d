"""From the options of a run to its passes."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypedDict

import onnx_ir as ir

from onnxhone._check.running.calibration import NarrowTypes
from onnxhone._check.running.feeds import feed_sets
from onnxhone._errors import Error, suggestion
from onnxhone._rewrite.run import Run
from onnxhone._target.backends.backend import Backend
from onnxhone._target.passes.fitting import FitOpset, FitTypes, FitVersion
from onnxhone._target.passes.interface import Cut, FreezeDefaults, Rename
from onnxhone._target.passes.maps import TensorOutputs
from onnxhone._target.passes.operands import FixInputs, SliceOutputs
from onnxhone._target.passes.opsets import ConvertOpset, RaiseForLowerings
from onnxhone._target.passes.pipeline import Pass, apply_all, load
from onnxhone._target.passes.rewriting import Prepare, Rewrite, Rewriting
from onnxhone._target.passes.shapes import FixShapes

Names = str | Iterable[str]
AnyPath = str | os.PathLike[str]
_TYPE_LIMITS = ("max_float_type", "min_float_type", "max_signed_type", "max_unsigned_type")


class Keywords(TypedDict, total=False):
    """Each is also a flag of the command; docs/commands.md says what they do."""

    skip: Names
    option: Mapping[str, Any] | Names
    avoid_op: Names
    keep: Names
    fold_limit: int | str | None
    annotations: bool
    backend: AnyPath | Backend | None
    lower_op: Names
    max_rank: int | None
    tune: bool
    tune_seconds: float | None
    target_opset: int | None
    stop_after: int | None
    strict: bool
    input_shape: Mapping[str, Sequence[int | str]] | Names
    dim: Mapping[str, int | str] | Names
    batch_axis: int | str | None
    size_follows: Names
    size_stays: Names
    input_value: Mapping[str, Any] | Names
    slice_output: Names
    freeze_defaults: bool
    tensor_outputs: bool
    inputs: Names
    outputs: Names
    rename: Mapping[str, str] | Names
    max_float_type: Any
    min_float_type: Any
    max_signed_type: Any
    max_unsigned_type: Any
    keep_wide: Names
    narrow_io: bool
    verify: bool | None
    check_command: str | Sequence[str] | None
    time_limit: float | None
    feeds: Any
    rtol: float | None
    atol: float | None
    report: AnyPath | None


class Options(Keywords, total=False):
    patterns: Any


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of one run, checked. One that is None counts as not given."""

    given: Mapping[str, Any]

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        for name in options.keys() - (known := Options.__annotations__).keys():
            raise TypeError(f"there is no option {name!r}{suggestion(name, known)}")
        given = {name: value for name, value in options.items() if value is not None}
        if not isinstance(count := given.get("stop_after", 0), int) or count < 0:
            raise Error(f"stop_after is a number of rewrites, not {count!r}")
        if not isinstance(limit := given.get("time_limit", 1), int | float) or not 0 < limit < 1e6:
            raise Error(f"time_limit is a number of seconds, not {limit!r}")
        if "report" in given:
            given["report"] = report = Path(given["report"])
            if report.suffix.lower() not in (".json", ".html", ".htm"):
                raise Error(f"the name of the report {report} must end in .json or .html")
        return cls(MappingProxyType(given))

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name)

    @property
    def verifies(self) -> bool:
        """Whether the user asks for a comparison in the reference."""
        return bool(self.given.get("verify", self.pick("feeds", "rtol", "atol")))

    def with_feeds_renamed(self) -> "Settings":
        """Feeds may have the original's names, or the result's."""
        if not self["rename"] or self["feeds"] is None:
            return self
        names, sets = Rename(self["rename"]).names, feed_sets(self["feeds"])
        fresh = {*names.values()} - names.keys()
        return self.but(
            feeds=[
                {names.get(name, name): a for name, a in one.items()}
                if fresh.isdisjoint(one)
                else one
                for one in sets
            ]
        )

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: self.given[name] for name in names if name in self.given}

    def but(self, **changes: Any) -> "Settings":
        return Settings.of({**self.given, **changes})


@dataclasses.dataclass(frozen=True)
class RunPlan:
    """`interface` gives the model that the result must agree with, and `rest` optimizes that."""

    interface: Sequence[Pass]
    rest: Sequence[Pass]
    rewriting: Rewriting

    @property
    def passes(self) -> list[Pass]:
        return [Prepare(self.rewriting), *self.interface, *self.rest]

    def optimized(self, source: Any, settings: Settings, run: Run) -> ir.Model:
        run.progress("reading", 0)
        model = apply_all(self.passes, load(source), run)
        converts = settings["target_opset"] or settings.pick(*_TYPE_LIMITS)
        before, after = run.report.before.operators, run.report.after.operators
        for name in self.rewriting.limits.avoid_op if converts else ():
            if after.get(name) and not before.get(name):
                run.warn(f"the conversion needed {name}, which was to be avoided")
        return model

    def reference(self, source: Any, run: Run, sample_by_sample: bool = False) -> ir.Model:
        """The original, with the interface that the result is to have."""
        passes = [Prepare(self.rewriting), *self.interface] if self.interface else []
        quiet = Run(silent=True, packs=run.packs)
        quiet.sample_by_sample = sample_by_sample
        return apply_all(passes, load(source), quiet)


def plan(settings: Settings, run: Run) -> RunPlan:
    """Checks each option and loads the packs, before any model is read."""
    rewrite = Rewrite(
        **settings.pick("patterns", "skip", "avoid_op", "keep", "fold_limit", "annotations"),
        **settings.pick("backend", "lower_op", "max_rank", "option"),
    )
    rewriting, opset = rewrite.resolved(run), settings["target_opset"]
    interface: list[Pass] = [FreezeDefaults()] if settings["freeze_defaults"] else []
    interface += [TensorOutputs()] if settings["tensor_outputs"] else []
    for kind, names in _INTERFACE:
        if chosen := {name: value for name, value in settings.pick(*names).items() if value}:
            interface.append(kind(**chosen))
    limits = settings["max_float_type"], settings["max_signed_type"], settings["max_unsigned_type"]
    chosen = settings.pick("keep_wide", "narrow_io", "feeds", "rtol", "atol")
    narrowing = functools.partial(NarrowTypes, **chosen)
    least, rest = settings["min_float_type"], list[Pass]()
    if opset is None and rewriting.target.backend:
        rest.append(RaiseForLowerings(rewriting))
    if opset is not None or rewriting.target.backend:
        rest.append(FitOpset(rewriting, None if opset is None else ConvertOpset(opset).target))
    if rewriting.target.key("types") is None or any(limits) or least:
        narrowing(*limits, min_float_type=least)  # For its errors.
    fit_types = FitTypes(rewriting, limits, least, bool(settings["narrow_io"]), narrowing)
    rest += [fit_types, rewriting, FitVersion(rewriting)]
    return RunPlan(interface, rest, rewriting)


# The graph is cut first, so that the other options can name its new inputs and outputs.
# Renaming is last, so they use the old names.
_INTERFACE: list[tuple[Any, tuple[str, ...]]] = [
    (Cut, ("inputs", "outputs")),
    (FixShapes, ("input_shape", "dim", "batch_axis", "size_follows", "size_stays")),
    (FixInputs, ("input_value",)),
    (SliceOutputs, ("slice_output",)),
    (Rename, ("rename",)),
]
