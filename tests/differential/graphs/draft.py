"""A graph under construction. Each value knows its type, and its shape in each run."""

import contextlib
import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.differential.graphs.sizes import (
    RUNS,
    Varying,
    each,
    in_runs,
    is_fixed,
    largest,
    shape_in,
)

_MOST_ELEMENTS = 6000
_ORDINARY = (0, 1, -1, 2, 0.5, 3, -2, 0.25, 6, 1.5, 0.1, -0.7)
_MOVED = {  # Attributes that became inputs, in order, and the opset in which they did.
    "Slice": (10, "starts", "ends", "axes", "steps"),
    "Squeeze": (13, "axes"),
    "Unsqueeze": (13, "axes"),
    "Split": (13, "split"),
    "Pad": (11, "pads", "value"),
    "Clip": (11, "min", "max"),
    "TopK": (10, "k"),
    "ReduceSum": (13, "axes"),
    **{f"Reduce{kind}": (18, "axes") for kind in ("Mean", "Max", "Min", "Prod", "L1", "L2")},
}
_NO_KERNEL = {
    "float64": """Conv ConvTranspose AveragePool GlobalAveragePool GlobalMaxPool Resize Erf Gelu
        InstanceNormalization HardSigmoid HardSwish Softplus LeakyRelu NonZero Elu PRelu""",
    "int32": "Gemm PRelu",
    "int64": "Gemm PRelu Relu Resize",
    "bool": "Where",
    "int16": "Where Relu Clip Min Max Pad ArgMax",
    "uint16": "Where Clip Min Max Pad ArgMax",
    "uint32": "Gemm CumSum Trilu ArgMax ReduceSum ReduceMean ReduceMax ReduceMin",
    "uint64": "Gemm Where CumSum Trilu ArgMax ReduceSum ReduceMean ReduceMax ReduceMin",
}


class UnfitError(Exception):
    """A motif does not fit its input or the opset."""


def need(condition):
    if not condition:
        raise UnfitError


@dataclass(eq=False)
class Value:
    draft: "Draft"
    name: str
    dtype: np.dtype
    shape: tuple

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_float(self):
        return self.dtype.kind == "f"

    def __add__(self, other):
        return self.draft.op("Add", *self.draft.shuffled([self, other]))

    def __mul__(self, other):
        return self.draft.op("Mul", *self.draft.shuffled([self, other]))

    def __sub__(self, other):
        return self.draft.op("Sub", self, other)

    def __truediv__(self, other):
        return self.draft.op("Div", self, other)

    def __neg__(self):
        return self.draft.op("Neg", self)


def broadcast(*shapes):
    def common(*sizes):
        need(len(set(sizes) - {1}) <= 1)
        return next((size for size in sizes if size != 1), 1)

    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(each(common, *column) for column in columns)[::-1]


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@functools.cache
def _accepts(op_type, opset, dtypes, attributes):
    if not onnx.defs.has(op_type, opset):
        return False
    schema = onnx.defs.get_schema(op_type, opset)
    formals = itertools.chain(schema.inputs, itertools.repeat(schema.inputs[-1]))
    return (
        not schema.deprecated
        and schema.min_input <= len(dtypes) <= schema.max_input
        and set(attributes) <= schema.attributes.keys()
        and op_type not in _NO_KERNEL.get(dtypes[op_type == "Where"].name, "").split()
        and all(
            dtype is None
            or f"tensor({onnx.TensorProto.DataType.Name(code(dtype)).lower()})" in types
            for dtype, types in zip(dtypes, (formal.types for formal in formals))
        )
    )


class Draft:
    def __init__(self, random, opset, motifs):
        self.random, self.opset, self.motifs = random, opset, motifs
        self.depth, self._axis = 0, math.inf
        self.numbers = np.random.default_rng(random.getrandbits(64))
        self.nodes, self.inputs, self.initializers = [], [], []
        self.values = []  # Those in scope that are not constant.
        self.shown = []  # Inner values that a motif wants as outputs too.
        self.feeds = {}  # For each input, its array in each run.
        self.left_out = set()  # Runs that go beyond a stated limit.
        self.empty = [
            set() for _ in range(RUNS)
        ]  # In each run, the kinds of work that get no data.
        self.dtypes = {}
        self.extremes = False  # Whether inputs hold NaN, infinities and the ends of integer types.
        self._names, self._constants = {}, {}
        self._sloppiness = random.choice([0, 0, 0.03, 0.1])
        self.symbols = [self._symbol() for _ in range(random.choice([0, 1, 2, 2, 3]))]

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def mostly(self, usual, *near_misses):
        return self.one_of(*near_misses) if self.chance(self._sloppiness) else usual

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def subset(self, items, least=1):
        need(len(items) >= least)
        return sorted(self.random.sample(list(items), self.random.randint(least, len(items))))

    def axis(self, x):
        """Often the one before, since many patterns join two nodes on one axis."""
        need(x.rank)
        if self._axis >= x.rank or self.chance(0.4):
            self._axis = self.random.randrange(x.rank)
        return self._axis

    def spelled(self, axis, rank):
        """An axis, counted from either end."""
        return axis - rank if self.opset >= 11 and self.chance(0.4) else axis

    def size(self):
        if self.symbols and self.chance(0.4):
            return self.random.choice(self.symbols)
        return 0 if self.chance(0.015) else self.one_of(1, 1, 2, 2, 3, 4, 4, 6, 8)

    def _symbol(self):
        runs = self.one_of(2, 3, 4, 6), self.one_of(1, 1, 2, 5), self.one_of(0, 0, 1, 3, 7)
        return each(int, Varying(runs))

    def value(self, dtype, shape):
        name = f"v{len(self.dtypes)}"
        self.dtypes[name] = np.dtype(dtype)
        need(len(shape) <= 6 and largest(math.prod(shape)) <= _MOST_ELEMENTS)
        need(all(min(in_runs(size)) >= 0 for size in shape))
        return Value(self, name, np.dtype(dtype), tuple(shape))

    def array(self, dtype, shape):
        kind = np.dtype(dtype).kind
        if kind == "f":
            array = self.numbers.standard_normal(shape)
            return np.asarray(np.round(array * 4) / 4 if self.chance(0.3) else array, dtype)
        if kind == "b":
            return np.asarray(self.numbers.random(shape) < 0.6)
        most = 6 if self.chance(0.8) else min(np.iinfo(dtype).max, 2**20)
        return np.asarray(self.numbers.integers(-most * (kind == "i"), most, shape), dtype)

    def _data(self, dtype, shape):
        array = self.array(dtype, shape)
        if self.extremes and array.size and array.dtype != bool and self.chance(0.4):
            limits = None if array.dtype.kind == "f" else np.iinfo(dtype)
            choices = (limits.min, limits.max) if limits else (np.nan, np.inf, -np.inf)
            array.flat[self.random.randrange(array.size)] = self.one_of(*choices)
        return array

    def constant(self, data, dtype=np.int64):
        array = np.asarray(np.asarray(data).astype(dtype))
        key = array.dtype, array.shape, array.tobytes()
        known = self._constants.get(key)
        if known and self.chance(0.7):
            return known
        value = self.value(dtype, array.shape)
        tensor = numpy_helper.from_array(array, value.name)
        if self.chance(0.15) and (self.opset >= 9 or value.is_float):
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=tensor))
            return value
        self.initializers.append(tensor)
        self._constants[key] = value
        return value

    def input(self, dtype, shape, make=None):
        """`make` gives the array from the number of the run and the shape in it."""
        value = self.value(dtype, shape)
        make = make or (lambda _, sizes: self._data(dtype, sizes))
        self.feeds[value.name] = [
            np.asarray(make(run, shape_in(run, shape)), dtype) for run in range(RUNS)
        ]
        declared = [self._declared(size) for size in shape]
        self.inputs.append(helper.make_tensor_value_info(value.name, code(dtype), declared))
        self.values.append(value)
        return value

    def _declared(self, size):
        if self.chance(0.03):
            return self.one_of(None, f"own{len(self.dtypes)}_{self.random.getrandbits(24)}")
        return size if is_fixed(size) else self._names.setdefault(size, f"n{len(self._names)}")

    def default(self, dtype, shape):
        """An input that has an initializer, which looks neutral and is overridden."""
        value = self.input(dtype, shape)
        array = np.full(shape, self.one_of(0, 1), dtype)
        self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def weight(self, dtype, shape):
        """Mostly a constant, if the shape allows one."""
        if not is_fixed(*shape) or self.chance(0.08):
            return self.operand(dtype, shape)
        if self.chance(0.03):
            return self.default(dtype, shape)
        twins = [v for v in self._constants.values() if (v.dtype, v.shape) == (dtype, tuple(shape))]
        if twins and self.chance(0.2):
            return self.random.choice(twins)
        if self.chance(0.2 if math.prod(shape) > 1 else 0.7):
            return self.constant(np.full(shape, self.number(dtype)), dtype)
        return self.constant(self.array(dtype, shape), dtype)

    def number(self, dtype):
        number = self.random.choice(_ORDINARY)
        return number if np.dtype(dtype).kind == "f" else int(number)

    def operand(self, dtype, shape):
        """A value that is known only at run time."""
        fitting = [v for v in self.values if (v.dtype, v.shape) == (dtype, tuple(shape))]
        return (
            self.random.choice(fitting)
            if fitting and self.chance(0.5)
            else self.input(dtype, shape)
        )

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.random.randint(0, len(shape)) :]
        return tuple(size if self.chance(0.8 if is_fixed(size) else 0.3) else 1 for size in kept)

    def op(self, op_type, *inputs, shape=None, dtype=None, **attributes):
        """A node's output. Numbers become constants, and the shape defaults to the broadcast."""
        like = [x for x in inputs[op_type == "Where" :] if isinstance(x, Value)]
        like = like[0].dtype if like else dtype
        inputs = [
            x if x is None or isinstance(x, Value) else self.constant(x, like) for x in inputs
        ]
        if shape is None:
            shape = broadcast(*(x.shape for x in inputs if x))
        return self.node(op_type, inputs, [self.value(dtype or like, shape)], **attributes)[0]

    def node(self, op_type, inputs, outputs, **attributes):
        since, *moved = _MOVED.get(op_type, (math.inf,))
        if self.opset >= since and len(inputs) == 1:
            inputs = [*inputs, *(self._moved(n, attributes.pop(n, None), inputs[0]) for n in moved)]
        while inputs[-1] is None:
            inputs = inputs[:-1]
        attributes = {name: value for name, value in attributes.items() if value is not None}
        need(not any(isinstance(value, Value) or value == [] for value in attributes.values()))
        dtypes = tuple(x and x.dtype for x in inputs)
        need(_accepts(op_type, self.opset, dtypes, tuple(attributes)))
        return self.unchecked(op_type, [x.name if x else "" for x in inputs], outputs, **attributes)

    def unchecked(self, op_type, names, outputs, **attributes):
        self.nodes.append(helper.make_node(op_type, names, [y.name for y in outputs], **attributes))
        self.values += outputs
        return outputs

    def _moved(self, name, given, x):
        if given is None or isinstance(given, Value):
            return given
        dtype = x.dtype if name in ("value", "min", "max") else np.int64
        return self.constant([given] if name == "k" else given, dtype)

    def note_empty(self, kind, x):
        for kinds, count in zip(self.empty, in_runs(math.prod(x.shape))):
            kinds.update([] if count else [kind])

    def attempt(self, motif, x):
        """The motif's result, or None and no trace of it."""
        lists = self.nodes, self.inputs, self.initializers, self.values
        lengths, constants = [len(items) for items in lists], dict(self._constants)
        try:
            return motif(self, x)
        except UnfitError:
            for items, length in zip(lists, lengths):
                del items[length:]
            self._constants = constants
            return None

    @contextlib.contextmanager
    def scope(self):
        """Gives the list that collects the nodes of a subgraph."""
        outer = self.nodes, self.values
        self.nodes, self.values = [], list(self.values)
        self.depth += 1
        try:
            yield self.nodes
        finally:
            self.nodes, self.values = outer
            self.depth -= 1

    def described(self, value):
        told = self.chance(0.3)
        shape = [size if told and is_fixed(size) else None for size in value.shape]
        return helper.make_tensor_value_info(value.name, code(value.dtype), shape)
