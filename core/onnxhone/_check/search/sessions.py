"""One process that runs all the tiny models of a search, since some of them crash ONNX Runtime."""

import atexit
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from onnxhone._check.running.processes import Engine
from onnxhone._check.running.runner import CannotRunError, Feeds, NoKernelError, Runner
from onnxhone._target.backends import runtime

_SECONDS = 20


def run(model: bytes, sets: Sequence[Feeds]) -> list[Any]:
    """For each set of inputs, the outputs or an error. It raises if the model does not load."""
    results = _runner(os.getpid()).ask("run", (model, sets))
    return [
        one if isinstance(one, list) else failure("ONNX Runtime", "run", **one) for one in results
    ]


def failure(engine: str, verb: str, kind: str, text: str) -> CannotRunError:
    error = NoKernelError if kind == "NotImplemented" else CannotRunError
    return error(f"{engine} cannot {verb} it", " ".join(text.split())[:500])


@functools.cache
def _runner(process: int) -> Runner:
    empty = ir.Model(ir.Graph([], [], nodes=[]), ir_version=10)
    made = Runner(empty, "it", Engine("ONNX Runtime", _server, runtime.version).kept(), _SECONDS)
    atexit.register(made.__exit__)
    return made


def _server(_: object) -> Callable[[Any], Any]:
    opened = functools.lru_cache(maxsize=256)(runtime.open_reference)

    def outcome(session: Any, feeds: Feeds) -> Any:
        try:
            return session(feeds)
        except Exception as error:  # The runtime's errors share no narrower base.
            return {"kind": type(error).__name__, "text": str(error)}

    def serve(request: Any) -> list[Any]:
        session = opened(request[0])
        return [outcome(session, feeds) for feeds in request[1]]

    return serve
