import numpy as np
import onnx.parser
import pytest

import onnxhone
from onnxhone._target.backends.runtime import open_reference
from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_demand.padding import packing

RANDOM = np.random.default_rng(0)
HEADS = "q_num_heads = 2, kv_num_heads = 2"
MASKS = [
    [[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, 0, 0]],
    [[0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 0]],
    [[1, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]],
    [[1, 1, 1], [1, 1, 1]],
    [[1, 1, 0, 0], [1, 0, 1, 0]],
    [[1, 1, 0]],
    [[0]],
]
PADDING = "keys = Unsqueeze(keep, inner)  small = Where(keys, zero, {})  mask = Expand(small, rows)"
BAND = """n = Squeeze(length)  one = Squeeze(tokens)  j = Range(first, n, one)  i = Unsqueeze(j, last)
    gap = Sub(i, j)  {}  keys = Unsqueeze(keep, inner)  seen = And(keys, near)  mask = Where(seen, zero, {})"""
CAUSAL, LOCAL = "near = GreaterOrEqual(gap, first)", "far = Abs(gap)  near = LessOrEqual(far, one)"
LAST = "y = Slice(h, last, end, tokens)"
FIRST = "y = Gather<axis = 1>(h, first)"
MEAN = "f = Cast<to = 1>(column)  m = Mul(h, f)  y = ReduceSum(m, tokens)"


def encoder(head=FIRST, masking=PADDING.format("lowest"), more=""):  # noqa: B008
    weights = ", ".join(
        f"float[{rows},4] {name} = {{{', '.join(map(str, RANDOM.normal(size=4 * rows).round(2)))}}}"
        for name, rows in {"table": 9, "places": 6, "w": 4, "u": 4}.items()
    )
    return onnx.parser.parse_model(f"""<ir_version: 11, opset_import: ["": 23]>
        g (int64[B,S] ids, int64[B,S] given, float[1,2,S,S] bias) => (y)
        <{weights}, int64 first = {{0}}, int64[1] start = {{0}}, int64[1] tokens = {{1}},
         int64[1] last = {{-1}}, int64[1] end = {{99999999999}}, int64[2] inner = {{1, 2}},
         int64[2] ones = {{1, 1}}, float zero = {{0}}, float lowest = {{-3.4028235e38}},
         float blocked = {{-inf}}, float usual = {{-10000}}, float slight = {{-2}}> {{
            length = Shape<start = 1>(ids)  rows = Concat<axis = 0>(ones, length, tokens)
            keep = Cast<to = 9>(given)  column = Unsqueeze(keep, last)  {masking}
            e = Gather(table, ids)  p = Slice(places, start, length)  x = Add(e, p)
            q = MatMul(x, w)  k = MatMul(x, u)  a = Attention<{HEADS}{more}>(q, k, x, mask)
            r = Add(a, x)  t = MatMul(r, w)  z = Tanh(t)
            b = Attention<{HEADS}{more}>(z, z, r, mask)  h = MatMul(b, u)  {head}
        }}""")


def packed(model):
    options = {"demand.pack_tokens": True}
    return onnxhone.optimize(model, patterns="PackTokens", option=options, strict=True)


def feeds(mask):
    given, length = np.array(mask), len(mask[0])
    bias = RANDOM.normal(size=(1, 2, length, length)).astype(np.float32)
    return {"ids": RANDOM.integers(0, 9, given.shape), "given": given, "bias": bias}


def run(model, inputs):
    return open_reference(model.SerializeToString())(inputs)


@pytest.mark.parametrize(
    "model",
    [
        *(encoder(masking=PADDING.format(fill)) for fill in ("lowest", "blocked", "usual", "slight")),
        encoder(masking="keys = Unsqueeze(keep, inner)  mask = Expand(keys, rows)"),
        encoder(masking="keys = Unsqueeze(keep, inner)  s = Where(keys, zero, usual)  mask = Add(s, bias)"),
        *(
            encoder(head, BAND.format(near, fill))
            for head in (FIRST, LAST, MEAN) for near in (CAUSAL, LOCAL) for fill in ("lowest", "blocked", "usual")
        ),
        encoder(LAST),
        encoder(MEAN),
        encoder("f = Cast<to = 1>(given)  row = Unsqueeze(f, tokens)  y = MatMul(row, h)"),
        encoder("m = Where(column, h, usual)  y = ReduceMax(m, tokens)"),
        encoder("n = Not(column)  m = Where(n, usual, h)  y = ReduceMax(m, tokens)"),
    ],
)  # fmt: skip
def test_packing_is_exact_for_any_mask(model):
    result = packed(model)
    assert [node.op_type for node in result.graph.node].count("If") == 2
    for inputs in map(feeds, MASKS):
        np.testing.assert_allclose(run(result, inputs), run(model, inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "mask", "rows"),
    [
        (encoder(), MASKS[0], 7),
        (encoder(), MASKS[1], 7),
        (encoder(), MASKS[2], 11),
        (encoder(MEAN, BAND.format(LOCAL, "lowest")), MASKS[0], 7),
        (encoder(LAST, BAND.format(CAUSAL, "lowest")), [[0, 0, 1, 1], [0, 1, 1, 1]], 5),
    ],
)
def test_products_get_the_tokens_that_are_set_or_read(model, mask, rows):
    result = packed(model)
    products = [node.output[0] for node in result.graph.node if node.op_type == "MatMul"]
    result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in products)
    assert [array.shape for array in run(result, feeds(mask))[1:]] == [(1, rows, 4)] * 4


@pytest.mark.parametrize(
    "model",
    [
        encoder("y = Identity(h)"),
        encoder("y = ReduceSum(h, tokens)"),
        encoder(f"s = Softmax<axis = 1>(h)  {FIRST.replace('h,', 's,')}"),
        encoder("f = Cast<to = 1>(column)  y = Add(h, f)"),
        encoder(more=", is_causal = 1"),
        encoder(more=", softcap = 2.0"),
    ],
)
def test_tokens_that_may_reach_an_output_stay(model):
    assert "NonZero" not in {node.op_type for node in packed(model).graph.node}


def test_each_example_passes_the_kit(monkeypatch):
    monkeypatch.setattr(packing, "prefer", lambda *_: None)
    for example in packing.PackTokens.examples:
        assert_rewrites(packing.PackTokens(), example)


def test_it_is_the_backend_that_asks_for_it():
    assert_unchanged("PackTokens", encoder())
    once = onnxhone.optimize(encoder(MEAN), backend="onnxruntime", strict=True)
    twice = onnxhone.optimize(once, backend="onnxruntime", strict=True)
    assert [node.op_type for node in twice.graph.node].count("NonZero") == 1
