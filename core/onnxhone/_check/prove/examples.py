"""The models that a proof starts from."""

import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx.parser

from onnxhone._check.search.instance import Instance, parse
from onnxhone._errors import Error
from onnxhone._model.io.to_proto import to_proto
from onnxhone._rewrite.packs.selection import Entry
from onnxhone._target.passes.pipeline import load

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def examples_of(entry: Entry, given: Any) -> Iterator[Instance]:
    """Its own, those in the examples.toml beside its code, and the `given` ones."""
    stored = _stored(Path(entry.item._file()).parent / "examples.toml").get(entry.name, ())
    for some in (entry.item.examples, stored, given):
        for example in some if isinstance(some, list | tuple) else [some]:
            try:
                is_text = isinstance(example, str) and "=>" in example
                yield Instance.of(parse(example) if is_text else to_proto(load(example)))
            except onnx.parser.ParseError as error:
                raise Error(f"an example of {entry} does not parse: {error}") from error


@functools.cache
def _stored(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise Error(f"{path} is not TOML in UTF-8: {error}") from error
