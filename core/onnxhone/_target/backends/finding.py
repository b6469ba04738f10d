"""From a name, a path or an object to a backend that is ready to be asked."""

import copy
import os
from pathlib import Path
from typing import Any

from onnxhone._errors import Error, nearest_name, suggestion
from onnxhone._rewrite.packs.discovery import Installed, is_backend
from onnxhone._target.backends import table as tables
from onnxhone._target.backends.backend import Backend


def find(given: Any, packs: Installed, version: str | None = None) -> Backend:
    """A copy, with what it extends laid under it.

    It is at this `version`, or the one that `given` names, or else the one that is installed. So is
    its fallback.
    """
    backend = _composed(given, packs, Path(), (), version)
    if version is None and backend.version is None and (found := backend.installed_version()):
        backend = _composed(given, packs, Path(), (), found)
    if (name := backend._table.get("fallback")) is not None:
        fallback = _composed(name, packs, backend._folder, (), None)
        if backend.version and fallback.version is None and "versions" in fallback._table:
            fallback = _composed(name, packs, backend._folder, (), backend.version)
        backend._fallback, backend._table = fallback, tables.within(backend._table, fallback._table)
    return backend


def _composed(
    given: Any, packs: Installed, folder: Path, seen: tuple[str, ...], version: str | None
) -> Backend:
    if isinstance(given, str | os.PathLike):
        text = os.fspath(given)
        if not isinstance(given, str) or text.lower().endswith(".toml") or os.sep in text:
            given = folder / text
        else:
            name, at, named = text.partition("@")
            given, version = _offer(name, packs), version or (named if at else None)
    backend = _instance(given)
    table, base = backend._table, None
    parent = table.get("extends")
    # A file that knows no releases stands above all that its base says of them.
    is_versioned = parent is None or "until" in table or "versions" in table
    if parent is not None:
        if parent in seen:
            raise Error(f"the backend {backend.name} extends itself, through {parent}")
        handed_down = None if is_versioned else version
        base = _composed(parent, packs, backend._folder, (*seen, parent), handed_down)
    if not table.get("hidden"):  # Such a table is written by a script.
        tables.check_spelling(table, base._table if base else {}, packs.operator_names)
    if base is not None:
        table = tables.extended(base._table, table)
        if type(backend) is Backend:  # It inherits the methods too.
            backend = base
    if version is not None and is_versioned:
        table = tables.at_version(table, version)
    backend._adopt(table, backend._folder, version or (base or backend).version)
    return backend


def is_absent(name: str, packs: Installed) -> bool:
    """Whether no installed backend has a name even like this one. A file is never absent."""
    names = map(name_of, packs.backends())
    bare = name.partition("@")[0]
    return not name.endswith(".toml") and not any(nearest_name(bare, [n], 0.8) for n in names)


def reference(packs: Installed) -> Backend | None:
    offers = (offer for offer in packs.backends() if getattr(offer, "is_reference", False))
    return next((find(name_of(offer), packs) for offer in offers), None)


def name_of(offer: Any) -> str:
    """Without reading a file."""
    if isinstance(offer, Backend):
        return offer.name
    path = getattr(offer, "file", offer)
    return Path(path).stem if path is not None else str(offer().name)


def listing(packs: Installed) -> list[dict[str, Any]]:
    names = sorted({*map(name_of, packs.backends())})
    tables_ = (_composed(name, packs, Path(), (), None)._table for name in names)
    keys = ("name", "description", "tested", "versions", "opsets")
    return [{key: t.get(key) for key in keys} for t in tables_ if not t.get("hidden")]


def _offer(name: str, packs: Installed) -> Any:
    for offer in packs.backends():
        if name_of(offer) == name:
            return Path(offer) if isinstance(offer, str) else offer
    nearest = suggestion(name, (row["name"] for row in listing(packs)))
    raise Error(f"there is no backend {name!r}{nearest or '; see `onnxhone backends`'}")


def _instance(given: Any) -> Backend:
    if isinstance(given, Path):
        backend = Backend.__new__(Backend)
        backend._adopt(tables.read(given), given.parent)
        return backend
    if not is_backend(given):
        raise Error(f"a backend is a name, a path or an onnxhone.Backend, not {given!r}")
    made: Backend = given() if isinstance(given, type) else copy.copy(given)
    return made
