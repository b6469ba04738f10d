import numpy as np
import onnx
import pytest

import onnxhone
from tests.models import assert_same, normal, ops, parse, run, with_weights


def declared(values):
    return {
        v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values
    }


def dense():
    text = """g (float[batch,K] "x:0", float[batch,3] z) => (float[batch,3] y) {
        [dense] h = MatMul("x:0", w) t = Tanh(h) m = MatMul(t, v) y = Add(m, z)
    }"""
    return with_weights(parse(text), w=normal(4, 5), v=normal(5, 3))


def test_a_static_transformer_keeps_no_shape_arithmetic(transformer):
    result = onnxhone.optimize(
        transformer, "cleanup+fusions", dim={"batch": 1, "seq": 16}, verify=True
    )
    assert not {"Shape", "Concat", "Range"} & set(ops(result))
    assert list(declared(result.graph.output).values()) == [[1, 16, 32]]


@pytest.mark.parametrize(("shape", "batch"), [("x:0:2,4", 2), ({"x:0": ["rows", 4]}, "rows")])
def test_a_shape_also_fixes_the_names_that_it_replaces(shape, batch):
    result = onnxhone.optimize(dense(), [], input_shape=shape)
    assert declared([*result.graph.input, *result.graph.output]) == {
        "x:0": [batch, 4],
        "z": [batch, 3],
        "y": [batch, 3],
    }


def test_expressions_of_fixed_names_are_worked_out():
    model = parse(
        'g (float[past] a, float[seq] b, float["past + seq"] m) => (float[?] y) { c = Concat<axis=0>(a, b) y = Mul(c, m) }'
    )
    result = onnxhone.optimize(model, [], dim=["past=3", "seq=2"])
    assert declared([result.graph.input[2], *result.graph.output]) == {"m": [5], "y": [5]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_shape": "z:2,7"}, "MatMul node 'dense' needs the sizes"),
        ({"input_shape": "z:2"}, "has 1 sizes"),
        ({"input_shape": ["z:2,3", "x:0:5,4"]}, "makes batch 5, but it is already 2"),
        ({"input_shape": "zz:2,3"}, "did you mean 'z'"),
        ({"input_shape": "z:-1,3"}, "neither a size nor a name"),
        ({"dim": "K=9"}, "K=9 contradicts the model: MatMul node 'dense' needs the sizes 9 and 4"),
        ({"dim": "bach=1"}, "did you mean 'batch'"),
        ({"dim": "batch"}, "NAME=SIZE"),
        ({"outputs": "hh"}, "did you mean 'h'"),
    ],
)
def test_contradictions_and_slips_are_named(options, cause):
    with pytest.raises(onnxhone.Error, match=cause):
        onnxhone.optimize(dense(), [], **options)


def test_freeze_defaults():
    model = parse(
        "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { n = Neg(w) y = Add(x, n) }"
    )
    result = onnxhone.optimize(model, [], freeze_defaults=True)
    assert (ops(result), list(declared(result.graph.input))) == (["Add"], ["x"])
    assert_same(model, result, x=normal(2))


def test_cutting_keeps_what_lies_between():
    result = onnxhone.optimize(dense(), [], inputs="h", outputs="t,m", verify=True)
    onnx.checker.check_model(result, full_check=True)
    assert declared([*result.graph.input, *result.graph.output]) == {
        "h": ["batch", 5],
        "t": ["batch", 5],
        "m": ["batch", 3],
    }
    assert [tensor.name for tensor in result.graph.initializer] == ["v"]
    h = normal(2, 5)
    np.testing.assert_allclose(run(result, h=h)[1], np.tanh(h) @ normal(5, 3), 1e-5, 1e-6)


def test_inputs_that_are_still_needed_stay_and_new_ones_can_be_fixed():
    with pytest.warns(onnxhone.ModelWarning, match="also depend on the inputs \\['z'\\]"):
        result = onnxhone.optimize(dense(), [], inputs=["t"], dim={"batch": 1})
    assert declared(result.graph.input) == {"t": [1, 5], "z": [1, 3]}


def test_names_can_be_exchanged():
    model = parse("g (float[a,b] x, float[a,b] z) => (float[a,b] y) { y = Add(x, z) }")
    result = onnxhone.optimize(model, [], input_shape={"x": ["b", 3]})
    assert list(declared([*result.graph.input, *result.graph.output]).values()) == [["b", 3]] * 3


def test_a_size_reaches_into_expressions_and_must_fit_them_and_defaults():
    model = parse(
        'g (float[p] k, float[s] x, float["p + s"] z) => (float["p + s"] y) <float[2] k = {1, 2}> { c = Concat<axis=0>(k, x) y = Add(c, z) }'
    )
    assert declared(onnxhone.optimize(model, [], dim="s=1").graph.output) == {"y": ["p+1"]}
    with pytest.raises(onnxhone.Error, match="both 1 and 5"):
        onnxhone.optimize(model, [], input_shape=["k:2", "x:3", "z:1"])
    with pytest.raises(onnxhone.Error, match="p=3 contradicts the default of 'k'"):
        onnxhone.optimize(model, [], dim="p=3")
