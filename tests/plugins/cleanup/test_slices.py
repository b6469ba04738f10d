import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged

END = 2**63 - 1


def operands(prefix, numbers):
    return ", ".join(f"int64[1] {prefix}{i} = {{{n}}}" for i, n in enumerate(numbers))


def twice(first, second):
    """Each Slice is given as start, end, axis and step."""
    return f"""g (float[N,9] x) => (float[?,?] y)
    <{operands("a", first)}, {operands("b", second)}> {{
        t = Slice(x, a0, a1, a2, a3)
        y = Slice(t, b0, b1, b2, b3)
    }}"""


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((1, -1, 1, 2), (-3, -1, -1, 1)),
        ((1, END, 0, 1), (0, -1, 0, 1)),
        ((1, END, 0, 2), (1, 3, 0, 2)),
        ((0, -1, 0, 1), (1, -1, 0, 1)),
        ((-1, -END, 0, -1), (2, 5, 1, 1)),
    ],
)
def test_two_slices_are_one(first, second):
    assert_rewrites("SliceSlice", twice(first, second), "Slice")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((0, 4, 0, 1), (0, -1, 0, 1)),
        ((-4, END, 0, 1), (1, END, 0, 1)),
        ((0, END, 0, 2), (0, -1, 0, 1)),
        ((-1, -END, 1, -1), (0, 2, 1, 1)),
    ],
)
def test_slices_whose_composition_depends_on_the_size_stay(first, second):
    assert_unchanged("SliceSlice", twice(first, second))


def squeezed(*numbers):
    return f"""g (float[3,N] x) => (float[?] y) <{operands("a", numbers)}> {{
        t = Slice(x, a0, a1, a2)
        y = Squeeze(t, a2)
    }}"""


@pytest.mark.parametrize("numbers", [(1, 2, 0), (-1, END, 1), (0, 1, -1)])
def test_one_squeezed_position_is_a_gather(numbers):
    assert_rewrites("SqueezeSlice", squeezed(*numbers), "Gather")


def test_a_slice_that_may_take_another_position_stays():
    assert_unchanged("SqueezeSlice", squeezed(-2, END, 1))
