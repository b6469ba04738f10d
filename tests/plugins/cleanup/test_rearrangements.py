import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged


def run(shape, *steps):
    """A model of Reshapes (lists) and Transposes (tuples)."""
    lines, rank = [], 0
    for i, step in enumerate(steps):
        rank = len(step)
        if isinstance(step, tuple):
            lines.append(f"v{i + 1} = Transpose<perm={list(step)}>(v{i})")
        else:
            lines.append(f"s{i} = Constant<value_ints={step}>() v{i + 1} = Reshape(v{i}, s{i})")
    result = f"float[{','.join('?' * rank)}] v{len(steps)}"
    return f"g (float[{shape}] v0) => ({result}) {{ {' '.join(lines)} }}"


def test_a_transpose_of_merged_batch_axes_needs_no_reshapes():
    model = run("N,3,4,5", [-1, 4, 5], (0, 2, 1), [-1, 3, 5, 4])
    assert_rewrites("ReshapeTransposeReshape", model, ["Transpose"])


def test_a_channel_shuffle_stays():
    model = run("N,6,5", [0, 2, 3, 5], (0, 2, 1, 3), [0, 6, 5])
    assert_unchanged("ReshapeTransposeReshape", model)
    assert_unchanged("Rearrangement", model)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (run("N,1,6", (1, 0, 2), [-1, 2, 3]), "Reshape"),
        (run("N,4,6", (0, 2, 1), [0, 2, 3, 4], (0, 1, 3, 2)), "Reshape Transpose"),
        (run("N,2,3,4", (0, 2, 3, 1), [0, 12, 2], (0, 2, 1)), "Reshape"),
        (run("N,12", [0, 3, 4], (0, 2, 1), [0, 4, 1, 3]), "Reshape Transpose"),
        (run("N,3,4,5", [0, 12, 5], (0, 2, 1), [0, 60]), "Transpose Reshape"),
    ],
)
def test_runs_get_shorter(model, expected):
    assert_rewrites("Rearrangement", model, expected)


def test_a_reshape_that_cuts_across_transposed_axes_stays():
    assert_unchanged("Rearrangement", run("2,3", (1, 0), [2, 3], (1, 0)))
