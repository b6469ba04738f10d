"""Small random graphs of the operators that the pack knows, which end in reads of a part."""

import math
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

END = 2**63 - 1
# `S1` is as long as `S`, or 1 long: a symbolic size that is broadcast.
SIZES = [
    {"B": 2, "S": 5, "S1": 5},
    {"B": 3, "S": 4, "S1": 1},
    {"B": 1, "S": 1, "S1": 1},
    {"B": 2, "S": 2, "S1": 2},
    {"B": 2, "S": 0, "S1": 1},
    {"B": 0, "S": 3, "S1": 3},
]


class RandomGraph:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([11, 13, 18, 23])
        self.nodes, self.constants, self.inputs, self.shapes, self.read = [], [], {}, {}, []
        pick = self.random.choice
        x = self.input([pick(["B", "B", 2, 1]), pick(["S", "S", 6]), pick([4, 6])])
        values = [x]
        for _ in range(self.random.randint(2, 9)):
            step = pick(_STEPS)
            x = step(self, x, values) or x
            values.append(x)
        self.reader(x)
        while self.random.random() < 0.3:
            self.reader(pick([x, x, *values[1:]]))
        if self.random.random() < 0.15 and (kept := pick(values)) not in self.inputs:
            self.read.append(kept)

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in self.inputs.items()
        ]
        outputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * len(self.shapes[name]))
            for name in self.read
        ]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def feeds(self):
        for sizes in SIZES:
            yield {
                name: self.numbers.standard_normal([sizes.get(n, n) for n in shape], np.float32)
                for name, shape in self.inputs.items()
            }

    def name(self, shape):
        name = f"v{len(self.shapes)}"
        self.shapes[name] = shape and list(shape)
        return name

    def input(self, shape):
        name = self.name(list(shape))
        self.inputs[name] = list(shape)
        return name

    def constant(self, array):
        array = np.asarray(array)
        self.constants.append(numpy_helper.from_array(array, name := self.name(array.shape)))
        return name

    def operand(self, shape):
        if all(isinstance(n, int) for n in shape) and self.random.random() < 0.6:
            return self.constant(self.numbers.standard_normal(shape).astype(np.float32))
        return self.input(shape)

    def node(self, op_type, inputs, shape, **attributes):
        inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op_type, inputs, [y := self.name(shape)], **attributes))
        return y

    def with_axes(self, op_type, x, shape, axes, since, **attributes):
        if self.opset >= since:
            return self.node(op_type, [x, axes], shape, **attributes)
        return self.node(op_type, [x], shape, axes=axes, **attributes)

    def split(self, x, axis, lengths):
        parts = [self.name(_with(self.shapes[x], axis, n)) for n in lengths]
        inputs = [x, self.constant(lengths)] if self.opset >= 13 else [x]
        stated = {} if self.opset >= 13 else {"split": lengths}
        self.nodes.append(helper.make_node("Split", inputs, parts, axis=axis, **stated))
        return parts

    def axis(self, x):
        return self.random.randrange(len(self.shapes[x]))

    def reader(self, x):
        pick, shape = self.random.choice, self.shapes[x]
        axis = shape.index("S") if "S" in shape and pick([0, 1]) else self.axis(x)
        size, kind = shape[axis], self.random.random()
        if kind < 0.4:
            axes = sorted({axis, pick([axis, axis, self.axis(x)])})
            starts, stops, steps = map(list, zip(*(pick(_BOUNDS) for _ in axes)))
            self.read.append(self.node("Slice", [x, starts, stops, axes, steps], shape))
        elif kind < 0.7 or size in (1, "B"):
            indices = pick([0, -1] if size == 1 else [0, -1, 0, -1, 1, [0], [-1, 0], [[1, 0, 1]]])
            result = [*shape[:axis], *np.shape(indices), *shape[axis + 1 :]]
            self.read.append(self.node("Gather", [x, indices], result, axis=axis))
        elif kind < 0.8 and isinstance(size, int):
            parts = self.split(x, axis, [1, 1, size - 2] if size > 2 else [1, 1])
            self.read += self.random.sample(parts, len(parts) - 1)
        elif axis and pick([0, 1, 1]):
            scores = self.input([shape[0], size])
            best = self.node("ArgMax", [scores], [shape[0], 1], axis=1)
            column = self.node("Reshape", [best, [0] + [1] * (len(shape) - 1)], None)
            rows = self.node("Slice", [self.input(shape), [0], [1], [axis]], None)
            target = self.node("Shape", [rows], None)
            indices = self.node("Expand", [column, target], None)
            self.read.append(self.node("GatherElements", [x, indices], shape, axis=axis))
        else:
            best = self.node("ArgMax", [self.input([size])], [1])
            self.read.append(self.node("Gather", [x, best], shape, axis=axis))


_BOUNDS = [
    *[(0, 1, 1), (-1, END, 1)] * 3,
    *[(0, 2, 1), (1, 2, 1), (1, 4, 2), (-2, END, 1), (-3, -1, 1), (-3, END, 2), (0, END, 2)],
    *[(1, END, 2), (1, END, 1), (0, -1, 1), (-2, 3, 1), (2, 0, -1), (0, 3, 2)],
]


def _with(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


def _unary(g, x, _):
    return g.node(g.random.choice(["Tanh", "Relu", "Neg", "Sigmoid"]), [x], g.shapes[x])


def _binary(g, x, _):
    shape = g.shapes[x]
    other = [g.random.choice([n, n, 1, "S1" if n == "S" else n]) for n in shape]
    inputs = [x, g.operand(other[g.random.randint(0, len(shape)) :])]
    g.random.shuffle(inputs)
    return g.node(g.random.choice(["Add", "Mul", "Sub", "Max"]), inputs, shape)


def _residual(g, x, values):
    alike = [value for value in values if g.shapes[value] == g.shapes[x]]
    return g.node("Add", [x, g.random.choice(alike)], g.shapes[x])


def _linear(g, x, _):
    shape, width = g.shapes[x], g.random.choice([4, 6])
    if len(shape) == 2 and g.random.random() < 0.7:
        flips = {"transA": g.random.randint(0, 1), "transB": g.random.randint(0, 1)}
        rows, depth = shape[:: -1 if flips["transA"] else 1]
        weight = g.operand([depth, width][:: -1 if flips["transB"] else 1])
        bias = g.operand(g.random.choice([[width], [rows, 1], [rows, width], []]))
        return g.node("Gemm", [x, weight, bias], [rows, width], **flips)
    if len(shape) > 1 and g.random.random() < 0.15:
        return g.node("MatMul", [x, g.operand(shape[-1:])], shape[:-1])
    if len(shape) > 1 and g.random.random() < 0.2:
        return g.node(
            "MatMul", [g.operand([width, shape[-2]]), x], _with(shape, len(shape) - 2, width)
        )
    return g.node("MatMul", [x, g.operand([shape[-1], width])], [*shape[:-1], width])


def _attend(g, x, _):
    shape = g.shapes[x]
    if len(shape) < 2:
        return None
    perm = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    keys = g.node("Transpose", [x], [shape[a] for a in perm], perm=perm)
    scores = g.node("MatMul", [_unary(g, x, _), keys], [*shape[:-1], shape[-2]])
    weights = g.node("Softmax", [_binary(g, scores, _)], g.shapes[scores], axis=-1)
    return g.node("MatMul", [weights, x], shape)


def _along(g, x, _):
    shape, axis = g.shapes[x], g.axis(x)
    kind = g.random.choice(["Softmax", "CumSum", "LayerNormalization", "Centre"])
    if kind == "CumSum":
        return g.node(kind, [x, axis], shape)
    if kind == "Centre":
        mean = g.with_axes("ReduceMean", x, _with(shape, axis, 1), [axis], 18)
        return g.node("Sub", [x, mean], shape)
    if kind == "Softmax" or g.opset < 17:
        return g.node("Softmax", [x], shape, axis=axis)
    return g.node(kind, [x, g.operand(shape[axis:])], shape, axis=axis, epsilon=0.1)


def _reduce(g, x, _):
    shape, axis = g.shapes[x], g.axis(x)
    rest = shape[:axis] + shape[axis + 1 :]
    return g.with_axes("ReduceSum", x, rest, [axis - len(shape)], 13, keepdims=0) if rest else None


def _transpose(g, x, _):
    perm = g.random.sample(range(len(g.shapes[x])), len(g.shapes[x]))
    return g.node("Transpose", [x], [g.shapes[x][axis] for axis in perm], perm=perm)


def _reshape(g, x, _):
    shape = g.shapes[x]
    fixed = max((a + 1 for a, n in enumerate(shape) if isinstance(n, str)), default=0)
    head = g.random.randint(fixed, len(shape))
    count = math.prod(shape[head:])
    first = g.random.choice([n for n in range(1, count + 1) if count % n == 0])
    tail = g.random.choice([[count], [first, count // first]])
    if head + len(tail) > 5:
        return None
    return g.node("Reshape", [x, [0] * head + tail], shape[:head] + tail)


def _expand(g, x, _):
    shape, axis = g.shapes[x], g.axis(x)
    if len(shape) > 3:
        return None
    x = g.with_axes("Unsqueeze", x, [*shape[:axis], 1, *shape[axis:]], [axis], 13)
    wide = _with(g.shapes[x], axis, g.random.choice([3, "S"]))
    return g.node("Expand", [x, g.node("Shape", [g.input(wide)], None)], wide)


def _rotate(g, x, _):
    shape, axis = g.shapes[x], g.axis(x)
    if not isinstance(shape[axis], int) or shape[axis] < 2:
        return None
    first, second = g.split(x, axis, [1, shape[axis] - 1])
    return g.node("Concat", [_unary(g, second, _), first], shape, axis=axis)


def _pick(g, x, _):
    shape, axis = g.shapes[x], g.axis(x)
    if not isinstance(shape[axis], int):
        return None
    if shape[axis] > 2 and g.random.random() < 0.5:
        return g.node("Slice", [x, [1], [END], [axis]], _with(shape, axis, shape[axis] - 1))
    if g.random.random() < 0.5:
        pads = [int(a == axis) for a in range(len(shape))] * 2
        return g.node("Pad", [x, pads], _with(shape, axis, shape[axis] + 2))
    indices = g.numbers.integers(0, shape[axis], 4)
    return g.node("Gather", [x, indices], _with(shape, axis, 4), axis=axis)


def _conv(g, x, _):
    shape, kernel = g.shapes[x], g.random.choice([1, 1, 3])
    if len(shape) != 3 or not isinstance(shape[1], int):
        return None
    inputs = [x, g.operand([4, shape[1], kernel]), g.operand([4])]
    return g.node("Conv", inputs, _with(shape, 1, 4), pads=[kernel // 2] * 2)


_STEPS = [
    *(_unary, _binary, _binary, _residual, _linear, _linear, _attend, _along, _reduce),
    *(_transpose, _reshape, _expand, _rotate, _pick, _conv),
]
