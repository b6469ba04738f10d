"""Running a model: on a backend's engine, or else in ONNX Runtime with its optimizer off."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnxhone import ops
from onnxhone._errors import Error
from onnxhone._model.io import traversal, writing
from onnxhone._target.backends import runtime

Feeds = Mapping[str, Any]
Opener = Callable[[Any], Callable[[Feeds], Any]]  # As `Backend.open` is.


class CannotRunError(Error):
    """The engine refuses a model, or fails on the inputs."""


class NoKernelError(CannotRunError):
    """The model is valid, but ONNX Runtime does not implement it."""


def open_reference(source: Path | bytes) -> Callable[[Feeds], Any]:
    session = runtime.reference_session(source)
    return lambda feeds: session.run(None, feeds)


class Runner:
    """An `ir.Model` goes through a temporary file, and a small `ModelProto` through memory."""

    def __init__(
        self,
        model: ir.Model | onnx.ModelProto,
        title: str,
        opener: Opener = open_reference,
        engine: str = "ONNX Runtime",
    ) -> None:
        self._title, self._opener, self._engine = title, opener, engine
        self._folder, self._draws = "", False
        with contextlib.ExitStack() as cleanup:
            if isinstance(model, ir.Model):
                folder = tempfile.TemporaryDirectory(prefix="onnxhone-", ignore_cleanup_errors=True)
                self._folder, self._draws = cleanup.enter_context(folder), bool(random_nodes(model))
                writing.write(model, source := Path(self._folder, "model.onnx"))
            graph: Any = model.graph
            sides = (graph.inputs, graph.outputs) if self._folder else (graph.input, graph.output)
            self._inputs, self._outputs = ([value.name for value in side] for side in sides)
            self._source: Any = source if isinstance(model, ir.Model) else model.SerializeToString()
            self._opened: Any = self._open()
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self._opened = None
        self._cleanup.close()

    def __call__(self, feeds: Feeds) -> Any:
        """The outputs, in the graph's order."""
        # Each run of one session draws further numbers, so a random model starts afresh.
        opened = self._opened or self._open()
        self._opened = None if self._draws else opened
        with self._failing("run"):
            return opened({name: feeds[name] for name in self._inputs if name in feeds})

    def run(self, feeds: Feeds) -> dict[str, Any]:
        return dict(zip(self._outputs, self(feeds)))

    def _open(self) -> Any:
        with self._failing("load"):
            return self._opener(self._source)

    @contextlib.contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:  # Engines' errors share no narrower base.
            text = str(error).replace(self._folder + os.sep, "") if self._folder else str(error)
            kind = NoKernelError if type(error).__name__ == "NotImplemented" else CannotRunError
            cause = " ".join(text.split())[:500]
            raise kind(f"{self._engine} cannot {verb} {self._title}: {cause}") from error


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
