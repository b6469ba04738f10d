import os
import re
import shutil
import subprocess

import pytest

import onnxhone
from tests.models import parse

ATTACK = "</title><script>document.title='run'</script><img src=x onerror=alert(1)>"


@pytest.fixture
def page(tmp_path):
    """The report on a 5,000-node model whose names are markup."""
    body = " ".join(
        f"a{i} = Transpose(t{i}) b{i} = Transpose(a{i}) c{i} = Transpose(b{i}) t{i + 1} = Tanh(c{i})"
        for i in range(1250)
    )
    model = parse(f"g (float[2,2] t0) => (float[2,2] t1250) {{ {body} }}")
    model.graph.input[0].name = model.graph.node[0].input[0] = ATTACK
    for index, node in enumerate(model.graph.node):
        node.name = f"{ATTACK}{index}"
    onnxhone.optimize(model, "transpose_transpose", report=tmp_path / "report.html", verify=True)
    return tmp_path / "report.html"


def test_the_page_is_small_and_needs_nothing_else(page):
    text = page.read_text(encoding="utf-8")
    assert len(text) < 30_000
    assert not re.search(r"<(script|img|link)|https?:|url\(", text)
    for part in ("5,000 → 2,500", "cleanup:transpose_transpose", "the models agree", "<svg"):
        assert part in text


@pytest.mark.skipif(
    not shutil.which("chromium"), reason="needs Chromium, as `chromium` on the PATH"
)
def test_a_browser_shows_names_as_text(page, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    arguments = [
        "chromium",
        *flags.split(),
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        page.as_uri(),
    ]
    document = subprocess.run(
        arguments, capture_output=True, encoding="utf-8", timeout=120, check=True
    ).stdout
    assert "<title>onnxhone: model</title>" in document
    assert "&lt;script&gt;document.title" in document
    assert not re.search(r"<(script|img)", document)
    assert document.count('<g class="node">') == 2
