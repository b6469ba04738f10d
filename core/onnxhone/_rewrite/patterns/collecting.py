"""Finding the patterns that a module defines."""

import importlib
import inspect
import pkgutil
from types import ModuleType

from onnxhone._rewrite.patterns.protocol import PatternOptimization


def patterns_in(module: ModuleType | str) -> list[PatternOptimization]:
    """The rules that a module defines, and an instance of each pattern class that it defines.

    A package gives those of its modules too, but not of one that is a pack of its own. Names that
    start with `_` are left out, and so are abstract classes.
    """
    module = importlib.import_module(module) if isinstance(module, str) else module
    found: list[PatternOptimization] = []
    for name, item in list(vars(module).items()):
        if name.startswith("_") or getattr(item, "__module__", None) != module.__name__:
            continue
        if isinstance(item, PatternOptimization) and item not in found:
            found.append(item)
        elif inspect.isclass(item) and issubclass(item, PatternOptimization):
            has_instance = any(type(other) is item for other in vars(module).values())
            found += [] if has_instance or inspect.isabstract(item) else [item()]
    for inner in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not inner.name.startswith("_"):
            part = importlib.import_module(f"{module.__name__}.{inner.name}")
            found += [] if hasattr(part, "onnxhone_patterns") else patterns_in(part)
    return found
