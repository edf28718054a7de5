"""Kernels for convolutions and pools, in any number of dimensions.

Each loops over the positions in the window (its taps), and handles all windows at once.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array


class Windows:
    """The geometry of a node's sliding windows: the padding, and the count along each axis."""

    def __init__(self, op: Any, sizes: Sequence[int], kernel: Sequence[int]) -> None:
        rank, attributes = len(sizes), op.attributes
        self.sizes, self.kernel = sizes, kernel
        self.strides = attributes.get("strides") or [1] * rank
        self.dilations = attributes.get("dilations") or [1] * rank
        self.spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilations, strict=True)]
        pads, mode = attributes.get("pads") or [0] * 2 * rank, attributes.get("auto_pad", "NOTSET")
        self.pads, self.counts = [], []
        axes = zip(sizes, self.spans, self.strides, strict=True)
        for axis, (size, span, stride) in enumerate(axes):
            before, after = (pads[axis], pads[rank + axis]) if mode == "NOTSET" else (0, 0)
            if mode.startswith("SAME"):
                total = (-(-size // stride) - 1) * stride + span - size
                if total < 0 and stride > 1 and span > 1:
                    raise NotImplementedError("the spec's padding is negative")
                before, after = _split_padding(max(total, 0), mode)
            room = size + before + after - span
            count = room // stride + 1
            rounds_up = attributes.get("ceil_mode") and mode == "NOTSET" and room % stride
            # A further window counts only if it starts inside the input.
            if rounds_up and count * stride < size + before:
                count += 1
            self.pads.append((before, after))
            self.counts.append(count)

    def views(self, x: Array, padding: float, beyond: float | None = None) -> Iterator[Array]:
        """Yields, for each tap, the element that every window has there.

        `padding` fills the pads. `beyond` fills what `ceil_mode` adds past them, if that differs.
        """
        lead = [(0, 0)] * (x.ndim - len(self.sizes))
        x = np.pad(x, lead + self.pads, constant_values=padding)
        needed = zip(self.counts, self.strides, self.spans, x.shape[len(lead) :], strict=True)
        overhang = [(0, max(0, (n - 1) * s + span - size)) for n, s, span, size in needed]
        if any(after for _, after in overhang):
            x = np.pad(x, lead + overhang, constant_values=padding if beyond is None else beyond)
        for position in itertools.product(*map(range, self.kernel)):
            yield x[_tap_slices(position, self.dilations, self.strides, self.counts)]


def _tap_slices(
    position: Sequence[int], dilations: Sequence[int], strides: Sequence[int], counts: Sequence[int]
) -> Any:
    """The index that picks the element at `position` from every window."""
    axes = zip(position, dilations, strides, counts, strict=True)
    return (..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes))


def _split_padding(total: int, mode: str) -> tuple[int, int]:
    """Splits an axis's padding into before and after, as `auto_pad` says."""
    half = total // 2
    return (half, total - half) if mode == "SAME_UPPER" else (total - half, half)


def conv(op: Any, x: Array, w: Array, bias: Array | None = None) -> tuple[Array]:
    windows, groups = Windows(op, x.shape[2:], w.shape[2:]), op.attributes.get("group", 1)
    batch, count = len(x), math.prod(windows.counts)
    taps = np.moveaxis(w.reshape(groups, len(w) // groups, w.shape[1], -1), -1, 0).copy()
    y = np.zeros((batch, groups, len(w) // groups, count))
    for tap, view in zip(taps, windows.views(x, 0), strict=True):
        columns = view.reshape(batch, groups, w.shape[1], count)
        y += tap * columns if w.shape[1] == 1 else tap @ columns
    return (with_bias(y.reshape(batch, len(w), *windows.counts), bias),)


def conv_integer(
    op: Any, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> tuple[Array]:
    w_shift = 0 if w_zero is None else w_zero.astype(float).reshape(-1, *[1] * (w.ndim - 1))
    x_shift = 0 if x_zero is None else x_zero.astype(float)
    (y,) = conv(op, x.astype(float) - x_shift, w.astype(float) - w_shift)
    return (y.astype(np.int64).astype(np.int32),)


def conv_transpose(op: Any, x: Array, w: Array, bias: Array | None = None) -> tuple[Array]:
    """Adds each tap's products into an unpadded output, and then crops the padding."""
    attributes, rank, sizes = op.attributes, x.ndim - 2, x.shape[2:]
    mode = attributes.get("auto_pad", "NOTSET")
    derived = "output_shape" in attributes or mode.startswith("SAME")
    if derived and op.version < 11:
        raise NotImplementedError("the spec's versions differ on derived padding")
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    extra = attributes.get("output_padding") or [0] * rank
    pads = attributes.get("pads") or [0] * 2 * rank
    full = [
        (n - 1) * s + (k - 1) * d + 1 + e
        for n, s, k, d, e in zip(sizes, strides, w.shape[2:], dilations, extra, strict=True)
    ]
    if derived:
        same_shape = [n * s for n, s in zip(sizes, strides, strict=True)]
        output_shape = attributes.get("output_shape") or same_shape
        totals = [size - kept for size, kept in zip(full, output_shape, strict=True)]
        if min(totals) < 0 or any(extra):
            raise NotImplementedError("the spec's padding is negative, or ambiguous")
        halves = [_split_padding(total, mode) for total in totals]
        pads = [before for before, _ in halves] + [after for _, after in halves]
    groups = attributes.get("group", 1)
    channels = groups * w.shape[1]
    y = np.zeros((len(x), channels, *full))
    columns = x.reshape(len(x), groups, len(w) // groups, math.prod(sizes))
    taps = w.reshape(groups, len(w) // groups, w.shape[1], -1).transpose(3, 0, 2, 1).copy()
    for tap, position in zip(taps, itertools.product(*map(range, w.shape[2:])), strict=True):
        target = _tap_slices(position, dilations, strides, sizes)
        y[target] += (tap @ columns).reshape(len(x), channels, *sizes)
    kept = [slice(pads[axis], size - pads[rank + axis]) for axis, size in enumerate(full)]
    return (with_bias(y[:, :, *kept], bias),)


def with_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def max_pool(op: Any, x: Array) -> tuple[Array, ...]:
    """Returns the maxima, and their flat indices if the node has a second output."""
    windows = Windows(op, x.shape[2:], op.attributes["kernel_shape"])
    views = windows.views(x.astype(float), -np.inf)
    best = next(views)
    if len(op.outputs) == 1:
        for view in views:
            best = np.maximum(best, view)
        return (best.astype(x.dtype),)
    area = math.prod(x.shape[2:])
    column_major = op.attributes.get("storage_order")
    in_plane = np.arange(area).reshape(x.shape[2:], order="F" if column_major else "C")
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * in_plane.ndim)
    index_views = windows.views(in_plane + area * planes, -1)
    best_index = next(index_views)
    for view, index in zip(views, index_views, strict=True):
        better = (view > best) | np.isnan(view) | (best_index < 0)
        best, best_index = np.where(better, view, best), np.where(better, index, best_index)
    return best.astype(x.dtype), best_index


def max_unpool(op: Any, x: Array, indices: Array, shape: Array | None = None) -> tuple[Array]:
    kernel = np.array(op.attributes["kernel_shape"])
    padding = np.reshape(op.attributes.get("pads") or [0, 0], (2, -1)).sum(0)
    sizes = np.subtract(x.shape[2:], 1) * (op.attributes.get("strides") or 1) + kernel - padding
    y = np.zeros((*x.shape[:2], *sizes))
    if shape is not None and tuple(shape) != y.shape:
        raise NotImplementedError("the spec doesn't say which shape the indices refer to")
    y.flat[indices.ravel()] = x.ravel()
    return (y,)


def col2im(op: Any, x: Array, image_shape: Array, block_shape: Array) -> tuple[Array]:
    """Adds each tap's column into a padded image, and then crops the padding."""
    sizes, kernel = image_shape.tolist(), block_shape.tolist()
    windows, channels = Windows(op, sizes, kernel), x.shape[1] // math.prod(kernel)
    columns = x.reshape(len(x), channels, math.prod(kernel), *windows.counts)
    y = np.pad(np.zeros((len(x), channels, *sizes), x.dtype), [(0, 0), (0, 0), *windows.pads])
    for tap, position in enumerate(itertools.product(*map(range, kernel))):
        target = _tap_slices(position, windows.dilations, windows.strides, windows.counts)
        y[target] += columns[:, :, tap]
    kept = [slice(pad, pad + size) for (pad, _), size in zip(windows.pads, sizes, strict=True)]
    return (y[:, :, *kept],)


def average_pool(op: Any, x: Array, overhang_counts: int = 0) -> tuple[Array]:
    """With `overhang_counts=1`, the part of a window past the padding is in the divisor too."""
    windows = Windows(op, x.shape[2:], op.attributes["kernel_shape"])
    padding_counts = op.attributes.get("count_include_pad", 0)
    counts = sum(windows.views(np.ones(x.shape[2:]), padding_counts, overhang_counts))
    return (np.asarray(sum(windows.views(x, 0)) / counts),)


def lp_pool(op: Any, x: Array) -> tuple[Array]:
    windows, p = Windows(op, x.shape[2:], op.attributes["kernel_shape"]), op.attributes.get("p", 2)
    return (np.asarray(sum(windows.views(np.abs(x) ** p, 0)) ** (1 / p)),)
