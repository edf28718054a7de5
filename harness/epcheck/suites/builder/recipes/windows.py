"""Convolutions and pools."""

from dataclasses import dataclass
from typing import Any

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import RandomOperand, Shape

_SPATIAL_RANKS = (2, 1, 2, 2, 1, 2, 2, 2, 1, 2, 2, 3)
"""A provider that refuses 3 hides what else is wrong in that case, so it is rare."""


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    spatial: Shape
    """Of the input, which the window always fits."""
    attributes: dict[str, Any]


def window(d: NodeChoices, pooling: bool = False) -> Window:
    rank = {"vector": 1, "long": 1, "deep": 3}.get(d.form.kind) or d.pick("axes", _SPATIAL_RANKS)
    kernel = d.each("kernel_shape", rank, (3, 2, 1, 3) if rank < 3 else (2, 1))
    dilated = d.has("dilations") and d.pick("dilated", (False, False, True))
    dilations = d.each("dilations", rank, (2, 1, 2) if dilated else (1,))
    strides = d.each("strides", rank, (2, 1, 3, 2)) if d.flip("strided") else None
    modes = (None, "NOTSET") if d.flip("explicit") else ("SAME_UPPER", "SAME_LOWER", "VALID")
    mode = d.pick("auto_pad", modes)
    pads = None
    if mode in (None, "NOTSET") and d.pick("padded", (True, True, False)):
        pads = d.each("pads", 2 * rank, (0, 1, 2, 2) if pooling else (0, 1, 1, 2))
        if pooling:  # a window that holds only padding has no value
            pads = [min(pad, size - 1) for pad, size in zip(pads, kernel * 2, strict=True)]
    if strides and mode in ("SAME_UPPER", "SAME_LOWER"):  # or the padding would be negative
        strides = list(map(min, strides, kernel))
    spatial = tuple(
        (size - 1) * dilation + max(d.size(f"size{axis}", False, rank < 3), pooling * dilation)
        for axis, (size, dilation) in enumerate(zip(kernel, dilations, strict=True))
    )
    attributes = {
        "kernel_shape": kernel if pooling or d.flip("kernel given") else None,
        "dilations": dilations if dilated else None,
        "strides": strides,
        "auto_pad": mode,
        "pads": pads,
    }
    return Window(kernel, spatial, attributes)


def channels(d: NodeChoices) -> tuple[int, int, int]:
    """The groups, and each one's inputs and outputs."""
    group = d.pick("group", (1, 1, 2, 4))
    if group > 1 and d.flip("depthwise"):
        return group, 1, d.pick("multiplier", (1, 2))
    inputs, outputs = (d.size(name, False, False, fixed=True) for name in ("inputs", "outputs"))
    return group, inputs, outputs


def batch(d: NodeChoices) -> int:
    return min(d.size("batch", long=False), 1 + (d.index + d.shifts.get("size", 0)) % 2)


@recipe("Conv", "blends")
def conv(d: NodeChoices) -> Call:
    w, (group, inputs, outputs) = window(d), channels(d)
    return Call(
        RandomOperand((batch(d), group * inputs, *w.spatial)),
        RandomOperand((group * outputs, inputs, *w.kernel), tame=True),
        RandomOperand((group * outputs,), tame=True),
        group=group,
        **w.attributes,
    )


@recipe("ConvTranspose", "blends")
def conv_transpose(d: NodeChoices) -> Call:
    w, (group, inputs, outputs) = window(d), channels(d)
    given = w.attributes
    if given["auto_pad"] in ("SAME_UPPER", "SAME_LOWER") and d.opset < 11:
        given["auto_pad"] = None  # the first version contradicts itself on which side gets more
    if given["pads"]:  # they crop the output, of which something must remain
        given["pads"] = [min(p, k - 1) for p, k in zip(given["pads"], w.kernel * 2, strict=True)]
    if given["strides"] and given["auto_pad"] in (None, "NOTSET") and d.flip("output_padding"):
        given["output_padding"] = [stride - 1 for stride in given["strides"]]
    return Call(
        RandomOperand((batch(d), group * inputs, *w.spatial)),
        RandomOperand((group * inputs, outputs, *w.kernel), tame=True),
        RandomOperand((group * outputs,), tame=True),
        group=group,
        **given,
    )


@recipe("AveragePool", "computes")
@recipe("MaxPool", "ranks")
@recipe("LpPool", "blends")
def pool(d: NodeChoices) -> Call:
    w = window(d, pooling=True)
    rounds_up = d.setting("ceil_mode") if w.attributes["auto_pad"] in (None, "NOTSET") else None
    if rounds_up and d.opset < 22 and (strides := w.attributes["strides"]):
        # Only since opset 22 is a window that starts past the input dropped.
        w.attributes["strides"] = list(map(min, strides, w.kernel))
        if pads := w.attributes["pads"]:
            pads[len(strides) :] = [0] * len(strides)
    shape = (batch(d), d.size("channels", False, False), *w.spatial)
    order = None if d.common else d.setting("storage_order")
    return Call(RandomOperand(shape), ceil_mode=rounds_up, storage_order=order, **w.attributes)


@recipe("LRN", "blends")
def local_response(d: NodeChoices) -> Call:
    shape = (batch(d), *(d.size(name, False, False) for name in "chw"))
    return Call(RandomOperand(shape), size=d.pick("size of window", (3, 1, 5)))


@recipe("Col2Im", "blends", ("float32", "float16"))
def columns(d: NodeChoices) -> Call:
    block, strides = d.each("block", 2, (2, 1, 3)), d.each("strides", 2, (1, 2))
    dilations, pads = d.each("dilations", 2, (1, 1, 2)), d.each("pads", 4, (0, 1))
    image, count = [], 1
    for axis in range(2):
        room = d.size(f"size{axis}", False, False)
        image.append((block[axis] - 1) * dilations[axis] + room)
        count *= (room + pads[axis] + pads[axis + 2] - 1) // strides[axis] + 1
    data = RandomOperand((2, 2 * block[0] * block[1], count))
    return Call(data, image, block, strides=strides, dilations=dilations, pads=pads)
