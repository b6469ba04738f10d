import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged


def split_and_read(split="", keepdims=1, shape="N,5"):
    return f"""g (float[{shape}] x) => (float[{"?,?" if keepdims else "?"}] y)
    <int64 two = {{2}}, int64[3] lengths = {{2,2,1}}, int64 first = {{0}}, int64 second = {{1}}> {{
        s = SplitToSequence<axis=-1, keepdims={keepdims}>(x{split})
        a = SequenceAt(s, first)
        b = SequenceAt(s, second)
        y = Sub(a, b)
    }}"""


@pytest.mark.parametrize("split", ["", ", two", ", lengths"])
def test_a_split_sequence_becomes_split(split):
    assert_rewrites("SplitToKnownSequence", split_and_read(split), "Split Sub", also="cleanup")


def test_unbinding_becomes_gathers():
    model = split_and_read(keepdims=0)
    assert_rewrites("SplitToKnownSequence", model, "Gather Gather Sub", also="SequenceAtConstruct")


def test_an_unknown_number_of_parts_stays():
    assert_unchanged("SplitToKnownSequence", split_and_read(", two", shape="2,N"))


def test_a_sequence_read_at_a_varying_position_stays():
    model = """g (float[2,4] x, int64 i) => (float[?,?] y) {
        s = SplitToSequence<axis=1>(x)
        y = SequenceAt(s, i)
    }"""
    assert_unchanged("SplitToKnownSequence", model)


def test_an_element_is_read_from_the_end():
    model = """g (float[2] a, float[3] b) => (float[?] y) <int64 last = {-1}> {
        s = SequenceConstruct(a, b)
        e = SequenceAt(s, last)
        y = Neg(e)
    }"""
    assert_rewrites("SequenceAtConstruct", model, "Neg")
    assert_unchanged("SequenceAtConstruct", model.replace("{-1}", "{2}"))


def test_the_length_is_constant():
    model = """g (float[2] a, int64 k) => (int64 y) {
        s = SequenceConstruct(a, a, a)
        n = SequenceLength(s)
        y = Add(n, k)
    }"""
    assert_rewrites("sequence_length", model, "Add")


def test_computed_lengths_stay_where_split_takes_an_attribute():
    model = """<ir_version: 7, opset_import: ["": 11]> g (float[6] x, int64[2] n) => (float[6] y) {
        s = SplitToSequence(x, n)
        y = ConcatFromSequence<axis=0>(s)
    }"""
    assert_unchanged("SplitToKnownSequence", model)


def test_edits_are_carried_out():
    model = """g (float[1] a, float[2] b, float[3] c) => (float[?] y)
    <int64 front = {0}, int64 last = {-1}> {
        s0 = SequenceEmpty()
        s1 = SequenceInsert(s0, a)
        s2 = SequenceInsert(s1, b, front)
        s3 = SequenceInsert(s2, c, last)
        s4 = SequenceInsert(s3, b)
        s5 = SequenceErase(s4)
        s6 = SequenceErase(s5, front)
        y = ConcatFromSequence<axis=0>(s6)
    }"""
    assert_rewrites("SequenceEdits", model, "Concat", also="ConcatFromConstruct")


@pytest.mark.parametrize("axis", [0, 1, -2])
def test_stacking_is_a_concat_and_a_reshape(axis):
    model = f"""g (float[2,3] a, float[2,3] b) => (float[?,?,?] y) {{
        s = SequenceConstruct(a, b, a)
        y = ConcatFromSequence<axis={axis}, new_axis=1>(s)
    }}"""
    assert_rewrites("ConcatFromConstruct", model, "Concat Reshape")
