"""From `patterns=` and `skip=` to what runs."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from onnxhone._errors import Error, suggestion
from onnxhone._packs.discovery import Installed, Pack
from onnxhone._patterns.adapter import as_patterns
from onnxhone._patterns.protocol import PatternOptimization, listed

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

    def __str__(self) -> str:
        return f"{self.pack}:{self.name}"

    def answers_to(self, name: str) -> bool:
        if name in (self.pack, self.name, str(self)):
            return True
        aliases = listed(getattr(self.item, "aliases", ()))
        return any(name in (a, f"{self.pack}:{a}", a.partition(":")[2]) for a in aliases)


@dataclass
class Selection:
    patterns: list[Entry] = field(default_factory=list)
    passes: list[Entry] = field(default_factory=list)
    packs: list[Pack] = field(default_factory=list)
    steps: frozenset[str] = frozenset(CORE_STEPS)


def entries(pack: Pack) -> list[Entry]:
    return [Entry(pack.name, name_of(item), item) for item in (*pack.patterns, *pack.passes)]


def name_of(item: Any) -> str:
    if isinstance(item, PatternOptimization):
        return item.name
    return str(getattr(item, "__name__", type(item).__name__))


def split_names(names: str | Iterable[str]) -> list[str]:
    texts = [names] if isinstance(names, str) else list(names)
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise Error(f"a name is wanted here, not {wrong[0]!r}")
    return [name for text in texts for name in re.split(r"[+,\s]+", text) if name]


def select(patterns: Any, skip: str | Iterable[str], complain: Callable[[str], None]) -> Selection:
    """The order of `patterns` does not matter: the result is sorted by name."""
    if isinstance(patterns, Selection):
        return patterns
    installed, chosen = Installed(complain), dict[int, Entry]()
    packs: dict[str, Pack] = {}
    items = list(patterns) if isinstance(patterns, list | tuple | set | frozenset) else [patterns]
    for name in split_names(item for item in items if isinstance(item, str)):
        for pack, found in _resolve(name, installed):
            packs[pack.name] = pack
            chosen.update((id(entry.item), entry) for entry in found)
    for pattern in as_patterns([item for item in items if not isinstance(item, str)]):
        chosen.setdefault(id(pattern), Entry(USER, pattern.name, pattern))
    steps = set(CORE_STEPS)
    for name in split_names(skip):
        if name.removeprefix(f"{CORE}:") in CORE_STEPS:
            steps.discard(name.removeprefix(f"{CORE}:"))
        elif not any(entry.answers_to(name) for entry in chosen.values()):
            _resolve(name, installed, CORE_STEPS)
    skipped = split_names(skip)
    kept = [entry for entry in chosen.values() if not any(map(entry.answers_to, skipped))]
    is_pattern = {entry: isinstance(entry.item, PatternOptimization) for entry in kept}
    return Selection(
        sorted((entry for entry in kept if is_pattern[entry]), key=_order),
        sorted((entry for entry in kept if not is_pattern[entry]), key=lambda e: e.pack),
        [packs[name] for name in sorted(packs) if name not in skipped],
        frozenset(steps),
    )


def _order(entry: Entry) -> tuple[str, str, str]:
    """Patterns of one name and pack are ordered by where they are defined and what they hold."""
    return entry.name, entry.pack, entry.item._origin()


def _resolve(
    name: str, installed: Installed, also: Iterable[str] = ()
) -> list[tuple[Pack, list[Entry]]]:
    if name == "none":
        return []
    if name == "default":
        return [(pack, entries(pack)) for pack in installed.all() if not pack.opt_in]
    prefix = name.partition(":")[0]
    packs = (
        list(filter(None, [installed.get(prefix)]))
        if prefix in installed.names
        else installed.all()
    )
    found = [(pack, [entry for entry in entries(pack) if entry.answers_to(name)]) for pack in packs]
    found = [(pack, some) for pack, some in found if some or pack.name == name]
    if not found and ":" in name:  # The pattern may have moved to another pack.
        moved = [(p, [e for e in entries(p) if e.answers_to(name)]) for p in installed.all()]
        found = [(pack, some) for pack, some in moved if some]
    if not found and name not in installed.names:
        known = [str(e) if ":" in name else e.name for pack in packs for e in entries(pack)]
        nearest = suggestion(name, ["default", *also, *installed.names, *known])
        raise Error(
            f"no pattern or pack is called {name!r}{nearest or '; see `onnxhone patterns`'}"
        )
    return found
