"""Backends, `--lower-op` and `--max-rank`, on engines that the tests describe."""

import json
import textwrap

import numpy as np
import onnx
import pytest

import onnxhone
from onnxhone import Backend, Priority, op, rule
from tests.models import assert_same, normal, ops, parse, with_weights

# Users keep such files, so this text must stay readable as it is.
FORMAT_1 = """
format_version = 1
name = "stored"
description = "An engine with every key"
tested = "2.0"
extends = "base.toml"
hidden = false
provider = "CPUExecutionProvider"
versions = ["1.0", "2.0"]
opsets = [11, 17]
best_opset = 17
max_ir_version = 8
max_rank = 4
named_sizes = false
types = ["float32", "int64", "bool"]
supported = ["Relu", "Sin", "Cos", "Tan"]
unsupported = ["Tan"]
avoid = ["Abs"]
patterns = ["cleanup"]
skip = ["IdentityNoOp"]

[operators.Concat]
opsets = [11, 17]
types = ["float32"]
attributes = { axis = [0, 1] }
constant_inputs = [1]
max_rank = 3
max_inputs = 2

[options]

[tune]
identities = ["IdentityNoOp"]

[until."1.5"]
unsupported = ["Cos"]
"""
NPU = """\
name = "my-npu"
opsets = [11, 13]
max_ir_version = 7
max_rank = 4
types = ["float32", "int32", "int64", "bool"]
unsupported = ["Einsum", "Mod", "HardSwish", "HardSigmoid"]

[operators.Resize]
attributes = { mode = ["nearest", "linear"] }
"""
SHUFFLE = """g (float[N,8,2,3] x) => (float[N,2,4,6] y) <int64[6] apart = {-1, 2, 2, 2, 2, 3}, int64[4] joined = {-1, 2, 4, 6}> {
    a = Reshape(x, apart) t = Transpose<perm=[0, 1, 4, 2, 5, 3]>(a) y = Reshape(t, joined)
}"""


def graph(body, opset=17, more=""):
    return parse(f"g (float[N,4] x{more}) => (float[?,?] y) {{ {body} }}", opset)


@pytest.fixture
def toml(tmp_path):
    def write(text, name="npu.toml"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    return write


@pytest.fixture
def refused(command, tmp_path):
    """What a backend refuses in a model as it is, by operator."""

    def ask(model, backend):
        onnx.save(model, path := tmp_path / "asked.onnx")
        status, out, err = command("inspect", path, "--backend", backend, "--json")
        assert status == 0, err
        return {row["operator"]: row["reason"] for row in json.loads(out)["backend"]["refused"]}

    return ask


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_rnak = 4", "no key 'max_rnak'; did you mean 'max_rank'"),
        ('unsupported = ["Einsun"]', "no operator 'Einsun'; did you mean 'Einsum'"),
        ('supported = ["relu"]', "did you mean 'Relu'"),
        ('types = ["float23"]', "no type 'float23'; did you mean 'float32'"),
        ("[operators.Resise]", "did you mean 'Resize'"),
        ("[operators.Resize]\natributes = {}", "did you mean 'attributes'"),
        ('[operators.Resize]\nattributes = { mod = ["linear"] }', "did you mean 'mode'"),
        ('[operators.Resize]\nattributes = { mode = "linear" }', "not a list of values"),
        ('[operators.Resize]\nunsupported = ["Mod"]', "belongs above the first [table]"),
        ('[tune]\nunsupported = ["Mod"]', "belongs above the first [table]"),
        ("[options]\nmax_rank = 4", "belongs above the first [table]"),
        ('[operators."a::B".attributes]\navoid = ["Mod"]', "belongs above the first [table]"),
        ('[until."1"]\nextends = "mnn"', "belongs above the first [table]"),
        ('unsupported = ["onnx::HardSwish"]', "write 'HardSwish' without its domain"),
        ('avoid = ["com.microsoft::QuickGELU"]', "did you mean 'com.microsoft::QuickGelu'"),
        ('supported = ["com.microsof::Gelu"]', "did you mean 'com.microsoft::Gelu'"),
        ('supported = ["a::Warp"]\navoid = ["a::Wrap2", "a::Warb2", "a::warp"]', "'a::Warp'"),
        ('extends = "onnxruntime"\nunsupported = ["com.microsoft::CDst"]', "::CDist'"),
        ('extends = "onnxruntime"\n[operators."com.microsoft::FusedCnv"]', "::FusedConv'"),
        ('unsupported = ["com.microsoft::HardSwish"]', "did you mean 'HardSwish'"),
        ('[operators.Resize]\nattributes = { mode = ["neerest"] }', "did you mean 'nearest'"),
        ("[operators.Conv]\nattributes = { strides = [1, 1] }", "is 1, not a list"),
        ("[operators.Conv]\nconstant_inputs = [7]", "Conv has no input 7"),
        ('types = ["float"]', "did you mean 'float32'"),
        ('skip = ["SliceSplit"]', "did you mean 'SlicesSplit'"),
        ('patterns = ["fusoins"]', "did you mean 'fusions'"),
        ('extends = "onnxruntim"', "did you mean 'onnxruntime'"),
        ('extends = "npu.toml"', "extends itself"),
        ('extends = "gone.toml"', "cannot read the backend"),
        ("opsets = [17, 11]", "not the lowest and the highest"),
        ('max_rank = "4"', "max_rank is '4', not a whole number"),
        ('unsupported = "Mod"', "not a list"),
        ("[until.old]", "not a version"),
        ("max_rank 4", "is not TOML"),
        ("format_version = 2\nlater = true", "format 2, which needs a newer onnxhone"),
    ],
)
def test_a_slip_in_a_file_is_one_line(command, toml, tmp_path, text, cause):
    onnx.save(graph("y = Relu(x)"), source := tmp_path / "in.onnx")
    status, out, err = command(
        source, tmp_path / "out.onnx", "--backend", toml(f'name = "n"\n{text}')
    )
    assert (status, out, err.count("\n"), (tmp_path / "out.onnx").exists()) == (2, "", 1, False)
    assert cause in err


@pytest.mark.parametrize(
    ("backend", "cause"),
    [
        ("onnxruntim", "no backend 'onnxruntim'; did you mean 'onnxruntime'"),
        ("zzz", "see `onnxhone backends`"),
        ("onnxruntime@new", "not a version"),
        ("onnxruntime@1.2", "knows versions from 1.20 on"),
        (42, "a name, a path or an onnxhone.Backend"),
    ],
)
def test_a_slip_in_a_name(backend, cause):
    with pytest.raises(onnxhone.Error, match=cause):
        onnxhone.optimize(graph("y = Relu(x)"), [], backend=backend)


def test_only_the_name_is_required(toml, refused):
    assert refused(graph("y = Relu(x)"), toml('name = "n"')) == {}
    with pytest.raises(onnxhone.Error, match="it has no name"):
        onnxhone.optimize(graph("y = Relu(x)"), [], backend=toml("max_rank = 4"))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r = Relu(x) e = Exp(r) y = Cos(e)", {}),
        ("t = Tan(x) y = Erf(t)", dict.fromkeys(["Tan", "Erf"], "the operator is not supported")),
        ("y = Concat<axis=-1>(x, x)", {"Concat": "its axis is -1"}),
        ("y = Concat<axis=0>(x, x)", {"Concat": "its input 1 is not a constant"}),
        ("c = Constant<value=float[1,4] {1,2,3,4}>() y = Concat<axis=0>(x, c)", {}),
        (
            "c = Constant<value=float[1,4] {1,2,3,4}>() y = Concat<axis=0>(x, c, c)",
            {"Concat": "it has more than 2 inputs"},
        ),
        ("y = Relu(x) z = Concat<axis=0>(ids)", {"Concat": "it does not run on int64"}),
        ("y = Relu(x) z = Sin(half)", {"Sin": "the type float16 is not supported"}),
        ("y = Relu(x) z = Sin(tall)", {"Sin": "rank 5 is above 4"}),
    ],
)
def test_a_file_of_format_1_keeps_its_meaning(toml, refused, body, expected):
    toml('name = "base"\n[operators]\nExp = {}', "base.toml")
    model = graph(body, more=", int64[2] ids, float16[2] half, float[1,1,1,1,2] tall")
    assert refused(model, toml(FORMAT_1)) == expected


def test_a_file_as_windows_editors_save_it(toml, refused):
    text, model = f"# café\n{NPU}".replace("\n", "\r\n"), graph("y = HardSwish(x)")
    assert list(refused(model, toml(text.encode("utf-8-sig")))) == ["HardSwish"]
    with pytest.raises(onnxhone.Error, match="is not TOML in UTF-8"):
        onnxhone.optimize(model, [], backend=toml(text.encode("utf-16")))


def test_a_file_extends_one_beside_it_and_may_take_back_a_refusal(toml, refused):
    toml('name = "base"\nunsupported = ["Sin", "Cos"]', "engines/base.toml")
    text = 'name = "top"\nextends = "base.toml"\nunsupported = ["Tan"]\n[operators]\nCos = {}'
    model = graph("s = Sin(x) c = Cos(s) y = Tan(c)")
    assert list(refused(model, toml(text, "engines/top.toml"))) == ["Sin", "Tan"]


VENDOR = """
from pathlib import Path
import onnxhone

class Chip(onnxhone.Backend):
    file = Path(__file__).with_name("chip.toml")

    def refusal(self, g, node):
        if node.op_type == "Tan" and g.node_before(node.inputs[0]) is not None:
            return "it must come first"
        return super().refusal(g, node)

@onnxhone.hookimpl
def onnxhone_backends():
    return [Chip, Path(__file__).with_name("plain.toml"), onnxhone.Backend("made", unsupported=["Cos"])]
"""
CHIP = """
name = "chip"
description = "A chip"
versions = ["1.0", "2.0"]
[until."1.10"]
unsupported = ["Cos"]
[until."1.2"]
unsupported = ["Sin"]
"""


@pytest.fixture
def vendor(install):
    site = install("vendor", VENDOR)
    (site / "chip.toml").write_text(CHIP)
    (site / "plain.toml").write_text('name = "plain"\ntested = "3.1"\nunsupported = ["Sin"]')


@pytest.mark.parametrize(
    ("backend", "expected"),
    [
        ("plain", ["Sin"]),
        ("made", ["Cos"]),
        ("chip", ["Tan"]),
        ("chip@1.11", ["Tan"]),
        ("chip@1.10.3", ["Cos", "Tan"]),
        ("chip@1.9", ["Cos", "Tan"]),
        ("chip@1.2", ["Sin", "Cos", "Tan"]),
    ],
)
def test_a_pack_offers_backends_and_their_versions(vendor, refused, backend, expected):
    assert list(refused(graph("s = Sin(x) c = Cos(s) y = Tan(c)"), backend)) == expected


def test_a_file_inherits_the_methods_and_version_of_what_it_extends(vendor, toml, refused):
    mine = toml('name = "mine"\nextends = "chip@1.9"')
    assert refused(graph("c = Cos(x) y = Tan(c)"), mine) == {
        "Cos": "the operator is not supported",
        "Tan": "it must come first",
    }
    with pytest.raises(onnxhone.Error, match="has no versions, so leave out @1"):
        onnxhone.optimize(graph("y = Tan(x)"), [], backend="plain@1")


def test_the_list_of_backends(vendor, command):
    rows = {row["name"]: row for row in json.loads(command("backends", "--json")[1])}
    assert rows["chip"] == {
        "name": "chip",
        "description": "A chip",
        "tested": None,
        "versions": ["1.0", "2.0"],
        "opsets": None,
    }
    lines = [" ".join(line.split()) for line in command("backends")[1].splitlines()]
    assert {"chip not run here A chip", "plain run on 3.1"} < set(lines)


def test_a_method_that_raises_is_named():
    class Faulty(Backend):
        def refusal(self, g, node):
            return 1 / 0

    with pytest.raises(onnxhone.Error, match="the backend npu raised ZeroDivisionError"):
        onnxhone.optimize(graph("y = Relu(x)"), [], backend=Faulty("npu"))


@pytest.mark.filterwarnings("error::onnxhone.ModelWarning")
def test_ten_lines_describe_an_npu(toml):
    text = """g (float[N,8,2,3] x, int64[N] i) => (float[N,2,4,5] y, int64[N] r)
        <int64[6] apart = {-1, 2, 2, 2, 2, 3}, int64[4] joined = {-1, 2, 4, 6}, int64 seven = {7}> {
        h = HardSwish(x) a = Reshape(h, apart) t = Transpose<perm=[0, 1, 4, 2, 5, 3]>(a) j = Reshape(t, joined)
        e = Einsum<equation="nchw,kw->nchk">(j, w) y = Gelu(e) r = Mod(i, seven)
    }"""
    model = with_weights(parse(text, 20), w=normal(5, 6))
    result = onnxhone.optimize(model, "cleanup+fusions", backend=toml(NPU))
    assert (result.opset_import[0].version, result.ir_version) == (13, 7)
    assert not {"Einsum", "Mod", "HardSwish", "HardSigmoid"} & set(ops(result))
    assert max(len(v.type.tensor_type.shape.dim) for v in result.graph.value_info) == 4
    assert_same(model, result, 1e-4, x=normal(3, 8, 2, 3), i=np.array([-9, 0, 23]))


def test_types_that_the_engine_lacks_are_narrowed():
    model = parse("g (double[N] x) => (double[N] y) { t = Tanh(x) y = Neg(t) }")
    backend = Backend("npu", types=["float32"])
    result = onnxhone.optimize(model, [], backend=backend, narrow_io=True, strict=True)
    assert ops(result) == ["Tanh", "Neg"]
    assert result.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT


def test_what_stays_refused_is_one_warning_and_in_the_report(command, toml, tmp_path):
    onnx.save(
        graph("h = HardSwish(x) [a] s = Sin(h) [b] y = Sin(s)"), source := tmp_path / "in.onnx"
    )
    flags = ["--backend", toml('name = "npu"\nunsupported = ["Sin", "HardSwish"]')]
    status, out, err = command(
        source, tmp_path / "out.onnx", *flags, "--report", tmp_path / "r.json"
    )
    report = json.loads((tmp_path / "r.json").read_text())
    row = {"operator": "Sin", "reason": "the operator is not supported", "obstacle": ""}
    assert (report["backend"], report["refused"]) == ("npu", [{"node": n, **row} for n in "ab"])
    assert (status, err) == (0, f"warning: {report['warnings'][0]}\n")
    assert "backend npu: 2 nodes refused" in out
    assert command(source, tmp_path / "strict.onnx", *flags, "--strict")[0] == 2
    assert not (tmp_path / "strict.onnx").exists()
    lines = [" ".join(line.split()) for line in command("inspect", source, *flags)[1].splitlines()]
    assert "HardSwish the operator is not supported 1 none" in lines
    assert "Sin the operator is not supported 2 2" in lines


@rule(lambda x: op.Max(x, -x))
def magnitude(x):
    return op.Abs(x)


@pytest.mark.parametrize("key", ["unsupported", "avoid"])
def test_no_rewrite_brings_in_what_the_engine_lacks_or_is_slow_at(key):
    model, backend = graph("n = Neg(x) y = Max(x, n)"), Backend("npu", **{key: ["Abs"]})
    assert ops(onnxhone.optimize(model, magnitude, backend=Backend("npu"))) == ["Abs"]
    assert ops(onnxhone.optimize(model, magnitude, backend=backend)) == ["Neg", "Max"]
    assert "npu" in str(onnxhone.explain(model, magnitude, patterns=[], backend=backend))


@rule(lambda x: op.Tan(x), priority=Priority.LOWER)
def tangent(x):
    return op.Sin(x) / op.Cos(x)


@rule(lambda x: op.Cos(x), priority=Priority.LOWER)
def cosine(x):
    return op.Sin(x + np.pi / 2)


@pytest.mark.filterwarnings("ignore::onnxhone.ModelWarning")
@pytest.mark.parametrize(
    ("lacks", "expected"),
    [
        ([], ["Tan"]),
        (["Tan"], ["Cos", "Div", "Sin"]),
        (["Tan", "Cos"], ["Add", "Div", "Sin", "Sin"]),
        (["Tan", "Cos", "Sin"], ["Tan"]),
    ],
)
def test_a_lowering_passes_through_refused_operators_only_to_reach_accepted_ones(lacks, expected):
    backend = Backend("npu", unsupported=lacks)
    result = onnxhone.optimize(graph("y = Tan(x)"), [tangent, cosine], backend=backend)
    assert sorted(ops(result)) == expected


def test_no_fusion_undoes_lower_op():
    model = with_weights(graph("y = LayerNormalization(x, w)"), w=normal(4))
    result = onnxhone.optimize(model, "cleanup+fusions", lower_op="LayerNormalization")
    assert "LayerNormalization" not in ops(result)
    assert_same(model, result, x=normal(3, 4))


def test_max_rank():
    result = onnxhone.optimize(parse(SHUFFLE), [], max_rank=4)
    assert all(len(v.type.tensor_type.shape.dim) <= 4 for v in result.graph.value_info)
    assert ops(result) == ["DepthToSpace"]
    assert_same(parse(SHUFFLE), result, x=normal(3, 8, 2, 3))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lower_op": "Sin"}, "Sin.*'wave'"),
        ({"max_rank": 1}, "rank 2 is above 1"),
        (
            {"lower_op": "Einsun"},
            "--lower-op: there is no operator 'Einsun'; did you mean 'Einsum'",
        ),
        ({"max_rank": 0}, "a number of axes"),
    ],
)
def test_a_demand_that_cannot_be_met_is_an_error(options, cause):
    with pytest.raises(onnxhone.Error, match=cause):
        onnxhone.optimize(graph("[wave] y = Sin(x)"), [], **options)


def test_the_opset_is_brought_into_range_unless_the_user_names_one():
    model, backend = graph("y = Relu(x)", 11), Backend("npu", opsets=[13, 17])
    assert onnxhone.optimize(model, [], backend=backend).opset_import[0].version == 13
    with pytest.warns(onnxhone.ModelWarning, match="takes opsets 13 to 17, not 18"):
        result = onnxhone.optimize(model, [], backend=backend, target_opset=18)
    assert result.opset_import[0].version == 18


@pytest.mark.parametrize("text", ['unsupported = ["ai.onnx::Sin"]', '[operators."ai.onnx::Sin"]'])
def test_a_standard_operator_with_its_domain_is_not_silently_ignored(toml, text):
    with pytest.raises(onnxhone.Error, match="write 'Sin' without its domain"):
        onnxhone.optimize(graph("y = Sin(x)"), [], backend=toml(f'name = "n"\n{text}'))


@pytest.mark.parametrize("name", ["com.example::Gelu", "com.microsoft::DynamicQuantizeLSTM"])
def test_an_operator_that_only_the_file_knows_is_no_slip(name):
    backend = Backend("npu", supported=["Relu", name], unsupported=["com.example::Other"])
    assert ops(onnxhone.optimize(graph("y = Relu(x)"), [], backend=backend)) == ["Relu"]


@pytest.mark.parametrize("name", ["onnx::Gemm", "com.microsoft::QuickGELU"])
def test_a_slip_in_an_operator_to_avoid(name):
    with pytest.raises(onnxhone.Error, match=r"without its domain|did you mean"):
        onnxhone.optimize(graph("y = Relu(x)"), [], avoid_op=name)


def test_no_node_is_formed_that_is_refused_once_its_operand_is_folded():
    class Engine(Backend):
        def refusal(self, g, node):
            return (
                "of a constant" if node.op_type == "Sub" and g.is_constant(node.inputs[1]) else None
            )

    subtracts = rule(lambda x, c: x + c)(lambda x, c: x - op.Neg(c))
    model = parse("g (float[2] x) => (float[2] y) <float[2] c = {1, 2}> { y = Add(x, c) }")
    assert ops(onnxhone.optimize(model, [subtracts], backend=Engine("e"), strict=True)) == ["Add"]
