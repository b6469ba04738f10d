"""One step of an LSTM, a GRU or an RNN, in one direction."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import Builder, Graph, build, op, require
from onnxhone_lowering.stage import operands

Activation = Callable[[Any], Any]
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# Each with the numbers that it takes from `activation_alpha` and `activation_beta`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "relu": (op.Relu, 0),
    "tanh": (op.Tanh, 0),
    "sigmoid": (op.Sigmoid, 0),
    "softsign": (op.Softsign, 0),
    "softplus": (op.Softplus, 0),
    "leakyrelu": (lambda alpha, x: op.LeakyRelu(x, alpha=alpha), 1),
    "elu": (lambda alpha, x: op.Elu(x, alpha=alpha), 1),
    "thresholdedrelu": (lambda alpha, x: op.Where(x > alpha, x, 0), 1),
    "affine": (lambda alpha, beta, x: x * alpha + beta, 2),
    "scaledtanh": (lambda alpha, beta, x: op.Tanh(x * beta) * alpha, 2),
    "hardsigmoid": (lambda alpha, beta, x: op.Clip(x * alpha + beta, 0, 1), 2),
}


def directions(g: Graph, node: ir.Node) -> list[bool]:
    """For each, whether it runs backwards."""
    stated = g.get_attribute(node, "direction")
    return [False, True] if stated == "bidirectional" else [stated == "reverse"]


def gate_attributes(g: Graph, node: ir.Node) -> list[dict[str, Any]]:
    """For each direction, its share of the activations and their numbers."""
    each, count = _DEFAULTS[node.op_type], len(directions(g, node))
    stated = g.get_attributes(node)
    names = stated.get("activations") or each * count
    require(len(names) >= len(each) * count, "an activation is missing")
    numbers = [list(stated.get(f"activation_{key}", ())) for key in ("alpha", "beta")]
    found = []
    for direction in range(count):
        own = names[direction * len(each) :][: len(each)]
        require(all(name.lower() in _ACTIVATIONS for name in own), "an activation is unknown")
        takes = [_ACTIVATIONS[name.lower()][1] for name in own]
        counts = [sum(n > place for n in takes) for place in (0, 1)]
        # Runtimes differ on the defaults, and on how an RNN's numbers are shared out.
        require(all(len(a) >= n for a, n in zip(numbers, counts)), "a gate lacks its numbers")
        require(node.op_type != "RNN" or count == 1 or not any(numbers), "its numbers are unclear")
        alpha, beta = (given[:n] or None for given, n in zip(numbers, counts))
        numbers = [given[n:] for given, n in zip(numbers, counts)]
        named = own if "activations" in stated else None
        found.append({"activations": named, "activation_alpha": alpha, "activation_beta": beta})
    return found


class Cell:
    """Of a node that runs forwards, with time on the first axis. States have two axes."""

    def __init__(self, g: Builder, node: ir.Node) -> None:
        self._g, self._node = g, node
        x, w, r, bias, _, *starts, peepholes = operands(node, 8)
        hidden: Any = g.get_shape(r)[2]
        require(isinstance(hidden, int), "the hidden size is not fixed")
        self._hidden, self._clip = hidden, g.get_attribute(node, "clip")
        require(self._clip is None or self._clip > 0, "its clip is not positive")
        self._activations = _activations(node, gate_attributes(g, node)[0])
        self._r, self._peepholes = self._built(op.Transpose(_first(r))), peepholes
        self._late_bias = None
        projected = op.MatMul(x, op.Transpose(_first(w)))
        if bias is not None:
            width = g.get_shape(bias)[1] // 2
            own, recurrent = _first(bias)[:width], _first(bias)[width:]
            if g.get_attribute(node, "linear_before_reset"):  # The reset scales the last part.
                self._late_bias = self._built(recurrent[2 * hidden :])
                recurrent = op.Pad(recurrent[: 2 * hidden], pads=[0, hidden])
            projected = projected + (own + recurrent)
        self.inputs = self._built(projected)  # For each step, all that does not recur.
        zeros = op.Expand(np.zeros(1, g.get_type(x).numpy()), [g.get_shape(x)[1], hidden])
        starts = starts[: 1 + (node.op_type == "LSTM")]
        self.starts = [self._built(zeros if s is None else _first(s)) for s in starts]

    def step(self, x: Any, states: Sequence[Any]) -> list[Any]:
        """The new states, of which the first is also the output."""
        return getattr(self, f"_{self._node.op_type.lower()}")(x, *states)  # type: ignore[no-any-return]

    def _rnn(self, x: Any, h: Any) -> list[Any]:
        return [self._gate(0, op.Add(x, op.MatMul(h, self._r)))]

    def _gru(self, x: Any, h: Any) -> list[Any]:
        cut, r = 2 * self._hidden, op.Identity(self._r)
        x = op.Identity(x)
        gates = self._gate(0, x[:, :cut] + op.MatMul(h, r[:, :cut]))
        update, reset = self._part(gates, 0), self._part(gates, 1)
        if self._g.get_attribute(self._node, "linear_before_reset"):
            late = op.MatMul(h, r[:, cut:])
            late = reset * (late if self._late_bias is None else late + self._late_bias)
        else:
            late = op.MatMul(reset * h, r[:, cut:])
        return [(1 - update) * self._gate(1, x[:, cut:] + late) + update * h]

    def _lstm(self, x: Any, h: Any, c: Any) -> list[Any]:
        sums = op.Add(x, op.MatMul(h, self._r))

        def gate(place: int, seen: Any) -> Any:
            if self._peepholes is None:
                return self._gate(0, self._part(sums, place))
            return self._gate(
                0, self._part(sums, place) + self._part(self._peepholes, place) * seen
            )

        admit = gate(0, c)
        keep = 1 - admit if self._g.get_attribute(self._node, "input_forget") else gate(2, c)
        c = keep * c + admit * self._gate(1, self._part(sums, 3))
        return [gate(1, c) * self._activations[2](c), c]

    def _gate(self, number: int, x: Any) -> Any:
        clipped = x if self._clip is None else op.Clip(x, -self._clip, self._clip)
        return self._activations[number](clipped)

    def _part(self, x: Any, place: int) -> Any:
        return op.Slice(x, [place * self._hidden], [(place + 1) * self._hidden], [1])

    def _built(self, expression: Any) -> Any:
        return build(self._g, expression)


def _first(x: ir.Value) -> Any:
    return op.Squeeze(x, axes=[0])


def _activations(node: ir.Node, stated: dict[str, Any]) -> list[Activation]:
    numbers = [iter(stated[f"activation_{key}"] or ()) for key in ("alpha", "beta")]
    names = stated["activations"] or _DEFAULTS[node.op_type]
    chosen = (_ACTIVATIONS[name.lower()] for name in names)
    return [functools.partial(make, *map(next, numbers[:count])) for make, count in chosen]
