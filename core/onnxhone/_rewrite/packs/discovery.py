"""Loading installed packs, each on its own, so that one that fails takes no other with it."""

import contextlib
import functools
import importlib.metadata
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pluggy

from onnxhone._errors import Error, one_line, suggestion
from onnxhone._graph.option import Option
from onnxhone._model.operators.custom import Operator, slip
from onnxhone._rewrite.packs import hooks
from onnxhone._rewrite.patterns.adapter import as_patterns
from onnxhone._rewrite.patterns.protocol import PatternOptimization

_HOOKS = [name for name in vars(hooks) if name.startswith("onnxhone_")]


@dataclass
class Pack:
    name: str
    distribution: str = ""
    opt_in: bool = False
    patterns: list[PatternOptimization] = field(default_factory=list)
    passes: list[Any] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    rewritten: Callable[[Any], object] | None = None
    options: list[Option[Any]] = field(default_factory=list)
    backends: list[Any] = field(default_factory=list)
    backend: str | None = None  # What its rewrites are held to in a run that names no backend.
    finish: Callable[[], None] | None = None  # Loads the patterns, if that is still to do.


class Installed:
    """The packs in the entry-point group. None is imported before it is asked for."""

    def __init__(self, complain: Callable[[str], None]) -> None:
        self.complain = complain
        self._entries: dict[str, importlib.metadata.EntryPoint] = {}
        self._loaded: dict[str, Pack | None] = {}
        self._faults: dict[str, list[str]] = {}
        self._rivals: dict[str, str] = {}

    @functools.cached_property
    def names(self) -> list[str]:
        found = importlib.metadata.entry_points(group="onnxhone")
        for entry in sorted(found, key=lambda entry: (entry.name, _is_added(entry), entry.value)):
            if self._entries.setdefault(entry.name, entry).value != entry.value:
                self._rivals[entry.name] = entry.value
        return list(self._entries)

    def all(self, quietly: bool = False, whole: bool = True) -> list[Pack]:
        return [pack for name in self.names if (pack := self.get(name, quietly, whole))]

    def get(self, name: str, quietly: bool = False, whole: bool = True) -> Pack | None:
        """A pack that cannot be used is complained of once, when it is first needed.

        Unless it is wanted `whole`, a pack that opts in is not asked for its patterns.
        """
        if name not in self._loaded:
            self._loaded[name], self._faults[name] = None, []
            if name in self._rivals:
                self._faults[name].append(f"is installed twice; {self._rivals[name]} is left out")
            with self._excusing(name):
                self._loaded[name] = _load(self._entries[name])
        if (pack := self._loaded[name]) and pack.finish and (whole or not pack.opt_in):
            finish, pack.finish = pack.finish, None
            with self._excusing(name):
                finish()
        while self._faults[name] and not quietly:
            self.complain(f"pack {name!r} {self._faults[name].pop(0)}")
        return self._loaded[name]

    @contextlib.contextmanager
    def _excusing(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, Error) else one_line(error)
            self._loaded[name] = None
            self._faults[name].append(f"cannot be used: {cause}")

    def backends(self) -> Iterator[Any]:
        """What the packs offer, so that a pack added later takes no name from an earlier one."""
        for name in sorted(self.names, key=lambda name: _is_added(self._entries[name])):
            yield from pack.backends if (pack := self.get(name, True, whole=False)) else ()

    def operator_names(self) -> list[str]:
        """The custom operators that the packs describe."""
        return [o.name for pack in self.all(quietly=True, whole=False) for o in pack.operators]


def is_backend(offer: Any) -> bool:
    """A path, or a backend or its class."""
    return isinstance(offer, str | os.PathLike) or hasattr(offer, "refusal")


def _is_added(entry: importlib.metadata.EntryPoint) -> bool:
    """Whether a pack was installed apart from the core."""
    return _distribution(entry) != "onnxhone"


def _distribution(entry: importlib.metadata.EntryPoint) -> str:
    return _name_of(entry.dist) if entry.dist else ""


@functools.lru_cache(maxsize=32)
def _name_of(distribution: importlib.metadata.Distribution) -> str:
    return distribution.name  # Each reading parses a file.


def _load(entry: importlib.metadata.EntryPoint) -> Pack:
    name, module = entry.name, entry.load()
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

    pack = Pack(name, _distribution(entry), bool(getattr(module, "opt_in", False)))
    pack.finish = lambda: _take_patterns(pack, collect(manager.hook.onnxhone_patterns))
    pack.passes = collect(manager.hook.onnxhone_passes)
    pack.operators = collect(manager.hook.onnxhone_operators)
    pack.options = collect(manager.hook.onnxhone_options)
    pack.backends = collect(manager.hook.onnxhone_backends)
    pack.backend = held if isinstance(held := getattr(module, "backend", None), str) else None
    if not all(isinstance(option, Option) for option in pack.options):
        raise Error("its onnxhone_options gave something that is not an onnxhone.Option")
    if not all(map(is_backend, pack.backends)):
        raise Error("its onnxhone_backends gave something that is no path and no onnxhone.Backend")
    if not all(map(callable, pack.passes)):
        raise Error("its onnxhone_passes gave something that cannot be called")
    if not all(isinstance(operator, Operator) for operator in pack.operators):
        raise Error("its onnxhone_operators gave something that is not an onnxhone.Operator")
    if manager.hook.onnxhone_rewritten.get_hookimpls():
        pack.rewritten = lambda event: manager.hook.onnxhone_rewritten(event=event)
    return pack


def _take_patterns(pack: Pack, offered: list[Any]) -> None:
    pack.patterns = as_patterns(offered)
    described = [operator.name for operator in pack.operators]
    for pattern in pack.patterns if described else ():
        for wanted in pattern._operator_names():
            if nearest := slip(wanted, described):
                raise Error(f"{pattern.name} looks for {wanted!r}, which is no operator{nearest}")
