"""Optimizing each model of a folder with the same options."""

from __future__ import annotations

import gc
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnxhone import dims
from onnxhone._check.running.feeds import feed_sets, required_inputs
from onnxhone._driver.api import write
from onnxhone._driver.plan import AnyPath, Options, Settings, plan
from onnxhone._errors import Error, VerificationError, suggestion
from onnxhone._model.io import folders, traversal
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone._rewrite.record import Report
from onnxhone._rewrite.run import Progress, Run
from onnxhone._target.passes.interface import split_values
from onnxhone._target.passes.operands import sliced_output
from onnxhone._target.passes.pipeline import load
from onnxhone._target.passes.rewriting import pairs

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The options that hold names: what those are names of, and how the option is written.
_NAMING = {
    "inputs": ("a value", ""),
    "outputs": ("a value", ""),
    "input_shape": ("an input", "NAME:1,3,224,224"),
    "dim": ("an input with a dimension", "NAME=SIZE"),
    "input_value": ("an input", "NAME=VALUE"),
    "slice_output": ("an output", ""),
    "rename": ("an input or output", "OLD=NEW"),
}


def optimize_folder(
    source: AnyPath, target: AnyPath, *, external_data: bool = False, **options: Unpack[Options]
) -> dict[str, Report]:
    """Optimize each `.onnx` file under `source`, and copy the other files.

    `target` may be `source`. An option that names an input or an output applies to the models that
    have it. Gives a report for each model, by its path from the folder.
    """
    return write_folder(Path(source), Path(target), external_data, Settings.of(options))


def write_folder(
    source: Path, target: Path, external: bool, settings: Settings, progress: Progress | None = None
) -> dict[str, Report]:
    if target.resolve() in source.resolve().parents:
        raise Error(f"cannot write {target}: it holds {source}; give a folder beside that")
    plan(settings, Run(silent=True))
    try:
        models, others = folders.contents(source, but=target)
        if not models:
            raise Error(f"the folder {source} holds no .onnx file")
        shares, reports = _shares(source, models, settings), {}
        with folders.staged(target) as stage:
            is_in_place = source.resolve() == target.resolve()
            for name in others:
                place = folders.mirrored(source, stage, name)
                # It takes the name either way, so that no data file does.
                place.touch() if is_in_place else shutil.copy2(source / name, place)
            for name, own in shares.items():
                title, place = name.as_posix(), folders.mirrored(source, stage, name)
                try:
                    reports[title] = write(
                        source / name, place, external, own, progress, f"{title}: "
                    )
                except Error as error:
                    kind = VerificationError if isinstance(error, VerificationError) else Error
                    raise kind(f"{title}: {error}") from error
                gc.collect()
            for name in others if is_in_place else ():
                (stage / name).unlink()
    except OSError as error:
        raise Error(f"cannot write {target}: {error}") from error
    return reports


def _shares(source: Path, models: list[Path], settings: Settings) -> dict[Path, Settings]:
    """The options for each model. A name that none of them has is an error."""
    known = {name: _names(load(source / name), settings) for name in models}
    changes: dict[Path, dict[str, Any]] = {name: {} for name in models}
    for option, given in settings.pick(*_NAMING).items():
        everywhere = set[str]().union(*(names[option] for names in known.values()))
        parts = _parts(option, given, everywhere)
        for name in sorted(parts.keys() - everywhere):
            kind = _NAMING[option][0]
            raise Error(f"no model in {source} has {kind} {name!r}{suggestion(name, everywhere)}")
        for model, names in known.items():
            own = {name: part for name, part in parts.items() if name in names[option]}
            is_mapping = _NAMING[option][1]
            changes[model][option] = own if is_mapping else [t for ts in own.values() for t in ts]
    for model in models if (report := settings["report"]) else ():
        stem = ".".join(model.with_suffix("").parts)
        changes[model]["report"] = report.with_suffix(f".{stem}{report.suffix}")
    shares = {model: settings.but(**own) for model, own in changes.items()}
    return shares if settings["feeds"] is None else _with_own_feeds(source, shares, settings)


def _parts(option: str, given: Any, known: set[str]) -> Mapping[str, Any]:
    """What an option says of each name."""
    if form := _NAMING[option][1]:
        return pairs(given, ":" if option == "input_shape" else "=", form)
    if option != "slice_output":
        return {name: [name] for name in split_values(listed(given), known)}
    texts = listed(given)
    names = [sliced_output(text)[0] for text in texts]
    return {name: [t for t, other in zip(texts, names) if other == name] for name in names}


def _names(model: ir.Model, settings: Settings) -> dict[str, set[str]]:
    """Those that each option may hold for this model."""
    graph, values = model.graph, {value.name or "" for value in traversal.values(model.graph)}
    cut = [
        {*split_values(listed(settings[end] or ()), values)} & values
        for end in ("inputs", "outputs")
    ]
    inputs = {value.name or "" for value in graph.inputs} | cut[0]
    outputs = cut[1] or {value.name or "" for value in graph.outputs}
    shapes = _parts("input_shape", settings["input_shape"] or (), inputs)
    given = (value for value in traversal.values(graph) if value.name in inputs)
    sizes: list[Any] = [dim for value in given for dim in value.shape or ()]
    for shape in (shapes[name] for name in shapes.keys() & inputs):
        sizes += shape.split(",") if isinstance(shape, str) else shape
    named = {str(size).strip() for size in sizes if not isinstance(size, int)}
    return {
        **dict.fromkeys(("inputs", "outputs"), values),
        **dict.fromkeys(("input_shape", "input_value"), inputs),
        "dim": named.union(*map(dims.parse_expression_tokens, named)),
        "slice_output": outputs,
        "rename": inputs | outputs,
    }


def _with_own_feeds(
    source: Path, shares: dict[Path, Settings], settings: Settings
) -> dict[Path, Settings]:
    """A set of feeds serves each model whose inputs it holds. The others get generated ones."""
    sets, used, made = feed_sets(settings["feeds"]), set[int](), {}
    for name, own in shares.items():
        run = Run(silent=True)
        model = plan(own.but(feeds=None), run).reference(source / name, run)
        inputs, needed = (
            {v.name for v in some} for some in (model.graph.inputs, required_inputs(model))
        )
        renamed = enumerate(own.but(feeds=sets).with_feeds_renamed()["feeds"])
        fitting = {number: one for number, one in renamed if needed <= one.keys()}
        used |= fitting.keys()
        feeds = [{key: one[key] for key in one.keys() & inputs} for one in fitting.values()]
        made[name] = own.but(feeds=feeds or None, verify=True if own.verifies else own["verify"])
    for number in sorted({*range(len(sets))} - used):
        held = ", ".join(sets[number])
        raise Error(f"the feeds that hold {held} lack an input of each model in {source}")
    return made
