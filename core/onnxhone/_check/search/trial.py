"""Running a model and its rewritten form, and telling a difference from rounding."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxhone import ops
from onnxhone._check.running.processes import Symptom
from onnxhone._check.running.runner import CannotRunError, NoKernelError
from onnxhone._check.search import bounds, edge_values
from onnxhone._check.search.instance import Feeds, Instance, all_nodes
from onnxhone._check.search.running import (
    Reference,
    Session,
    has_fragile_kernel,
    may_crash,
    with_inner_values,
)

_T = onnx.TensorProto
_TOLERANCE = {_T.BFLOAT16: 1e-1, _T.FLOAT16: 1e-2, _T.FLOAT: 2e-5, _T.DOUBLE: 1e-7}
_NEGLIGIBLE = 1e-7
_MARGIN = 8
_EXP_UNDERFLOWS = -87
_PLAIN_TO_SEE = {"rtol": 1e-2, "atol": 1e-4, "equal_nan": True}
_HINTS: list[tuple[Callable[[Any], Any], str]] = [
    (np.isnan, 'it takes a NaN among the inputs, which assumes="no_nan" rules out'),
    (np.isinf, 'it takes an infinite input, which assumes="finite" rules out'),
    (
        lambda x: np.abs(x.astype(float)) > 1e18,
        'it takes an overflow, which assumes="no_overflow" rules out',
    ),
]


class Tolerance(NamedTuple):
    """A user's own: |got - want| <= atol + rtol * |want| always passes."""

    rtol: float | None = None
    atol: float | None = None
    declared: float = 0  # The pattern's own, of the largest magnitude or of 8 bits' range.


class Difference(NamedTuple):
    instance: Instance
    feeds: Feeds
    text: str
    plain: bool = True  # Whether any reasonable tolerance would show it.


class Trial:
    """`original` and `result` are the models as they run. `result` may be what went wrong."""

    def __init__(
        self,
        instance: Instance,
        original: onnx.ModelProto,
        result: onnx.ModelProto | str,
        assumes: Collection[str] = (),
        tolerance: Tolerance = Tolerance(),  # noqa: B008
        reference: Reference | None = None,
    ) -> None:
        self.instance, self.result, self._assumes = instance, result, assumes
        self._original, self._tolerance, self._reference = original, tolerance, reference
        self._before = Session(original, reference).load()
        self.ran: list[Mapping[str, int]] = []  # The values of the named sizes at which it did.
        self.lacks_kernel = False  # That is for a backend to say.

    def difference(self, is_thorough: bool = True) -> Difference | None:
        inputs, faint = edge_values.EdgeValues(self.instance, self._assumes, self.result), None
        for number, sizes in enumerate(edge_values.bindings(self.instance, self._assumes)):
            if number and not self.ran and 0 in sizes.values():
                continue  # What runs only when empty is hardly valid.
            failures = 0
            sets = (
                list(inputs.feeds(sizes, is_thorough and not number))
                if self._is_safe(sizes)
                else []
            )
            with contextlib.suppress(CannotRunError):
                self._before.run_ahead(sets)
                if not isinstance(self.result, str):
                    self._after.run_ahead(sets)
            for tried, feeds in enumerate(sets):
                try:
                    found = self.on(feeds)
                except NoKernelError:
                    self.lacks_kernel = True
                    return None
                except CannotRunError:
                    if (failures := failures + 1) > tried >= 3:
                        break
                    continue
                self.ran += [] if sizes in self.ran else [sizes]
                if found is not None and found.plain:
                    return self._explained(found)
                faint = faint or found
        return faint

    def _is_safe(self, sizes: Mapping[str, int]) -> bool:
        """The runtime lets some invalid models pass, and others end the process."""
        sized = (
            self.instance
            if sizes == self.instance.sizes
            else dataclasses.replace(self.instance, sizes=dict(sizes))
        )
        models = [self.instance.model, *([] if isinstance(self.result, str) else [self.result])]
        inferred = (
            dataclasses.replace(sized, model=m).inferred(sizes)
            for m in models
            if has_fragile_kernel(m)
        )
        return bounds.is_allowed(sized) and not any(one and may_crash(one) for one in inferred)

    def _explained(self, found: Difference) -> Difference:
        """With the kind of input that it takes to show the difference, if it takes one."""
        for is_special, hint in _HINTS:
            masks = {
                n: is_special(x) for n, x in found.feeds.items() if np.asarray(x).dtype.kind == "f"
            }
            if any(mask.any() for mask in masks.values()):
                tamed = {
                    n: np.where(mask, np.ones_like(found.feeds[n]), found.feeds[n])
                    for n, mask in masks.items()
                }
                plainer = None
                with contextlib.suppress(CannotRunError):
                    plainer = self.on({**found.feeds, **tamed})
                if plainer is None or not plainer.plain:
                    return found._replace(text=f"{found.text}; {hint}")
                found = plainer
        return found

    def on(self, feeds: Feeds, floor: float | None = None) -> Difference | None:
        """Raises `CannotRunError` if the original does not run on these inputs."""
        if "finite" in self._assumes and not all(
            np.isfinite(x).all() for x in _flat(feeds.values()) if x.dtype.kind == "f"
        ):
            return None
        wanted, floor = self._before(feeds), self._floor if floor is None else floor
        if isinstance(self.result, str):
            return Difference(self.instance, feeds, self.result)
        try:
            results = self._after(feeds)
        except NoKernelError:
            raise
        except CannotRunError as error:
            if (
                error.symptom is Symptom.CRASH
            ):  # No model may do that, so it is the runtime's fault.
                raise
            return Difference(self.instance, feeds, f"the result does not run: {error}")
        for index, (want, got) in enumerate(zip(_flat(wanted), _flat(results))):
            if want.shape != got.shape:
                text = f"an output has the shape {list(got.shape)}, not {list(want.shape)}"
                return Difference(self.instance, feeds, text)
            if want.tobytes() == got.tobytes() or self._is_declared(want, got):
                continue
            wrong = (
                self._wrong(index, want, got, feeds, floor)
                if want.dtype.kind == "f"
                else (want != got) & self._has_sure_integers
            )
            if wrong.any():
                at = int(np.argmax(wrong))
                text = f"element {at} of an output is {got.item(at)}, not {want.item(at)}"
                plain = want.dtype.kind != "f" or not np.allclose(got, want, **_PLAIN_TO_SEE)  # type: ignore[arg-type]
                return Difference(self.instance, feeds, text, plain)
        return None

    def _is_declared(self, want: Any, got: Any) -> bool:
        if not self._tolerance.declared or want.dtype.kind not in "iuf":
            return False
        a, b = want.astype(np.float64), got.astype(np.float64)
        scale = 255 if want.dtype.itemsize == 1 else np.abs(a).max(initial=1)
        return bool(np.abs(a - b).max(initial=0) <= self._tolerance.declared * scale)

    @functools.cached_property
    def _has_sure_integers(self) -> bool:
        """Not if they are cast from a norm, whose kernel rounds in its own way."""
        return all(node.op_type not in ops.NORMALIZATIONS for node in self._original.graph.node)

    @functools.cached_property
    def _floor(self) -> float:
        """A kernel that approximates a function may be off by a little where it gives next to 0."""
        models = [self._original, *([] if isinstance(self.result, str) else [self.result])]
        exact = ops.MOVING | ops.AFFINE | ops.CLAMPING | _EXACT
        return _NEGLIGIBLE * any(n.op_type not in exact for m in models for n in all_nodes(m.graph))

    @functools.cached_property
    def _after(self) -> Session:
        assert not isinstance(self.result, str)
        return Session(self.result, self._reference)

    @functools.cached_property
    def _inside(self) -> Callable[[Feeds], Any]:
        return Session(with_inner_values(self._original), self._reference)

    @functools.cached_property
    def precision(self) -> float:
        """That of the narrowest float type in the original. An attribute is a float32."""
        kinds = {dtype for dtype, _ in self.instance.types.values()}
        models = [self.instance.model, *([] if isinstance(self.result, str) else [self.result])]
        nodes = (node for model in models for node in all_nodes(model.graph))
        if any(a.type == a.FLOAT for node in nodes for a in node.attribute):
            kinds.add(_T.FLOAT)
        return max(_TOLERANCE.get(kind, 1e-7) for kind in (*kinds, _T.DOUBLE))  # type: ignore[call-overload,no-any-return]

    def _wrong(self, index: int, want: Any, got: Any, feeds: Feeds, floor: float) -> Any:
        """Where two float arrays differ by more than rounding explains."""
        largest = float(np.finfo(want.dtype).max)
        rtol = max(self.precision, self._tolerance.rtol or 0)
        with np.errstate(all="ignore"):
            # At the very end of the range, rounding decides whether a number is infinite.
            a, b = (
                np.clip(x.astype(np.float64) / 4, -largest / 4, largest / 4) for x in (want, got)
            )
            gap = np.where(np.isnan(a) & np.isnan(b), 0, np.abs(a - b))
            allowed = rtol * np.nan_to_num(np.abs(a)) + max(floor, self._tolerance.atol or 0) / 4
            if edge_values.has_sums(self.instance) and not any(
                np.isinf(x).any() or np.isnan(x).any()
                for x in feeds.values()
                if x.dtype.kind == "f"
            ):
                gap = np.where(np.isfinite(want) | np.isfinite(got), gap, 0)
            if (gap <= allowed).all():
                return np.zeros(want.shape, bool)
            inner = [x for x in _flat(self._inside(feeds)) if x.dtype.kind == "f"]
            given = [
                x
                for x in _flat([*feeds.values(), *self.instance.constants.values()])
                if x.dtype.kind == "f"
            ]
            if self._is_assumed_away(inner, given):
                return np.zeros(want.shape, bool)
            if not self._steps:
                allowed = allowed + self._noise(index, a, feeds, inner + given)
            return ~(gap <= allowed)

    def _is_assumed_away(self, inner: list[Any], given: list[Any]) -> bool:
        if "finite" not in self._assumes and "no_overflow" not in self._assumes:
            return False
        overflowed = any(np.isinf(x).any() for x in inner) and not any(
            np.isinf(x).any() for x in given
        )
        is_near = any(
            (np.isfinite(x) & (np.abs(x) > np.finfo(x.dtype).max / 8)).any() for x in inner
        )
        has_exp = any(node.op_type == "Exp" for node in self._original.graph.node)
        return (
            overflowed
            or is_near
            or (has_exp and any((np.isfinite(x) & (x < _EXP_UNDERFLOWS)).any() for x in given))
            or any(((x != 0) & (np.abs(x) < np.finfo(x.dtype).tiny)).any() for x in inner)
        )

    @functools.cached_property
    def _steps(self) -> bool:
        """Whether the last bit decides something, so that a rewrite must keep it."""
        return any(
            node.op_type in ops.ROUNDING | {"Mod"} for node in all_nodes(self.instance.model.graph)
        )

    def _noise(self, index: int, quarter: Any, feeds: Feeds, values: list[Any]) -> Any:
        """What sums that cancel, and rounding errors in the inputs, can do to a result."""
        nodes = list(all_nodes(self.instance.model.graph))
        cancels = any(
            n.op_type
            not in ops.UNARY - {"Celu", "Elu", "HardSigmoid", "Selu"} | ops.MOVING | _EXACT
            for n in nodes
        )
        peaks = (np.abs(x[np.isfinite(x)].astype(np.float64)).max(initial=0) for x in values)
        slopes = (abs(a.f) for n in nodes if n.op_type == "Celu" for a in n.attribute)
        noise = self.precision * max((*peaks, *slopes), default=0) / 4 * cancels
        both = nodes if isinstance(self.result, str) else [*nodes, *all_nodes(self.result.graph)]
        rows = (np.atleast_1d(x) for x in feeds.values())
        flat = any((x == x[..., :1]).all(-1).any() for x in rows if x.size)
        large = noise > 25 * self.precision
        if (large or flat) and any(n.op_type in ops.NORMALIZATIONS for n in both):
            # Such a kernel divides what cancelled by the root of its epsilon.
            least = min((a.f for n in both for a in n.attribute if a.name == "epsilon"), default=1)
            noise *= 1e3 if least > 1e-6 else 1e6
        if any(node.op_type in ops.COMPARISONS | {"Cast", "Sign"} for node in nodes):
            return noise
        random = np.random.default_rng(0)
        for _ in range(3):
            moved = {name: _jittered(x, self.precision / 50, random) for name, x in feeds.items()}
            other = list(_flat(self._before(moved)))[index].astype(np.float64) / 4
            if other.shape == quarter.shape:
                noise = np.maximum(
                    noise, _MARGIN * np.nan_to_num(np.abs(other - quarter), posinf=0)
                )
        return noise


_EXACT = ops.COMPARISONS | {
    "Mul",
    "Div",
    "Min",
    "Max",
    "Where",
    "Concat",
    "Pad",
    "ReduceMax",
    "ReduceMin",
}


def _jittered(array: Any, step: float, random: Any) -> Any:
    if np.asarray(array).dtype.kind != "f":
        return array
    return np.asarray(array * (1 - step * random.random(array.shape))).astype(array.dtype)


def _flat(results: Any) -> Iterator[Any]:
    """The arrays in some outputs. A sequence gives its length first."""
    for result in results:
        if isinstance(result, list):
            yield from (np.array(len(result)), *_flat(result))
        else:
            yield np.asarray(result)
