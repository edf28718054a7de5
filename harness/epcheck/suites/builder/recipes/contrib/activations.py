"""Recipes for the Gelu family, and for the other activations that ONNX Runtime fuses with a bias.

`recipes/__init__.py` explains the notation.
"""

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.operands import (
    layer_width,
    microsoft,
    token_shape,
    weight,
)
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand

_UNET_CHANNELS = (320, 640, 1280)
"""The channels of Stable Diffusion's layers. Kernels that were written for it take no others."""


@recipe(microsoft("Gelu QuickGelu"), "unary")
def activation(d: NodeChoices) -> Call:
    """Data of any shape."""
    return Call(RandomOperand(d.shape()))


@recipe(microsoft("BiasGelu FastGelu"), "general")
def biased_activation(d: NodeChoices) -> Call:
    """Data, and a bias along its last axis."""
    tokens, width = token_shape(d, 1, 4), layer_width(d, "width")
    return Call(RandomOperand((*tokens, width)), weight((width,)))


@recipe(microsoft("BiasSplitGelu"), "finite_only", scalable=False)
def bias_split_gelu(d: NodeChoices) -> Call:
    """Tokens whose second half gates the first, and a bias."""
    width = 8 * d.pick("channels", _UNET_CHANNELS)
    shape = (*d.pick("tokens", ((1, 1), (2, 1), (1, 3))), width)
    return Call(RandomOperand(shape), weight((width,)))


@recipe(microsoft("BiasAdd"), "general")
def bias_add(d: NodeChoices) -> Call:
    """Tokens, a bias, and a residual."""
    shape = (
        d.pick("batch", (1, 2)),
        d.size("tokens", long=False),
        d.pick("channels", _UNET_CHANNELS),
    )
    return Call(RandomOperand(shape), weight(shape[-1:]), RandomOperand(shape, ordinary=True))


@recipe(microsoft("BiasSoftmax"), "finite_only")
def bias_softmax(d: NodeChoices) -> Call:
    """Scores, and a bias that is the same along the first or the last of the leading axes."""
    shape = (*map(d.small_size, ("batch", "heads", "queries")), d.size("keys", empty=False))
    axis, inner = d.pick("axis", (3, 2, None, 3)), d.flip("is_inner_broadcast")
    leading, row = shape[: axis or 1], shape[axis or 1 :]
    ones = (1,) * (len(leading) - 1)
    bias = (leading[0], *ones) if inner else (*ones, leading[-1])
    return Call(
        RandomOperand(shape),
        RandomOperand((*bias, *row), ordinary=True),
        axis=axis,
        is_inner_broadcast=inner,
    )
