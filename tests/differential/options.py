"""The options that a generated graph is also optimized with, and what each asks of the result."""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx

from tests.differential.runtime import copy_of, operators
from tests.differential.settings import PATTERNS

_ORDINARY_FLOAT = 1024  # What narrowing assumes of inputs, by docs/guarantees.md.
_ORDINARY_INTEGER = 2**31 - 2**24


class Run(NamedTuple):
    feeds: dict
    empty: set  # The kinds of work that get no data.
    expected: dict


@dataclass
class Job:
    model: onnx.ModelProto
    runs: list[Run]  # Those that the result must still take.
    options: dict = field(default_factory=dict)
    parts: dict = field(default_factory=dict)  # For an output that is sliced, its numpy index.


def draw(seed, model, runs):
    """One or two kinds of options, or now and then none."""
    source, job = random.Random(f"options {seed}"), Job(model, runs)
    drawn = source.choices(list(_KINDS), _KINDS.values(), k=source.choice([0, 1, 1, 1, 2]))
    for kind in _KINDS:
        if kind in drawn and job.runs:
            kind(source, job)
    return job


def _fused(source, job):
    job.options["patterns"] = f"{PATTERNS}+onnxruntime"


def _opset(source, job):
    newest = onnx.defs.onnx_opset_version()
    job.options["target_opset"] = source.choice([11, 13, 23, *range(11, newest + 1)])


def _shapes(source, job):
    """The shapes of one run. Half of the models are first declared with those of another."""
    run, other = source.choice(job.runs), source.choice(job.runs)
    if source.random() < 0.5:
        job.model = _declared(job.model, other)
        job.options["batch_axis"] = "none"  # These graphs mix their first axis with the others.
    job.options["input_shape"] = {name: array.shape for name, array in run.feeds.items()}
    job.runs = [run]


def _declared(model, run):
    model, arrays = copy_of(model), run.expected | run.feeds
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        for dim, size in zip(value.type.tensor_type.shape.dim, arrays[value.name].shape):
            dim.dim_value = size
    return model


def _value(source, job):
    run = source.choice(job.runs)
    if run.feeds:
        name = source.choice(list(run.feeds))
        job.options["input_value"], job.runs = {name: run.feeds[name]}, [run]


def _slice(source, job):
    name, array = source.choice(list(job.runs[0].expected.items()))
    if not array.ndim or any(run.expected[name].ndim != array.ndim for run in job.runs):
        return
    cuts = [":", ":", ":", "0", "-1", "-1:", ":1", "1:", ":-1", "1:3", "::2", "::-1"]
    chosen = source.choices(cuts, k=source.randint(1, array.ndim))
    text = ", ".join(["...", *chosen] if source.random() < 0.3 else chosen)
    job.options["slice_output"] = f"{name}[{text}]"
    job.parts[name] = index = eval(f"s[{text}]", {"s": np.s_})
    job.runs = [run for run in job.runs if _has(run.expected[name], index)]


def _has(array, index):
    try:
        array[index]
    except IndexError:
        return False
    return True


def _lowered(source, job):
    if present := sorted(set(operators(job.model.graph)) - {"Constant"}):
        job.options["lower_op"] = sorted(set(source.choices(present, k=source.choice([1, 1, 2]))))


def _rank(source, job):
    arrays = job.runs[0].feeds | job.runs[0].expected
    job.options["max_rank"] = max(source.choice([2, 3, 4]), *(a.ndim for a in arrays.values()))


def _halves(source, job):
    job.options["max_float_type"] = "float16"
    _assume(job, "f", _ORDINARY_FLOAT)


def _integers(source, job):
    job.options["max_signed_type"] = "int32"
    _assume(job, "i", _ORDINARY_INTEGER)
    _assume(job, "f", np.inf)  # Casting NaN to an integer is undefined, and depends on the width.


def _assume(job, kind, bound):
    def is_ordinary(array):
        return array.dtype.kind != kind or (np.abs(array.astype(float)) <= bound).all()

    job.runs = [run for run in job.runs if all(map(is_ordinary, run.feeds.values()))]


_KINDS = {
    _fused: 3,
    _opset: 4,
    _shapes: 2,
    _value: 1,
    _slice: 2,
    _lowered: 3,
    _rank: 1,
    _halves: 3,
    _integers: 2,
}
