"""An engine, and the processes in which it runs. Engines crash and hang."""

import atexit
import contextlib
import enum
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from onnxhone._check.running import worker
from onnxhone._errors import Error, one_line
from onnxhone._target.backends.backend import Backend
from onnxhone._target.backends.runtime import NO_TELEMETRY

# OpenBLAS would start threads as numpy is imported, and then the worker could not fork.
_ENVIRONMENT = NO_TELEMETRY | {"OPENBLAS_NUM_THREADS": "1"}


class Symptom(str, enum.Enum):
    REFUSAL = "refusal"
    CRASH = "crash"
    HANG = "hang"
    WRONG = "wrong result"


class MissingEngineError(Error):
    """The engine is not installed."""


class Process:
    """One worker."""

    def __init__(self, setup: bytes) -> None:
        self.setup, self.owner = setup, os.getpid()
        self.serving: int | None = None  # The id of the process that holds the model.
        self.version: str | None = None
        self.is_ready = False
        self._process = subprocess.Popen(
            [sys.executable, worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **_ENVIRONMENT},
        )
        self._send(setup)

    def ask(self, request: Any) -> tuple[int, Any]:
        self._send(pickle.dumps(request, pickle.HIGHEST_PROTOCOL))
        return self.hear()

    def hear(self) -> tuple[int, Any]:
        assert self._process.stdout is not None
        try:
            kind, content = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            kind, content = worker.ENDED, self._process.wait()
        self.serving = None if kind == worker.ENDED else self.serving
        return kind, content

    def is_alive(self) -> bool:
        return self.owner == os.getpid() and self._process.poll() is None

    def end(self) -> None:
        if self.owner != os.getpid():
            return
        with contextlib.suppress(OSError), self._process:
            self._process.kill()
            if self.serving:
                os.kill(self.serving, signal.SIGTERM)

    def _send(self, request: bytes) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # Its end shows in the reply.
            self._process.stdin.write(request)
            self._process.stdin.flush()


class Engine:
    """`opener` is as `Backend.open`, and `version` as `Backend.engine_version`."""

    def __init__(
        self, name: str, opener: Callable[[Path], Any], version: Callable[[], str | None]
    ) -> None:
        self.name, self._functions, self._idle = name, (opener, version), list[Process]()
        self.version: str | None = None

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop().end()

    def kept(self) -> "Engine":
        """Its workers wait for further models until the program ends."""
        atexit.register(self.__exit__)
        return self

    def start(self) -> None:
        """Let a worker import the engine while this process does something else."""
        self._idle = self._idle or [Process(self._setup())]

    def take(self) -> Process:
        setup = self._setup()
        while self._idle:
            if (process := self._idle.pop()).is_alive() and process.setup == setup:
                break
            process.end()
        else:
            process = Process(setup)
        if not process.is_ready:
            kind, content = process.hear()
            if kind != worker.DONE:
                process.end()
                cause = content[1] if kind == worker.RAISED else f"it ended with {ending(content)}"
                raise MissingEngineError(f"{self.name} cannot start: {cause}")
            process.is_ready, self.version = True, content
        return process

    def give_back(self, process: Process) -> None:
        self._idle.append(process)

    def _setup(self) -> bytes:
        blocked = [name for name, module in list(sys.modules.items()) if module is None]
        owner = getattr(self._functions[0], "__self__", None)
        try:
            with _by_value(owner):
                functions = cloudpickle.dumps(self._functions)
            return pickle.dumps((sys.path, blocked, isinstance(owner, Backend), functions))
        except (pickle.PicklingError, TypeError) as error:
            cause = one_line(error)
            raise Error(f"{self.name} cannot be sent to a process of its own: {cause}") from error


def engine_of(backend: Backend) -> Engine:
    if reason := backend._closed():
        raise Error(reason)
    return Engine(backend.name, backend.open, backend.engine_version)


@contextlib.contextmanager
def _by_value(backend: object) -> Iterator[None]:
    """A class from a file that was loaded by its path cannot be imported by its name."""
    module = sys.modules.get(type(backend).__module__)
    if module is None or module.__name__ in ("builtins", "__main__") or _is_found(module.__name__):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _is_found(name: str) -> bool:
    top = name.partition(".")[0]
    return any(finder.find_spec(top, None) for finder in sys.meta_path)


def ending(status: int) -> str:
    return signal.Signals(-status).name if status < 0 else f"status {status}"
