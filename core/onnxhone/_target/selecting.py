"""From `patterns=`, `skip=` and the backends' advice to what runs."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from onnxhone._errors import Error, suggestion
from onnxhone._rewrite.packs.discovery import Installed, Pack
from onnxhone._rewrite.packs.selection import (
    CORE,
    CORE_STEPS,
    USER,
    Entry,
    Selection,
    entries,
    resolve,
    split_names,
)
from onnxhone._rewrite.patterns.adapter import as_patterns
from onnxhone._rewrite.patterns.protocol import PatternOptimization, Priority
from onnxhone._target.backends import finding
from onnxhone._target.target import Target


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
        for pack, found in resolve(name, installed):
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
            resolve(name, installed, CORE_STEPS)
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


def with_lowerings(
    selection: Selection, installed: Installed, least: int = Priority.LOWER
) -> Selection:
    """With the lowerings of every pack too, unless they are skipped."""
    chosen = {id(entry.item): entry for entry in selection.patterns}
    for entry in _lowerings(installed, least):
        if not any(map(entry.answers_to, selection.skipped)):
            chosen.setdefault(id(entry.item), entry)
    return replace(selection, patterns=sorted(chosen.values(), key=_order))


def _lowerings(installed: Installed, least: int = Priority.LOWER) -> list[Entry]:
    every = (entry for pack in installed.all(quietly=True) for entry in entries(pack))
    return [entry for entry in every if getattr(entry.item, "priority", 0) >= least]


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
