"""What a rewrite may not do, whoever proposes it."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol

import onnx_ir as ir

from onnxhone._errors import NoMatch
from onnxhone._model.io.tensors import LARGE
from onnxhone._model.operators.custom import operator_key

_FREE = 512  # Growth that a removed node about pays for.
_LEAST_ALLOWANCE = 32 << 10


class DeclinedError(NoMatch):
    """A rewrite is not wanted or not possible here. Nothing is wrong with its pattern."""


class InvalidRewriteError(Exception):
    """A rewrite would break the model: its pattern is at fault."""


class UnsupportedError(InvalidRewriteError):
    """The opset lacks an operator, or that operator for a type. A lowering may just decline."""


class Legality(Protocol):
    """Which nodes may come into the graph. Its text says who asks; `g` is the queries."""

    @property
    def opset(self) -> int | None: ...
    @property
    def max_rank(self) -> int | None: ...
    @property
    def contextual(self) -> Collection[str]: ...
    def refusal(self, g: Any, node: ir.Node) -> str | None: ...
    def avoids(self, node: ir.Node) -> bool: ...


class Policy:
    def __init__(
        self,
        avoid_op: Iterable[str] = (),
        keep: Iterable[str] = (),
        fold_limit: int | None = None,
        weights: int = 0,
        pinned: Collection[str] = (),
        options: Mapping[Any, Any] | None = None,
        target: Legality | None = None,
    ) -> None:
        self.options, self.target = options or {}, target or None
        self.avoided = frozenset(map(operator_key, avoid_op))
        # A name such as "w[0]" is meant as it is written, whatever it matches as a glob.
        choices = [form for glob in keep for form in (fnmatch.translate(glob), re.escape(glob))]
        self._keep = re.compile("|".join(choices)) if choices else None
        self._pinned = pinned
        self.keeps_anything = bool(choices or pinned)
        self.limited = fold_limit is not None
        # A power of two, so that optimizing the result again meets the same allowance.
        self._allowance = max(_LEAST_ALLOWANCE, 1 << (weights // 256).bit_length())
        self._room = max(2 * self._allowance, weights // 16) if fold_limit is None else fold_limit

    def keeps(self, name: str | None) -> bool:
        if not name:
            return False
        return name in self._pinned or bool(self._keep and self._keep.fullmatch(name))

    def keeps_node(self, node: ir.Node) -> bool:
        return self.keeps(node.name) or any(self.keeps(value.name) for value in node.outputs)

    def allows_growth(self, growth: int, from_weight: bool) -> bool:
        """Whether constants may grow by so many bytes.

        By default a weight is not copied or widened, and a generated constant stays modest.
        """
        if growth <= _FREE:
            return True
        most = self._room if self.limited else LARGE if from_weight else self._allowance
        return growth <= min(most, self._room)

    def spend(self, growth: int) -> None:
        if growth > _FREE:
            self._room -= growth


def is_weight(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype not in (ir.DataType.INT64, ir.DataType.BOOL) and tensor.nbytes >= LARGE
