"""From a name, a path or an object to a backend that is ready to be asked."""

import copy
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from onnxhone._backends import table as tables
from onnxhone._backends.backend import Backend
from onnxhone._errors import Error, suggestion

Offers = Callable[[], Iterable[Any]]  # What the packs' hooks give. Packs are loaded as it is read.


def find(given: Any, offers: Offers, folder: Path = Path(), seen: tuple[str, ...] = ()) -> Backend:
    """A copy, with what it extends laid under it, at the version asked for."""
    version = None
    if isinstance(given, str | os.PathLike):
        text = os.fspath(given)
        if not isinstance(given, str) or text.lower().endswith(".toml") or os.sep in text:
            given = folder / text
        else:
            name, at, version = text.partition("@")
            given, version = _offer(name, offers), version if at else None
    backend = _instance(given)
    table = backend._table
    if (parent := table.get("extends")) is not None:
        if parent in seen:
            raise Error(f"the backend {backend.name} extends itself, through {parent}")
        base = find(parent, offers, backend._folder, (*seen, parent))
        table = tables.extended(base._table, table)
        if type(backend) is Backend:  # It inherits the methods too.
            backend = base
    if version is not None:
        table = tables.at_version(table, version)
    backend._adopt(table, backend._folder, version or backend.version)
    return backend


def name_of(offer: Any) -> str:
    """Without reading a file."""
    if isinstance(offer, Backend):
        return offer.name
    path = getattr(offer, "file", offer)
    return Path(path).stem if path is not None else str(offer().name)


def is_offer(offer: Any) -> bool:
    is_class = isinstance(offer, type) and issubclass(offer, Backend)
    return is_class or isinstance(offer, Backend | str | os.PathLike)


def listing(offers: Offers) -> list[dict[str, Any]]:
    tables_ = (find(name, offers)._table for name in sorted({*map(name_of, offers())}))
    keys = ("name", "description", "tested", "versions", "opsets")
    return [{key: t.get(key) for key in keys} for t in tables_ if not t.get("hidden")]


def _offer(name: str, offers: Offers) -> Any:
    for offer in offers():
        if name_of(offer) == name:
            return Path(offer) if isinstance(offer, str) else offer
    nearest = suggestion(name, (row["name"] for row in listing(offers)))
    raise Error(f"there is no backend {name!r}{nearest or '; see `onnxhone backends`'}")


def _instance(given: Any) -> Backend:
    if isinstance(given, Path):
        backend = Backend.__new__(Backend)
        backend._adopt(tables.read(given), given.parent)
        return backend
    if not is_offer(given):
        raise Error(f"a backend is a name, a path or an onnxhone.Backend, not {given!r}")
    made: Backend = given() if isinstance(given, type) else copy.copy(given)
    return made
