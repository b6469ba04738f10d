"""Writing the project of a new pack."""

import importlib.resources
import keyword
import re
import shlex
import string
import sys
from importlib.metadata import entry_points
from pathlib import Path

from onnxhone._errors import Error

_TAKEN = {"default", "none", "core", "user", "onnxhone", "onnx", "numpy"}
_FILES = {
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "module.py.in": "src/{module}/__init__.py",
    "test.py.in": "tests/test_{module}.py",
}


def write_pack(folder: Path) -> str:
    """Returns what to do next."""
    name = folder.name
    module = name.lower().replace("-", "_")
    if not re.fullmatch(r"[A-Za-z]([\w-]*[A-Za-z0-9])?", name, re.ASCII):
        raise Error(f"{name!r} cannot name a pack: use letters, digits, - and _, from a letter on")
    packs = {pack.replace("-", "_") for pack in entry_points(group="onnxhone").names}
    if module in _TAKEN | packs | sys.stdlib_module_names or keyword.iskeyword(module):
        raise Error(f"{name!r} cannot name a pack: Python or onnxhone already uses that name")
    templates = importlib.resources.files(__package__) / "template"
    try:
        if folder.exists() and any(folder.iterdir()):
            raise Error(f"{folder} already exists, and is not empty")
        for source, target in _FILES.items():
            path = folder / target.format(module=module)
            path.parent.mkdir(parents=True, exist_ok=True)
            template = string.Template((templates / source).read_text(encoding="utf-8"))
            path.write_text(template.substitute(name=name, module=module), encoding="utf-8")
    except OSError as error:
        raise Error(f"cannot write {folder}: {error.strerror}") from error
    steps = f"cd {shlex.quote(str(folder))}", 'pip install -e ".[test]"', "pytest"
    return "\n  ".join([f"wrote {folder}; next:", *steps])
