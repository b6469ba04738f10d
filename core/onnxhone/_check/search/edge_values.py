"""Inputs that show wrong rewrites: zeros, halves, NaN, extremes, the graph's own numbers."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._check.search.choices import LONG, held
from onnxhone._check.search.instance import Feeds, Instance, all_nodes
from onnxhone._model.operators import classical

_PLAIN = (0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, -3, 7, 1e-3, 20, -20)
_LARGE = (200, -200, 1e5, -1e5, 2**24 + 1, 1e-6)
_MOST_OWN = 12
_LONGEST_AXIS, _MOST_ELEMENTS = 5000, 50_000
_SUMMING = (
    ops.PRODUCTS | ops.NORMALIZATIONS | {"AveragePool", "CumSum", "Einsum", "GlobalAveragePool"}
)
_SUMMING |= ops.REDUCTIONS - {"ReduceMax", "ReduceMin", "ReduceProd"}
_OF_A_SIZE = {"BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "Loop", "Range"}
_TAKES_ANY = ops.ELEMENTWISE | ops.PRODUCTS | {"Concat", "CastLike"}


def bindings(instance: Instance, assumes: Collection[str]) -> Iterator[dict[str, int]]:
    """Values for the named sizes: its own, then 1, 0, others, and past each of its integers."""
    sizes = instance.sizes
    yield sizes
    if not sizes or instance.given:
        return
    whole = (a for a in instance.constants.values() if a.dtype.kind in "iu" and a.size <= 8)
    past = sorted({abs(n) + 2 for a in whole for n in a.ravel().tolist() if abs(n) < _LONGEST_AXIS})
    edges = [1, *([] if "non_empty" in assumes else [0])]
    found = [dict.fromkeys(sizes, size) for size in edges]
    found.append({name: size + 1 + i % 2 for i, (name, size) in enumerate(sizes.items())})
    found += [{**sizes, name: LONG} for name in list(sizes)[-2:]]
    found += [{**sizes, name: size} for size in (*edges, *past[-2:]) for name in list(sizes)[:3]]
    for index, binding in enumerate(found):
        elements = sum(map(math.prod, instance.input_shapes(binding).values()))
        if binding != sizes and binding not in found[:index] and elements <= _MOST_ELEMENTS:
            yield binding


def has_sums(instance: Instance) -> bool:
    """A kernel adds in an order of its own. That decides whether the largest numbers overflow, and
    whether an overflow ends as an infinity or as NaN."""
    return any(node.op_type in _SUMMING for node in all_nodes(instance.model.graph))


def _listed(model: onnx.ModelProto) -> Iterator[float]:
    """The first numbers in the attributes of each classical operator, such as thresholds."""
    for node in (node for node in all_nodes(model.graph) if node.domain == classical.DOMAIN):
        for one in node.attribute:
            array = onnx.numpy_helper.to_array(one.t) if one.HasField("t") else np.array(one.floats)
            if array.dtype.kind == "f":
                yield from array[np.isfinite(array)][:_MOST_OWN].tolist()


class EdgeValues:
    def __init__(self, instance: Instance, assumes: Collection[str], result: Any = None) -> None:
        self._instance, self._assumes = instance, assumes
        models = [instance.model, *[result] * isinstance(result, onnx.ModelProto)]
        self._listed = list(dict.fromkeys(n for model in models for n in _listed(model)))
        self._random = np.random.default_rng(0)
        self._types = instance.input_types
        small = (a for a in instance.constants.values() if a.dtype.kind in "iuf" and a.size <= 4)
        own = [number for array in small for number in array.ravel().tolist()]
        nodes = list(all_nodes(instance.model.graph))
        own += [a.f for node in nodes for a in node.attribute if a.type == a.FLOAT]
        self._own = list(dict.fromkeys(n for n in own if math.isfinite(n)))[:_MOST_OWN]
        # A large integer that becomes a size would end the process.
        free = (
            node
            for node in nodes
            for position, name in enumerate(node.input)
            if name
            and name not in instance.constants
            and node.op_type not in _TAKES_ANY
            and (position or node.op_type in _OF_A_SIZE)
        )
        self._tame = any(free) and any(t.kind in "iu" for t in self._types.values())
        # ONNX Runtime takes integers through doubles in these.
        self._through_doubles = any(n.op_type in ops.REDUCTIONS | {"Einsum", "Pow"} for n in nodes)

    def feeds(self, sizes: Mapping[str, int], thorough: bool) -> Iterator[Feeds]:
        shapes, random = self._instance.input_shapes(sizes), self._random
        pools = {name: self._pool(dtype) for name, dtype in self._types.items()}

        def made(draw: Any) -> Feeds:
            arrays = {name: np.asarray(draw(name, shape)) for name, shape in shapes.items()}
            return arrays | self._instance.given

        def mild(name: str, shape: Any, positive: bool = False) -> Any:
            dtype = self._types[name]
            if dtype.kind != "f":
                low = 0 if positive or dtype.kind in "bu" else -2 if self._tame else -9
                return random.integers(
                    low, 2 if self._tame or dtype.kind == "b" else 10, shape
                ).astype(dtype)
            return np.asarray(random.uniform(0.25 if positive else -3, 3, shape)).astype(dtype)

        def mixed(name: str, shape: Any, share: float) -> Any:
            return np.where(
                random.random(shape) < share, random.choice(pools[name], shape), mild(name, shape)
            )

        yield made(mild)
        yield made(lambda name, shape: mild(name, shape, positive=True))
        yield made(lambda name, shape: np.zeros(shape, self._types[name]))
        for share in (1, 0.3, 1, 0.1, 1, 0.5)[: 6 if thorough else 1]:
            yield made(lambda name, shape, share=share: mixed(name, shape, share))
        names = list(shapes)
        for turn in range(max(map(len, pools.values()), default=0) if thorough else 0):
            # One number throughout: in all inputs, and in one beside ordinary ones.
            def filled(name: str, shape: Any, turn: int = turn) -> Any:
                return np.full(shape, pools[name][turn % len(pools[name])])

            yield made(filled)
            for one in names[:3] if names[1:] else ():
                yield made(
                    lambda name, shape, one=one: (filled if name == one else mild)(name, shape)
                )

    def _pool(self, dtype: np.dtype[Any]) -> Any:
        assumes, numbers = self._assumes, [*_PLAIN, *self._own]
        if dtype.kind == "b" or (dtype.kind != "f" and self._tame):
            return held([0, 1] if dtype.kind == "b" else [0, 1, -1, 2, -2, 3], dtype)
        numbers += [near for own in self._own for near in (-own, own + 1, own - 1, 2 * own)]
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            numbers += [*_LARGE, limits.max, limits.min, limits.max // 2 + 2]
            numbers = [n for n in numbers if abs(n) < 2**31 or not self._through_doubles]
            return np.unique(held(numbers, dtype))
        if "small_scores" in assumes:
            return np.unique(held([number for number in numbers if abs(number) <= 7], dtype))
        bounded = "finite" in assumes or "no_overflow" in assumes
        if bounded or dtype.itemsize < 4:  # The runtime hides some of float16's overflows.
            numbers = [number for number in numbers if abs(number) <= 20]
        else:
            largest = float(np.finfo(dtype).max)
            numbers += [
                *_LARGE,
                largest**0.6,
                *(() if has_sums(self._instance) else (largest, -largest)),
            ]
        listed = held([n for n in self._listed if abs(n) <= 20 or not bounded], dtype)
        beside = (np.nextafter(listed, dtype.type(end)) for end in (-np.inf, np.inf))
        numbers += [n for some in (listed, *beside) for n in some[listed != 0].tolist()]
        if "finite" not in assumes:
            numbers += [math.inf, -math.inf, *([] if "no_nan" in assumes else [math.nan])]
        return np.unique(held(numbers, dtype))
