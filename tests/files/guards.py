"""Small files with a constant far too costly to compute. Never run these models."""

from pathlib import Path

from tests.files.building import WIDTH, Cases, Good, make, save

CASES = Cases()


def save_guard(folder: Path, body: str, constants: str) -> Good:
    """`body` makes the float vector `table`, of which the model reads a few entries."""
    signature = f"(float[N,{WIDTH}] x, int64[{WIDTH}] i) => (float[N,{WIDTH}] y)"
    body += " g = Gather(table, i) y = Add(u, g)"
    return save(folder, make(body, signature=signature, constants=constants), runs=False)


@CASES.add
def huge_constant_of_shape(folder: Path) -> Good:
    """A ConstantOfShape of 10^10 elements."""
    body = "table = ConstantOfShape<value = float[1] {2}>(size)"
    return save_guard(folder, body, f"int64[1] size = {{{10**10}}}")


@CASES.add
def huge_expand(folder: Path) -> Good:
    """A scalar expanded to 10^10 elements, then read by another constant operator."""
    constants = f"float two = {{2}}, int64[1] size = {{{10**10}}}"
    return save_guard(folder, "e = Expand(two, size) table = Sqrt(e)", constants)


@CASES.add
def huge_range(folder: Path) -> Good:
    """A Range of 10^10 elements."""
    constants = f"int64 start = {{0}}, int64 stop = {{{10**10}}}, int64 step = {{1}}"
    return save_guard(folder, "r = Range(start, stop, step) table = Cast<to=1>(r)", constants)
