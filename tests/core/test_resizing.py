"""`--input-shape` on a size that the export fixed."""

import numpy as np
import onnx
import pytest

import onnxhone
from onnxhone._target.passes.resizing import samples
from tests.core.test_interface import declared
from tests.models import assert_same, normal, ops, parse, run, with_weights


def exported_at_one(shape, result, constants, body, **weights):
    text = f"g (float{list(shape)} x) => (float{list(result)} y) <{constants}> {{ {body} }}"
    return with_weights(parse(text), **weights)


AT_ONE = {
    "a target that flattens": exported_at_one(
        (1, 3, 2),
        (1, 5),
        "int64[2] to = {1, -1}",
        "f = Reshape(x, to) y = MatMul(f, w)",
        w=normal(6, 5),
    ),
    "heads merged with the batch": exported_at_one(
        (1, 2, 6),
        (1, 12),
        "int64[3] heads = {2, 2, 3}, int64[2] back = {1, 12}",
        "h = Reshape(x, heads) s = Softmax(h) y = Reshape(s, back)",
    ),
    "the sizes of a Resize": exported_at_one(
        (1, 1, 2, 3), (1, 1, 4, 6), "int64[4] to = {1, 1, 4, 6}", 'y = Resize(x, "", "", to)'
    ),
    "a class token": exported_at_one(
        (1, 2, 3), (1, 3, 3), "float[1,1,3] token = {1, 2, 3}", "y = Concat<axis=1>(token, x)"
    ),
    "an initial state": exported_at_one(
        (1, 4, 3),
        (1, 1, 2),
        "float[1,1,2] state = {0.5, -1}",
        't = Transpose<perm=[1, 0, 2]>(x) all, h = RNN<hidden_size=2>(t, w, r, "", "", state) y = Transpose<perm=[1, 0, 2]>(h)',
        w=normal(1, 2, 3),
        r=normal(1, 2, 2),
    ),
}


@pytest.mark.filterwarnings("error::onnxhone.ModelWarning")
@pytest.mark.parametrize("batch", [3, "N"])
@pytest.mark.parametrize("kind", AT_ONE)
def test_a_model_of_batch_1_takes_another_and_agrees_row_by_row(kind, batch):
    model = AT_ONE[kind]
    rest = declared(model.graph.input)["x"][1:]
    result, x = onnxhone.optimize(model, [], input_shape={"x": [batch, *rest]}), normal(3, *rest)
    onnx.checker.check_model(result, full_check=True)
    rows = np.concatenate([run(model, x=row[None])[0] for row in x])
    np.testing.assert_allclose(run(result, x=x)[0], rows, 1e-5, 1e-6, strict=True)
    assert declared(result.graph.output)["y"] == [batch, *rows.shape[1:]]


@pytest.mark.parametrize("sizes", [[6, 10], ["H", "W"]])
def test_a_model_of_fixed_resolution_takes_another(sizes):
    def head(height, width):
        return exported_at_one(
            (1, 2, height, width),
            (1, 2, height * width),
            f"int64[4] up = {{1, 2, {height}, {width}}}, int64[3] flat = {{1, 2, {height * width}}}",
            'p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x) u = Resize(p, "", "", up) a = Add(u, x) y = Reshape(a, flat)',
        )

    result = onnxhone.optimize(head(8, 8), [], input_shape={"x": [1, 2, *sizes]})
    assert_same(head(6, 10), result, x=normal(1, 2, 6, 10))


@pytest.mark.parametrize("length", [7, "S"])
def test_a_position_table_fixes_the_length(length):
    model = exported_at_one(
        (1, 5, 2), (1, 5, 2), "", "[place] y = Add(x, table)", table=normal(1, 5, 2)
    )
    with pytest.raises(onnxhone.Error, match="contradicts the model: Add node 'place'"):
        onnxhone.optimize(model, [], input_shape={"x": [1, length, 2]})


CONSTANTS = """int64[1] flat = {4}, int64[2] row = {1, 4}, int64[2] column = {4, 1}, int64 zero = {0},
    int64[1,4] order = {3, 1, 2, 0}, int64[1,2] place = {0, 1}, float[1] five = {5}, float four = {4}"""


@pytest.mark.parametrize("batch", [3, "N"])
@pytest.mark.parametrize(
    "body",
    [
        "f = Reshape(x, flat) s = Softmax(f) y = Reshape(s, row)",
        "f = Reshape(x, column) s = Softmax<axis=0>(f) y = Reshape(s, row)",
        "f = Flatten<axis=0>(x) y = Softmax(f)",
        "m = ReduceMax<keepdims=0>(x) y = Sub(x, m)",
        "y = GatherElements<axis=1>(x, order)",
        "y = ScatterND(x, place, five)",
        "f = Gather(x, zero) s = CumSum(f, zero) y = Reshape(s, row)",
        "n = Size(x) c = CastLike(n, x) y = Div(x, c)",
        "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
        """s = ReduceSum<keepdims=0>(x) c = Greater(s, four) y = If(c)
        <then_branch = a () => (float[1,4] p) { p = Neg(x) }, else_branch = b () => (float[1,4] q) { q = Mul(x, s) }>""",
    ],
)
def test_each_sample_gets_what_the_original_gave_it(body, batch):
    model, x = exported_at_one((1, 4), (1, 4), CONSTANTS, body), 3 * normal(3, 4) + 1
    result = onnxhone.optimize(model, "cleanup", input_shape={"x": [batch, 4]}, verify=True)
    onnx.checker.check_model(result, full_check=True)
    rows = np.concatenate([run(model, x=row[None])[0] for row in x])
    np.testing.assert_allclose(run(result, x=x)[0], rows, 1e-5, 1e-6, strict=True)


def test_only_what_ties_the_samples_together_runs_in_the_scan():
    body = "m = ReduceMax<keepdims=0>(x) d = Div(x, m) p = MatMul(d, w) y = Softmax(p)"
    model = exported_at_one((1, 4), (1, 3), "", body, w=normal(4, 3))
    result = onnxhone.optimize(model, "cleanup", input_shape="x:N,4")
    assert [node.op_type for node in result.graph.node][-2:] == ["MatMul", "Softmax"]
    assert {"Scan", "ReduceMax"} <= set(ops(result))


def recurrent():
    text = """g (float[1,3,2] x, float[1,1,2] h) => (float[1,3,2] y, float[1,1,2] next)
        <int64[3] first = {3, 1, 2}, int64[3] back = {1, 3, 2}>
        { t = Reshape(x, first) all, next = GRU<hidden_size=2>(t, w, r, "", "", h) y = Reshape(all, back) }"""
    return with_weights(parse(text), w=normal(1, 6, 2), r=normal(1, 6, 2, seed=1))


def test_a_transpose_that_became_a_reshape_moves_the_batch_and_a_state_has_it_inside():
    result = onnxhone.optimize(recurrent(), [], input_shape=["x:N,3,2", "h:1,N,2"], verify=True)
    assert declared(result.graph.output) == {"y": ["N", 3, 2], "next": [1, "N", 2]}
    assert "Scan" not in ops(result)
    x, h = normal(4, 3, 2), normal(1, 4, 2, seed=2)
    rows, states = zip(*(run(recurrent(), x=x[[i]], h=h[:, [i]]) for i in range(4)))
    for got, want in zip(run(result, x=x, h=h), (np.concatenate(rows), np.concatenate(states, 1))):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6)


def test_verify_checks_a_batch_against_the_original(monkeypatch):
    def carelessly(self, value, shape, axis):
        return self._reshaped(next(iter(self._forms[value].values())), self._for_all(shape, axis))

    monkeypatch.setattr(samples.Samples, "arranged", carelessly)
    with pytest.raises(onnxhone.VerificationError, match="does not get what the original gave it"):
        onnxhone.optimize(recurrent(), [], input_shape=["x:N,3,2", "h:1,N,2"], verify=True)


def test_rows_whose_number_depends_on_the_sample_follow_one_another():
    text = """g (float[1,4] x) => (float[K] y) <int64[1] flat = {4}, float zero = {0}>
        { f = Reshape(x, flat) keep = Greater(f, zero) y = Compress(f, keep) }"""
    with pytest.warns(onnxhone.ModelWarning, match="may differ from sample|needs opset 14"):
        result = onnxhone.optimize(parse(text, 11), [], input_shape="x:N,4")
    x = normal(3, 4)
    np.testing.assert_array_equal(run(result, x=x)[0], x[x > 0])


def test_the_first_axis_may_be_time():
    model = exported_at_one((1, 4), (1, 4), "int64 zero = {0}", "y = CumSum(x, zero)")
    x = normal(3, 4)
    result = onnxhone.optimize(model, [], input_shape="x:3,4", batch_axis="none")
    np.testing.assert_allclose(run(result, x=x)[0], x.cumsum(0), 1e-5)


# Each is a model for any length n, exported at 6 and asked for at 12.
DOUBTFUL = {
    "a divisor": ("float n = {%(n)d}", "s = ReduceSum(x, two) [odd] y = Div(s, n)"),
    "a divisor before the sum": ("float n = {%(n)d}", "[odd] d = Div(x, n) y = ReduceSum(d, two)"),
    "a variance": ("float n = {%(less)d}", "s = ReduceSumSquare(x, two) [odd] y = Div(s, n)"),
    "a Gram matrix": (
        "float f = {%(inverse)r}",
        "t = Transpose<perm=[0,2,1]>(x) p = MatMul(x, t) [odd] y = Mul(p, f)",
    ),
    "the end of a slice": ("int64[1] n = {%(n)d}", "[odd] y = Slice(x, one, n, two)"),
    "the last position": ("int64[1] n = {%(less)d}", "[odd] y = Gather<axis=2>(x, n)"),
    "half of an axis": ("int64[1] n = {%(half)d}", "[odd] y = Slice(x, one, n, two)"),
    "a pool": ("", "[odd] y = MaxPool<kernel_shape=[%(n)d], strides=[%(n)d]>(x)"),
    "a Resize": (
        "int64[1] n = {%(n)d}",
        """p = MaxPool<kernel_shape=[2], strides=[2]>(x) lead = Shape<end=2>(p)
        sizes = Concat<axis=0>(lead, n) [odd] y = Resize(p, "", "", sizes)""",
    ),
    "a repetition": ("int64[3] n = {1, 1, %(n)d}", "m = ReduceMax(x, two) [odd] y = Expand(m, n)"),
    "a split into rows": ("int64[3] n = {2, %(half)d, 2}", "[odd] y = Reshape(x, n)"),
    "padding to a length": ("int64[6] n = {0, 0, 0, 0, 0, %(rest)d}", "[odd] y = Pad(x, n)"),
}


def of_length(kind, n):
    numbers = {"n": n, "less": n - 1, "half": n // 2, "inverse": 1 / (2 * n), "rest": 16 - n}
    constants, body = (part % numbers for part in DOUBTFUL[kind])
    given = ", ".join(filter(None, [constants, "int64[1] one = {1}, int64[1] two = {2}"]))
    return parse(f"g (float[1,2,{n}] x) => (float[?,?,?] y) <{given}> {{ {body} }}")


@pytest.mark.parametrize("length", [12, "L"])
@pytest.mark.parametrize("kind", DOUBTFUL)
def test_a_number_that_may_be_the_old_size_is_a_question(kind, length):
    old, shape = of_length(kind, 6), {"x": [1, 2, length]}
    with pytest.raises(onnxhone.Error, match=r"node 'odd' .* --size-follows or --size-stays 'odd'"):
        onnxhone.optimize(old, [], input_shape=shape)
    result = onnxhone.optimize(old, [], input_shape=shape, size_follows="odd", size_stays="*")
    assert_same(of_length(kind, 12), result, x=normal(1, 2, 12))


def test_a_number_that_stays(command, tmp_path):
    onnx.save(of_length("a divisor", 6), source := tmp_path / "in.onnx")
    flags = "--input-shape", "x:1,2,12", "--size-stays", "o*"
    assert command(source, tmp_path / "out.onnx", *flags)[0] == 0
    x = normal(1, 2, 12)
    np.testing.assert_allclose(
        run(tmp_path / "out.onnx", x=x)[0], x.sum(2, keepdims=True) / 6, 1e-5
    )


def test_a_truncation_beyond_the_old_size_still_truncates():
    given = "int64[1] zero = {0}, int64[1] stop = {8}, int64[1] axis = {1}"
    model = exported_at_one((1, 5), (1, 5), given, "y = Slice(x, zero, stop, axis)")
    x = normal(1, 12)
    result = onnxhone.optimize(model, [], input_shape="x:1,12")
    np.testing.assert_array_equal(run(result, x=x)[0], x[:, :8])


@pytest.mark.parametrize("forced", ["follows", "stays"])
def test_weights_settle_the_question(forced):
    layer = "AveragePool<kernel_shape=[4]>(x)" if forced == "follows" else 'Resize(x, "", "", to)'
    width = 2 if forced == "follows" else 16
    body = f"p = {layer} f = Flatten(p) y = MatMul(f, w)"
    model = exported_at_one((1, 2, 4), (1, 3), "int64[3] to = {1, 2, 8}", body, w=normal(width, 3))
    result, x = onnxhone.optimize(model, [], input_shape="x:1,2,8"), normal(1, 2, 8)
    features = x.mean(2) if forced == "follows" else x.reshape(1, -1)
    np.testing.assert_allclose(run(result, x=x)[0], features @ normal(width, 3), 1e-5, 1e-6)


def test_a_length_of_1_that_a_reshape_hides_is_an_error():
    model = exported_at_one(
        (1, 1, 4), (1, 2, 1, 2), "int64[4] to = {1, 2, 1, 2}", "y = Reshape(x, to)"
    )
    with pytest.raises(onnxhone.Error, match="does not show where an axis of size 1 goes"):
        onnxhone.optimize(model, [], input_shape="x:1,5,4")


def test_landscape_becomes_portrait_behind_a_flattened_image():
    def image(*sides):
        given = f"int64[3] rows = {{0, 2, -1}}, int64[4] back = {{1, 4, {sides[0]}, {sides[1]}}}"
        body = "a = Reshape(x, rows) s = Softmax(a) y = Reshape(s, back)"
        return exported_at_one((1, 4, *sides), (1, 4, *sides), given, body)

    result = onnxhone.optimize(image(4, 6), [], input_shape="x:1,4,6,4")
    assert_same(image(6, 4), result, x=normal(1, 4, 6, 4))


@pytest.mark.parametrize(
    ("given", "body"),
    [
        ("int64[4] to = {1, 3, 2, -1}", "r = Reshape(x, to) y = ReduceMean<keepdims=0>(r, two)"),
        ("int64[1] last = {-1}, int64[1] end = {-7}", "y = Slice(x, last, end, one, last)"),
        ("int64[1] n = {6}", "y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)"),
        (
            "int64 n = {6}, float[2] v = {0, 1}",
            "i = ArgMax<axis=1, keepdims=0>(x) y = OneHot(i, n, v)",
        ),
        (f"float[16] n = {{{', '.join('6' * 16)}}}", "s = ReduceSum(x, one) y = Div(s, n)"),
    ],
)
def test_other_places_of_an_old_size_are_questions(given, body):
    given += ", int64[1] one = {1}, int64[1] two = {2}"
    model = parse(f"g (float[1,6,16] x) => (float[?,?,?] y) <{given}> {{ {body} }}")
    with pytest.raises(onnxhone.Error, match="may stand for an old size"):
        onnxhone.optimize(model, [], input_shape="x:1,12,16")


@pytest.mark.parametrize(
    "node", ["LayerNormalization(x, w)", "BatchNormalization(x, w, w, w, w)", "PRelu(x, w)"]
)
def test_a_size_that_a_weight_fixes_is_an_error(node):
    model = exported_at_one((1, 4), (1, 4), "float[4] w = {1, 2, 3, 4}", f"y = {node}")
    with pytest.raises(onnxhone.Error, match=f"{node.split('(')[0]} node .* sizes 8 and 4"):
        onnxhone.optimize(model, [], input_shape="x:1,8")
