"""Recipes for convolutions, pools and other sliding windows, for the edge suite.

Each recipe returns the arguments of one valid node as a `Call`, and draws its named, seeded choices
from `d`. `recipes/__init__.py` explains the notation.
"""

from dataclasses import dataclass
from typing import Any

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand, Shape

_EXPLICIT_PADDING = (None, "NOTSET")
"""The values of `auto_pad` under which `pads` applies."""
_SPATIAL_RANK_BY_KIND = {"vector": 1, "long": 1, "deep": 3}
_SPATIAL_RANKS = (2, 1, 2, 2, 1, 2, 2, 2, 1, 2, 2, 3)
"""Rank 3 is rare, because a provider that refuses it hides what else is wrong in that case."""


@dataclass(frozen=True)
class Window:
    """A sliding window's sizes and attributes, with an input size that suits them."""

    kernel: list[int]
    spatial: Shape
    """The input's spatial sizes. The window always fits into them."""
    attributes: dict[str, Any]

    @property
    def has_explicit_padding(self) -> bool:
        return self.attributes["auto_pad"] in _EXPLICIT_PADDING


def _below_kernel_size(pads: list[int], kernel: list[int]) -> list[int]:
    """Limits each pad to one less than the kernel's size on that axis."""
    return [min(pad, size - 1) for pad, size in zip(pads, kernel * 2, strict=True)]


def choose_window(d: NodeChoices, *, pooling: bool = False) -> Window:
    """Chooses the kernel, dilations, strides and padding of a convolution or a pool."""
    rank = _SPATIAL_RANK_BY_KIND.get(d.shape_kind.name) or d.pick("axes", _SPATIAL_RANKS)
    kernel = d.picks("kernel_shape", rank, (3, 2, 1, 3) if rank < 3 else (2, 1))
    dilated = d.has("dilations") and d.pick("dilated", (False, False, True))
    dilations = d.picks("dilations", rank, (2, 1, 2) if dilated else (1,))
    strides = d.picks("strides", rank, (2, 1, 3, 2)) if d.flip("strided") else None
    modes = (None, "NOTSET") if d.flip("explicit") else ("SAME_UPPER", "SAME_LOWER", "VALID")
    mode = d.pick("auto_pad", modes)
    pads = None
    if mode in _EXPLICIT_PADDING and d.pick("padded", (True, True, False)):
        pads = d.picks("pads", 2 * rank, (0, 1, 2, 2) if pooling else (0, 1, 1, 2))
        if pooling:  # a window that holds only padding has no value
            pads = _below_kernel_size(pads, kernel)
    if strides and mode in ("SAME_UPPER", "SAME_LOWER"):  # or the padding would be negative
        strides = list(map(min, strides, kernel))
    spatial = []
    for axis, dilation in enumerate(dilations):
        slack = d.size(f"size{axis}", empty=False, long=rank < 3)
        spatial.append((kernel[axis] - 1) * dilation + (max(slack, dilation) if pooling else slack))
    attributes = {
        "kernel_shape": kernel if pooling or d.flip("kernel given") else None,
        "dilations": dilations if dilated else None,
        "strides": strides,
        "auto_pad": mode,
        "pads": pads,
    }
    return Window(kernel, tuple(spatial), attributes)


def choose_channels(d: NodeChoices) -> tuple[int, int, int]:
    """Chooses a convolution's number of groups, and each group's input and output channels."""
    group = d.pick("group", (1, 1, 2, 4))
    if group > 1 and d.flip("depthwise"):
        return group, 1, d.pick("multiplier", (1, 2))
    inputs, outputs = (d.small_size(name, fixed=True) for name in ("inputs", "outputs"))
    return group, inputs, outputs


def batch_size(d: NodeChoices) -> int:
    """Chooses a batch size of 1 or 2, or 0 in a case about an empty batch."""
    return min(d.size("batch", long=False), 1 + (d.index + d.shifts.get("size", 0)) % 2)


@recipe("Conv", "finite_only")
def conv(d: NodeChoices) -> Call:
    """An image, weights and a bias."""
    window, (group, inputs, outputs) = choose_window(d), choose_channels(d)
    return Call(
        RandomOperand((batch_size(d), group * inputs, *window.spatial)),
        RandomOperand((group * outputs, inputs, *window.kernel), ordinary=True),
        RandomOperand((group * outputs,), ordinary=True),
        group=group,
        **window.attributes,
    )


@recipe("ConvTranspose", "finite_only")
def conv_transpose(d: NodeChoices) -> Call:
    """An image, weights and a bias, with only such padding as the spec defines."""
    window, (group, inputs, outputs) = choose_window(d), choose_channels(d)
    attributes = window.attributes
    # The first version contradicts itself on which side gets more padding.
    if attributes["auto_pad"] in ("SAME_UPPER", "SAME_LOWER") and d.opset < 11:
        attributes["auto_pad"] = None
    if pads := attributes["pads"]:  # pads crop the output, of which something must remain
        attributes["pads"] = _below_kernel_size(pads, window.kernel)
    if attributes["strides"] and window.has_explicit_padding and d.flip("output_padding"):
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    return Call(
        RandomOperand((batch_size(d), group * inputs, *window.spatial)),
        RandomOperand((group * inputs, outputs, *window.kernel), ordinary=True),
        RandomOperand((group * outputs,), ordinary=True),
        group=group,
        **attributes,
    )


@recipe("AveragePool", "general")
@recipe("MaxPool", "no_nan")
@recipe("LpPool", "finite_only")
def pool(d: NodeChoices) -> Call:
    """An image and a window. `ceil_mode` is set only with explicit padding."""
    window = choose_window(d, pooling=True)
    ceil_mode = d.attribute("ceil_mode") if window.has_explicit_padding else None
    if ceil_mode and d.opset < 22 and (strides := window.attributes["strides"]):
        # Only since opset 22 is a window that starts past the input dropped.
        window.attributes["strides"] = list(map(min, strides, window.kernel))
        if pads := window.attributes["pads"]:
            pads[len(strides) :] = [0] * len(strides)
    shape = (batch_size(d), d.small_size("channels"), *window.spatial)
    order = None if d.common else d.attribute("storage_order")
    return Call(RandomOperand(shape), ceil_mode=ceil_mode, storage_order=order, **window.attributes)


@recipe("LRN", "finite_only")
def local_response_norm(d: NodeChoices) -> Call:
    """An image, and an odd number of channels to normalize over."""
    shape = (batch_size(d), *(d.small_size(name) for name in "chw"))
    return Call(RandomOperand(shape), size=d.pick("size of window", (3, 1, 5)))


@recipe("Col2Im", "finite_only", ("float32", "float16"))
def col2im(d: NodeChoices) -> Call:
    """Columns with one block for each position that the window takes in the image."""
    block, strides = d.picks("block", 2, (2, 1, 3)), d.picks("strides", 2, (1, 2))
    dilations, pads = d.picks("dilations", 2, (1, 1, 2)), d.picks("pads", 4, (0, 1))
    image, count = [], 1
    for axis in range(2):
        slack = d.small_size(f"size{axis}")
        image.append((block[axis] - 1) * dilations[axis] + slack)
        count *= (slack + pads[axis] + pads[axis + 2] - 1) // strides[axis] + 1
    data = RandomOperand((2, 2 * block[0] * block[1], count))
    return Call(data, image, block, strides=strides, dilations=dilations, pads=pads)
