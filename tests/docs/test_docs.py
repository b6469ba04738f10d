import re
import runpy
import shutil

import pytest

import onnxhone
from onnxhone._driver.cli.commands import optimize
from tests.docs import generated, stub

ROOT = generated.DOCS.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(generated.DOCS.glob("*.md"))]


def listings(page):
    return re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8"))


@pytest.mark.parametrize("page", list(filter(listings, PAGES)), ids=lambda page: page.name)
def test_the_listings_run(page, transformer, tmp_path, monkeypatch):
    shutil.copy(transformer, tmp_path / "model.onnx")
    (tmp_path / "listings.py").write_text("\n".join(listings(page)), "utf-8")
    monkeypatch.chdir(tmp_path)
    for name, item in runpy.run_path("listings.py").items():
        if name.startswith("test_"):
            item()


def test_generated_parts_are_current():
    for path, text in generated.pages():
        assert path.read_text("utf-8") == text, "run `make catalogue`"
    assert stub.PATH.read_text("utf-8") == stub.text(), "run `make catalogue`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_all_that_is_public_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    names = [
        *onnxhone.__all__,
        *onnxhone.dims.__all__,
        *onnxhone.passes.__all__,
        *onnxhone.testing.__all__,
    ]
    names += [name for name in dir(onnxhone.Builder) if not name.startswith("_")]
    names += [
        parameter.opts[0] for parameter in optimize.params if parameter.opts[0].startswith("--")
    ]
    assert [name for name in names if not re.search(rf"(?<![\w-]){name}\b", text)] == []
