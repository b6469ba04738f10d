"""Make ONNX models smaller and faster by rewriting their graphs."""

import importlib
from typing import TYPE_CHECKING

from onnxhone._errors import Error, ModelWarning, NoMatch, PackWarning, VerificationError

if TYPE_CHECKING:
    from onnxhone import analysis, captures, dims, ops, passes, testing
    from onnxhone._check.prove.proof import prove
    from onnxhone._driver.api import explain, optimize, optimize_file, verify
    from onnxhone._driver.folders import optimize_folder
    from onnxhone._graph.builder import Builder
    from onnxhone._graph.option import Option
    from onnxhone._graph.queries import Graph
    from onnxhone._model.operators.custom import Operator, TensorInfo
    from onnxhone._rewrite.packs.hooks import hookimpl
    from onnxhone._rewrite.patterns.collecting import patterns_in
    from onnxhone._rewrite.patterns.protocol import (
        MatchResult,
        PatternOptimization,
        Priority,
        prefer,
        require,
    )
    from onnxhone._rewrite.patterns.rule import rule
    from onnxhone._rewrite.patterns.staging import build
    from onnxhone._rewrite.patterns.syntax import op
    from onnxhone._rewrite.record import Report
    from onnxhone._target.backends.backend import Backend, WrongResult
    from onnxhone._target.passes.pipeline import Pipeline

__version__ = "0.1.0"
__all__ = [
    "Backend",
    "Builder",
    "Error",
    "Graph",
    "MatchResult",
    "ModelWarning",
    "NoMatch",
    "Operator",
    "Option",
    "PackWarning",
    "PatternOptimization",
    "Pipeline",
    "Priority",
    "Report",
    "TensorInfo",
    "VerificationError",
    "WrongResult",
    "analysis",
    "build",
    "captures",
    "dims",
    "explain",
    "hookimpl",
    "op",
    "ops",
    "optimize",
    "optimize_file",
    "optimize_folder",
    "passes",
    "patterns_in",
    "prefer",
    "prove",
    "require",
    "rule",
    "testing",
    "verify",
]

# Importing onnx takes over a second, which `onnxhone --help` should not wait for.
_HOMES = {
    "_driver.api": ("explain", "optimize", "optimize_file", "verify"),
    "_driver.folders": ("optimize_folder",),
    "_target.backends.backend": ("Backend", "WrongResult"),
    "_rewrite.record": ("Report",),
    "_graph.builder": ("Builder",),
    "_graph.queries": ("Graph",),
    "_model.operators.custom": ("Operator", "TensorInfo"),
    "_rewrite.packs.hooks": ("hookimpl",),
    "_target.passes.pipeline": ("Pipeline",),
    "_rewrite.patterns.protocol": (
        "MatchResult",
        "PatternOptimization",
        "Priority",
        "prefer",
        "require",
    ),
    "_rewrite.patterns.collecting": ("patterns_in",),
    "_graph.option": ("Option",),
    "_rewrite.patterns.staging": ("build",),
    "_check.prove.proof": ("prove",),
    "_rewrite.patterns.rule": ("rule",),
    "_rewrite.patterns.syntax": ("op",),
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'onnxhone' has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names), None)
        module = importlib.import_module(f"onnxhone.{home or name}")
        globals()[name] = getattr(module, name) if home else module
        return globals()[name]
