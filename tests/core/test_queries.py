import numpy as np
import pytest

import onnxhone
from onnxhone import MatchResult, PatternOptimization, dims
from tests.models import assert_same, normal, ops, parse


def ask(model, op_type, question):
    """What `question(g, node)` gives for the first node of a type."""
    answers = []

    class Asking(PatternOptimization):
        roots = (op_type,)

        def match(self, g, node, matched):
            answers.append(question(g, node))

    onnxhone.optimize(model, [Asking()], strict=True)
    return answers[0]


@pytest.mark.parametrize(
    ("opset", "node", "name", "value"),
    [
        (11, "Unsqueeze<axes=[1]>(x)", "axes", [1]),
        (18, "Unsqueeze(x, one)", "axes", [1]),
        (18, "Unsqueeze(x, given)", "axes", None),
        (18, "Transpose(x)", "perm", [1, 0]),
        (18, "ReduceSum(x)", "axes", [0, 1]),
        (18, "ReduceSum<noop_with_empty_axes=1>(x)", "axes", []),
        (18, "Squeeze(x)", "axes", None),
        (9, "Slice<starts=[1], ends=[2]>(x)", "steps", [1]),
        (11, "Reshape(x, given)", "allowzero", 0),
        (11, "Softmax(x)", "axis", 1),
        (13, "Softmax(x)", "axis", -1),
        (18, "Clip(x)", "max", float(np.finfo(np.float32).max)),
    ],
)
def test_operands_read_the_same_in_every_opset(opset, node, name, value):
    text = (
        f"g (float[N,4] x, int64[1] given) => (float[] y) <int64[1] one = {{1}}> {{ y = {node} }}"
    )
    op_type = node.partition("(")[0].partition("<")[0]
    assert (
        ask(parse(text, opset), op_type, lambda g, n: g.get_constant_or_attribute(n, name)) == value
    )


def test_shapes_and_values_are_symbolic():
    model = parse(
        "g (float[N,4] x) => (float[] y) { c = Concat<axis=0>(x, x) s = Shape(c) y = Expand(c, s) }"
    )
    doubled = (dims.parse("2*N"), 4)
    assert ask(
        model, "Expand", lambda g, n: (g.get_shape(n.inputs[0]), g.get_symbolic_value(n.inputs[1]))
    ) == (doubled, doubled)


def test_uses_and_traversal_look_into_subgraphs():
    model = parse("""g (float[2] x, bool c) => (float[2] y, float[2] z) {
        t = Tanh(x) z = Abs(t)
        y = If(c) <then_branch = a () => (float[2] p) { p = RandomNormalLike(t) },
                   else_branch = b () => (float[2] q) { q = Neg(x) }>
    }""")

    def question(g, node):
        (t,) = node.outputs
        users = [user.op_type for user in g.next_nodes(t)]
        nodes = {n.op_type: g.has_side_effects(n) for n in g.nodes()}
        return users, g.is_used_by_subgraph(t), g.is_used_more_than_once(t), g.next_node(t), nodes

    effects = {"Tanh": False, "Abs": False, "RandomNormalLike": True, "Neg": False, "If": True}
    assert ask(model, "Tanh", question) == (["Abs"], True, True, None, effects)


@pytest.mark.parametrize("opset", [11, 18])
def test_make_shape_computes_sizes_or_declines(opset):
    class Zeros(PatternOptimization):
        roots = ("Sub",)

        def __init__(self, text):
            self.sizes = [dims.parse(part) for part in text.split()]

        def match(self, g, node, matched):
            return MatchResult(
                self,
                [node],
                lambda g, _: g.make_node("ConstantOfShape", [g.make_shape(self.sizes)]),
            )

    model = parse(
        "g (float[N,2] a, float[M,2] b) => (float[?,2] y) { c = Concat<axis=0>(a, b, b) y = Sub(c, c) }",
        opset,
    )
    result = onnxhone.optimize(model, [Zeros("N+2*M 2")])
    assert ops(result)[-1] == "ConstantOfShape"
    assert_same(model, result, a=normal(3, 2), b=normal(4, 2))
    assert ops(onnxhone.optimize(model, [Zeros("elsewhere 2")])) == ops(model)
