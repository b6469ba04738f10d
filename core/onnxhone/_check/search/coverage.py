"""Which parts of a pattern's own code have run."""

import ast
import contextlib
import dis
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from onnxhone._check.search.sources import aside, source_of
from onnxhone._graph import inference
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
        self.file, self._steps = file, set[tuple[CodeType, int]]()
        self.aside = set[CodeType]()  # What ran for a guard that is aside.

    def take(self) -> Steps:
        """Those since it was last asked."""
        steps, self._steps = frozenset(self._steps), set()
        return steps

    def is_own(self, frame: FrameType) -> bool:
        return _is_own(frame.f_code.co_filename, frame.f_globals.get("__name__", ""), self.file)

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        before, collects = sys.gettrace(), gc.isenabled()
        gc.disable()  # Or finalizers and callbacks would pass for the pattern's code.
        sys._getframe().f_trace_opcodes = True  # Without it, Python 3.12 reports no instruction.
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(before)
            if collects:
                gc.enable()

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        is_generated = frame.f_code.co_filename == "<string>" and frame.f_code.co_name[:2] == "__"
        if is_generated or not self.is_own(frame):
            return None
        if self._is_aside(frame):
            self.aside.add(frame.f_code)
            return None
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return self._step

    def _is_aside(self, frame: Any) -> bool:
        """Whether it only serves a guard that is aside, or is an operator's shape rule."""
        while (frame := frame.f_back) and frame.f_globals is not globals():
            file = frame.f_code.co_filename
            is_aside = self.is_own(frame) and frame.f_lineno in _lines_aside(file)
            if is_aside or frame.f_globals is vars(inference):
                return True
        return False

    def _step(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._steps.add((frame.f_code, frame.f_lasti))
        return self._step


@functools.cache
def _is_own(file: str, module: str, own: str) -> bool:
    return file == own or module.partition(".")[0] not in _LIBRARIES


@functools.cache
def _lines_aside(file: str) -> set[int]:
    nodes: Iterator[Any] = (node for node in aside(file) if not isinstance(node, ast.keyword))
    return {line for node in nodes for line in range(node.lineno, node.end_lineno + 1)}


def lines(steps: Steps) -> set[Line]:
    loads = ((code, _loads(code).get(offset)) for code, offset in steps)
    return {Line(code.co_filename, load[0]) for code, load in loads if load}


def unreached(steps: Steps, tracer: Tracer) -> list[Line]:
    """The lines that never ran, in the functions that did. In its file, each expression counts."""
    file = tracer.file

    def part(code: CodeType, load: tuple[int, str]) -> tuple[Any, ...]:
        return (
            (code, *load)
            if code.co_filename == file
            else (code, _statement(code.co_filename, load[0]))
        )

    ran = {part(code, _loads(code)[offset]) for code, offset in steps if offset in _loads(code)}
    codes = list({code for code, _ in steps})
    for code in (code for code in codes if code.co_filename == file):
        inner = (c for c in code.co_consts if isinstance(c, CodeType) and c not in tracer.aside)
        codes += (c for c in inner if c not in codes)
    missed = ((code, load) for code in codes for load in _loads(code).values())
    return sorted(
        {Line(code.co_filename, load[0]) for code, load in missed if part(code, load) not in ran}
    )


@functools.cache
def _statement(file: str, line: int) -> int:
    """The first line of the innermost one that holds this line."""
    nodes = (node for node in ast.walk(source_of(file)) if isinstance(node, ast.stmt))
    return max((n.lineno for n in nodes if n.lineno <= line <= (n.end_lineno or 0)), default=line)


@functools.cache
def _loads(code: CodeType) -> dict[int, tuple[int, str]]:
    """For the instructions that load a name or a constant: their line, and what they load.

    Every expression but None has one. The compiler's copies of a block count as one this way.
    """
    found, line, start = {}, code.co_firstlineno, None
    starts, aside = dict(dis.findlinestarts(code)), _lines_aside(code.co_filename)
    for step in dis.get_instructions(code):
        line = starts.get(step.offset) or line
        start = step.offset if start is None else start
        if step.opname.startswith("LOAD_") and step.argval is not None and line not in aside:
            found[start] = line, f"{step.argrepr} {getattr(step, 'positions', '')}"
        start = start if step.opname == "EXTENDED_ARG" else None  # Only a prefix is reported.
    return found
