import functools
import gc
import importlib.metadata
import os
import sys
import textwrap

import pytest

from onnxhone._driver.cli import main
from onnxhone._rewrite.packs import discovery

# The prover searches around each bundled pattern once, so each example gets few variants.
os.environ.setdefault("ONNXHONE_VARIANTS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ENTRY_POINTS = functools.cache(importlib.metadata.entry_points)
LOAD_PACK = functools.cache(discovery._load)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection goes through all that was imported.


@pytest.fixture(autouse=True)
def packs_are_loaded_once(request, monkeypatch):
    """Each run looks for packs anew, which only matters to a test that installs one."""
    if "install" not in request.fixturenames:
        monkeypatch.setattr(importlib.metadata, "entry_points", ENTRY_POINTS)
        monkeypatch.setattr(discovery, "_load", LOAD_PACK)


@pytest.fixture
def command(capsys):
    """Runs `onnxhone ARGUMENTS`, and gives its exit status, its output and its errors."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a pack from its source, as pip would: a module, and metadata with an entry point."""
    site, modules = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def install(name, source):
        modules.append(module := f"pack_{name}")
        (site / f"{module}.py").write_text(textwrap.dedent(source), encoding="utf-8")
        metadata = site / f"{module}-1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[onnxhone]\n{name} = {module}\n")
        importlib.invalidate_caches()
        importlib.metadata.FastPath.__new__.cache_clear()
        return site

    yield install
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture(scope="session")
def transformer(tmp_path_factory):
    """The path of the demo's model."""
    from examples.transformer import build

    path = tmp_path_factory.mktemp("example") / "transformer.onnx"
    path.write_bytes(build().SerializeToString())
    return path
