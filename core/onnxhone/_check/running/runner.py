"""Running a model, in a process of its own: on an engine, or in the reference."""

import contextlib
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxhone import ops
from onnxhone._check.running import worker
from onnxhone._check.running.processes import Engine, MissingEngineError, Process, Symptom, ending
from onnxhone._errors import Error
from onnxhone._model.io import traversal, writing
from onnxhone._target.backends import runtime

Feeds = Mapping[str, Any]
# ONNX Runtime with its optimizer off.
REFERENCE = Engine("ONNX Runtime", runtime.open_reference, runtime.version).kept()
LONGEST = 600.0  # Seconds for a load or a run, unless the caller knows better.
_NOT_INSTALLED = {"builtins.ImportError", "onnxhone._errors.Error"}
_LAST_WORDS = 300  # Characters of what a failing engine printed.


class CannotRunError(Error):
    """The engine refuses a model, or fails on the inputs. `cause` is in its own words."""

    def __init__(self, message: str, cause: str = "", symptom: Symptom = Symptom.REFUSAL) -> None:
        super().__init__(f"{message}: {cause}" if cause else message)
        self.cause, self.symptom = cause, symptom


class NoKernelError(CannotRunError):
    """The model is valid, but ONNX Runtime does not implement it."""


class Runner:
    """The model goes through a temporary file. `limit` is the seconds for a load or a run."""

    def __init__(
        self, model: ir.Model, title: str, engine: Engine = REFERENCE, limit: float = LONGEST
    ) -> None:
        self._title, self._engine, self.limit = title, engine, limit
        self._inputs = [value.name for value in model.graph.inputs]
        self._outputs = [value.name or "" for value in model.graph.outputs]
        self._draws, self.slowest = bool(random_nodes(model)), 0.0
        self._process: Process | None = None
        with contextlib.ExitStack() as cleanup:
            folder = tempfile.TemporaryDirectory(prefix="onnxhone-", ignore_cleanup_errors=True)
            self._folder = Path(cleanup.enter_context(folder))
            cleanup.callback(self._unload)
            writing.write(model, self._folder / "model.onnx")
            self._load()
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __call__(self, feeds: Feeds) -> Any:
        """The outputs, in the graph's order. None if the engine gives none."""
        results = self.ask("run", self._own(feeds))
        if self._draws:  # Each run of one session draws further numbers.
            self._unload()
        return results

    def run(self, feeds: Feeds) -> dict[str, Any]:
        return dict(zip(self._outputs, self(feeds)))

    def seconds(self, feeds: Feeds, repeats: int) -> float:
        """Of one run, on average."""
        return self.ask("time", (self._own(feeds), repeats))  # type: ignore[no-any-return]

    def ask(self, verb: str, given: Any) -> Any:
        process, start = self._process or self._load(), time.monotonic()
        try:
            kind, content = process.ask((verb, given, self.limit))
        except BaseException:
            self._process = None
            process.end()
            raise
        if kind == worker.DONE:
            self.slowest = max(self.slowest, time.monotonic() - start)
            return content
        failed = f"{self._engine.name} cannot {'load' if verb == 'load' else 'run'} {self._title}"
        if kind == worker.ENDED:
            self._unload()
            if time.monotonic() - start >= self.limit:
                raise CannotRunError(failed, f"no answer in {self.limit:.0f} s", Symptom.HANG)
            cause = f"it crashed with {ending(content)} {self._printed()}"
            raise CannotRunError(failed, self._quoted(cause), Symptom.CRASH)
        kinds, text = content
        if verb == "load" and not _NOT_INSTALLED.isdisjoint(kinds):
            raise MissingEngineError(text)
        if "subprocess.TimeoutExpired" in kinds:
            raise CannotRunError(failed, f"no answer in {self.limit:.0f} s", Symptom.HANG)
        error = NoKernelError if kinds[0].endswith(".NotImplemented") else CannotRunError
        raise error(failed, self._quoted(text))

    def _own(self, feeds: Feeds) -> Feeds:
        return {name: feeds[name] for name in self._inputs if name and name in feeds}

    def _load(self) -> Process:
        self._process = process = self._engine.take()
        process.serving = process.ask(os.fspath(self._folder / "log"))[1]
        self.ask("load", self._folder / "model.onnx")
        return process

    def _unload(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            if process.serving:
                process.ask(None)
            self._engine.give_back(process)

    def _printed(self) -> str:
        return (self._folder / "log").read_text(errors="replace")[-_LAST_WORDS:]

    def _quoted(self, text: str) -> str:
        return " ".join(text.replace(f"{self._folder}{os.sep}", "").split())[:500]


def random_nodes(model: ir.Model) -> list[ir.Node]:
    return [
        node
        for node in traversal.walk(model.graph)
        if not node.domain
        and (node.op_type in ops.RANDOM or (node.op_type == "Dropout" and len(node.inputs) > 2))
    ]


def seed_alike(a: ir.Model, b: ir.Model) -> None:
    """Give the random nodes of two models the same seeds: by output name, else in order."""
    ours, theirs = (
        {node.outputs[0].name: node for node in random_nodes(model)} for model in (a, b)
    )
    seeds = {name: seed for seed, name in enumerate(ours, 1)}
    unclaimed = iter([seed for name, seed in seeds.items() if name not in theirs])
    for name, node in (*ours.items(), *theirs.items()):
        seed = seeds.get(name) or next(unclaimed, 0)
        if "seed" not in node.attributes:
            make = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
            node.attributes["seed"] = make("seed", seed)
