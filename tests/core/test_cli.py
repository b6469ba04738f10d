import json
import os
import subprocess
import sys

import onnx
import pytest

import onnxhone
from onnxhone._driver.api import Options
from onnxhone._driver.cli.commands import optimize
from tests.models import parse

PACKS = "--patterns", "cleanup+fusions"


def test_the_summary_and_the_json_report_tell_the_same(command, transformer, tmp_path):
    status, out, err = command(
        transformer, tmp_path / "out.onnx", *PACKS, "--verify", "--report", tmp_path / "r.json"
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert (status, err, report["format_version"], report["verification"]["agree"]) == (
        0,
        "",
        1,
        True,
    )
    assert report["after"]["nodes"] == len(onnx.load(tmp_path / "out.onnx").graph.node)
    assert report["after"]["file_bytes"] == (tmp_path / "out.onnx").stat().st_size
    assert ["nodes", str(report["before"]["nodes"]), str(report["after"]["nodes"])] in [
        line.split() for line in out.splitlines()
    ]
    assert all(
        f"{row['name']} {row['fired']}" in " ".join(out.split()) for row in report["patterns"]
    )
    assert (
        sum(row["nodes_saved"] for row in report["patterns"])
        == report["before"]["nodes"] - report["after"]["nodes"]
    )
    assert sum(row["fired"] for row in report["patterns"]) == len(report["rewrites"])


def test_each_option_is_also_a_flag():
    flags = {parameter.name.removeprefix("no_") for parameter in optimize.params}
    assert flags - {"source", "target", "quiet", "external_data"} == set(Options.__annotations__)


def test_quiet(command, transformer, tmp_path):
    assert command(transformer, tmp_path / "out.onnx", *PACKS, "--quiet") == (0, "", "")


def test_version_and_help_do_not_import_onnx():
    code = "import sys; from onnxhone._driver.cli import main; main(['--version']); main(['--help']); print('onnx' in sys.modules)"
    out = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert out.startswith(f"onnxhone {onnxhone.__version__}\n")
    assert "onnxhone model.onnx better.onnx" in out
    assert out.endswith("False\n")


def test_a_plain_run_imports_nothing_that_it_does_not_use(transformer, tmp_path):
    code = "import sys; from onnxhone._driver.cli import main; main(sys.argv[1:]); print({'onnxscript', 'onnxruntime', 'rich', 'sympy'} & sys.modules.keys())"
    arguments = [sys.executable, "-c", code, transformer, tmp_path / "out.onnx", "-q", *PACKS]
    assert subprocess.run(arguments, capture_output=True, text=True, check=True).stdout == "set()\n"


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(transformer, tmp_path):
    ours, theirs = os.openpty()
    arguments = [sys.executable, "-m", "onnxhone", transformer, tmp_path / "out.onnx", *PACKS]
    subprocess.run(
        arguments,
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
        check=True,
    )
    assert b"rewrites" in os.read(ours, 1 << 16)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--patterns", "clenup"], "did you mean 'cleanup'"),
        (["--fold-limit", "lots"], "not a size"),
        (["--stop-after", "-1"], "--stop-after"),
        (["--target-opset", "500"], "no opset 500"),
        (["--max-float-type", "int32"], "float16"),
        (["--report", "report.txt"], ".json or .html"),
        (["--verfy"], "--verify"),
        (["--feeds", "nowhere.npz"], "nowhere.npz"),
    ],
)
def test_bad_usage_is_one_line_and_writes_nothing(command, transformer, tmp_path, arguments, cause):
    status, out, err = command(transformer, tmp_path / "out.onnx", *PACKS, *arguments)
    assert (status, out, err.count("\n"), list(tmp_path.iterdir())) == (2, "", 1, [])
    assert err.startswith("error: ")
    assert cause in err


def test_the_summary_says_what_would_allow_more(command, tmp_path):
    model = parse("""g (float[N,4] x, float[4] w) => (float[N,4] y)
        <float[4] w = {1, 2, 3, 4}, float r = {1.4142135}, float one = {1}, float half = {0.5}> {
        t = Mul(x, w) d = Div(t, r) e = Erf(d) a = Add(e, one) m = Mul(t, a) y = Mul(m, half)
    }""")
    onnx.save(model, tmp_path / "in.onnx")
    out = command(tmp_path / "in.onnx", tmp_path / "out.onnx", *PACKS)[1]
    assert "--target-opset 20 would allow: Gelu (1)" in out
    assert "--freeze-defaults" in out


def test_inspect(command, transformer, tmp_path):
    found = json.loads(command("inspect", transformer, "--json")[1])
    assert found["inputs"][0] == {"name": "input_ids", "type": "int64[batch,seq]"}
    assert (found["largest_tensors"][0]["shape"], found["opsets"]["ai.onnx"]) == ([100, 32], 23)
    assert found["types"]["float"]["bytes"] == 4 * found["types"]["float"]["parameters"]
    command(transformer, tmp_path / "out.onnx", *PACKS, "--target-opset", 23)
    rows = [
        line.split()
        for line in command("inspect", transformer, tmp_path / "out.onnx")[1].splitlines()
    ]
    assert ["Attention", "-", "1"] in rows


def test_a_pack_can_still_use_sympy_through_onnx_ir():
    code = (
        "from onnxhone._model import deferring; deferring.import_onnx_ir(); import onnx_ir as ir;"
        "print((ir.SymbolicDim('n + 1') * 2).simplify()); import sympy.abc; print(sympy.abc.x)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "2*n + 2\nx\n"
