"""Keeping sympy out of a run that never needs it.

onnx-ir imports sympy, which takes as long as optimizing a small model, for arithmetic on its
`SymbolicDim`. onnxhone has `dims` for that. A pack that does use it gets it on first use.
"""

import importlib
import sys
import types

_MODULES = ("sympy", "onnx_ir._symbolic_shapes")


class _Deferred(types.ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # The import system asks for such names.
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def import_onnx_ir() -> None:
    """Only onnx-ir gets the stand-ins: whoever imports sympy later gets the real one."""
    if "onnx_ir" in sys.modules or "sympy" in sys.modules:
        return
    stand_ins = {name: _Deferred(name) for name in _MODULES}
    sys.modules.update(stand_ins)
    try:
        importlib.import_module("onnx_ir")
    finally:
        for name, stand_in in stand_ins.items():
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]
