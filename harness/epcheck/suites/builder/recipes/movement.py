"""Operators that rearrange a tensor, or make one."""

import math

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import code_of
from epcheck.suites.builder.values import RandomOperand, Shape

_MADE_TYPES = ("float32", "int64", "int32", "float16", "bool")


def resized(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


@recipe("Transpose", "moves")
def transpose(d: NodeChoices) -> Call:
    shape = d.shape()
    by_default = not shape or not d.pick("perm given", (True, True, True, False))
    return Call(
        RandomOperand(shape), perm=None if by_default else d.random("perm").permutation(len(shape))
    )


@recipe("Reshape", "moves")
def reshape(d: NodeChoices) -> Call:
    shape = d.shape()
    size, literal = math.prod(shape), d.setting("allowzero")
    targets = [[size], [*shape[::-1], 1]] if size or literal else [list(shape), [*shape, 1]]
    targets += [[-1], [1, -1, *shape[-1:]]] if size else []
    targets += [[0, -1]] if size and shape and not literal else []
    targets += [[]] if size == 1 else []
    return Call(RandomOperand(shape), shape=d.pick("shape", targets))


@recipe("Flatten", "moves")
def flatten(d: NodeChoices) -> Call:
    shape = d.shape()
    lowest = -len(shape) if d.opset >= 11 else 0
    return Call(RandomOperand(shape), axis=d.pick("axis", range(lowest, len(shape) + 1)))


@recipe("Squeeze Unsqueeze", "moves")
def squeeze(d: NodeChoices) -> Call:
    shape = d.shape(0, 3)
    rank = len(shape) + d.pick("count", (1, 2))
    places = d.random("axes").permutation(rank)[len(shape) :].tolist()
    # Before opset 11, ONNX's shape inference takes them to be in order.
    axes = [d.signed(axis, rank) for axis in places] if d.opset >= 11 else sorted(places)
    if d.op == "Unsqueeze":
        return Call(RandomOperand(shape), axes=axes)
    sizes = iter(shape)
    padded = tuple(1 if axis in places else next(sizes) for axis in range(rank))
    return Call(RandomOperand(padded), axes=None if not d.varying and d.flip("all") else axes)


@recipe("Concat", "moves")
def concat(d: NodeChoices) -> Call:
    shape = d.shape(1)
    axis = d.axis(shape)
    more = d.each("parts", d.pick("count", (1, 2, 0, 10)), (1, 2, 4, 3))
    shapes = [shape, *(resized(shape, axis, size) for size in more)]
    return Call(*map(RandomOperand, shapes[:: d.pick("order", (1, -1))]), axis=axis)


@recipe("Split", "moves")
def split(d: NodeChoices) -> Call:
    shape = d.shape(1)
    axis, count = d.axis(shape), d.pick("count", (2, 3, 1))
    if d.flip("listed") or not shape[axis]:
        cuts = np.sort(d.random("split").randint(0, shape[axis] + 1, count - 1))
        return Call(
            RandomOperand(shape), axis=axis, split=np.diff([0, *cuts, shape[axis]]), outputs=count
        )
    # With num_outputs the last part may be smaller.
    short = d.has("num_outputs") and count > 1 and shape[axis] > 1 and d.flip("uneven")
    data = RandomOperand(resized(shape, axis, shape[axis] * count - short))
    return Call(data, axis=axis, num_outputs=count, outputs=count)


@recipe("Slice", "moves")
def slice_(d: NodeChoices) -> Call:
    shape = d.shape(1)
    axes = d.axes(shape)
    listed = d.pick("listed", (True, True, False))
    axes = axes if listed else list(range(len(axes)))
    stepped = d.has("steps") and d.pick("stepped", (True, True, False))
    steps = d.each("steps", len(axes), (1, -1, 2, -2, 3) if stepped else (1,))
    far = int(np.iinfo(d.pick("Tind", ("int32", "int64")) if d.has("steps") else "int64").max)
    starts = d.each("starts", len(axes), (0, 1, -2, -far, 1, -100))
    ends = d.each("ends", len(axes), (far, -1, 2, 100, far, 3))
    # Bounds that lie against the step select nothing.
    against = not d.pick("along", (True, True, True, True, False))
    for at in (at for at, step in enumerate(steps) if (step < 0) != against):
        starts[at], ends[at] = ends[at], starts[at]
    return Call(
        RandomOperand(shape),
        starts=starts,
        ends=ends,
        axes=axes if listed else None,
        steps=steps if stepped else None,
    )


@recipe("Tile", "moves")
def tile(d: NodeChoices) -> Call:
    shape = d.shape(1, 5)
    counts = (1, 2, 0) if d.form.kind == "empty" else (1, 2, 1, 3)
    return Call(RandomOperand(shape), repeats=d.each("repeats", len(shape), counts))


@recipe("Expand", "moves")
def expand(d: NodeChoices) -> Call:
    full = d.shape()
    target = d.narrowed(full, "target") if d.pick("both ways", (False, False, True)) else full
    return Call(RandomOperand(d.narrowed(full, "source")), shape=list(target))


@recipe("Pad", "moves")
def pad(d: NodeChoices) -> Call:
    shape = d.shape(1, 5)
    modes = ("constant", None, "reflect", "edge", *["wrap"] * (d.opset >= 19))
    mode = "constant" if 0 in shape else d.pick("mode", modes)
    axes = d.axes(shape) if d.has("axes") and d.flip("listed") else None
    sizes = [shape[axis] for axis in axes or range(len(shape))] * 2
    constant = mode in ("constant", None)
    widths = d.each("pads", len(sizes), (0, 1, 2, 3, -1) if constant else (0, 1, 2, 3))
    # The spec gives no example of cropping everything, or of reflecting twice.
    pads = [
        max(width, -(size > 2)) if constant else min(width, size - (mode == "reflect"))
        for width, size in zip(widths, sizes, strict=True)
    ]
    value = d.pick("value", (None, 1, 5)) if constant else None
    return Call(
        RandomOperand(shape), pads=pads, mode=mode, axes=axes, value=value, constant_value=value
    )


@recipe("CenterCropPad", "moves")
def center(d: NodeChoices) -> Call:
    shape = d.shape(1, 4, empty=False)
    axes = d.axes(shape) if d.flip("listed") else None
    return Call(
        RandomOperand(shape), shape=d.each("shape", len(axes or shape), (1, 2, 5, 8)), axes=axes
    )


@recipe("Trilu", "moves")
def triangle(d: NodeChoices) -> Call:
    return Call(RandomOperand(d.shape(2, 4)), k=d.pick("k", (None, 0, 1, -1, 9, -9)))


@recipe("DepthToSpace SpaceToDepth", "moves")
def blocks(d: NodeChoices) -> Call:
    block = d.pick("blocksize", (2, 3, 1))
    n, c, h, w = (d.size(name, name == "n", long=False) for name in "nchw")
    deep = d.op == "DepthToSpace"
    shape = (n, c * block**2, h, w) if deep else (n, c, h * block, w * block)
    return Call(RandomOperand(shape), blocksize=block)


@recipe("ReverseSequence", "moves")
def reverse(d: NodeChoices) -> Call:
    shape, time = d.shape(2, 4, empty=False), d.pick("time_axis", (0, 1))
    lengths = d.random("lengths").randint(1, shape[time] + 1, shape[1 - time])
    return Call(RandomOperand(shape), sequence_lens=lengths, time_axis=time, batch_axis=1 - time)


@recipe("Shape Size", "moves", ("float32", "int64"))
def measure(d: NodeChoices) -> Call:
    start, end = d.pick("start", (None, 1, -1, -9)), d.pick("end", (None, -1, 2, 9))
    return Call(RandomOperand(d.shape()), start=start, end=end)


@recipe("EyeLike", "moves")
def eye(d: NodeChoices) -> Call:
    return Call(
        RandomOperand(d.shape(2, 2)), dtype=d.pick("dtype", (None, *map(code_of, _MADE_TYPES[:3])))
    )


@recipe("ConstantOfShape", "moves")
def filled(d: NodeChoices) -> Call:
    values = [np.array([3], dtype) for dtype in _MADE_TYPES]
    values += [np.array([2**53 + 1]), np.array([-np.inf], np.float32)]
    return Call(list(d.shape()), value=d.pick("value", (None, *values)))


@recipe("Range", "moves")
def range_(d: NodeChoices) -> Call:
    spans: list[tuple[float, float, float]] = [(0, 5, 1), (10, 3, -3), (2, 2, 1), (5, 1, 2)]
    spans += [(-1, 1.25, 0.5)] if d.is_float else [(-7, 8, 4)]
    spans += [(2**24 + 1, 2**24 + 6, 1)] * (d.dtype in ("int32", "int64", "float64"))
    spans += [(2**53 + 1, 2**53 + 8, 2), (0, 2**33, 2**31)] * (d.dtype == "int64")
    return Call(*d.pick("span", spans))
