import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged
from tests.plugins.cleanup.literals import weights


def swapped(nodes, order="1, 2, 0", conv="Conv<pads=[1,1,1,1]>(u, w)"):
    return f"""g (float[N,3,4,4] x) => (float[N,?,4,4] y)
        <{weights(w=(2, 3, 3, 3), d=(3, 1, 1, 1), mean=(3, 1, 1))}, int64[3] order = {{{order}}},
         int64[1] back = {{-1}}, int64[1] end = {{-9}}, int64[1] channels = {{1}}>
        {{ {nodes} y = {conv} }}"""


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("u = Gather<axis=1>(x, order)", "Conv"),
        ("u = Slice(x, back, end, channels, back)", "Conv"),
        ("t = Gather<axis=-3>(x, order) u = Sub(t, mean)", "Add Conv"),
    ],
)
def test_the_order_goes_into_the_weight(nodes, left):
    assert_rewrites("ChannelOrder", swapped(nodes), left)


@pytest.mark.parametrize(
    "model",
    [
        swapped("u = Gather<axis=1>(x, order)", order="0, 0, 1"),
        swapped("u = Gather<axis=1>(x, order)", conv="Conv<group=3>(u, d)"),
        swapped("u = Slice(x, back, end, back, back)"),
    ],
)
def test_near_misses(model):
    assert_unchanged("ChannelOrder", model)
