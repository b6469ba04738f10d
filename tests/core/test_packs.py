import json
import sys

import pytest

import onnxhone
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
