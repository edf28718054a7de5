"""Recipes for ONNX Runtime's skip, RMS, embedding and group normalizations.

`recipes/__init__.py` explains the notation.
"""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.operands import (
    by_name,
    layer_width,
    microsoft,
    random_indices,
    token_shape,
    weight,
    weight_codes,
    weight_scales,
)
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand

_EPSILONS = (1e-5, 1e-2, 1e-6, 0.5, None)
_SEGMENTS = 2


@recipe(microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization"), "finite_only")
def skip_norm(d: NodeChoices) -> Call:
    """Tokens, a residual that the batch may share, and weights. Output 3 is the sum."""
    shape = (*token_shape(d), layer_width(d, "width"))
    skip = shape
    if len(shape) == 3 and d.rarely("shared skip"):
        skip = d.pick("skip shape", (shape[1:], (1, *shape[1:])))
    # Every decoder uses the sum of the simplified form. Some providers refuse that of the other.
    with_sum = d.pick("sum", (False, True) if "Simplified" in d.op or not d.common else (False,))
    return Call(
        RandomOperand(shape),
        RandomOperand(skip),
        *[weight(shape[-1:])] * (len(d.schema.inputs) - 2),
        epsilon=d.pick("epsilon", _EPSILONS),
        outputs=(0, 3) if with_sum else 1,
    )


@recipe("SimplifiedLayerNormalization", "finite_only")
def rms_norm(d: NodeChoices) -> Call:
    """Data with a scale for its last axis, or for more. No normalized axis is empty."""
    shape = (*token_shape(d, 1, 4), layer_width(d, "width"))
    axis = d.axis(shape) if all(shape) and d.rarely("more axes") else d.pick("last", (-1, None))
    return Call(
        RandomOperand(shape),
        weight(shape[-1 if axis is None else axis :]),
        axis=axis,
        epsilon=d.pick("epsilon", _EPSILONS),
        stash_type=d.pick("stash_type", (1, None)),
        outputs=1,
    )


def _embedding_operands(d: NodeChoices) -> list[RandomOperand | None]:
    """The inputs of EmbedLayerNormalization, from the ids up to the mask."""
    shape = (d.pick("batch", (2, 1, 3)), d.size("tokens", empty=False))
    words, width = 5 * d.size("words", empty=False, fixed=True), layer_width(d, "width")
    segmented = d.pick("segments", (True, True, False))
    # Each row has words, and then padding.
    mask = RandomOperand(shape, lambda x: np.sort(x > -4)[:, ::-1], ordinary=True)
    return [
        random_indices(shape, 0, words),
        random_indices(shape, 0, _SEGMENTS) if segmented else None,
        weight((words, width)),
        weight((max(shape[1], 16), width)),
        weight((_SEGMENTS, width)) if segmented else None,
        weight((width,)),
        weight((width,)),
        mask if d.pick("masked", (True, True, False)) else None,
    ]


@recipe(microsoft("EmbedLayerNormalization"), "finite_only", main_input=2)
def embed_norm(d: NodeChoices) -> Call:
    """Ids with their tables, and perhaps a mask and positions."""
    operands = _embedding_operands(d)
    ids, mask = operands[0], operands[-1]
    assert ids is not None
    positions = None
    if d.flip("positions"):
        positions = random_indices((1, ids.shape[1]) if d.flip("shared") else ids.shape, 0, 16)
    return Call(
        **by_name(d, *operands, positions),
        epsilon=d.pick("epsilon", _EPSILONS),
        mask_index_type=d.pick("mask_index_type", (1, None)) if mask else None,
        outputs=3 if d.flip("sum") else 2,
        output_ranks={0: 3, 1: 1, 2: 3},
    )


@recipe(microsoft("QEmbedLayerNormalization"), "movement", main_input=2)
def quantized_embed_norm(d: NodeChoices) -> Call:
    """Ids, with tables and weights that each have a scale and a zero point."""
    ids, segment_ids, *tables, mask = _embedding_operands(d)
    operands = [
        *(ids, segment_ids),
        *(table and weight_codes(table.shape, d.dtype) for table in tables),
        mask,
        *(table and weight_scales((), 0.02) for table in tables),
        *(table and weight_codes((), d.dtype) for table in tables),
    ]
    return Call(
        **by_name(d, *operands),
        epsilon=d.pick("epsilon", _EPSILONS),
        output_ranks={0: 3, 1: 1},
    )


@recipe(microsoft("GroupNorm SkipGroupNorm"), "finite_only")
def group_norm(d: NodeChoices) -> Call:
    """An image with its channels last, weights for each channel, and perhaps a residual."""
    groups = d.pick("groups", (2, 32, 1, 4))
    channels = groups * d.pick("group size", (2, 4, 10, 8))
    batch = d.pick("batch", (2, 1))
    shape = (batch, d.size("height", empty=False), d.small_size("width"), channels)
    parameters = weight((channels,), dtype=d.pick("weight type", ("float32", d.dtype)))
    operands = [RandomOperand(shape), parameters, parameters]
    if d.has("skip"):
        skip = d.pick("skip shape", (shape, (batch, channels), (batch, 1, 1, channels)))
        operands += [RandomOperand(skip), weight((channels,))]
    return Call(
        *operands,
        groups=groups,
        activation=d.pick("activation", (0, 1)),
        channels_last=d.pick("channels_last", (1, None)),
        epsilon=d.pick("epsilon", _EPSILONS),
    )
