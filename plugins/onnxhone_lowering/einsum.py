"""Einsum, as products of two operands at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxhone import Builder, analysis, build, op, require
from onnxhone.analysis import Shape
from onnxhone.captures import reshaped
from onnxhone_lowering.positions import positions
from onnxhone_lowering.stage import Lowering


class _Term(NamedTuple):
    """A value, with a letter for each axis."""

    value: ir.Value
    letters: str


class LowerEinsum(Lowering):
    """Einsum is MatMul, Mul and ReduceSum between Transposes"""

    roots = ("Einsum",)
    min_opset = 11
    assumes = "finite"
    examples = (
        'g (float[2,1,2] a, float[2,2,2] b) => (y) { y = Einsum<equation = "bik,bjk->bji">(a, b) }',
        'g (float[2,2] a, float[2] b) => (y) { y = Einsum<equation = "...i,i">(a, b) }',
        'g (float[2,2] a, float[2] b) => (y) { y = Einsum<equation = "ii,j->ji">(a, b) }',
        'g (int32[1,2,2] a, int32[2,2] b) => (y) { y = Einsum<equation = "ijk,kj->i">(a, b) }',
    )

    def spell(self, g: Builder, node: ir.Node) -> Sequence[Any]:
        values = [value for value in node.inputs if value]
        given, result = _parse(g.get_attribute(node, "equation"), list(map(g.get_rank, values)))
        terms = [_diagonal(g, _Term(*pair)) for pair in zip(values, given)]
        first = terms.pop(0)
        while terms:
            second = terms.pop(0)
            later = result + "".join(term.letters for term in terms)
            a = _summed(g, first, later + second.letters)
            b = _summed(g, second, later + first.letters)
            first = _product(g, a, b, later)
        return [_ordered(g, _summed(g, first, result), result).value]


def _parse(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of the operands and the result. Those for an ellipsis are made up."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    spans = [rank - len(part.replace("...", "")) for part, rank in zip(parts, ranks)]
    dots = "".join(chr(0x100 + i) for i in range(max(spans)))
    given = [part.replace("...", dots[len(dots) - span :]) for part, span in zip(parts, spans)]
    require(list(map(len, given)) == ranks, "the equation does not fit the operands")
    once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
    return given, right.replace("...", dots) if arrow else dots + "".join(once)


def _among(letters: str, others: str, wanted: bool = True) -> str:
    return "".join(letter for letter in dict.fromkeys(letters) if (letter in others) == wanted)


def _sizes(g: Builder, term: _Term) -> dict[str, Any]:
    return dict(zip(term.letters, g.get_shape(term.value)))


def _transposed(g: Builder, x: ir.Value, perm: list[int]) -> Any:
    return x if perm == sorted(perm) else build(g, op.Transpose(x, perm=perm))


def _ordered(g: Builder, term: _Term, order: str) -> _Term:
    letters = _among(order, term.letters)
    return _Term(_transposed(g, term.value, list(map(term.letters.index, letters))), letters)


def _diagonal(g: Builder, term: _Term) -> _Term:
    """The term with each letter once."""
    x, letters = term
    while twice := [letter for letter in letters if letters.count(letter) > 1]:
        pair = [letters.index(twice[0]), letters.rindex(twice[0])]
        rest = [axis for axis in range(len(letters)) if axis not in pair]
        x = _transposed(g, x, rest + pair)
        *outer, size, other = g.get_shape(x)
        flat = reshaped(x, [*outer, size * other])
        x = build(g, op.Gather(flat, positions(size, step=size + 1), axis=len(outer)))
        letters = "".join(letters[axis] for axis in rest) + twice[0]
    return _Term(x, letters)


def _summed(g: Builder, term: _Term, kept: str) -> _Term:
    axes = [axis for axis, letter in enumerate(term.letters) if letter not in kept]
    x = build(g, op.ReduceSum(term.value, axes=axes, keepdims=0)) if axes else term.value
    return _Term(x, _among(term.letters, kept))


def _shape(sizes: dict[str, Any], batch: str, *groups: str) -> Shape:
    """An axis for each letter of the batch, from the first that is there, and for each group."""
    start = next((i for i, letter in enumerate(batch) if letter in sizes), len(batch))
    merged = (analysis.count([sizes[letter] for letter in group]) for group in groups)
    return [*(sizes.get(letter, 1) for letter in batch[start:]), *merged]


def _laid_out(g: Builder, term: _Term, batch: str, *groups: str) -> Any:
    x = _ordered(g, term, batch + "".join(groups)).value
    return reshaped(x, _shape(_sizes(g, term), batch, *groups))


def _stretched(g: Builder, term: _Term, other: _Term, letters: str) -> _Term:
    """Runtimes let a size of 1 stand for any, but MatMul does not along the axis that it sums."""
    own, theirs = _sizes(g, term), _sizes(g, other)
    short = [c for c in letters if theirs[c] not in (1, own[c]) and not g.at_least(own[c], 2)]
    shape = [theirs[letter] if letter in short else 1 for letter in term.letters]
    return _Term(build(g, op.Expand(term.value, shape)), term.letters) if short else term


def _product(g: Builder, a: _Term, b: _Term, kept: str) -> _Term:
    inner = _among(_among(a.letters, b.letters), kept, wanted=False)
    if not inner:
        letters = _among(kept, a.letters + b.letters)
        return _Term(build(g, op.Mul(_laid_out(g, a, letters), _laid_out(g, b, letters))), letters)
    last = _among(kept, a.letters + b.letters)[-1:]
    if last in a.letters and last not in b.letters and _among(b.letters, a.letters, wanted=False):
        a, b = b, a  # That spares a Transpose of the result.
    a, b = _stretched(g, a, b, inner), _stretched(g, b, a, inner)
    batch = _among(_among(kept, a.letters), b.letters)
    rows, columns = _among(a.letters, b.letters, False), _among(b.letters, a.letters, False)
    if not batch:
        batch, rows = rows[:-1], rows[-1:]
    if not _merges(g, a, b, batch, rows, inner, columns):
        batch += rows[:-1] + columns[:-1] + inner[:-1]
        rows, inner, columns = rows[-1:], inner[-1:], columns[-1:]
    left, right = _laid_out(g, a, batch, rows, inner), _laid_out(g, b, batch, inner, columns)
    y = build(g, op.MatMul(left, right))
    sizes = _sizes(g, a) | _sizes(g, b)
    shape = [*g.get_shape(y)[:-2], *(sizes[letter] for letter in rows + columns)]
    return _summed(g, _Term(analysis.make_reshape(g, y, shape), batch + rows + columns), kept)


def _merges(
    g: Builder, a: _Term, b: _Term, batch: str, rows: str, inner: str, columns: str
) -> bool:
    """Whether Reshapes can make one axis of each group and part it again, even an empty one."""
    left, right = _sizes(g, a), _sizes(g, b)
    sides = (left, rows, inner), (right, inner, columns), (left | right, rows, columns)
    for number, (sizes, *groups) in enumerate(sides):
        apart = [sizes[letter] for letter in batch + "".join(groups) if letter in sizes]
        shapes = apart, _shape(sizes, batch, *groups)
        if not analysis.reshapes_freely(g, *(shapes[::-1] if number == 2 else shapes)):
            return g.main_opset >= 14
    return True
