"""Recipes for the operators that rearrange a tensor or create one, for the edge suite.

Each recipe returns the arguments of one valid node as a `Call`, and draws its named, seeded choices
from `d`. `recipes/__init__.py` explains the notation.
"""

import math

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import onnx_type
from epcheck.suites.builder.values import RandomOperand, Shape

_OUTPUT_TYPES = ("float32", "int64", "int32", "float16", "bool")


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    """The shape with one axis changed to that size."""
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


@recipe("Transpose", "movement")
def transpose(d: NodeChoices) -> Call:
    """Data, with a random permutation or the default one."""
    shape = d.shape()
    by_default = not shape or not d.pick("perm given", (True, True, True, False))
    return Call(
        RandomOperand(shape), perm=None if by_default else d.random("perm").permutation(len(shape))
    )


@recipe("Reshape", "movement")
def reshape(d: NodeChoices) -> Call:
    """Data, and a target shape that may infer a size with -1 or copy one with 0."""
    shape = d.shape()
    size, allow_zero = math.prod(shape), d.attribute("allowzero")
    targets = [[size], [*shape[::-1], 1]] if size or allow_zero else [list(shape), [*shape, 1]]
    if size:
        targets += [[-1], [1, -1, *shape[-1:]]]
    if size and shape and not allow_zero:
        targets.append([0, -1])
    if size == 1:
        targets.append([])
    return Call(RandomOperand(shape), shape=d.pick("shape", targets))


@recipe("Flatten", "movement")
def flatten(d: NodeChoices) -> Call:
    """Data, and any axis at which to fold it."""
    shape = d.shape()
    lowest = -len(shape) if d.opset >= 11 else 0
    return Call(RandomOperand(shape), axis=d.pick("axis", range(lowest, len(shape) + 1)))


@recipe("Squeeze Unsqueeze", "movement")
def squeeze(d: NodeChoices) -> Call:
    """Data, and one or two axes of size 1 to remove or insert."""
    shape = d.shape(0, 3)
    rank = len(shape) + d.pick("count", (1, 2))
    positions = d.random("axes").permutation(rank)[len(shape) :].tolist()
    # Before opset 11, ONNX's shape inference takes the axes to be sorted.
    axes = (
        [d.maybe_negative(axis, rank) for axis in positions] if d.opset >= 11 else sorted(positions)
    )
    if d.op == "Unsqueeze":
        return Call(RandomOperand(shape), axes=axes)
    sizes = iter(shape)
    padded = tuple(1 if axis in positions else next(sizes) for axis in range(rank))
    return Call(RandomOperand(padded), axes=None if not d.varying and d.flip("all") else axes)


@recipe("Concat", "movement")
def concat(d: NodeChoices) -> Call:
    """One to eleven operands that differ in size along one axis."""
    shape = d.shape(1)
    axis = d.axis(shape)
    more = d.picks("parts", d.pick("count", (1, 2, 0, 10)), (1, 2, 4, 3))
    shapes = [shape, *(with_size(shape, axis, size) for size in more)]
    return Call(*map(RandomOperand, shapes[:: d.pick("order", (1, -1))]), axis=axis)


@recipe("Split", "movement")
def split(d: NodeChoices) -> Call:
    """Data that is split into listed sizes, which may be 0, or into a number of parts."""
    shape = d.shape(1)
    axis, count = d.axis(shape), d.pick("count", (2, 3, 1))
    if d.flip("listed") or not shape[axis]:
        cuts = np.sort(d.random("split").randint(0, shape[axis] + 1, count - 1))
        return Call(
            RandomOperand(shape), axis=axis, split=np.diff([0, *cuts, shape[axis]]), outputs=count
        )
    size = shape[axis] * count
    if d.has("num_outputs") and count > 1 and shape[axis] > 1 and d.flip("uneven"):
        size -= 1  # with num_outputs, the last part may be smaller
    data = RandomOperand(with_size(shape, axis, size))
    return Call(data, axis=axis, num_outputs=count, outputs=count)


@recipe("Slice", "movement")
def slice_(d: NodeChoices) -> Call:
    """Slices of one to three axes, with steps of either sign and bounds perhaps out of range."""
    shape = d.shape(1)
    axes = d.axes(shape)
    listed = d.pick("listed", (True, True, False))
    axes = axes if listed else list(range(len(axes)))
    stepped = d.has("steps") and d.pick("stepped", (True, True, False))
    steps = d.picks("steps", len(axes), (1, -1, 2, -2, 3) if stepped else (1,))
    far = int(np.iinfo(d.pick("Tind", ("int32", "int64")) if d.has("steps") else "int64").max)
    starts = d.picks("starts", len(axes), (0, 1, -2, -far, 1, -100))
    ends = d.picks("ends", len(axes), (far, -1, 2, 100, far, 3))
    # Bounds that lie against the step select nothing.
    against = not d.pick("along", (True, True, True, True, False))
    for index, step in enumerate(steps):
        if (step < 0) != against:
            starts[index], ends[index] = ends[index], starts[index]
    return Call(
        RandomOperand(shape),
        starts=starts,
        ends=ends,
        axes=axes if listed else None,
        steps=steps if stepped else None,
    )


@recipe("Tile", "movement")
def tile(d: NodeChoices) -> Call:
    """Data and a count for each axis, which is 0 only in cases about empty tensors."""
    shape = d.shape(1, 5)
    counts = (1, 2, 0) if d.shape_kind.name == "empty" else (1, 2, 1, 3)
    return Call(RandomOperand(shape), repeats=d.picks("repeats", len(shape), counts))


@recipe("Expand", "movement")
def expand(d: NodeChoices) -> Call:
    """Data and a shape. The data broadcasts to the shape, or each to the other."""
    full = d.shape()
    target = d.broadcastable(full, "target") if d.pick("both ways", (False, False, True)) else full
    return Call(RandomOperand(d.broadcastable(full, "source")), shape=list(target))


@recipe("Pad", "movement")
def pad(d: NodeChoices) -> Call:
    """Data, padded in any mode. Only the constant mode crops."""
    shape = d.shape(1, 5)
    modes = ["constant", None, "reflect", "edge"]
    if d.opset >= 19:
        modes.append("wrap")
    mode = "constant" if 0 in shape else d.pick("mode", modes)
    axes = d.axes(shape) if d.has("axes") and d.flip("listed") else None
    sizes = [shape[axis] for axis in axes or range(len(shape))] * 2
    constant = mode is None or mode == "constant"
    widths = d.picks("pads", len(sizes), (0, 1, 2, 3, -1) if constant else (0, 1, 2, 3))
    # The spec gives no example of cropping everything, or of reflecting twice.
    pads = []
    for width, size in zip(widths, sizes, strict=True):
        if constant:
            pads.append(width if size > 2 else max(width, 0))
        else:
            pads.append(min(width, size - 1 if mode == "reflect" else size))
    value = d.pick("value", (None, 1, 5)) if constant else None
    return Call(
        RandomOperand(shape), pads=pads, mode=mode, axes=axes, value=value, constant_value=value
    )


@recipe("CenterCropPad", "movement")
def center_crop_pad(d: NodeChoices) -> Call:
    """Data, and a smaller or larger size for some or all of its axes."""
    shape = d.shape(1, 4, empty=False)
    axes = d.axes(shape) if d.flip("listed") else None
    return Call(
        RandomOperand(shape), shape=d.picks("shape", len(axes or shape), (1, 2, 5, 8)), axes=axes
    )


@recipe("Trilu", "movement")
def trilu(d: NodeChoices) -> Call:
    """Matrices, and a diagonal that may lie outside them."""
    return Call(RandomOperand(d.shape(2, 4)), k=d.pick("k", (None, 0, 1, -1, 9, -9)))


@recipe("DepthToSpace SpaceToDepth", "movement")
def depth_and_space(d: NodeChoices) -> Call:
    """An image whose channels, or whose height and width, divide into blocks."""
    block = d.pick("blocksize", (2, 3, 1))
    n, c, h, w = (d.size(name, empty=name == "n", long=False) for name in "nchw")
    to_space = d.op == "DepthToSpace"
    shape = (n, c * block**2, h, w) if to_space else (n, c, h * block, w * block)
    return Call(RandomOperand(shape), blocksize=block)


@recipe("ReverseSequence", "movement")
def reverse_sequence(d: NodeChoices) -> Call:
    """A batch of sequences, with a length for each."""
    shape, time = d.shape(2, 4, empty=False), d.pick("time_axis", (0, 1))
    lengths = d.random("lengths").randint(1, shape[time] + 1, shape[1 - time])
    return Call(RandomOperand(shape), sequence_lens=lengths, time_axis=time, batch_axis=1 - time)


@recipe("Shape Size", "movement", ("float32", "int64"))
def shape_and_size(d: NodeChoices) -> Call:
    """Data, and for Shape a range of axes that may be out of bounds."""
    start, end = d.pick("start", (None, 1, -1, -9)), d.pick("end", (None, -1, 2, 9))
    return Call(RandomOperand(d.shape()), start=start, end=end)


@recipe("EyeLike", "movement")
def eye_like(d: NodeChoices) -> Call:
    """A matrix, and perhaps another type for the result."""
    return Call(
        RandomOperand(d.shape(2, 2)),
        dtype=d.pick("dtype", (None, *map(onnx_type, _OUTPUT_TYPES[:3]))),
    )


@recipe("ConstantOfShape", "movement")
def constant_of_shape(d: NodeChoices) -> Call:
    """A shape and a value, which may be one that a detour through a float would change."""
    values = [np.array([3], dtype) for dtype in _OUTPUT_TYPES]
    values += [np.array([2**53 + 1]), np.array([-np.inf], np.float32)]
    return Call(list(d.shape()), value=d.pick("value", (None, *values)))


@recipe("Range", "movement")
def range_(d: NodeChoices) -> Call:
    """A start, a limit and a step. Some ranges are empty, and some too large for a float."""
    spans: list[tuple[float, float, float]] = [(0, 5, 1), (10, 3, -3), (2, 2, 1), (5, 1, 2)]
    spans += [(-1, 1.25, 0.5)] if d.is_float else [(-7, 8, 4)]
    if d.dtype in ("int32", "int64", "float64"):
        spans.append((2**24 + 1, 2**24 + 6, 1))
    if d.dtype == "int64":
        spans += [(2**53 + 1, 2**53 + 8, 2), (0, 2**33, 2**31)]
    return Call(*d.pick("span", spans))
