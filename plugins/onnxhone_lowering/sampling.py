"""GridSample."""

import functools
import itertools
from typing import Any

from onnxhone import op, require
from onnxhone.captures import Tensor, padded
from onnxhone.dims import Size
from onnxhone_lowering.elements import INT64, Real, cast, widened
from onnxhone_lowering.positions import positions, scaled, size_as, strides, total
from onnxhone_lowering.stage import lowering

_CUBIC = -0.75


def _taps(place: Tensor, mode: str) -> list[tuple[Tensor, Tensor | None]]:
    """The whole places around one, each with its weight."""
    if mode == "nearest":
        return [(op.Round(place), None)]
    before = op.Floor(place)
    past = place - before
    if mode in ("linear", "bilinear"):
        return [(before, 1 - past), (before + 1, past)]

    def near(d: Tensor) -> Tensor:
        return (d * (_CUBIC + 2) - (_CUBIC + 3)) * d * d + 1

    def far(d: Tensor) -> Tensor:
        return ((d * _CUBIC - 5 * _CUBIC) * d + 8 * _CUBIC) * d - 4 * _CUBIC

    weights = far(past + 1), near(past), near(1 - past), far(2 - past)
    return [(before + step if step else before, w) for step, w in enumerate(weights, -1)]


def _pixel(place: Tensor, size: Any, padding: str, corners: int) -> Tensor:
    """Where a whole place is read. With zeros, the image has a border of them."""
    if padding == "reflection":
        period = op.Max(size * 2 - 2, 1) if corners else size * 2
        place = place - op.Floor(place / period) * period
        place = op.Min(place, period - place if corners else period - 1 - place)
    place, last = (place + 1, size + 1) if padding == "zeros" else (place, size - 1)
    # A NaN must not become an index.
    return op.Cast(op.Where(place > 0, op.Min(place, last), 0), to=INT64)


@lowering(
    lambda x, grid, mode, padding, corners: op.GridSample(
        x, grid, mode=mode, padding_mode=padding, align_corners=corners
    ),
    min_opset=11,
    assumes="finite",
    examples=[
        "g (float[1,1,2,2] x) => (y) <float[1,1,2,2] at = {0.25, -0.5, -1.25, 0.75}>"
        f"{{ y = GridSample<{given}>(x, at) }}"
        for given in ("align_corners = 1", 'mode = "nearest"', 'padding_mode = "reflection"')
    ],
)
def lower_grid_sample(x: Real, grid: Real, mode: str, padding: str, corners: Any) -> Any:
    """GridSample is a weighted sum of the pixels around each point, which Gathers read

    What a point that is not finite reads is open, and may change. The image may hold anything.
    """
    batch, _, *space = x.shape
    require(space and grid.rank == x.rank, "the grid does not fit the image")
    wide, rank = widened(x.dtype), x.rank
    border = int(padding == "zeros")
    image = padded(cast(x, x.dtype, wide), [(0, 0)] * 2 + [(border, border)] * len(space))
    pixels = op.Flatten(op.Transpose(image, perm=[0, *range(2, rank), 1]), axis=rank - 1)
    sample_step, *steps = strides([batch, *(size + 2 * border for size in space)])
    points = cast(grid, grid.dtype, widened(grid.dtype))

    def along(axis: int, size: Size) -> list[tuple[Tensor, Tensor | None]]:
        length: Any = size_as(size, widened(grid.dtype))
        unit = op.Gather(points, len(space) - 1 - axis, axis=rank - 1) + 1
        place = unit / 2 * (length - 1) if corners else (unit * length - 1) / 2
        return [
            (scaled(_pixel(whole, length, padding, corners), steps[axis]), weight)
            for whole, weight in _taps(place, mode)
        ]

    first = [] if batch == 1 else [positions(batch, len(space), sample_step)]
    terms = []
    for taps in itertools.product(*(along(axis, size) for axis, size in enumerate(space))):
        read = op.Gather(pixels, total([*first, *(index for index, _ in taps)]))
        if mode != "nearest":
            weight = functools.reduce(op.Mul, [weight for _, weight in taps])
            read = read * op.Unsqueeze(cast(weight, widened(grid.dtype), wide), axes=[rank - 1])
        terms.append(read)
    return cast(op.Transpose(total(terms), perm=[0, rank - 1, *range(1, rank - 1)]), wide, x.dtype)
