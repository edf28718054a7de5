"""Recipes for ONNX Runtime's small operators on tensors, many of which ONNX adopted later.

Those without a domain are the experimental operators that ONNX has dropped. The operators that have
a successor in ONNX get no large cases. `recipes/__init__.py` explains the notation.
"""

from dataclasses import replace

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import indexing, movement, sampling
from epcheck.suites.builder.recipes.contrib.operands import by_name, microsoft, random_indices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.schemas import INTEGERS
from epcheck.suites.builder.values import RandomOperand

_COMMON_TYPES = ("float32", "float16", "int64")
_BOXES = ([0.11, 0.23, 0.83, 0.71], [0.93, 0.07, 0.19, 0.59], [-0.27, 0.37, 0.61, 1.31])
"""A box inside the image, one that flips it, and one that reaches beyond it."""

recipe(microsoft("Trilu"), "movement", _COMMON_TYPES, scalable=False)(movement.trilu)
recipe(microsoft("Pad"), "movement", scalable=False)(movement.pad)
recipe("DynamicSlice", "movement", _COMMON_TYPES, scalable=False)(movement.slice_)


@recipe(microsoft("GatherND"), "movement", _COMMON_TYPES, scalable=False)
def gather_nd(d: NodeChoices) -> Call:
    """The arguments of ONNX's GatherND."""
    data, indices = indexing.gather_nd(d).operands
    rank = indices.ndim - 1 + len(data.shape) - indices.shape[-1]
    return Call(data, indices, output_ranks={0: rank})


@recipe(microsoft("GridSample"), "finite_only", ("float32",), scalable=False)
def grid_sample(d: NodeChoices) -> Call:
    """The arguments of ONNX's GridSample."""
    call = sampling.grid_sample(d)
    image, grid = call.operands
    # Only for linear samples does the spec say how padding moves a point that is outside.
    if call.named["mode"] in ("nearest", "bicubic") and d.attribute("padding_mode") != "zeros":
        grid = replace(grid, constrain=lambda x: np.tanh(x / 2) * 0.99)
    return Call(image, grid, output_types={0: d.dtype}, **call.named)


@recipe(microsoft("Range"), "movement")
def range_(d: NodeChoices) -> Call:
    """The arguments of ONNX's Range, but a step of 1 is left out."""
    start, limit, step = movement.range_(d).operands
    return Call(**by_name(d, start, limit, None if step == 1 else step), output_ranks={0: 1})


@recipe(microsoft("ExpandDims"), "movement", _COMMON_TYPES, scalable=False)
def expand_dims(d: NodeChoices) -> Call:
    """Data, and the position of a new axis."""
    shape = d.shape()
    return Call(RandomOperand(shape), d.axis((*shape, 1)), output_ranks={0: len(shape) + 1})


@recipe(microsoft("UnfoldTensor"), "movement", ("float32", "int64"))
def unfold(d: NodeChoices) -> Call:
    """Data, and a window that fits into one of its axes."""
    shape = d.shape(1, 4, empty=False)
    axis = d.axis(shape) if d.flip("dim") else None
    return Call(
        RandomOperand(shape),
        dim=axis,
        size=min(d.pick("window", (2, 1, 3)), shape[-1 if axis is None else axis]),
        step=d.pick("step", (None, 2, 3)),
        output_ranks={0: len(shape) + 1},
    )


@recipe(microsoft("NGramRepeatBlock"), "movement", main_input=1)
def ngram_repeat_block(d: NodeChoices) -> Call:
    """Scores, and sequences of so few different ids that they repeat themselves."""
    batch, length = d.small_size("batch"), 2 * d.size("length", empty=False)
    words = 2 + d.size("words", empty=False)
    return Call(
        random_indices((batch, length), words - 3, words),
        RandomOperand((batch, words)),
        ngram_size=d.pick("ngram_size", (2, 3, 1)),
    )


@recipe(microsoft("Unique"), "no_nan", ("float32", "int64"))
def unique(d: NodeChoices) -> Call:
    """A vector of whole numbers, many of which repeat. Adding 0 removes the negative zeros."""
    return Call(RandomOperand((3 * d.size("length"),), lambda x: x // 1 + 0))


@recipe(microsoft("MurmurHash3"), "movement", INTEGERS)
def murmur_hash(d: NodeChoices) -> Call:
    """Keys, and a seed."""
    positive = d.pick("positive", (None, 0, 1))
    return Call(
        RandomOperand(d.shape(1, 3)),
        positive=positive,
        seed=d.pick("seed", (None, 42, 2**31 - 1)),
        output_types={0: "int32" if positive == 0 else "uint32"},
    )


@recipe(microsoft("CropAndResize"), "finite_only")
def crop_and_resize(d: NodeChoices) -> Call:
    """Two images, boxes in them, and the size of the crops."""
    shape = (2, d.small_size("channels"), *(1 + d.small_size(name) for name in "hw"))
    return Call(
        RandomOperand(shape),
        np.array(_BOXES),
        [1, 0, 1],
        d.picks("crop_size", 2, (3, 1, 2, 5)),
        mode=d.pick("mode", (None, "nearest", "bilinear")),
    )


@recipe("Affine Scale", "unary", scalable=False)
def affine(d: NodeChoices) -> Call:
    """Data of any shape."""
    return Call(RandomOperand(d.shape()), alpha=d.pick("alpha", (0.5, None, -2.0)))


@recipe("ScaledTanh ParametricSoftplus", "unary", scalable=False)
def scaled_activation(d: NodeChoices) -> Call:
    """Data, and two factors, which have no defaults."""
    alpha, beta = d.pick("alpha", (0.5, -2.0)), d.pick("beta", (0.25, 2.0, -1.5))
    return Call(RandomOperand(d.shape()), alpha=alpha, beta=beta)


@recipe("ImageScaler", "movement", scalable=False)
def image_scaler(d: NodeChoices) -> Call:
    """An image, and a bias for each channel."""
    channels = d.small_size("channels", fixed=True)
    shape = (d.size("batch", long=False), channels, d.small_size("h"), d.size("w", empty=False))
    # The biases repeat after a prime number, since picking one for each of many channels is slow.
    biases = d.picks("bias", min(channels, 61), (0.5, -1.0, 3.0, 0.0))
    return Call(RandomOperand(shape), bias=[biases[index % 61] for index in range(channels)])


@recipe("Crop", "movement", scalable=False)
def crop(d: NodeChoices) -> Call:
    """An image, and the borders to remove, or the size of what remains."""
    left, top, right, bottom = border = d.picks("border", 4, (1, 0, 2))
    height, width = d.small_size("h"), d.size("w", empty=False)
    shape = (2, d.small_size("channels"), top + height + bottom, left + width + right)
    size = [(height + 1) // 2, width] if d.flip("scale") else None
    return Call(RandomOperand(shape), border=border, scale=size)
