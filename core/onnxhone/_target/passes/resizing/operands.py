"""The sizes and positions that nodes state."""

import contextlib
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxhone import analysis, ops
from onnxhone._graph.builder import Builder
from onnxhone._model.io import traversal
from onnxhone._model.operators.facts import UNKNOWN
from onnxhone._target.passes.resizing import numbers
from onnxhone._target.passes.resizing.carrier import Carrier
from onnxhone._target.passes.resizing.numbers import Change
from onnxhone._target.passes.resizing.regrouping import FixedSizeError, regrouped
from onnxhone.dims import Size


def reshape(c: Carrier, g: Builder, node: ir.Node) -> ir.Value | None:
    x, target = node.inputs[0], c.before[node.outputs[0]].shape
    given = c.before.get(node.inputs[-1], UNKNOWN).values
    if target is None or given is None or not c.has_changed(x):
        return None
    now = g.get_shape(node.outputs[0]) if g.has_shape(node.outputs[0]) else None
    computed = given != c.facts[node.inputs[-1]].values
    states_none = 0 in given and set(given) <= {0, -1}
    factors, free = c.factors(x, c.axes(x)), given.index(-1) if -1 in given else None
    if (computed or states_none) and now and analysis.count(now) == analysis.count(g.get_shape(x)):
        with contextlib.suppress(FixedSizeError):
            groups = regrouped(factors, target, free, lambda *_: False)  # type: ignore[arg-type]
            kept = (group for group, size in zip(groups, now) if numbers.product(group).new == size)
            c.note_merged(node.outputs[0], kept)
        return None

    def outer_follows(part: Size, whole: Change) -> bool:
        text = f"splits {whole.old} into {part} by {whole.old // part}, and has the size {part}"
        return c.follows(node, text, whole.new // (whole.old // part))

    groups = regrouped(factors, target, free, outer_follows)  # type: ignore[arg-type]
    c.note_merged(node.outputs[0], groups)
    shape = [numbers.product(group).new for group in groups]
    if tuple(shape) == now and not c.editor.inference.outcome(node).contradiction:
        return None
    written = analysis.constant_target(g, g.get_shape(x), shape) or shape
    return g.make_node("Reshape", [x, written]).outputs[0]


def flatten(c: Carrier, g: Builder, node: ir.Node) -> None:
    axes, at = c.axes(node.inputs[0]), g.get_attribute(node, "axis")
    c.note_merged(node.outputs[0], (c.factors(node.inputs[0], a) for a in (axes[:at], axes[at:])))


def squeeze(c: Carrier, g: Builder, node: ir.Node) -> None:
    is_stated, sizes = node.inputs[1:] or node.attributes, c.axes(node.inputs[0])
    axes = g.get_constant_or_attribute(node, "axes") if is_stated else None
    if any(sizes[axis].old == 1 != sizes[axis].new for axis in axes or range(len(sizes))):
        raise FixedSizeError("takes away an axis that no longer has size 1")


def resize(c: Carrier, g: Builder, node: ir.Node) -> ir.Node | None:
    """Sizes that were a multiple of the input's, or another value's, may have been meant."""
    operand = node.inputs[3] if len(node.inputs) > 3 else None
    if not (stated := c.stated(operand)):
        return None
    source, sizes, settled = c.axes(node.inputs[0]), [size for size, _ in stated], []
    for place, axis in enumerate(g.get_attribute(node, "axes") if source else ()):
        (old, new), (size, is_stated) = source[axis], stated[place]
        if not is_stated or not isinstance(old, int) or not old or (old == new != size):
            continue
        settled.append(place)
        if size == old and axis % len(source) < 2:  # Items and channels are not resampled.
            sizes[place] = new
        elif old != new:
            known = c.changed.now(size, len(stated) - 1 - place) if size in c.changed else None
            whole = size and 0 in (size % old, old % size)
            scaled = known if known is not None else new * size // old if whole else None
            sizes[place] = scaled if c.follows(node, f"resizes to {size}", scaled) else size  # type: ignore[assignment]
    others = c.spelled(node, operand, settled) or sizes
    sizes = [sizes[i] if i in settled else size for i, size in enumerate(others)]
    if sizes == [size for size, _ in stated]:
        return None
    return g.remake(node, [*node.inputs[:3], g.make_shape(sizes)])


def expand(c: Carrier, g: Builder, node: ir.Node) -> ir.Node | None:
    if not (stated := c.stated(node.inputs[1])):
        return None
    own = dict(zip(range(len(stated) - 1, -1, -1), reversed(c.axes(node.inputs[0]))))
    settled = [place for place, axis in own.items() if axis.old != 1]
    target = c.spelled(node, node.inputs[1], settled) or [size for size, _ in stated]
    for place, (old, new) in own.items():
        target[place] = 1 if old != new and stated[place] == (old, True) else target[place]
    if target == [size for size, _ in stated]:
        return None
    return g.remake(node, [node.inputs[0], g.make_shape(target)])


def cut(c: Carrier, g: Builder, node: ir.Node) -> ir.Node | None:
    starts, ends, axes, steps = (
        g.get_constant_or_attribute(node, name) for name in ("starts", "ends", "axes", "steps")
    )
    source = c.axes(node.inputs[0])
    if axes is None or steps is None:
        return None
    bounds = []
    for place, given in ((1, starts), (2, ends)):
        stated = c.stated(node.inputs[place]) if node.inputs[1:] else None
        if not (stated := stated or [(size, True) for size in given or ()]):
            return None
        bounds.append(
            [
                _position(c, node, size, source[axis] if source else None, place == 2)
                if is_stated and isinstance(size, int)
                else size
                for axis, (size, is_stated) in zip(axes, stated)
            ]
        )
        bounds.append([size for size, _ in stated])
    if bounds[0::2] == bounds[1::2]:
        return None
    operands = [node.inputs[0], *map(g.make_shape, bounds[0::2]), axes, steps]
    return g.make_node("Slice", operands, name=node.name)


def _position(
    c: Carrier, node: ir.Node, at: int, axis: Change | None, is_end: bool = False
) -> Size:
    """Where a stated position is now. An exporter may have counted it from the size."""
    old, new = axis or (None, None)
    if not isinstance(old, int) or old == new:  # As in table[:length].
        moved = c.changed.now(abs(at), 0) if abs(at) in c.changed else at
        moved = -moved if moved is not None and at < 0 and abs(at) in c.changed else moved
    elif abs(at) == old:
        moved = analysis.END if at > 0 and is_end else new if at > 0 else -new  # type: ignore[operator]
    elif at == -old - 1:  # The end of a flip.
        moved = -new - 1  # type: ignore[operator]
    elif not 0 < at < old or (at == 1 and old > 2):
        moved = at
    else:
        is_fraction = old % at == 0 and old - at > 1
        moved = new * at // old if is_fraction else at - old  # type: ignore[operator]
    shown = "the end" if moved == analysis.END else moved
    return moved if moved != at and c.follows(node, f"has the position {at}", shown) else at  # type: ignore[return-value]


def pick(c: Carrier, g: Builder, node: ir.Node) -> ir.Node | None:
    old, new = axis = c.axes(node.inputs[0])[g.get_axis(node)]
    if old == new or (indices := g.get_computed_constant(node.inputs[1])) is None:
        return None
    if indices.size == 1 and old == 1:
        moved: Size = -1 if c.follows(node, "takes the only element", -1, False) else 0
    elif indices.size == 1:
        moved = _position(c, node, indices.item(), axis)
    else:
        if indices.max(initial=0) > 0:
            c.follows(node, f"has positions up to {indices.max()}", None)
        return None
    if moved == indices.item():
        return None
    index = analysis.make_reshape(g, g.make_shape([moved]), indices.shape)
    return g.remake(node, [node.inputs[0], index])


def split(c: Carrier, g: Builder, node: ir.Node) -> None:
    old, new = c.axes(node.inputs[0])[g.get_axis(node)]
    is_fixed = (node.inputs[1:] and g.is_constant(node.inputs[1])) or "split" in node.attributes
    if old != new and is_fixed:
        raise FixedSizeError(f"splits an axis into parts that add up to {old}")


def index(c: Carrier, g: Builder, node: ir.Node) -> None:
    if not c.has_changed(node.inputs[1]):
        c.follows(node, "has indices", None)


def pad(c: Carrier, g: Builder, node: ir.Node) -> ir.Node | None:
    """Padding at the end alone may be there to reach a fixed length."""
    axes, pads = c.axes(node.inputs[0]), g.get_constant_or_attribute(node, "pads")
    if pads is None or any(node.inputs[3:]):
        return None
    widths = list(pads)
    for place, (old, new) in enumerate(axes):
        width, rest = pads[len(axes) + place], pads[len(axes) + place] + old - new
        is_suspect = old != new and width > 1 and not pads[place]
        if is_suspect and c.follows(node, f"pads by {width}", rest):
            widths[len(axes) + place] = rest
    if widths == pads:
        return None
    return g.remake(node, [node.inputs[0], g.make_shape(widths), *node.inputs[2:]], pads=None)


def pool(c: Carrier, g: Builder, node: ir.Node) -> ir.Node | None:
    """An adaptive pool is exported with a window that divides its input evenly."""
    axes = c.axes(node.inputs[0])[2:]
    kernel, strides = (g.get_attribute(node, name) for name in ("kernel_shape", "strides"))
    if any(g.get_attribute(node, "pads")):
        return None
    windows, steps = list(kernel), list(strides)
    for place, (old, new) in enumerate(axes):
        size = kernel[place]
        divides = size > 2 and size == strides[place] and old % size == 0
        if old == new or not (size == old or divides):
            continue
        if c.follows(node, f"has a window of {size}", new * size // old):
            windows[place] = steps[place] = new * size // old
    if windows == kernel:
        return None
    if windows == [axis.new for axis in axes] and len(node.outputs) == 1:
        return g.make_node(f"Global{node.op_type}", node.inputs, name=node.name)
    if not all(isinstance(size, int) for size in windows):
        raise FixedSizeError("needs a window of a fixed size")
    return g.remake(node, node.inputs, len(node.outputs), kernel_shape=windows, strides=steps)


def joined(c: Carrier, g: Builder, node: ir.Node, inputs: list[Any]) -> list[ir.Value | None]:
    """Operands that had one size along an axis need one still."""
    rank, is_concat = max(map(g.get_rank, node.inputs)), node.op_type == "Concat"
    skipped = {rank - 1, rank - 2} if node.op_type == "MatMul" else set()
    for back in (a - rank for a in range(rank) if a not in skipped):
        if is_concat and back + rank == g.get_axis(node):
            continue
        sizes = {i: c.axes(v)[back] for i, v in enumerate(node.inputs) if g.get_rank(v) >= -back}
        for old, new in {size for size in sizes.values() if size.old != size.new}:
            for i in (i for i, size in sizes.items() if size == (old, old)):
                if is_concat or old != 1:
                    size = new if is_concat else 1
                    inputs[i] = _stretched(c, g, node.inputs[i], inputs[i], back, size)
    return inputs


def recur(c: Carrier, g: Builder, node: ir.Node) -> ir.Node | None:
    batch_first = g.get_attribute(node, "layout", 0)
    steps, batch = c.axes(node.inputs[0])[:2][:: -1 if batch_first else 1]
    inputs = list(node.inputs)
    for i, value in enumerate(node.inputs[:7]):
        is_whole = i == 4 and value and g.get_uniform(value) == steps.old != steps.new
        if is_whole and c.follows(node, f"has the length {steps.old}", steps.new, False):
            inputs[i] = None
        elif i > 3 and value and batch.old != batch.new and not c.has_changed(value):
            back = -1 if i == 4 else -3 if batch_first else -2
            inputs[i] = _stretched(c, g, value, value, back, batch.new)
    return None if inputs == list(node.inputs) else g.remake(node, inputs, len(node.outputs))


def _stretched(
    c: Carrier, g: Builder, original: Any, value: Any, back: int, size: Size
) -> ir.Value:
    """A value that is the same all along an axis, with another size there."""
    had = g.get_shape(original)[back]
    if had != 1 and not _is_repeated(g, original, back):
        raise FixedSizeError(f"reads {original.name!r}, whose {had} positions fix that size")
    if (source := g.node_before(original)) and not g.is_used_more_than_once(original):
        c.questions.pop(traversal.label(source), None)  # Its size no longer matters.
    first = analysis.make_slice(g, value, {g.get_rank(value) + back: analysis.Cut(0, 1)})
    if size == 1:
        return first
    return g.make_node("Expand", [first, [size, *[1] * (-back - 1)]]).outputs[0]


def _is_repeated(g: Builder, value: ir.Value, back: int) -> bool:
    if (array := g.get_computed_constant(value)) is not None:
        return bool((array == np.take(array, [0], back)).all())
    source = node.inputs[0] if (node := g.node_before(value, *ops.REPEATING)) else None
    stretched = source is not None and (
        g.get_rank(source) < -back or g.get_shape(source)[back] == 1
    )
    return stretched or g.get_uniform(value) is not None
