"""The check on the engine, with engines whose faults nobody has listed."""

import contextlib
import io
import json
import os
import shlex
import sys
import warnings

import numpy as np
import onnx
import pytest

import onnxhone
from onnxhone._check.running.processes import Engine
from onnxhone._check.running.runner import Runner
from onnxhone._target.passes.pipeline import load
from tests.engines.strangers import Stranger, after, chain, of
from tests.models import all_nodes, assert_same, normal, ops, parse, run, with_weights

X = normal(3, 4)


@pytest.fixture
def ship(tmp_path):
    """Gives the result, and the report as JSON."""

    def optimize(model, backend=None, **options):
        path = tmp_path / "report.json"
        result = onnxhone.optimize(model, backend=backend, report=path, **options)
        return result, json.loads(path.read_text())

    return optimize


def remedies(report):
    return [repair["remedy"] for repair in report["engine"]["repairs"]]


def test_a_run_that_finds_nothing_loads_once(ship, tmp_path):
    _, report = ship(chain(20), Stranger("refusal", of("Relu"), tmp_path / "log"))
    assert (tmp_path / "log").read_text() == "."
    assert report["engine"] == {"version": None, "error": 0, "repairs": []}


def test_no_verify_loads_nothing(ship, tmp_path):
    _, report = ship(chain(4), Stranger("refusal", of("Sin"), tmp_path / "log"), verify=False)
    assert report["engine"] is None and not (tmp_path / "log").exists()


@pytest.mark.parametrize("symptom", ["refusal", "crash", "hang", "wrong result"])
def test_each_symptom_is_located_and_mended(ship, symptom):
    model = chain(6, at2="Softplus", at4="Softplus")
    result, report = ship(
        model, Stranger(symptom, of("Softplus")), time_limit=1 + 9 * (symptom != "hang")
    )
    (repair,) = report["engine"]["repairs"]
    assert (repair["node"], repair["operator"], repair["symptom"]) == ("n2", "Softplus", symptom)
    assert "Softplus" not in ops(result) and not report["warnings"]
    assert report["after"]["nodes"] == len(result.graph.node)
    assert 'unsupported = ["Softplus"]' in report["hints"][-1]
    assert_same(model, result, x=X)


@pytest.mark.parametrize("symptom", ["refusal", "wrong result"])
def test_one_fault_in_500_nodes_costs_about_a_dozen_loads(ship, tmp_path, symptom):
    engine = Stranger(symptom, of("LeakyRelu"), tmp_path / "log")
    _, report = ship(chain(500, at333="LeakyRelu"), engine)
    assert [repair["node"] for repair in report["engine"]["repairs"]] == ["n333"]
    assert len((tmp_path / "log").read_text()) <= 14


def test_only_the_nodes_that_are_alike_are_lowered(ship):
    def has_fault(node, model):
        return node.op_type == "Softmax" and node.attribute[0].i == 0

    model = chain(5, at1="Softmax<axis = 0>", at3="Softmax<axis = -1>")
    result, report = ship(model, Stranger("wrong result", has_fault))
    assert ops(result).count("Softmax") == 2
    assert "operators.Softmax = { attributes = { axis = [-1] } }" in report["hints"][-1]
    assert_same(model, result, x=X)


@pytest.mark.parametrize("symptom", ["crash", "wrong result"])
def test_a_fault_of_two_nodes_gets_a_no_op_between_them(ship, symptom):
    model = chain(12, at3="Cos", at7="Cos", at8="Tan", at9="Cos")
    result, report = ship(model, Stranger(symptom, after("MatMul", "Cos")))
    assert remedies(report) == ["put Max(x, x) before Cos"] and ops(result).count("Max") == 2
    assert_same(model, result, x=X)


def test_our_own_rewrite_is_left_out_first(ship):
    model = parse("g (float[N,4] x) => (float[N,3] y) { p = MatMul(x, w) y = Add(p, b) }")
    with_weights(model, w=normal(4, 3), b=normal(3))
    assert ops(onnxhone.optimize(model)) == ["Gemm"]
    result, report = ship(model, Stranger("wrong result", of("Gemm")))
    assert ops(result) == ["MatMul", "Add"] and remedies(report)[0].startswith("left out fusions:")
    assert not report["rewrites"]


def test_a_rewrite_that_removed_a_protection_is_left_out(ship):
    def has_fault(node, model):
        return node.op_type == "Cos" and "Neg" not in ops(model)

    model = parse("g (float[N,4] x) => (float[N,4] y) { a = Neg(x) b = Neg(a) y = Cos(b) }")
    result, report = ship(model, Stranger("crash", has_fault))
    assert ops(result) == ["Neg", "Neg", "Cos"] and remedies(report)[0].startswith("left out")


def test_another_opset_is_tried(ship):
    def has_fault(node, model):
        return model.opset_import[0].version > 13

    result, report = ship(chain(4), Stranger("refusal", has_fault))
    assert result.opset_import[0].version == report["after"]["opset"] <= 13
    with pytest.warns(onnxhone.ModelWarning, match="stranger refuses"):
        result, _ = ship(chain(4), Stranger("refusal", has_fault), target_opset=17)
    assert result.opset_import[0].version == 17


def test_what_a_lowering_brings_in_is_mended_too(ship):
    model = chain(3, at1="Mish")
    model.opset_import[0].version = 18
    result, _ = ship(model, Stranger("refusal", of("Mish", "Softplus", "Abs")))
    assert {"Mish", "Softplus", "Abs"}.isdisjoint(ops(result))
    assert_same(model, result, x=X)


BODIES = {
    "If": """y = If(c) <then_branch = a () => (float[3,4] p) { p = Cos(x) },
        else_branch = b () => (float[3,4] q) { t = Sin(x) u = Softplus(t) q = Cos(u) }>""",
    "Loop": """n = Cast<to = 7>(c) y = Loop(n, "", x) <body = b (int64 i, bool go, float[3,4] h)
        => (bool on, float[3,4] q) { on = Identity(go) u = Softplus(h) q = Cos(u) }>""",
    "Scan": """y = Scan(x) <num_scan_inputs = 1,
        body = b (float[4] h) => (float[4] q) { u = Softplus(h) q = Cos(u) }>""",
}


@pytest.mark.parametrize("symptom", ["refusal", "wrong result"])
@pytest.mark.parametrize("owner", BODIES)
def test_a_fault_inside_a_subgraph(ship, owner, symptom):
    model = parse(f"g (float[3,4] x, bool c) => (float[3,4] y) {{ {BODIES[owner]} }}")
    result, report = ship(model, Stranger(symptom, of("Softplus")))
    assert [repair["operator"] for repair in report["engine"]["repairs"]] == ["Softplus"]
    assert owner in ops(result) and "Softplus" not in ops(result)


def test_a_fault_in_the_arithmetic_of_sizes(ship):
    model = parse(
        """g (float[N,4] x) => (float[N,4] y) { s = Sin(x) n = Size(s) f = Cast<to = 1>(n)
        r = Reciprocal(f) t = Cos(r) y = Mul(s, t) }"""
    )
    _, report = ship(model, Stranger("refusal", of("Reciprocal")), patterns="none")
    assert [repair["operator"] for repair in report["engine"]["repairs"]] == ["Reciprocal"]


def test_what_only_fails_to_load_is_a_warning_and_the_rest_is_still_mended(ship):
    model = chain(8, at1="Atan", at3="Softplus", at5="Atan")
    with pytest.warns(onnxhone.ModelWarning, match="Atan node 'n1' and 1 more .no such layer"):
        result, report = ship(model, Stranger("refusal", of("Atan", "Softplus")))
    assert [one["node"] for one in report["refused"]] == ["n1", "n5"]
    assert "Softplus" not in ops(result)
    with pytest.raises(onnxhone.Error, match="Atan node 'n1'"):
        ship(model, Stranger("refusal", of("Atan")), strict=True)


def test_the_flag_that_decides_an_if_is_named(ship):
    model = parse(f"g (float[3,4] x, bool c) => (float[3,4] y) {{ {BODIES['If']} }}")
    with pytest.warns(onnxhone.ModelWarning, match="If node .* --input-value c="):
        ship(model, Stranger("refusal", of("If")))


def test_a_fault_that_needs_a_free_size_names_the_flag(ship):
    def has_fault(node, model):
        return (
            node.op_type == "Atan"
            and not model.graph.input[0].type.tensor_type.shape.dim[0].dim_value
        )

    with pytest.raises(onnxhone.VerificationError, match=r"Atan node 'n1'.*--input-shape"):
        ship(chain(3, at1="Atan"), Stranger("wrong result", has_fault))


PACK = """
import onnxhone
from tests.engines.strangers import Stranger, of

@onnxhone.hookimpl
def onnxhone_backends():
    return [Stranger({!r}, of("Atan"))]
"""


@pytest.fixture
def source(tmp_path):
    onnx.save(chain(40, at21="Atan"), path := tmp_path / "in.onnx")
    return path


def test_a_wrong_result_that_cannot_be_mended_writes_no_model(install, command, source):
    install("stranger", PACK.format("wrong result"))
    status, _, errors = command(
        source, target := source.with_name("out.onnx"), "--backend", "stranger"
    )
    assert status == 1 and "Atan node 'n21'" in errors and not target.exists()


def test_a_wrong_result_that_a_table_knows_writes_no_model(command, source):
    table = source.with_name("npu.toml")
    table.write_text('name = "npu"\nunsupported = ["Atan"]\nwrong = ["Atan"]')
    status, _, errors = command(source, target := source.with_name("out.onnx"), "--backend", table)
    assert status == 1 and "Atan node 'n21'" in errors and not target.exists()
    status, out, _ = command("inspect", source, "--backend", table, "--strict")
    assert status == 1 and "Atan" in out
    assert command("inspect", source, "--backend", "onnxruntime", "--strict")[0] == 0


@pytest.mark.parametrize(("count", "size"), [(6, 1e-4), (60, 4e-4)])
def test_an_engines_rounding_is_no_fault_and_the_error_is_true(ship, count, size):
    model = chain(count)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", onnxhone.ModelWarning)
        result, report = ship(
            model, Stranger("wrong result", of("MatMul"), size=size), feeds={"x": X}
        )
    (want,), (got,) = (
        run(model, x=X),
        Stranger("", of("MatMul"), size=size).open(_saved(result))({"x": X}),
    )
    assert not report["engine"]["repairs"]
    assert report["engine"]["error"] == pytest.approx(np.abs(got - want).max() / np.abs(want).max())


def _saved(model):
    return io.BytesIO(model.SerializeToString())


@pytest.mark.parametrize("faulty", ["Atan", "Softplus"])
def test_random_numbers_are_no_fault_and_hide_none(ship, faulty):
    text = "r = RandomNormalLike(x) s = Add(r, x) y = Softplus(s)"
    model = parse(f"g (float[N,4] x) => (float[N,4] y) {{ {text} }}")
    _, report = ship(model, Stranger("wrong result", of(faulty)))
    assert len(report["engine"]["repairs"]) == (faulty == "Softplus") and not report["warnings"]


def test_an_engine_that_is_not_installed_is_said(command, source, monkeypatch):
    monkeypatch.setitem(sys.modules, "tract", None)
    status, out, errors = command(source, source.with_name("out.onnx"), "--backend", "tract")
    assert (status, errors) == (0, "")
    assert "not checked on tract" in out and 'pip install "onnxhone[engines]"' in " ".join(
        out.split()
    )


def test_the_runtime_is_checked_with_its_optimizer_on_only_on_request(ship):
    assert ship(chain(4), "onnxruntime")[1]["engine"] is None
    report = ship(chain(4), "onnxruntime", verify=True)[1]
    assert report["engine"]["version"] and report["verification"]["agree"]


def test_a_wrong_rewrite_is_not_blamed_on_the_engine(ship):
    @onnxhone.rule(lambda x: onnxhone.op.Sin(x))
    def careless(x):
        return onnxhone.op.Tanh(x)

    with pytest.raises(onnxhone.VerificationError, match="pattern 'careless'"):
        ship(chain(4), Stranger("refusal", of()), patterns=[careless])


def test_without_usable_inputs_the_engine_still_loads_the_model(ship):
    text = "g (float[N] x) => (float[?,997] y) <int64[2] s = {-1, 997}> { r = Reshape(x, s) y = Softplus(r) }"
    with pytest.warns(onnxhone.ModelWarning, match="only loaded .* --feeds"):
        result, _ = ship(parse(text), Stranger("refusal", of("Softplus")))
    assert "Softplus" not in ops(result)


def converter(folder, operator):
    script = folder / "my converter.py"
    script.write_text(
        f"import sys; sys.exit(b{operator!r} in open(sys.argv[1][7:], 'rb').read() and 'no')"
    )
    return f"{shlex.join([sys.executable, '-S', str(script)])} --onnx={{model}}"


def test_a_command_drives_the_loop(ship, tmp_path):
    model = chain(9, at5="Softplus")
    result, report = ship(model, check_command=converter(tmp_path, "\x22\x08Softplus"))
    assert "Softplus" not in ops(result) and report["engine"]["error"] is None
    assert_same(model, result, x=X)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("true", "must say with {model}"),
        ("no-such-program {model}", "no program 'no-such-program'"),
        ("true '{model}", "cannot split"),
        ("false {model}", "fails even on a single Relu"),
    ],
)
def test_a_bad_command_says_why(command, source, text, cause):
    status, _, errors = command(source, source.with_name("out.onnx"), "--check-command", text)
    assert status == 2 and cause in errors


def test_a_command_has_no_shell(command, source):
    trace = source.with_name("trace")
    assert not command(source, source, "--check-command", f"true {{model}} ; touch {trace}")[0]
    assert not trace.exists()


@pytest.mark.parametrize("symptom", ["crash", "wrong result"])
def test_reduce_writes_a_part_that_still_fails(install, command, source, symptom):
    install("stranger", PACK.format(symptom))
    part = source.with_name("part.onnx")
    status, out, _ = command("reduce", source, part, "--backend", "stranger")
    assert status == 0 and "1 of 40 nodes: Atan node 'n21'" in out
    onnx.checker.check_model(part, full_check=True)
    assert [node.name for node in all_nodes(onnx.load(part).graph)] == ["n21"]
    again = "verify", part, part, "--feeds", part.with_suffix(".npz")
    assert command(*again)[0] == 0
    assert command(*again, "--backend", "stranger")[0] == (2 if symptom == "crash" else 1)


def test_reduce_by_a_command(command, source):
    part, text = source.with_name("part.onnx"), converter(source.parent, "Atan")
    assert command("reduce", source, part, "--check-command", text)[0] == 0
    assert ops(onnx.load(part)) == ["Atan"]


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("part.onnx", [], "needs --backend or --check-command"),
        ("part.onnx", ["--backend", "onnxruntime"], "does not fail"),
        ("in.onnx", ["--backend", "onnxruntime"], "would overwrite the model"),
    ],
)
def test_reduce_says_why_it_writes_nothing(command, source, name, flags, cause):
    before = source.read_bytes()
    status, _, errors = command("reduce", source, source.with_name(name), *flags)
    assert status == 2 and cause in errors
    assert [*source.parent.iterdir()] == [source] and source.read_bytes() == before


def test_verify_on_an_engine_prints_json(install, command, source):
    install("stranger", PACK.format("wrong result"))
    status, out, _ = command("verify", source, source, "--json", "--backend", "stranger")
    found = json.loads(out)
    assert (status, found["agree"]) == (1, False) and "Atan node 'n21'" in found["notes"][-1]
    status, out, _ = command("verify", source, source, "--json", "--backend", "onnxruntime")
    assert (status, json.loads(out)["agree"]) == (0, True)


def test_a_runner_outlives_a_crash():
    engine = Engine("it", lambda path: lambda feeds: os.abort(), lambda: None)
    with engine, Runner(load(chain(1)), "the model", engine) as runner:
        for _ in range(2):
            with pytest.raises(onnxhone.Error, match="run the model: it crashed with SIGABRT"):
                runner({})


def test_a_signal_that_is_too_short_ends_only_its_own_process():
    model = parse(
        """g (float[B,N] wave) => (float[B,T,160] y) <int64[1] a = {240}, int64[1] b = {1000000},
        int64[1] one = {1}, int64[3] rows = {0, -1, 160}> { rest = Slice(wave, a, b, one)
        hops = Reshape(rest, rows) y = Scan<num_scan_inputs = 1, scan_input_axes = [1],
        scan_output_axes = [1], body = step (float[B,160] new) => (float[B,160] frame)
        { frame = Neg(new) }>(hops) }"""
    )
    with contextlib.suppress(onnxhone.Error):  # The runtime crashes on a Scan of no steps.
        onnxhone.verify(model, model)
    assert onnxhone.verify(model, model, feeds={"wave": normal(2, 880)})


def test_a_loop_without_end_is_stopped():
    text = """g (float[1] x, bool go) => (float[1] y) { yes = Equal(go, go) y = Loop("", yes, x)
    <body = b (int64 i, bool c, float[1] h) => (bool on, float[1] k) { on = Identity(c) k = Sin(h) }> }"""
    with pytest.raises(onnxhone.Error, match="no answer in 1 s"):
        onnxhone.verify(parse(text), parse(text), time_limit=1)


def test_generated_lengths_are_padded(ship):
    def has_fault(node, model):
        return node.op_type == "GRU" and any(node.input[4:5])

    class Careless(Stranger):
        def open(self, path):
            model = onnx.load(path)
            for node in (node for node in model.graph.node if has_fault(node, model)):
                node.input[4] = ""
            return lambda feeds: run(model, **feeds)

    model = parse(
        'g (float[T,N,2] x, int32[N] n) => (float[T,1,N,2] y) { y = GRU<hidden_size = 2>(x, w, w, "", n) }'
    )
    _, report = ship(with_weights(model, w=normal(1, 6, 2)), Careless("", None))
    assert remedies(report) == ["lowered GRU by lowering:RecurrenceWithoutLengths"]


def test_no_engine_reports_its_use():
    def settings(path):
        from onnxhone_backends import drivers

        drivers.version_of(["openvino"])
        return lambda feeds: [
            os.environ["ORT_DISABLE_TELEMETRY"],
            sys.modules["openvino_telemetry"],
        ]

    with (
        Engine("it", settings, lambda: None) as engine,
        Runner(load(chain(1)), "it", engine) as runner,
    ):
        assert runner({}) == ["1", None]


def test_a_result_without_a_node_that_the_engine_refuses():
    model = parse("g (float[3] x) => (int64[1] y) { y = Shape(x) }")
    with pytest.warns(onnxhone.ModelWarning, match="mnn cannot run the result"):
        assert not ops(onnxhone.optimize(model, backend="mnn"))
