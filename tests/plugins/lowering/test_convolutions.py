import pytest

import onnxhone
from onnxhone import Backend
from tests.models import assert_same, normal, ops, parse, with_weights
from tests.plugins.lowering.checks import lowered


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ("2,3,4,4", "strides = [2, 2], pads = [1, 1, 1, 1]"),
        ("2,3,2,2", "strides = [2, 2]"),
        ("2,1,3,2", "strides = [3, 1], dilations = [1, 2], output_padding = [2, 0], group = 2"),
        ("2,3,1,2", "strides = [2, 3], pads = [1, 0, 0, 2]"),
        ("2,3,3,3", 'auto_pad = "VALID"'),
    ],
)
def test_conv_transpose(weights, attributes):
    inputs = f"float[N,2,H,5] x, float[{weights}] w"
    text = f"g ({inputs}) => (y) {{ y = ConvTranspose<{attributes}>(x, w) }}"
    assert "Conv" in lowered(text.replace("H", "4"), "ConvTranspose", edges=False, empty=False)


def test_conv_transpose_of_a_free_length():
    model = parse(
        "g (float[N,2,T] x) => (float[N,3,?] y) { y = ConvTranspose<strides = [2]>(x, w, b) }"
    )
    with_weights(model, w=normal(2, 3, 4), b=normal(3))
    assert_same(model, onnxhone.optimize(model, lower_op="ConvTranspose"), x=normal(2, 2, 7))


@pytest.mark.parametrize(
    "node",
    ["Conv<strides = [2], pads = [1, 0]>(x, w)", "MaxPool<kernel_shape = [3], strides = [2]>(x)"],
)
def test_one_axis_becomes_two(node):
    model = with_weights(
        parse(f"g (float[N,2,T] x) => (float[N,2,?] y) {{ y = {node} }}"), w=normal(2, 2, 3)
    )
    limit = {"attributes": {"strides": [[1, 2]]}}
    backend = Backend("npu", operators={"Conv": limit, "MaxPool": limit})
    result = onnxhone.optimize(model, backend=backend, strict=True)
    assert ops(result) == ["Unsqueeze", node.partition("<")[0], "Squeeze"]
    assert_same(model, result, x=normal(2, 2, 9))


@pytest.mark.parametrize(("most", "count"), [(7, 5), (3, 10), (2, 19)])
def test_a_long_concat_is_done_in_groups(most, count):
    names = [f"x{number}" for number in range(20)]
    inputs = ", ".join(f"float[N,2] {name}" for name in names)
    model = parse(f"g ({inputs}) => (float[N,40] y) {{ y = Concat<axis = 1>({', '.join(names)}) }}")
    backend = Backend("web", operators={"Concat": {"max_inputs": most}})
    result = onnxhone.optimize(model, backend=backend, strict=True)
    assert ops(result) == ["Concat"] * count
    assert_same(model, result, **{name: normal(3, 2, seed=n) for n, name in enumerate(names)})
