import importlib.metadata
import json
import sys

import onnx
import pytest

import onnxhone
from onnxhone._model.operators.call import shape_rule
from tests.models import ops, parse

MODEL = "g (float[N] x) => (float[N] y) { i = Identity(x) n = Neg(i) y = Cos(n) }"
PACK = '''
import onnxhone
from onnxhone import op, rule

@rule(lambda x: op.Cos(-x))
def even(x):
    """cos(-x) = cos(x)"""
    return op.Cos(x)

@onnxhone.hookimpl
def onnxhone_patterns():
    return [even]
'''


def optimize(patterns, **options):
    return ops(onnxhone.optimize(parse(MODEL), patterns, **options))


def test_an_installed_pack_joins_the_default_unless_it_opts_in(install):
    install("shy", PACK + "opt_in = True")
    assert "Neg" in optimize("default")
    assert optimize("default+shy") == ["Cos"]
    install("bold", PACK)
    assert optimize("default") == ["Cos"]
    assert "Neg" in optimize("cleanup")


def test_two_patterns_of_one_name_are_told_apart_by_pack(install, command):
    install("one", PACK)
    install("two", PACK)
    pipeline = onnxhone.Pipeline([onnxhone.passes.Rewrite("one+two", skip="one:even")])
    assert list(pipeline.run(parse(MODEL)).report.patterns) == ["two:even"]
    rows = [row for row in json.loads(command("patterns", "--json")[1]) if row["name"] == "even"]
    assert [(row["pack"], row["identity"]) for row in rows] == [
        ("one", "cos(-x) = cos(x)"),
        ("two", "cos(-x) = cos(x)"),
    ]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
        (PACK.replace("return [even]", "return 1 / 0"), "ZeroDivisionError"),
        (PACK.replace("return [even]", "return [42]"), "42 is not a pattern"),
        (PACK.replace("onnxhone_patterns", "onnxhone_pattern"), "did you mean 'onnxhone_patterns'"),
        (PACK.replace("@onnxhone.hookimpl", ""), "lacks the decorator"),
        (PACK.replace("return op.Cos(x)", "return x.nothing"), "AttributeError"),
        (
            "import onnxhone\n@onnxhone.hookimpl\ndef onnxhone_rewritten(event): 1 / 0",
            "ZeroDivision",
        ),
        (
            "import onnxhone\n@onnxhone.hookimpl\ndef onnxhone_passes(): return [lambda m: m.graph.outputs.clear() or 1 / 0]",
            "ZeroDivision",
        ),
    ],
)
def test_a_broken_pack_is_named_and_the_rest_go_on(install, source, cause):
    install("broken", source)
    with pytest.warns(onnxhone.PackWarning, match=f"'broken'.*{cause}"):
        assert optimize("cleanup+broken") == ["Neg", "Cos"]
    with pytest.raises(onnxhone.Error, match="'broken'"):
        optimize("cleanup+broken", strict=True)
    assert optimize("cleanup", strict=True) == ["Neg", "Cos"]


def test_a_pack_hears_of_each_rewrite(install):
    install(
        "ear",
        "import onnxhone\nheard = []\n@onnxhone.hookimpl\ndef onnxhone_rewritten(event): heard.append(event)",
    )
    optimize("ear+IdentityNoOp")
    (event,) = sys.modules["pack_ear"].heard
    assert (event.number, event.pack, event.pattern, event.removed) == (
        1,
        "cleanup",
        "IdentityNoOp",
        ["Identity:i"],
    )


@pytest.mark.parametrize(
    ("options", "nearest"),
    [
        ({"patterns": "clenup"}, "cleanup"),
        ({"patterns": "cleanup", "skip": ["SliceSplit"]}, "SlicesSplit"),
        ({"patterns": [], "skip": "fould"}, "fold"),
    ],
)
def test_an_unknown_name_suggests_the_nearest(options, nearest):
    with pytest.raises(onnxhone.Error, match=f"did you mean '{nearest}'"):
        optimize(**options)


SETTINGS = """
import onnxhone
from onnxhone import Option, op, rule

FACTOR, TURN = Option("factor", 1.0, "What to multiply by"), Option("turn", False)

@rule(lambda x: op.Cos(x))
def scaled(g, x):
    return op.Sin(x) * (g.get_option(FACTOR) * (-1 if g.get_option(TURN) else 1))

@onnxhone.hookimpl
def onnxhone_patterns():
    return [scaled]

@onnxhone.hookimpl
def onnxhone_options():
    return [FACTOR, TURN]
"""
ADVISING = onnxhone.Backend("npu", options={"knobs": {"factor": 5}, "knobs.turn": True})


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ({}, 1),
        ({"option": {"knobs.factor": 3}}, 3),
        ({"option": ["knobs.factor=0.5", "knobs.turn=true"]}, -0.5),
        ({"backend": ADVISING}, -5),
        ({"backend": ADVISING, "option": "knobs.turn=no"}, 5),
    ],
)
def test_an_option_comes_from_the_user_or_the_backend_or_its_default(install, options, factor):
    install("knobs", SETTINGS)
    (weight,) = onnxhone.optimize(parse(MODEL), "knobs", **options).graph.initializer
    assert onnx.numpy_helper.to_array(weight) == factor


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("knobs.facter=2", "did you mean 'knobs.factor'"),
        ("knob.factor=2", "did you mean 'knobs.factor'"),
        ("knobs.factor=much", "is of type float, unlike 'much'"),
        ({"knobs.turn": 2}, "is of type bool"),
        ("knobs.turn", "PACK.NAME=VALUE"),
    ],
)
def test_a_slip_in_an_option_is_named(install, option, cause):
    install("knobs", SETTINGS)
    with pytest.raises(onnxhone.Error, match=cause):
        optimize("knobs", option=option)


def test_options_are_listed(install, command):
    install("knobs", SETTINGS)
    row = {"name": "knobs.factor", "default": 1.0, "help": "What to multiply by"}
    assert row in json.loads(command("patterns", "--options", "--json")[1])


DESCRIBING = """
import onnxhone
from onnxhone import Operator, TensorInfo, op, rule

def same(inputs, attributes):
    return [TensorInfo(inputs[0].dtype, inputs[0].shape)]

def scale(arrays, attributes):
    return [(arrays[0] - attributes["offset"][0]) * attributes["scale"][0]]

@rule(lambda x: op.Cos(x))
def make(x):
    return op.domain("com.example").Cosine(x)

@rule(lambda x: op.domain("com.example").Cosine(-x))
def find(x):
    return op.domain("com.example").Cosine(x)

@onnxhone.hookimpl
def onnxhone_patterns():
    return [make, find]

@onnxhone.hookimpl
def onnxhone_operators():
    return [Operator("com.example::Cosine", same, version=4), Operator("ai.onnx.ml::Scaler", same, scale)]
"""


def test_a_described_domain_is_imported_at_its_version(install):
    install("vendor", DESCRIBING)
    result = onnxhone.optimize(parse(MODEL), "vendor+IdentityNoOp")
    assert ops(result) == ["Cosine"]
    assert {i.domain: i.version for i in result.opset_import} == {"": 18, "com.example": 4}


def test_a_pack_folds_an_operator_of_ai_onnx_ml(install):
    install("vendor", DESCRIBING)
    text = """g (float[2] x) => (float[2] y) <float[2] c = {3, 5}> {
        s = ai.onnx.ml.Scaler<offset=[1.0], scale=[10.0]>(c) y = Add(x, s)
    }"""
    result = onnxhone.optimize(parse(text, domains=["ai.onnx.ml"]), "vendor")
    assert ops(result) == ["Add"]
    assert onnx.numpy_helper.to_array(result.graph.initializer[0]).tolist() == [20, 40]


@pytest.mark.parametrize("place", ["Cosine(-x)", "Cosine(x)"], ids=["looked for", "built"])
def test_a_misspelt_operator_of_a_described_domain_is_named(install, place):
    install("vendor", DESCRIBING.replace(place, place.replace("Cosine", "Cosnie")))
    with pytest.raises(onnxhone.Error, match=r"Cosnie.*did you mean 'Cosine'"):
        optimize("vendor", strict=True)


@pytest.mark.parametrize(
    "body",
    ["y = Gelu(x)", "d = Div(x, r) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"],
)
def test_a_rule_and_a_bundled_fusion_that_undo_each_other_are_both_named(body):
    @onnxhone.rule(lambda x: onnxhone.op.Gelu(x))
    def spelled(x):
        return x * (onnxhone.op.Erf(x / 2**0.5) + 1.0) * 0.5

    constants = "<float r = {1.4142135}, float one = {1}, float half = {0.5}>"
    model = parse(f"g (float[N] x) => (float[N] y) {constants} {{ {body} }}", 20)
    with pytest.warns(onnxhone.PackWarning, match=r"user:spelled and fusions:\w+ undo each other"):
        result = onnxhone.optimize(model, ["fusions", spelled])
    assert ops(result) == ["Div", "Erf", "Add", "Mul", "Mul"]


def test_a_fault_in_a_packs_inference_is_an_error_under_strict(install):
    install("vendor", DESCRIBING.replace("inputs[0].shape", "inputs[7].shape"))
    model = parse(MODEL.replace("Cos", "com.example.Cosine"), domains=["com.example"])
    with pytest.warns(onnxhone.PackWarning, match="IndexError"):
        assert ops(onnxhone.optimize(model, "vendor", skip="find"))[-1] == "Cosine"
    with pytest.raises(onnxhone.Error, match=r"Cosine.*IndexError"):
        onnxhone.optimize(model, "vendor", skip="find", strict=True)


def test_a_fault_in_the_cores_inference_is_an_error_under_strict(monkeypatch):
    monkeypatch.setitem(shape_rule, "Transpose", lambda call: [][0])
    text = "g (float[2,3] x) => (float[?,?] y) { [turn] y = Transpose(x) }"
    assert ops(onnxhone.optimize(parse(text), [])) == ["Transpose"]
    with pytest.raises(onnxhone.Error, match="inference fails on Transpose node 'turn'"):
        onnxhone.optimize(parse(text), [], strict=True)


COLLECTED = """
import abc
import onnxhone
from onnxhone import PatternOptimization, op, rule
from onnxhone_cleanup.no_ops import cast_no_op

@rule(lambda x: op.Neg(op.Neg(x)))
def twice(x):
    return x

class Base(PatternOptimization, abc.ABC):
    @abc.abstractmethod
    def match(self, g, node, matched): ...

class Idle(Base):
    def match(self, g, node, matched):
        return None

class _Private(Idle):
    pass
"""


def test_a_module_gives_the_patterns_that_it_defines(install):
    install("collected", COLLECTED)
    assert [p.name for p in onnxhone.patterns_in("pack_collected")] == ["twice", "Idle"]


@pytest.mark.parametrize("module", ["onnxhone_cleanup", "onnxhone_fusions", "onnxhone_demand"])
def test_a_bundled_pack_works_alone_and_under_another_name(transformer, monkeypatch, module):
    name = module.removeprefix("onnxhone_")
    usual = onnxhone.optimize(transformer, name, target_opset=23)
    entry = importlib.metadata.EntryPoint("other", module, "onnxhone")
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [entry])
    assert ops(onnxhone.optimize(transformer, "other", target_opset=23, strict=True)) == ops(usual)


@pytest.mark.parametrize("module", ["acme", "onnxhone_acme"])
def test_the_name_of_a_module_decides_nothing(module):
    @onnxhone.rule(lambda x, alpha: onnxhone.op.LeakyRelu(x, alpha=alpha))
    def spelled(x, alpha):
        return onnxhone.op.Where(x < 0, x * alpha, x)

    spelled.__module__ = module
    model = parse("g (float[4] x) => (float[4] y) { y = LeakyRelu<alpha = 0.25>(x) }")
    with pytest.warns(onnxhone.PackWarning, match="undo each other"):
        assert "LeakyRelu" not in ops(onnxhone.optimize(model, ["cleanup+fusions", spelled]))
