"""Loading installed packs, each on its own, so that one that fails takes no other with it."""

import functools
import importlib.metadata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pluggy

from onnxhone._errors import Error, one_line, suggestion
from onnxhone._operators.custom import Operator
from onnxhone._packs import hooks
from onnxhone._patterns.adapter import as_patterns
from onnxhone._patterns.protocol import PatternOptimization

_HOOKS = [name for name in vars(hooks) if name.startswith("onnxhone_")]


@dataclass
class Pack:
    name: str
    opt_in: bool = False
    patterns: list[PatternOptimization] = field(default_factory=list)
    passes: list[Any] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    rewritten: Callable[[Any], object] | None = None


class Installed:
    """The packs in the entry-point group. None is imported before it is asked for."""

    def __init__(self, complain: Callable[[str], None]) -> None:
        self._complain = complain
        self._entries: dict[str, importlib.metadata.EntryPoint] = {}
        self._loaded: dict[str, Pack | None] = {}
        self._rivals: dict[str, str] = {}

    @functools.cached_property
    def names(self) -> list[str]:
        found = importlib.metadata.entry_points(group="onnxhone")
        for entry in sorted(
            found,
            key=lambda entry: (entry.name, not entry.value.startswith("onnxhone_"), entry.value),
        ):
            if self._entries.setdefault(entry.name, entry).value != entry.value:
                self._rivals[entry.name] = entry.value
        return list(self._entries)

    def all(self) -> list[Pack]:
        return [pack for name in self.names if (pack := self.get(name)) is not None]

    def get(self, name: str) -> Pack | None:
        if name not in self._loaded:
            self._loaded[name] = None
            if name in self._rivals:
                self._complain(
                    f"pack {name!r} is installed twice; {self._rivals[name]} is left out"
                )
            try:
                self._loaded[name] = _load(name, self._entries[name].load())
            except (Exception, SystemExit) as error:
                cause = str(error) if isinstance(error, Error) else one_line(error)
                self._complain(f"pack {name!r} cannot be used: {cause}")
        return self._loaded[name]


def _load(name: str, module: Any) -> Pack:
    manager = pluggy.PluginManager("onnxhone")
    manager.add_hookspecs(hooks)
    manager.register(module, name)
    for hook, caller in vars(manager.hook).items():
        if not caller.has_spec() and not all(impl.optionalhook for impl in caller.get_hookimpls()):
            raise Error(f"there is no hook {hook!r}{suggestion(hook, _HOOKS)}")
        if hasattr(module, hook) and not caller.get_hookimpls():
            raise Error(f"its {hook} lacks the decorator @onnxhone.hookimpl")

    def collect(hook: pluggy.HookCaller) -> list[Any]:
        return [item for items in hook() for item in items]

    pack = Pack(name, bool(getattr(module, "opt_in", False)))
    pack.patterns = as_patterns(collect(manager.hook.onnxhone_patterns))
    pack.passes = collect(manager.hook.onnxhone_passes)
    pack.operators = collect(manager.hook.onnxhone_operators)
    if not all(map(callable, pack.passes)):
        raise Error("its onnxhone_passes gave something that cannot be called")
    if not all(isinstance(operator, Operator) for operator in pack.operators):
        raise Error("its onnxhone_operators gave something that is not an onnxhone.Operator")
    if manager.hook.onnxhone_rewritten.get_hookimpls():
        pack.rewritten = lambda event: manager.hook.onnxhone_rewritten(event=event)
    return pack
