import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged


def recurrent(layer, gates, results="y", fill=0):
    return f"""g (float[S,B,3] x, float[1,{2 * gates},3] w, float[1,{2 * gates},2] r, float[1,B,2] h)
    => (float[?,?,?{",?" * results.startswith("y")}] y) <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        b = Shape<start=1, end=2>(x)
        s = Concat<axis=0>(one, b, two)
        z = ConstantOfShape<value = float[1] {{{fill}}}>(s)
        {results} = {layer}
    }}"""


@pytest.mark.parametrize(
    ("name", "gates", "states", "results"),
    [("LSTM", 4, "z, z", "y"), ("LSTM", 4, "z, h", '"", "", y'), ("GRU", 3, "z", '"", y')],
)
def test_a_state_of_zeros_is_the_default(name, gates, states, results):
    layer = f'{name}<hidden_size=2>(x, w, r, "", "", {states})'
    assert_rewrites("ZeroState", recurrent(layer, gates, results), name)


@pytest.mark.parametrize(("state", "fill"), [("z", 1), ("h", 0)])
def test_another_state_stays(state, fill):
    layer = f'RNN<hidden_size=2>(x, w, r, "", "", {state})'
    assert_unchanged("ZeroState", recurrent(layer, 1, fill=fill))
