"""Kernels for ONNX Runtime's small operators on tensors, many of which ONNX adopted later."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from epcheck.oracle.float_types import FLOAT32, Array, roundoff
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values
from epcheck.oracle.kernels.standard import formulas, indexing, sampling
from epcheck.oracle.kernels.standard.activations import activation


def _trilu(node: Node, x: Array, k: Array | None = None) -> Values:
    keep = np.triu if node.attributes.get("upper", 1) else np.tril
    return (keep(x, 0 if k is None else k.item()),)


def _range(node: Node, start: Array, limit: Array, delta: Array | None = None) -> Values:
    step = 1 if delta is None else delta.item()
    count = (limit.item() - start.item()) / step
    if 0 < abs(count - round(count)) < 1e-6 * abs(count):
        raise NotImplementedError("rounding decides the length")
    return ((start.item() + step * np.arange(math.ceil(count))).astype(start.dtype),)


def _range_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    """The error of adding the step again and again, which is exact for whole numbers."""
    y = outputs[0]
    size = np.abs(y).max(initial=0) * (y % 1).any()
    return (roundoffs.values * size * np.arange(len(y)) / 2,)


def _pad(node: Node, x: Array, pads: Array, value: Array | None = None) -> Values:
    mode, pairs = node.attributes.get("mode", "constant"), pads.reshape(2, x.ndim).T
    crops = zip(np.maximum(-pairs, 0), x.shape, strict=True)
    x = x[tuple(slice(before, size - after) for (before, after), size in crops)]
    options = {"constant_values": value.item()} if mode == "constant" and value is not None else {}
    return (np.pad(x, np.maximum(pairs, 0), mode, **options),)


def _unique(node: Node, x: Array) -> Values:
    """Lists the distinct values in the order of their first occurrence."""
    values, firsts, inverse, counts = np.unique_all(x.reshape(len(x)))
    order = np.argsort(firsts)
    return values[order], np.argsort(order)[inverse], counts[order]


def _unfold(node: Node, x: Array) -> Values:
    axis, step = node.attributes.get("dim", -1) % x.ndim, node.attributes.get("step", 1)
    windows = sliding_window_view(x, node.attributes["size"], axis)
    return (windows.take(range(0, windows.shape[axis], step), axis),)


def _ngram_repeat_block(node: Node, ids: Array, scores: Array) -> Values:
    size, scores = node.attributes["ngram_size"], scores.copy()
    if ids.shape[1] >= size:
        ngrams = sliding_window_view(ids, size, 1)
        repeats = (ngrams[..., :-1] == ids[:, None, ids.shape[1] - size + 1 :]).all(2)
        scores[np.nonzero(repeats)[0], ngrams[..., -1][repeats]] = -np.inf
    return (scores,)


def _crop_coordinates(start: float, end: float, count: int, length: int, nearest: bool) -> Array:
    """Where a crop samples one axis. Its first and last samples lie on the box's corners."""
    fractions = np.linspace(start, end, count) if count > 1 else np.array([(start + end) / 2])
    coordinates = np.asarray(fractions * (length - 1))
    steps = np.array([0, length - 1, *(np.arange(length) + 0.5 if nearest else ())])
    gaps = np.abs(coordinates[:, None] - steps)
    if ((gaps > 0) & (gaps < 4 * length * roundoff(FLOAT32))).any():
        raise NotImplementedError("rounding decides which pixel a sample is in")
    return coordinates


def _crop_and_resize(node: Node, x: Array, boxes: Array, images: Array, size: Array) -> Values:
    nearest = {"nearest": True, "bilinear": False}[node.attributes.get("mode", "bilinear").lower()]
    y = np.full((len(boxes), x.shape[1], *size), node.attributes.get("extrapolation_value", 0.0))
    for index, (box, image) in enumerate(zip(boxes, images, strict=True)):
        axes = zip(box[:2], box[2:], size, x.shape[2:], strict=True)
        coordinates = (_crop_coordinates(*axis, nearest) for axis in axes)
        points = np.stack(np.meshgrid(*coordinates, indexing="ij"), -1)
        inside = ((points >= 0) & (points <= np.subtract(x.shape[2:], 1))).all(-1)
        points = np.floor(points[inside] + 0.5) if nearest else points[inside]
        y[index][:, inside] = sampling.sample(x[image], points)
    return (y,)


def _sample_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    """The error of a sample, whose coordinate's error grows with the image's size."""
    x, y = inputs[0], outputs[0]
    if node.attributes.get("mode", "").lower() == "nearest":
        return (np.zeros(y.shape),)
    unit = 4 * roundoffs.values + 2 * max(x.shape[2:]) * roundoff(FLOAT32)
    if node.attributes.get("mode") == "bicubic":  # the terms of its weights nearly cancel
        unit += 24 * roundoffs.values
    return (unit * (np.abs(y) + np.abs(x).mean()),)


def _image_scaler(node: Node, x: Array) -> Values:
    bias = np.reshape(node.attributes["bias"], (x.shape[1], 1, 1))
    return (node.attributes.get("scale", 1.0) * x + bias,)


def _crop(node: Node, x: Array) -> Values:
    left, top, right, bottom = node.attributes["border"]
    remaining = x.shape[2] - top - bottom, x.shape[3] - left - right
    height, width = node.attributes.get("scale") or remaining
    return (x[:, :, top : top + height, left : left + width],)


def _activation_kernel(
    name: str, errors: Callable[..., Values] | None = None, **defaults: float
) -> Kernel:
    def compute(node: Node, x: Array) -> Values:
        settings = defaults | node.attributes
        return (activation(name, iter([settings["alpha"]]), iter([settings["beta"]]))(x),)

    return Kernel(compute, "alpha beta", errors=errors)


def _softplus_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    """The spec's formula adds 1 before it takes the logarithm, which gives an absolute error."""
    return (roundoffs.values * (2 * abs(node.attributes["alpha"]) + 4 * np.abs(outputs[0])),)


def _exact(compute: Callable[..., Values], attributes: str = "") -> Kernel:
    return Kernel(compute, attributes, "exact")


KERNELS = {
    "com.microsoft.Trilu": _exact(_trilu, "upper"),
    "com.microsoft.Pad": _exact(_pad, "mode"),
    "com.microsoft.GatherND": _exact(indexing.gather_nd),
    "com.microsoft.ExpandDims": _exact(lambda node, x, axis: (np.expand_dims(x, axis.item()),)),
    "com.microsoft.UnfoldTensor": _exact(_unfold, "dim size step"),
    "com.microsoft.NGramRepeatBlock": _exact(_ngram_repeat_block, "ngram_size"),
    "com.microsoft.Unique": Kernel(_unique, "", "piecewise"),
    "com.microsoft.Range": Kernel(_range, "", errors=_range_errors),
    "com.microsoft.GridSample": Kernel(
        sampling.grid_sample, "align_corners mode padding_mode", errors=_sample_errors
    ),
    "com.microsoft.CropAndResize": Kernel(
        _crop_and_resize, "extrapolation_value mode", errors=_sample_errors
    ),
    # ONNX has dropped these experimental operators, which ONNX Runtime still runs.
    "Affine": _activation_kernel("Affine", alpha=1.0, beta=0.0),
    "ScaledTanh": _activation_kernel("ScaledTanh"),
    "ParametricSoftplus": _activation_kernel("ParametricSoftplus", _softplus_errors),
    "Scale": Kernel(lambda node, x: (node.attributes.get("scale", 1.0) * x,), "scale"),
    "ImageScaler": Kernel(_image_scaler, "bias scale"),
    "Crop": _exact(_crop, "border scale"),
    "DynamicSlice": _exact(formulas.slice_),
}
