"""Which parts of a pattern's own code have run."""

import contextlib
import dis
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from onnxhone._graph.builder import Builder
from onnxhone._graph.queries import Graph
from onnxhone._rewrite.patterns.protocol import MatchResult, PatternOptimization

_LIBRARIES = sys.stdlib_module_names | {
    "google",
    "ml_dtypes",
    "numpy",
    "onnx",
    "onnx_ir",
    "onnxhone",
}
_LIBRARIES |= {"onnxscript", "typing_extensions"}
Steps = frozenset[tuple[CodeType, int]]  # Instructions, by their offsets.


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def surrounded(pattern: PatternOptimization, context: Callable[[], Any]) -> PatternOptimization:
    """The same pattern, whose `match` and `apply` each run within a new `context`."""

    def match(g: Graph, node: Any, matched: list[MatchResult]) -> MatchResult | None:
        with context():
            result = pattern.match(g, node, matched)
        if isinstance(result, MatchResult):
            result.apply = functools.partial(apply, result.apply)
        return result

    def apply(inner: Callable[..., Any], g: Builder, *nodes: Any) -> Any:
        with context():
            return inner(g, *nodes)

    made = object.__new__(type(pattern))
    vars(made).update(vars(pattern), match=match)
    return made


class Tracer:
    """Records the instructions that run outside onnxhone and the libraries, or in this `file`."""

    def __init__(self, file: str) -> None:
        self._file, self._steps = file, set[tuple[CodeType, int]]()

    def take(self) -> Steps:
        """Those since it was last asked."""
        steps, self._steps = frozenset(self._steps), set()
        return steps

    def is_own(self, frame: FrameType) -> bool:
        return _is_own(frame.f_code.co_filename, frame.f_globals.get("__name__", ""), self._file)

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        before = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Without it, Python 3.12 reports no instruction.
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(before)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        is_generated = frame.f_code.co_filename == "<string>" and frame.f_code.co_name[:2] == "__"
        if is_generated or not self.is_own(frame):
            return None
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return self._step

    def _step(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._steps.add((frame.f_code, frame.f_lasti))
        return self._step


@functools.cache
def _is_own(file: str, module: str, own: str) -> bool:
    return file == own or module.partition(".")[0] not in _LIBRARIES


def lines(steps: Steps) -> set[Line]:
    loads = ((code, _loads(code).get(offset)) for code, offset in steps)
    return {Line(code.co_filename, load[0]) for code, load in loads if load}


def unreached(steps: Iterable[tuple[CodeType, int]]) -> list[Line]:
    """The lines with an expression that never ran, in the functions that did."""
    ran = {(code, _loads(code).get(offset)) for code, offset in steps}
    codes = list({code for code, _ in ran})
    for code in codes:
        codes += (c for c in code.co_consts if isinstance(c, CodeType) and c not in codes)
    missed = ((code, load) for code in codes for load in _loads(code).values())
    return sorted(
        {Line(code.co_filename, load[0]) for code, load in missed if (code, load) not in ran}
    )


@functools.cache
def _loads(code: CodeType) -> dict[int, tuple[int, str]]:
    """For the instructions that load a name or a constant: their line, and what they load.

    Every expression has one. The compiler's copies of a block count as one this way. A line that
    only raises or returns None is left out: it cannot make a rewrite wrong.
    """
    found, line, raising, start = {}, code.co_firstlineno, set[int](), None
    starts = dict(dis.findlinestarts(code))
    for step in dis.get_instructions(code):
        line = starts.get(step.offset) or line
        start = step.offset if start is None else start
        if step.opname.startswith("LOAD_") and step.argval is not None:
            found[start] = line, step.argrepr
        if step.opname == "RAISE_VARARGS":
            raising.add(line)
        start = start if step.opname == "EXTENDED_ARG" else None  # Only a prefix is reported.
    return {offset: load for offset, load in found.items() if load[0] not in raising}
