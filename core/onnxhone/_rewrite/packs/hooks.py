"""The hooks that a pack may implement, each marked with `@onnxhone.hookimpl`."""

from collections.abc import Iterable
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("onnxhone")
hookimpl = pluggy.HookimplMarker("onnxhone")


@hookspec
def onnxhone_patterns() -> Iterable[Any]:
    """The pack's patterns, rules, and onnxscript rules or rule sets."""
    return ()


@hookspec
def onnxhone_passes() -> Iterable[Any]:
    """Functions from `ir.Model` to `ir.Model`, or onnx-ir passes, to run after the patterns."""
    return ()


@hookspec
def onnxhone_operators() -> Iterable[Any]:
    """An `onnxhone.Operator` for each custom operator that the pack knows."""
    return ()


@hookspec
def onnxhone_options() -> Iterable[Any]:
    """An `onnxhone.Option` for each setting that the pack's patterns read."""
    return ()


@hookspec
def onnxhone_backends() -> Iterable[Any]:
    """Paths of backend files, `onnxhone.Backend` objects, or subclasses of `Backend`."""
    return ()


@hookspec
def onnxhone_rewritten(event: Any) -> None:
    """Called after each rewrite, with its entry in the report."""
