"""What runs, and the names that stand for it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnxhone._errors import Error, suggestion
from onnxhone._graph.policy import Legality
from onnxhone._rewrite.packs.discovery import Installed, Pack
from onnxhone._rewrite.patterns.protocol import PatternOptimization, listed

CORE = "core"
CORE_STEPS = {
    "inline": "A call of a local function = the function's nodes",
    "fold": "A node whose result is known = a constant",
    "merge": "Nodes that give the same result are one",
    "share": "Equal initializers are one",
    "flatten": "An If or Loop whose course is known = the nodes that run",
    "prune": "What no output needs goes",
}
USER = "user"  # The pack of a pattern that was passed in directly.


@dataclass(frozen=True, eq=False)
class Entry:
    """A pattern or a pass, and where it comes from."""

    pack: str
    name: str
    item: Any
    distribution: str = ""  # The patterns of one are tested together.

    def __str__(self) -> str:
        return f"{self.pack}:{self.name}"

    def answers_to(self, name: str) -> bool:
        names = (self.name, *listed(getattr(self.item, "aliases", ())))
        return name == self.pack or name.removeprefix(f"{self.pack}:") in names


@dataclass
class Selection:
    patterns: list[Entry] = field(default_factory=list)
    passes: list[Entry] = field(default_factory=list)
    packs: list[Pack] = field(default_factory=list)
    steps: frozenset[str] = frozenset(CORE_STEPS)
    skipped: frozenset[str] = frozenset()
    options: Mapping[Any, Any] = field(default_factory=dict)
    advice: Mapping[str, Legality] = field(default_factory=dict)  # By pack.
    named_sizes: bool = True
    asked: frozenset[Entry] = frozenset()  # By their own names.


def entries(pack: Pack) -> list[Entry]:
    return [
        Entry(pack.name, name_of(item), item, pack.distribution)
        for item in (*pack.patterns, *pack.passes)
    ]


def name_of(item: Any) -> str:
    if isinstance(item, PatternOptimization):
        return item.name
    return str(getattr(item, "__name__", type(item).__name__))


def split_names(names: str | Iterable[str]) -> list[str]:
    texts = [names] if isinstance(names, str) else list(names)
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise Error(f"a name is wanted here, not {wrong[0]!r}")
    return [name for text in texts for name in re.split(r"[+,\s]+", text) if name]


def resolve(
    name: str, installed: Installed, also: Iterable[str] = ()
) -> list[tuple[Pack, list[Entry]]]:
    if name == "none":
        return []
    if name == "default":
        packs = [pack for pack in installed.all(whole=False) if not pack.opt_in]
        return [(p, [e for e in entries(p) if not getattr(e.item, "tolerance", 0)]) for p in packs]
    prefix = name.partition(":")[0]
    packs = (
        list(filter(None, [installed.get(prefix)]))
        if prefix in installed.names
        else installed.all()
    )
    found = [(pack, [entry for entry in entries(pack) if entry.answers_to(name)]) for pack in packs]
    found = [(pack, some) for pack, some in found if some or pack.name == name]
    if not found and name not in installed.names:
        known = [str(e) if ":" in name else e.name for pack in packs for e in entries(pack)]
        nearest = suggestion(name, ["default", *also, *installed.names, *known])
        raise Error(
            f"no pattern or pack is called {name!r}{nearest or '; see `onnxhone patterns`'}"
        )
    return found
