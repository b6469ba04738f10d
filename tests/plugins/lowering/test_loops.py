import pytest

import onnxhone
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_lowering.loops import LowerLoop, LowerScan
from tests.plugins.lowering.checks import lowered, parse


def loop(operands="n, go", again="Identity(on)", step="k = Mul(h, w)", trips=3):
    return f"""g (float[N] x, float[3,N] z, bool given) => (float[N] y, float[?,N] all)
        <int64 n = {{{trips}}}, bool go = {{1}}, int64 one = {{1}}> {{
        size = Size(x)
        y, all = Loop({operands}, x) <body = b (int64 i, bool on, float[N] h)
            => (bool next, float[N] k, float[N] seen) <float w = {{1.5}}> {{
            next = {again} {step} row = Gather(z, i) seen = Add(row, h) }}> }}"""


def test_each_trip_is_written_out():
    left = {"Mul": 3, "Gather": 3, "Add": 3, "Unsqueeze": 3, "Concat": 1}
    assert_rewrites(LowerLoop(), parse(loop()), left)


BRANCH = """c = {} k = If(c) <then_branch = t () => (float[N] a) {{ a = Mul(h, w) }},
    else_branch = e () => (float[N] d) <float v = {{2}}> {{ d = Sub(v, h) }}>"""
INNER = """k = Loop(n, go, h) <body = c (int64 j, bool still, float[N] a) => (bool more, float[N] d)
    { more = Identity(still) f = Cast<to = 1>(i) d = Add(a, f) }>"""


@pytest.mark.parametrize(
    "text",
    [
        loop('n, ""'),
        loop('"", go', "Less(i, one)"),
        loop(again="Less(i, one)"),
        loop(again="Identity(given)", trips=1),
        loop(step=BRANCH.format("Equal(i, one)")),
        loop(step=BRANCH.format("Not(given)")),
        loop(step=INNER),
    ],
)
def test_other_loops(text):
    lowered(text, "Loop")


@pytest.mark.parametrize(
    "text",
    [
        loop("n, given"),
        loop(again="Identity(given)"),
        loop('n, ""', "Less(i, one)"),
        loop(trips=0),
        loop(step="k = RandomUniformLike<seed = 1.0>(h)"),
    ],
)
def test_loops_that_stay(text):
    assert_unchanged(LowerLoop(), parse(text))


def test_the_message_names_the_flag_that_would_help():
    model = parse(loop("size, go"))
    with pytest.raises(onnxhone.Error, match="--input-shape"):
        onnxhone.optimize(model, lower_op=["Loop"])
    onnxhone.optimize(model, lower_op=["Loop"], input_shape={"x": [2], "z": [3, 2]})


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        "scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [-1],",
        "scan_output_directions = [1],",
    ],
)
def test_a_scan(attributes):
    text = f"""g (float[3] s, float[3,3] x) => (float[3] y, float[3,3] all) {{
        y, all = Scan(s, x) <{attributes} num_scan_inputs = 1, body = b (float[3] h, float[3] e)
            => (float[3] k, float[3] seen) {{ k = Sub(e, h) seen = Mul(h, e) }}> }}"""
    assert_rewrites(LowerScan(), parse(text))


def test_a_loop_stays_whose_stack_changes_its_rank():
    text = """g (float x) => (float[?] y, float[?,?] all) <int64 n = {2}, bool go = {1}, float[1] w = {2}> {
        y, all = Loop(n, go, x) <body = b (int64 i, bool on, float[] h) => (bool next, float[] k, float[] seen)
        { next = Identity(on) k = Mul(h, w) seen = Neg(h) }> }"""
    assert_unchanged(LowerLoop(), text)


def test_a_loop_with_an_empty_number_of_trips_does_not_end_the_run():
    text = loop().replace("int64 n = {3}", "int64[0] n = {}")
    assert "Loop" in {node.op_type for node in onnxhone.optimize(parse(text), "cleanup").graph.node}
