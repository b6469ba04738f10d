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


def test_a_cut_behind_an_operator_of_onnx_runtime():
    text = "g (float[N,3] x) => (float[N,3] y) { q = com.microsoft.QuickGelu(x) n = Neg(q) y = Sin(n) }"
    result = onnxhone.optimize(parse(text, domains=["com.microsoft"]), [], inputs="q", outputs="n")
    assert declared([*result.graph.input, *result.graph.output]) == {"q": ["N", 3], "n": ["N", 3]}
    np.testing.assert_array_equal(run(result, q=normal(2, 3))[0], -normal(2, 3))


SWITCHED = """g (float[N,2] x, int32 rate, bool on, float[2] gain, float[K] free) => (float[N,2] y, float[K] z) <int32 high = {44100}> {
    e = Equal(rate, high) c = And(e, on) z = Neg(free)
    y = If(c) <then_branch = t () => (float[N,2] a) { a = Mul(x, gain) }, else_branch = f () => (float[N,2] b) { b = Sin(x) }>
}"""


@pytest.mark.parametrize(
    ("values", "gain"),
    [
        ({"rate": 44100, "on": True, "gain": np.array([2, 3])}, [2, 3]),
        (["rate=44100", "on=true", "gain=[2, -0.5]"], [2, -0.5]),
        (["rate=44100", "on=1", "gain=4"], [4, 4]),
    ],
)
def test_an_input_with_a_value_becomes_a_constant(values, gain):
    result = onnxhone.optimize(parse(SWITCHED), [], input_value=values, verify=True)
    assert (sorted(ops(result)), list(declared(result.graph.input))) == (
        ["Mul", "Neg"],
        ["x", "free"],
    )
    x = normal(3, 2)
    np.testing.assert_array_equal(run(result, x=x, free=normal(1))[0], x * np.float32(gain))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("rat=1", "no input 'rat'; did you mean 'rate'"),
        ("rate", "not of the form NAME=VALUE"),
        ("rate=1.5", "of type int32 cannot hold"),
        ("rate=3000000000", "cannot hold"),
        ("rate=fast", "cannot hold"),
        ("on=2", "cannot hold"),
        ("gain=1e60", "cannot hold"),
        ("gain=[1, 2, 3]", r"has the shape \[2\], not \[3\]"),
        ("free=1", r"has the shape \[K\], not \[\]"),
        (["rate=1", "rate=2"], "given both 1 and 2"),
    ],
)
def test_a_value_that_does_not_fit_is_named(value, cause):
    with pytest.raises(onnxhone.Error, match=cause):
        onnxhone.optimize(parse(SWITCHED), [], input_value=value)


SCORES = 'g (float[B,S,4] x) => (float[B,S,4] "out:0", float[B,S,4] z) { "out:0" = Tanh(x) z = Neg("out:0") }'


@pytest.mark.parametrize(
    ("part", "index", "shape"),
    [
        (":, -1", np.s_[:, -1], ["B", 4]),
        ("..., 1:3", np.s_[..., 1:3], ["B", "S", 2]),
        ("0, ..., ::-2", np.s_[0, ..., ::-2], ["S", 2]),
        (":, :, -9:9,", np.s_[:], ["B", "S", 4]),
        (":", np.s_[:], ["B", "S", 4]),
        ("-1, -2, 3", np.s_[-1, -2, 3], []),
    ],
)
def test_an_output_is_sliced_as_in_numpy_and_its_other_readers_get_it_whole(part, index, shape):
    result = onnxhone.optimize(parse(SCORES), [], slice_output=f"out:0[{part}]")
    onnx.checker.check_model(result, full_check=True)
    assert declared(result.graph.output) == {"out:0": shape, "z": ["B", "S", 4]}
    (whole, z), (got, same) = (run(m, x=normal(2, 3, 4)) for m in (parse(SCORES), result))
    np.testing.assert_array_equal(got, whole[index], strict=True)
    np.testing.assert_array_equal(same, z)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("out:1[0]", "no output 'out:1'; did you mean 'out:0'"),
        ("z[0, 0, 0, 0]", "the output has 3 axes"),
        ("z[..., 4]", "4 is past the end of an axis of size 4"),
        *(
            (text, "is not an output and a part of it")
            for text in ("z", "z[]", "z[:, -1", "z[n]", "z[::0]", "z[1:2:3:4]", "z[..., ...]")
        ),
    ],
)
def test_a_bad_slice_is_one_line(command, tmp_path, text, cause):
    onnx.save(parse(SCORES), tmp_path / "in.onnx")
    flags = ["--patterns", "none", "--slice-output", text]
    status, _, err = command(tmp_path / "in.onnx", tmp_path / "out.onnx", *flags)
    assert (status, err.count("\n")) == (2, 1)
    assert cause in err


def test_verification_compares_the_slice_with_the_same_part_of_the_original():
    wrong = onnxhone.rule(lambda x: onnxhone.op.Tanh(x))(lambda x: onnxhone.op.Erf(x))
    options = {"slice_output": ["z[:, -1:]"], "verify": True}
    assert run(onnxhone.optimize(parse(SCORES), [], **options), x=normal(2, 3, 4))[1].shape == (
        2,
        1,
        4,
    )
    with pytest.raises(onnxhone.VerificationError):
        onnxhone.optimize(parse(SCORES), [wrong], **options)
