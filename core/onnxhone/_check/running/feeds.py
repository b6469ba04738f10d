"""Inputs for a model: read from a file, or made up from what the graph does with them."""

from __future__ import annotations  # Or every run would import numpy.random.

import functools
import os
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxhone import dims, ops
from onnxhone._check.running.runner import Feeds
from onnxhone._errors import Error, suggestion
from onnxhone._graph import links
from onnxhone._graph.inference import Inference
from onnxhone._model.io.tensors import Array
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone.dims._algebra import substitute, symbol


class Sizing(NamedTuple):
    """Sizes for the first axis, for the sides of an image, and for other axes."""

    batch: int
    side: int
    length: int
    spread: int = 1  # Added for each further name, so that unrelated sizes differ.
    mild: bool = False  # Positive numbers and the smallest integers only.


# One row for each set of inputs. The first sizing of a row that the original can run is used.
SIZINGS = (
    (
        Sizing(2, 64, 7),
        Sizing(2, 64, 7, mild=True),
        Sizing(1, 64, 7, mild=True),
        Sizing(2, 64, 7, 0, True),
        Sizing(2, 224, 16, 0, True),
        Sizing(1, 224, 3200, 0, True),
    ),
    (
        Sizing(3, 96, 37),  # Kernels change their method at about 32.
        Sizing(3, 96, 12),
        Sizing(3, 96, 12, mild=True),
        Sizing(1, 96, 12, mild=True),
        Sizing(3, 96, 12, 0, True),
        Sizing(3, 256, 32, 0, True),
        Sizing(1, 256, 6400, 0, True),
        Sizing(1, 224, 16, 0, True),
    ),
    (Sizing(1, 32, 1, 0),),
)


def required_inputs(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if not value.is_initializer()]


def feed_sets(feeds: Any) -> list[Feeds]:
    """From a mapping or the path of an .npz file, or a list of those."""
    return [_load(item) for item in (feeds if isinstance(feeds, list | tuple) else [feeds])]


def given_feeds(feeds: Any, model: ir.Model) -> list[Feeds]:
    sets, names = feed_sets(feeds), [value.name or "" for value in model.graph.inputs]
    for arrays in sets:
        for name in sorted(arrays.keys() - set(names)):
            raise Error(
                f"the feeds hold {name!r}, which is no input of the model{suggestion(name, names)}"
            )
        for value in required_inputs(model):
            if value.name not in arrays:
                raise Error(f"the feeds lack the input {value.name!r}")
    return sets


def converted(feeds: Feeds, model: ir.Model) -> Feeds:
    """In the types that a model's inputs have."""
    tensors = (value for value in model.graph.inputs if type(value.type) is ir.TensorType)
    types = {v.name: v.dtype.numpy() for v in tensors if v.dtype and v.dtype != ir.DataType.STRING}
    return {name: a.astype(types[name]) if name in types else a for name, a in feeds.items()}


def enlarged(feeds: Feeds, factor: int) -> Feeds | None:
    """The same inputs with their float tensors that many times as large, if there are any."""
    real = [
        n
        for n, a in feeds.items()
        if isinstance(a, np.ndarray) and a.dtype.kind == "f" and a.size > 4
    ]
    return {**feeds, **{name: feeds[name] * factor for name in real}} if real else None


def _load(item: Any) -> Feeds:
    if isinstance(item, Mapping):
        return item
    try:
        with np.lib.npyio.NpzFile(os.fspath(item)) as archive:
            return dict(archive)
    except OSError as error:
        raise Error(f"cannot read {item}: {error.strerror or error}") from error
    except (ValueError, TypeError, zipfile.BadZipFile) as error:
        raise Error(
            f"cannot read {item}: it is not an .npz file of arrays, as numpy.savez writes"
        ) from error


class Generator:
    def __init__(self, inference: Inference) -> None:
        self._inference, self._inputs = inference, required_inputs(inference.model)
        self._shapes: dict[ir.Value, list[Any]] = {}
        for value in self._inputs:
            known = inference.facts.get(value, UNKNOWN)
            if known.dtype is None and not isinstance(value.type, ir.SequenceType):
                raise Error(
                    f"cannot make up the input {value.name!r}, which is no tensor; give --feeds"
                )
            declared = [
                dim if isinstance(dim, int) and dim >= 0 else 2 for dim in value.shape or ()
            ]
            self._shapes[value] = list(declared if known.shape is None else known.shape)
        namesakes = inference.shared_names.namesakes()
        same = {own: symbol(name) for own, name in namesakes.items()}
        self._shapes = {
            v: [substitute(n, same) for n in shape] for v, shape in self._shapes.items()
        }
        self._derived = self._relations()

    def with_empty_cache(self) -> Iterator[Feeds]:
        """Sets of inputs to try, if an input is one that new entries are appended to."""
        empty = {name for name, value, axis in self._names() if self._is_cache(value, axis)}
        for sizing in SIZINGS[0][:3] if empty else ():
            yield self.make(sizing, len(SIZINGS), empty)

    def _is_cache(self, value: ir.Value, axis: int) -> bool:
        rank = len(self._shapes[value])
        for user, position in links.uses(value) if rank > 2 else ():
            if user.op_type == "Concat" and not position:
                return bool(user.attributes["axis"].value % rank == axis)
        return axis == rank - 2 > 0 and any(
            word in (value.name or "") for word in ("past", "cache")
        )

    def make(self, sizing: Sizing, seed: int, empty: Collection[str] = ()) -> Feeds:
        """The sizes that `empty` names are 0."""
        sizes, random = self._sizes(sizing, empty), np.random.default_rng(seed)
        shapes = {
            v: [substitute(size, sizes) for size in shape] for v, shape in self._shapes.items()
        }
        longest = functools.partial(self._longest, sizes=sizes)
        feeds: dict[str, Any] = {}
        for value, shape in shapes.items():
            array = np.asarray(self._contents(value, shape, sizing, seed, random, longest))
            dtype = value.dtype or ir.DataType.FLOAT
            array = array.astype(object if dtype == ir.DataType.STRING else dtype.numpy())
            feeds[value.name or ""] = (
                [array, array] if isinstance(value.type, ir.SequenceType) else array
            )
        return feeds

    def _longest(self, start: ir.Value, sizes: Mapping[str, dims.Size]) -> int | None:
        """If an input holds the samples' lengths, the size that they are padded to."""
        found, reached = list[Any](), [start]
        for value in reached:
            for user, position in links.uses(value):
                if user.op_type in ("GRU", "LSTM", "RNN") and position == 4:
                    shape = self._inference.facts.get(user.inputs[0], UNKNOWN).shape  # type: ignore[arg-type]
                    found += (shape or ())[user.attributes.get_int("layout", 0) :][:1]
                elif user.op_type in ("Cast", "Identity"):
                    reached.append(user.outputs[0])
        if found or "len" in (start.name or "").lower():
            padded = [shape[1:] for shape in self._shapes.values() if shape[1:]]
            found += [size for shape in padded for size in shape if not isinstance(size, int)]
            found += [shape[-1] for shape in padded]
        known = (substitute(size, sizes) for size in found if size is not None)
        return next((size for size in known if isinstance(size, int)), None)

    def _names(self) -> Iterator[tuple[str, ir.Value, int]]:
        for value, shape in self._shapes.items():
            for axis, size in enumerate(shape):
                for leaf in sorted(size.leaves) if isinstance(size, dims.Dim) else ():
                    yield leaf, value, axis

    def _relations(self) -> dict[str, dims.Size]:
        """Sizes that follow from others: "past+seq" by its text, a cache's mask by its place."""
        uses = list(self._names())
        names, derived = [name for name, _, _ in uses], {}
        for name in dict.fromkeys(names):
            tokens = dims.parse_expression_tokens(name)
            if tokens != {name} and not tokens.isdisjoint(names):
                derived[name] = dims.parse(name)
        past = [
            n
            for n, v, axis in uses
            if axis == 2 and len(self._shapes[v]) == 4 and "past" in f"{v.name}{n}"
        ]
        lengths = [(n, v) for n, v, axis in uses if axis == 1 and len(self._shapes[v]) in (2, 3)]
        new = [name for name, value in lengths if "mask" not in (value.name or "")]
        for name, value in lengths if past else ():
            if value.name == "attention_mask" and names.count(name) == 1:
                derived[name] = symbol(past[0]) + (symbol(new[0]) if new else 1)
        return derived

    def _sizes(self, sizing: Sizing, empty: Collection[str]) -> dict[str, dims.Size]:
        sizes: dict[str, dims.Size] = dict.fromkeys(empty, 0)
        counts = {"batch": 0, "side": 0, "length": 0}
        for name, value, axis in self._names():
            if name not in sizes:
                shape = self._shapes[value]
                image = (
                    len(shape) >= 4
                    and (shape[1] in (1, 3, 4) or shape[-1] in (1, 3))
                    and "past" not in (value.name or "")
                )
                kind = (
                    "batch"
                    if not axis and len(shape) > 1
                    else "side"
                    if image and axis
                    else "length"
                )
                if kind == "length" and len(shape) == 1 and counts["batch"]:
                    kind = "batch"
                sizes[name] = getattr(sizing, kind) + counts[kind] * sizing.spread * (
                    32 if kind == "side" else 1
                )
                counts[kind] += 1
        for name, size in self._derived.items():
            others = {leaf: sizes.get(leaf, sizing.length) for leaf in getattr(size, "leaves", ())}
            if isinstance(result := substitute(size, others), int) and result >= 0:
                sizes[name] = result
        return sizes

    def _contents(
        self,
        value: ir.Value,
        shape: list[Any],
        sizing: Sizing,
        seed: int,
        random: np.random.Generator,
        lengths: Callable[[ir.Value], int | None],
    ) -> Array:
        dtype, name = value.dtype, (value.name or "").lower()
        assert dtype is not None
        if dtype == ir.DataType.STRING:
            return np.asarray(random.integers(0, 10, shape)).astype(str)
        if "mask" in name and len(shape) == 2:
            mask = np.ones(shape)
            mask[1::2, : shape[1] // 4] = mask[2::2, shape[1] - shape[1] // 4 :] = 0
            return mask
        alternating = (np.arange(np.prod(shape, dtype=int)).reshape(shape) + seed) % 2
        if dtype == ir.DataType.BOOL:
            return np.asarray(
                1 - alternating if alternating.size < 3 else random.integers(0, 2, shape)
            )
        if not dtype.is_integer():
            if sizing.mild or alternating.size <= 4:  # Such an input is often a speed or a scale.
                signs = 1 if sizing.mild or not seed else 2 * alternating - 1
                return np.asarray(random.uniform(0.5, 1.5, shape) * signs)
            return np.asarray(random.standard_normal(shape))
        if len(shape) < 2 and (longest := lengths(value)):  # The first sample has no padding.
            steps = np.arange(alternating.size).reshape(shape) * -(-longest // 4)
            return np.asarray(longest - steps % longest)
        if (rows := self._rows_indexed_by(value)) is not None:
            return np.asarray(random.integers(0, rows, shape))
        if (
            dtype.bitwidth == 8 and alternating.size > 4 and not sizing.mild
        ):  # Pixels, or quantized.
            return np.asarray(random.integers(int(dtype.min), int(dtype.max) + 1, shape))
        if sizing.mild:
            return np.asarray(
                random.integers(0, 2, shape) if alternating.size > 4 else np.ones(shape)
            )
        return np.asarray(
            random.integers(-9 if dtype.is_signed() and alternating.size > 1 else 1, 10, shape)
        )

    def _rows_indexed_by(self, start: ir.Value) -> int | None:
        """The least size of an axis that this input picks from."""
        reached, limits = [start], []
        for value in reached:
            for user, position in links.uses(value):
                if user.op_type in ("Gather", "GatherElements") and position == 1:
                    shape = self._inference.facts.get(user.inputs[0], UNKNOWN).shape  # type: ignore[arg-type]
                    rows = shape[user.attributes.get_int("axis", 0)] if shape else None
                    limits.append(rows if isinstance(rows, int) else 1)
                elif not position and user.op_type in ops.MOVING | {"Cast"} and len(reached) < 100:
                    reached.append(user.outputs[0])
        return max(1, min(limits)) if limits else None
