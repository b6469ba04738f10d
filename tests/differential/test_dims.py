"""`onnxhone.dims` against Python's arithmetic, with names as integers that are not negative."""

import itertools
import random

import pytest

import onnxhone
from onnxhone import dims
from onnxhone.dims._algebra import TooComplexError
from tests.differential.settings import GRAPHS, SEED

POINTS = [
    dict(zip("abc", sizes))
    for sizes in [*itertools.product(range(4), repeat=3), (7, 5, 12), (100, 3, 8), (5, 1000, 31)]
]


def expression(source, depth):
    if not depth or source.random() < 0.15:
        return source.choice(
            ["a", "a", "a", "b", "b", "c", "0", "1", "1", "2", "3", "4", "6", "-2"]
        )
    forms = ["{}+{}", "{}-{}", "({})-({})", "({})*({})", "{} * {}", "min({},{})", "max({}, {})"]
    forms += ["({})//({})", "({})%({})", "-({})//{}", "({})//2+{}", "({})//4", "({})%3", "({})*2"]
    return source.choice(forms).format(*(expression(source, depth - 1) for _ in range(2)))


def values(text):
    """At each point; None where Python divides by zero."""
    code, results = compile(str(text), "expression", "eval"), []
    for point in POINTS:
        try:
            results.append(eval(code, {"min": min, "max": max}, point))
        except ZeroDivisionError:
            results.append(None)
    return results


def parsed(source):
    text = expression(source, source.randint(0, 3))
    try:
        return text, dims.parse(text), values(text)
    except onnxhone.Error:
        assert set(values(text)) == {None}, f"{text} is refused"
        return parsed(source)


@pytest.fixture
def source(request):
    return random.Random(f"{request.node.name} {SEED}")


def test_simplifying_keeps_the_value_and_text_gives_the_size_back(source):
    for _ in range(5 * GRAPHS):
        text, size, expected = parsed(source)
        assert all(e in (None, v) for e, v in zip(expected, values(size))), f"{text} is not {size}"
        assert dims.parse(str(size)) == size, text


def test_what_is_proved_of_two_sizes_holds(source):
    for _ in range(3 * GRAPHS):
        (left, a, xs), (right, b, ys) = parsed(source), parsed(source)
        try:
            least, most, ratio = dims.minimum(a, b), dims.maximum(a, b), dims.quotient(a, b)
        except TooComplexError:
            continue
        ordered, pair = dims.at_least(a, b), f"{left} and {right}"
        for x, y, low, high, times in zip(xs, ys, values(least), values(most), values(ratio)):
            if x is not None and y is not None:
                assert (low, high) == (min(x, y), max(x, y)), pair
                assert x >= y or not ordered, pair
                assert x == y or a != b, pair
                assert ratio is None or times * y == x, pair


def test_any_text_is_an_expression_or_is_refused(source):
    pieces = [*"ab012+-*/%(), ._é²\n", "//", "**", "min", "max(", "if", "1e3", "0x", "True", "\0"]
    for _ in range(10 * GRAPHS):
        text = "".join(source.choices(pieces, k=source.randint(0, 8)))
        assert isinstance(dims.parse_expression_tokens(text), set)
        try:
            size = dims.parse(text)
        except onnxhone.Error:
            assert dims.rename_dynamic_expression(text, {}) == text
        else:
            assert dims.parse(str(size)) == size, text
