"""The program that loads and runs models for a `Runner`.

It imports an engine once, and forks a process for each model. Where it cannot fork safely, it
serves one model and ends. Requests and replies are pickles, on what were stdin and stdout.
"""

import faulthandler
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

DONE, RAISED, ENDED = range(3)  # The kinds of reply.


class _Worker:
    def __init__(self) -> None:
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def serve(self) -> None:
        sys.path[:], blocked, is_backend, engine = pickle.load(self._requests)
        sys.modules.update(dict.fromkeys(blocked))
        try:
            if is_backend:  # Its class imports onnx-ir.
                from onnxhone._model import deferring

                deferring.import_onnx_ir()
            opener, version = pickle.loads(engine)
            self._reply(DONE, version())
        except BaseException as error:
            return self._raised(error)
        while True:
            log = pickle.load(self._requests)
            if not _can_fork() or not (child := os.fork()):
                try:
                    self._serve_model(opener, log)
                finally:
                    os._exit(0)  # Some engines crash in their destructors.
            self._reply(ENDED, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    def _serve_model(self, opener: Callable[[Any], Any], log: str) -> None:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 2)
        os.dup2(2, 1)
        self._reply(DONE, os.getpid())
        opened: Any = None
        while request := pickle.load(self._requests):
            verb, given, limit = request
            faulthandler.dump_traceback_later(limit, exit=True)
            try:
                if verb == "load":
                    opened, result = opener(given), None
                else:
                    result = _seconds(opened, *given) if verb == "time" else _outputs(opened(given))
                faulthandler.cancel_dump_traceback_later()
                self._reply(DONE, result)
            except BaseException as error:  # A panic in Rust is no Exception.
                faulthandler.cancel_dump_traceback_later()
                self._raised(error)

    def _raised(self, error: BaseException) -> None:
        kinds = [f"{kind.__module__}.{kind.__name__}" for kind in type(error).__mro__]
        self._reply(RAISED, (kinds, str(error) or type(error).__name__))

    def _reply(self, kind: int, content: Any) -> None:
        self._replies.write(pickle.dumps((kind, content), pickle.HIGHEST_PROTOCOL))
        self._replies.flush()


def _can_fork() -> bool:
    """A thread that an import started, as CUDA's do, would be missing in the child."""
    return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1


def _outputs(results: Any) -> list[Any] | None:
    import numpy as np

    if results is None:
        return None
    listed = results.values() if isinstance(results, Mapping) else results
    return [x if x is None or isinstance(x, list | dict | set) else np.asarray(x) for x in listed]


def _seconds(opened: Callable[[Any], Any], feeds: Any, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        opened(feeds)
    return (time.perf_counter() - start) / repeats


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _Worker().serve()
