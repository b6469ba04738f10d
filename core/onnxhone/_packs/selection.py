"""From `patterns=` and `skip=` to what runs."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnxhone._backends import finding
from onnxhone._backends.target import Target
from onnxhone._errors import Error, suggestion
from onnxhone._packs.discovery import Installed, Pack
from onnxhone._patterns.adapter import as_patterns
from onnxhone._patterns.protocol import PatternOptimization, Priority, listed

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
    advice: Mapping[str, Target] = field(default_factory=dict)  # By pack.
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


def select(
    patterns: Any,
    skip: str | Iterable[str],
    installed: Installed,
    target: Target | None = None,
    options: Mapping[str, Any] | None = None,
) -> Selection:
    """The order of `patterns` does not matter: the result is sorted by name."""
    target, chosen, packs = target or Target(), dict[int, Entry](), dict[str, Pack]()
    items = list(patterns) if isinstance(patterns, list | tuple | set | frozenset) else [patterns]
    names = split_names(item for item in items if isinstance(item, str))

    def choose(name: str) -> None:
        for pack, found in _resolve(name, installed):
            packs[pack.name] = pack
            chosen.update((id(entry.item), entry) for entry in found)

    # A backend adds to the default, not to a list of the user's own.
    for name in [*names, *(target.key("patterns", ()) if "default" in names else ())]:
        choose(name)
    for pattern in as_patterns([item for item in items if not isinstance(item, str)]):
        chosen.setdefault(id(pattern), Entry(USER, pattern.name, pattern))
    if target:
        chosen.update((id(entry.item), entry) for entry in _lowerings(installed))
    advice = {} if target.backend else _advice(packs.values(), installed)
    advisers = [*dict.fromkeys(advice.values()), target]
    for name in (name for one in advisers[:-1] for name in one.key("patterns", ())):
        pack, _, bare = name.rpartition(":")
        if "default" in names:
            with contextlib.suppress(Error):  # Its pack may be missing, or have another name.
                choose(name if pack in installed.names else bare)
    skipped, steps = split_names(skip), set(CORE_STEPS)
    for name in [*skipped, *target.key("skip", ())]:
        if name.removeprefix(f"{CORE}:") in CORE_STEPS:
            steps.discard(name.removeprefix(f"{CORE}:"))
        elif not any(entry.answers_to(name) for entry in chosen.values()):
            _resolve(name, installed, CORE_STEPS)
    # What the user asks for by its own name runs, whatever a backend advises.
    asked = [name for name in names if name not in packs and name != "default"]
    unwanted = [name for adviser in advisers for name in adviser.key("skip", ())]
    kept = [
        entry
        for entry in chosen.values()
        if not any(map(entry.answers_to, skipped))
        and (
            not any(map(entry.answers_to, unwanted))
            or any(map(entry.answers_to, asked))
            or entry.pack == USER
        )
    ]
    is_pattern = {entry: isinstance(entry.item, PatternOptimization) for entry in kept}
    advised = {
        key: held for one in advisers for key, held in _dotted(one.key("options", {})).items()
    }
    return Selection(
        sorted((entry for entry in kept if is_pattern[entry]), key=_order),
        sorted((entry for entry in kept if not is_pattern[entry]), key=lambda e: e.pack),
        [packs[name] for name in sorted(packs) if name not in skipped],
        frozenset(steps),
        frozenset(skipped),
        _options(advised | dict(options or {}), installed),
        advice,
        all(adviser.key("named_sizes", True) for adviser in advisers),
        frozenset(
            entry
            for entry in kept
            if any(map(entry.answers_to, asked)) or any(entry.item is item for item in items)
        ),
    )


def with_lowerings(selection: Selection, installed: Installed) -> Selection:
    """With the lowerings of every pack too, unless they are skipped."""
    chosen = {id(entry.item): entry for entry in selection.patterns}
    for entry in _lowerings(installed):
        if not any(map(entry.answers_to, selection.skipped)):
            chosen.setdefault(id(entry.item), entry)
    return replace(selection, patterns=sorted(chosen.values(), key=_order))


def _lowerings(installed: Installed) -> list[Entry]:
    every = (entry for pack in installed.all(quietly=True) for entry in entries(pack))
    return [entry for entry in every if getattr(entry.item, "priority", 0) >= Priority.LOWER]


def _advice(packs: Iterable[Pack], installed: Installed) -> dict[str, Target]:
    """For each pack that names a backend for runs without one, that backend, if it is installed."""
    wanted = {pack.name: pack.backend for pack in packs if pack.backend}
    targets = {
        name: Target(finding.find(name, installed), advice=True)
        for name in set(wanted.values())
        if not finding.is_absent(name, installed)
    }
    return {pack: targets[name] for pack, name in wanted.items() if name in targets}


def _dotted(options: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `pack.name = 1`, without quotes, as a table in a table."""
    nested = {
        f"{a}.{b}": c for a, t in options.items() if isinstance(t, dict) for b, c in t.items()
    }
    return {key: held for key, held in options.items() if not isinstance(held, dict)} | nested


def _options(given: Mapping[str, Any], installed: Installed) -> dict[Any, Any]:
    found = {}
    for key, held in given.items():
        name = key.rpartition(".")[0]
        packs = [installed.get(name)] if name in installed.names else installed.all()
        known = {f"{p.name}.{o.name}": o for p in packs if p is not None for o in p.options}
        if key not in known:
            nearest = suggestion(key, known) or "; see `onnxhone patterns --options`"
            raise Error(f"there is no option {key!r}{nearest}")
        found[known[key]] = known[key].parse(held, key)
    return found


def _order(entry: Entry) -> tuple[str, str, str]:
    """Patterns of one name and pack are ordered by where they are defined and what they hold."""
    return entry.name, entry.pack, entry.item._origin()


def _resolve(
    name: str, installed: Installed, also: Iterable[str] = ()
) -> list[tuple[Pack, list[Entry]]]:
    if name == "none":
        return []
    if name == "default":
        return [(pack, entries(pack)) for pack in installed.all(whole=False) if not pack.opt_in]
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
