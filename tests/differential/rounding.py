"""Whether two results differ by no more than rounding explains.

A difference of a few units in the last place always passes. A larger one passes only if the
original model moves as far when the operands of its arithmetic are shaken in their last places,
which is what happens where terms cancel, or where a result lies at the edge of a step.
"""

import functools
import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.differential.runtime import Session, copy_of

_UNITS = 8
_SHAKES = 24
_ROUNDING = frozenset(
    """Add Sub Mul Div Sum Pow Sqrt Reciprocal Exp Log Erf Tanh Sigmoid Softplus Sin Cos LeakyRelu
    HardSigmoid Softmax LogSoftmax MatMul Gemm Conv ConvTranspose AveragePool GlobalAveragePool
    Resize CumSum ReduceSum ReduceMean ReduceL1 ReduceL2 BatchNormalization LayerNormalization
    RMSNormalization InstanceNormalization""".split()  # noqa: SIM905
)
# These are exact, but in float16 their operands have been rounded.
_STEPS = frozenset(
    "Cast Floor Ceil Round Less Greater LessOrEqual GreaterOrEqual ArgMax ArgMin TopK".split()  # noqa: SIM905
)
_FIRST_OPERAND_ONLY = ("Pow", "Resize")


class Tolerance:
    """`parts` index the outputs that were sliced. With `halves`, every float may be a float16."""

    def __init__(self, sample, parts, halves):
        self._sample, self._parts, self._halves = sample, parts, halves

    def assert_agree(self, feeds, expected, actual):
        for name, whole in expected.items():
            part = self._parts.get(name, ...)
            old, new = np.asarray(whole[part]), actual[name]
            assert (new.dtype, new.shape) == (old.dtype, old.shape), (
                f"{name} was {old.dtype}{old.shape} and is {new.dtype}{new.shape}"
            )
            excess = _distance(old, new) - _last_places(old, self._halves)
            if (excess > 0).any():
                shaken = (self._shaken.run(feeds | {"shake": shake})[name] for shake in _shakes())
                spread = np.max([_distance(old, other[part]) for other in shaken], axis=0)
                wrong = excess > _UNITS * spread
                assert not wrong.any(), f"{name} held {old[wrong][:4]} and holds {new[wrong][:4]}"

    @functools.cached_property
    def _shaken(self):
        model = copy_of(self._sample.model)
        model.graph.input.append(helper.make_tensor_value_info("shake", TensorProto.FLOAT, []))
        _Shaker(model, self._sample.dtypes, self._halves).shake(model.graph)
        return Session(model)


def _shakes():
    return (np.array(1000 + 137.1 * shake, np.float32) for shake in range(_SHAKES))


def _distance(a, b):
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.longdouble) - b.astype(np.longdouble))
    same = (a == b) | ((a != a) & (b != b))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def _eps(dtype, halves):
    return float(np.finfo(np.float16 if halves else dtype).eps)


def _last_places(array, halves):
    if array.dtype.kind != "f":
        return 0
    size = np.abs(np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0))
    return _UNITS * _eps(array.dtype, halves) * (1 + size)


class _Shaker:
    """Multiplies values by a number near 1 that depends on the element, as rounding does."""

    def __init__(self, model, dtypes, halves):
        self._model, self._dtypes, self._count = model, dtypes, itertools.count(1)
        self._halves = halves

    def shake(self, graph):
        nodes = []
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self.shake(attribute.g)
            nodes.append([node])
            if node.op_type in _ROUNDING or (self._halves and node.op_type in _STEPS):
                for i in range(1 if node.op_type in _FIRST_OPERAND_ONLY else len(node.input)):
                    if self._is_float(node.input[i]):
                        shaken = self._name()
                        nodes[-1][:0] = self._nodes(
                            node.input[i], shaken, self._dtypes[node.input[i]]
                        )
                        node.input[i] = shaken
            result = node.output[0]
            halves = node.op_type.startswith("Cast") and self._dtypes[result] == np.float16
            if halves or (node.op_type in _ROUNDING and self._is_float(result)):
                node.output[0] = self._name()
                nodes[-1] += self._nodes(node.output[0], result, self._dtypes[result])
        shaken = helper.make_graph(list(itertools.chain(*nodes)), "", [], [])
        del graph.node[:]
        graph.node.extend(shaken.node)

    def _is_float(self, name):
        return bool(name) and self._dtypes[name].kind == "f"

    def _name(self):
        return f"shake{next(self._count)}"

    def _nodes(self, source, target, dtype):
        nodes = []

        def op(op_type, *inputs, **attributes):
            nodes.append(helper.make_node(op_type, inputs, [self._name()], **attributes))
            return nodes[-1].output[0]

        def number(value, dtype=np.float32):
            return op("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

        # Tanh keeps infinities out of Sin, and a factor below 1 cannot overflow.
        bounded = op("Tanh", op("Div", op("Cast", source, to=TensorProto.FLOAT), number(1e5)))
        offset = op("Add", op("Mul", bounded, number(1e5)), number(next(self._count) % 97 / 31))
        wave = op("Sin", op("Mul", offset, "shake"))
        if not self._halves:  # Rounding to float16 also goes up: from -2.9996 to -3, before a Ceil.
            wave = op("Abs", wave)
        wave = op("Cast", wave, to=helper.np_dtype_to_tensor_dtype(dtype))
        factor = op(
            "Sub", number(1, dtype), op("Mul", wave, number(3 * _eps(dtype, self._halves), dtype))
        )
        return [*nodes, helper.make_node("Mul", [source, factor], [target])]
