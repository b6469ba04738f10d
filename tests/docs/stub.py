"""Writes the signatures of `op.`, for editors and mypy: `python -m tests.docs.stub`."""

import keyword
from pathlib import Path

import onnx

from onnxhone._model.operators.signatures import attribute_names
from onnxhone._rewrite.patterns import vocabulary

PATH = Path(vocabulary.__file__).with_name("standard.pyi")
HEAD = '''"""The standard operators, as `op.` has them. Made by `make catalogue`."""

from typing import Any

from onnxhone._rewrite.patterns.expressions import Tensor

class Standard:
'''


def signature(defined):
    names = sorted(attribute_names(defined.name, "") | {"name"})
    keywords = "".join(f", {name}: Any = ..." for name in names if not keyword.iskeyword(name))
    if defined.max_output > 1:
        keywords += ", outputs: Any = ..."
    result = "Any" if defined.max_output > 1 else "Tensor"
    return f"    def {defined.name}(self, *_: Any{keywords}) -> {result}: ...\n"


def text():
    standard = {s.name: s for s in onnx.defs.get_all_schemas() if not s.domain}
    return HEAD + "".join(signature(standard[name]) for name in sorted(standard))


if __name__ == "__main__":
    PATH.write_text(text(), encoding="utf-8")
