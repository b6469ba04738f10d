"""The format of a backend's file: checking it, and laying one table over another."""

import functools
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnxhone._errors import Error, nearest_name, suggestion
from onnxhone._model.io.validation import NEWEST
from onnxhone._model.operators.custom import operator_key
from onnxhone._model.operators.signatures import attribute_names, newest_schema, versions

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT_VERSION = 1
Table = dict[str, Any]
TYPES = {dtype.name.lower(): dtype for dtype in ir.DataType if dtype}
TYPES |= {"float32": TYPES.pop("float"), "float64": TYPES.pop("double")}
TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}
_TYPE_ALIASES = {"float": "float32", "double": "float64", "half": "float16"}
_ADDED = ("unsupported", "wrong", "avoid", "patterns", "skip")
_MERGED = ("operators", "options", "tune")
_OWN = ("hidden", "tested", "description", "extends")  # Not handed down by `extends`.

_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("INT", "FLOAT"), (int | float, "a number")),
    **dict.fromkeys(("INTS", "FLOATS", "STRINGS"), (list, "a list, as in [[1, 1], [2, 2]]")),
    "STRING": (str, "text"),
}

_MISPLACED = "; it belongs above the first [table]"

Check = Callable[[Any, str], None]


def read(path: Path) -> Table:
    try:
        return _parsed(path.read_text(encoding="utf-8-sig"), str(path))
    except OSError as error:
        raise Error(f"cannot read the backend {path}: {error.strerror}") from error
    except ValueError as error:
        raise Error(f"the backend {path} is not TOML in UTF-8: {error}") from error


@functools.lru_cache(maxsize=32)
def _parsed(text: str, source: str) -> Table:
    return checked(tomllib.loads(text), source)


def checked(table: Table, source: str) -> Table:
    try:
        version = table.get("format_version", FORMAT_VERSION)
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise Error(f"it has format {version}, which needs a newer onnxhone")
        _table(_KEYS)(table, "")
        if "name" not in table:
            raise Error("it has no name")
    except Error as error:
        raise Error(f"in the backend {source}, {error}") from None
    return table


def extended(base: Table, top: Table) -> Table:
    return laid_over({key: held for key, held in base.items() if key not in _OWN}, top)


def laid_over(base: Table, top: Table) -> Table:
    table = base | top
    for key in _ADDED:
        table[key] = [*base.get(key, ()), *top.get(key, ())]
    for key in _MERGED:
        table[key] = base.get(key, {}) | top.get(key, {})
    # What the upper table accepts by name is no longer refused, and what it adds is not skipped.
    taken = {*top.get("supported", ()), *top.get("operators", ())} - {*top.get("unsupported", ())}
    table["unsupported"] = [name for name in table["unsupported"] if name not in taken]
    wanted = {*top.get("patterns", ())} - {*top.get("skip", ())}
    table["skip"] = [name for name in table["skip"] if name not in wanted]
    older, newer = base.get("until", {}), top.get("until", {})
    table["until"] = older | {v: laid_over(older.get(v, {}), held) for v, held in newer.items()}
    return table


def within(table: Table, other: Table) -> Table:
    """With only the opsets and IR versions that the other takes too."""
    table = {key: other[key] for key in ("opsets", "max_ir_version") if key in other} | table
    if "opsets" in other:
        lows, highs = zip(table["opsets"], other["opsets"])
        table["opsets"] = [max(lows), min(highs)]
    if "max_ir_version" in other:
        table["max_ir_version"] = min(table["max_ir_version"], other["max_ir_version"])
    return table


def at_version(table: Table, version: str) -> Table:
    name, known = table["name"], table.get("versions")
    if not known and not table.get("until"):
        raise Error(f"the backend {name} has no versions, so leave out @{version}")
    wanted = numbers(version, f"the version of {name}")
    if known and wanted < numbers(known[0], ""):
        raise Error(f"the backend {name} knows versions from {known[0]} on, not {version}")
    last = {key: numbers(key, "") for key in table.get("until", {})}
    for key in sorted(last, key=last.__getitem__, reverse=True):
        if wanted[: len(last[key])] <= last[key]:
            table = laid_over(table, table["until"][key])
    return table


def listed_limits(held: Any) -> list[Table]:
    """An operator's entry is one table of limits, or several."""
    return held if isinstance(held, list) else [held]


def numbers(version: str, place: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(\.\d+)*", version, re.ASCII):
        raise Error(f"{place} is {version!r}, not a version such as 1.22")
    return tuple(map(int, version.split(".")))


def releases_before(table: Table, version: str | None) -> list[str]:
    """Those that differ from the next one, newest first."""
    last = {key: numbers(key, "") for key in table.get("until", {})}
    earlier = [k for k in last if version is None or last[k] < numbers(version, "")[: len(last[k])]]
    return sorted(earlier, key=last.__getitem__, reverse=True)


def check_spelling(table: Table, base: Table, described: Callable[[], Iterable[str]]) -> None:
    """No schema vouches for an operator of another domain, but one that is nearly known is a slip.

    A file may well accept operators that nothing else knows, so those must be nearer.
    """
    accepted = _accepted(table)
    barred = {n for one in _layers(table) for k in ("unsupported", "avoid") for n in one.get(k, ())}
    vouched = _accepted(base) | {*base.get("unsupported", ())}
    new = {n for n in (accepted | barred) - vouched if operator_key(n)[0] not in NEWEST}
    known = {*vouched, *described()} if new else vouched
    for name in sorted(new - known):
        others, cutoff = (known - accepted, 0.88) if name in accepted else (known | accepted, 0.8)
        domain, op_type = operator_key(name)
        is_misplaced = name not in accepted and any(n.startswith(f"{domain}::") for n in known)
        standard = f"; did you mean {op_type!r}?" if is_misplaced and newest_schema(op_type) else ""
        if nearest := misspelling(name, others, cutoff) or standard:
            raise Error(f"in the backend {table['name']}, there is no operator {name!r}{nearest}")


def misspelling(name: str, known: Collection[str], cutoff: float) -> str:
    """The end of a message, if the domain and the type are both near those of a known operator."""
    domain, op_type = operator_key(name)
    domain = nearest_name(domain, {operator_key(other)[0] for other in known}, 0.8) or domain
    near = [other for other in known if operator_key(other)[0] == domain]
    by_type = {operator_key(other)[1]: other for other in sorted(near)}
    found = nearest_name(op_type, by_type, cutoff)
    return f"; did you mean {by_type[found]!r}?" if found and by_type[found] != name else ""


def _layers(table: Table) -> list[Table]:
    return [table, *table.get("until", {}).values()]


def _accepted(table: Table) -> set[str]:
    return {n for one in _layers(table) for k in ("supported", "operators") for n in one.get(k, ())}


def check_operator(name: Any, place: str) -> None:
    _of(str, "a name")(name, place)
    domain, op_type = operator_key(name)
    if domain.lower() in ("onnx", "ai.onnx"):  # As TorchScript and the specification print it.
        raise Error(f"{place}: write {op_type!r} without its domain")
    if domain in NEWEST and newest_schema(op_type, domain) is None:
        known = (s.name for s in onnx.defs.get_all_schemas() if s.domain == domain)
        nearest = suggestion(op_type, known) or " (another domain's is written domain::Op)"
        raise Error(f"{place}: there is no operator {name!r}{nearest}")


def _of(kind: Any, wanted: str) -> Check:
    def check(held: Any, place: str) -> None:
        if not isinstance(held, kind) or (kind is int and (isinstance(held, bool) or held < 0)):
            raise Error(f"{place} is {held!r}, not {wanted}")

    return check


def _list(item: Check) -> Check:
    def check(held: Any, place: str) -> None:
        _of(list | tuple, "a list")(held, place)
        for element in held:
            item(element, place)

    return check


def _table(keys: Mapping[str, Check]) -> Check:
    def check(held: Any, place: str) -> None:
        _of(dict, "a table")(held, place)
        for key, element in held.items():
            inner = f"{place}.{key}".removeprefix(".")
            if key not in keys:
                misplaced = _MISPLACED if key in _KEYS else ""
                raise Error(f"there is no key {inner!r}{misplaced or suggestion(key, keys)}")
            keys[key](element, inner)

    return check


def _each(check: Callable[[str, Any, str], None]) -> Check:
    def check_all(held: Any, place: str) -> None:
        _of(dict, "a table")(held, place)
        for key, element in held.items():
            if key in _KEYS:  # TOML gives each line to the last [table] above it.
                raise Error(f"there is no key '{place}.{key}'{_MISPLACED}")
            check(key, element, f"{place}.{key}")

    return check_all


def _type(name: Any, place: str) -> None:
    if not isinstance(name, str) or name not in TYPES:
        meant = _TYPE_ALIASES.get(str(name).lower(), str(name))
        raise Error(f"{place}: there is no type {name!r}{suggestion(meant, TYPES)}")


def _span(held: Any, place: str) -> None:
    _list(_WHOLE)(held, place)
    if len(held) != 2 or held[0] > held[1]:
        raise Error(f"{place} is {held!r}, not the lowest and the highest, as in [11, 17]")


def _operator(name: str, held: Any, place: str) -> None:
    _named(name, place)
    for limit in listed_limits(held):
        _LIMIT(limit, place)
        domain, op_type = operator_key(name)
        if newest_schema(op_type, domain):
            _check_against_schemas(limit, op_type, domain, place)


def _check_against_schemas(limit: Table, op_type: str, domain: str, place: str) -> None:
    schemas = versions(op_type, domain)
    attributes = {name: held for s in schemas for name, held in s.attributes.items()}
    for position in limit.get("constant_inputs", ()):
        if position >= max(s.max_input for s in schemas):
            raise Error(f"{place}: {op_type} has no input {position}")
    variables = {one.type_param_str for s in schemas for one in s.type_constraints}
    for name in limit.get("type_constraints", {}).keys() - variables:
        raise Error(f"{place}: {op_type} has no type {name!r}, only {', '.join(sorted(variables))}")
    for name, allowed in limit.get("attributes", {}).items():
        if name not in (known := attribute_names(op_type, domain)):
            raise Error(f"{place}: {op_type} has no attribute {name!r}{suggestion(name, known)}")
        declared = str(attributes[name].type).split(".")[-1] if name in attributes else ""
        kind, wanted = _KINDS.get(declared, (object, ""))
        texts = (s.attributes[name].description for s in schemas if name in s.attributes)
        words = {*re.findall(r"\w+", " ".join(texts))}  # A schema lists the choices only in prose.
        for value in allowed:
            _of(kind, wanted)(value, f"a value in {place}.attributes.{name}")
            meant = nearest_name(value, words, 0.8) if isinstance(value, str) else None
            if meant and value not in words:
                raise Error(f"{place}: there is no {name} {value!r}; did you mean {meant!r}?")


def _named(name: Any, place: str) -> None:
    """A table may know an operator that an older onnx lacks."""
    if not (isinstance(name, str) and _is_newer(name)):
        check_operator(name, place)
    if "::" in name and not operator_key(name)[0]:
        raise Error(f"{place}: write {operator_key(name)[1]!r} without its domain")


def _is_newer(name: str) -> bool:
    return "::" not in name and newest_schema(name) is None and name in _standard_operators()


@functools.cache
def _standard_operators() -> frozenset[str]:
    """Those of the newest onnx that this release knows."""
    stub = Path(__file__).parents[2] / "_rewrite" / "patterns" / "standard.pyi"
    return frozenset(re.findall(r"def (\w+)", stub.read_text(encoding="utf-8")))


def _until(version: str, held: Any, place: str) -> None:
    numbers(version, place)
    whole = (*_OWN, "name", "format_version", "versions", "until")  # No release has its own.
    _table({key: check for key, check in _KEYS.items() if key not in whole})(held, place)


_TEXT, _WHOLE, _TRUTH = _of(str, "text"), _of(int, "a whole number"), _of(bool, "true or false")
_LIMIT = _table(
    {
        "opsets": _span,
        "types": _list(_type),
        "type_constraints": _each(lambda _, held, place: _list(_type)(held, place)),
        "attributes": _each(lambda _, held, place: _of(list, "a list of values")(held, place)),
        "constant_inputs": _list(_WHOLE),
        "max_rank": _WHOLE,
        "max_inputs": _WHOLE,
    }
)
_KEYS: dict[str, Check] = {
    **dict.fromkeys(("name", "description", "tested", "extends"), _TEXT),
    **dict.fromkeys(("provider", "fallback"), _TEXT),
    **dict.fromkeys(("format_version", "best_opset", "max_ir_version", "max_rank"), _WHOLE),
    **dict.fromkeys(("hidden", "named_sizes", "verify", "wide_sums"), _TRUTH),
    **dict.fromkeys(("supported", "unsupported", "wrong", "avoid"), _list(_named)),
    **dict.fromkeys(("patterns", "skip", "versions"), _list(_TEXT)),
    "opsets": _span,
    "types": _list(_type),
    "operators": _each(_operator),
    "options": _each(lambda *_: None),
    "tune": _each(lambda _, held, place: _list(_TEXT)(held, place)),
    "until": _each(_until),
}
