"""The large suite's convolutions, pools and resizing, at the sizes of vision and speech models.

Each layer is large in one way, such as its channels, its image or its kernel, and small otherwise.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand, Shape
from epcheck.suites.large.calls import call_case
from epcheck.suites.large.products import quantized_operands, scaled_weights


class _Layer(NamedTuple):
    """A convolution or pool whose window is the same along each spatial axis."""

    shape: Shape
    kernel: int
    stride: int = 1
    pad: int = 0
    outputs: int = 0
    group: int = 1
    dilation: int = 1

    def window(self) -> dict[str, Any]:
        """The attributes of the window."""
        rank = len(self.shape) - 2
        return {
            "kernel_shape": [self.kernel] * rank,
            "strides": [self.stride] * rank,
            "pads": [self.pad] * 2 * rank,
            "dilations": [self.dilation] * rank if self.dilation > 1 else None,
        }


_CONVOLUTIONS = {
    "stem": [_Layer((1, 3, 224, 224), 7, 2, 3, 6), _Layer((1, 3, 224, 224), 16, 16, 0, 96)],
    "channels": [
        _Layer((1, 64, 28, 28), 3, 1, 1, 64),
        _Layer((1, 515, 7, 7), 3, 1, 1, 67),
        _Layer((2, 33, 15, 17), 3, 2, 1, 129),
    ],
    "pointwise": [
        _Layer((1, 2048, 7, 7), 1, outputs=130),
        _Layer((1, 24, 5, 5), 1, outputs=1283),
        _Layer((1, 4099, 3, 3), 1, outputs=9),
    ],
    "grouped": [
        _Layer((1, 144, 28, 28), 3, 2, 1, 144, group=144),
        _Layer((1, 1031, 5, 5), 3, 1, 1, 1031, group=1031),
        _Layer((1, 128, 14, 14), 3, 1, 1, 128, group=32),
    ],
    "kernels": [
        _Layer((1, 4, 40, 40), 31, 1, 15, 4, group=4),
        _Layer((1, 3, 67, 67), 11, 4, 2, 16),
        _Layer((1, 16, 33, 33), 3, 1, 12, 8, dilation=12),
    ],
    "pixels": [_Layer((1, 2, 67, 1283), 3, 1, 1, 1), _Layer((1, 1, 4099, 5), 3, 1, 1, 2)],
    "batches": [_Layer((259, 3, 5, 5), 3, outputs=4), _Layer((65543, 1, 2, 2), 2, outputs=1)],
    "speech": [
        _Layer((1, 80, 3000), 3, 2, 1, 16),
        _Layer((1, 1, 80000), 10, 5, 0, 3),
        _Layer((1, 4100, 7), 4, 1, 3, 4100, group=4100),
    ],
    "volumes": [_Layer((1, 17, 9, 18, 19), 3, 1, 1, 9)],
}
_TRANSPOSED_CONVOLUTIONS = {
    "channels": [_Layer((1, 259, 7, 7), 4, 2, 1, 67), _Layer((1, 1031, 3, 3), 2, 2, 0, 33)],
    "pixels": [_Layer((1, 3, 131, 133), 4, 2, 1, 1)],
    "speech": [_Layer((1, 32, 259), 16, 8, 4, 16)],
}
_POOLS = {
    "pixels": [
        _Layer((1, 8, 112, 112), 3, 2, 1),
        _Layer((1, 1, 518, 526), 2, 2),
        _Layer((1, 2, 5, 4099), 3, 2, 1),
    ],
    "channels": [_Layer((1, 2048, 7, 7), 7), _Layer((1, 65543, 2, 2), 2)],
    "kernels": [_Layer((1, 17, 20, 20), 13, 1, 6), _Layer((1, 3, 70, 70), 33, 16)],
}
_GLOBAL_POOLS = [(1, 2048, 7, 7), (2, 3, 224, 224), (259, 257, 2, 2)]
_RESIZED: dict[str, list[tuple[Shape, Shape]]] = {
    "channels": [((1, 259, 8, 8), (16, 16))],
    "pixels": [((1, 1, 135, 240), (270, 480)), ((1, 3, 448, 256), (112, 64))],
}
"""Each image, and its new height and width."""


def case_specs() -> Iterator[CaseSpec]:
    """Yields the cases of the family `images`."""
    for label, layers in _CONVOLUTIONS.items():
        calls = [_convolution("Conv", layer) for layer in layers]
        yield call_case("images", "Conv", "float32", label, calls)
        for op, dtype in ("Conv", "float32"), ("Conv", "float16"), ("QLinearConv", "uint8"):
            calls = [_convolution(op, layer) for layer in layers]
            yield call_case("images", op, dtype, f"{label}_constant", calls, mode="weights")
    calls = [_convolution("ConvInteger", layer) for layer in _CONVOLUTIONS["channels"]]
    yield call_case("images", "ConvInteger", "uint8", "channels_constant", calls, mode="weights")
    for dtype in "float32", "float16":
        for label, layers in _TRANSPOSED_CONVOLUTIONS.items():
            calls = [_convolution("ConvTranspose", layer) for layer in layers]
            yield call_case("images", "ConvTranspose", dtype, label, calls, mode="weights")
        yield from _pool_cases(dtype)
    for mode in "nearest", "linear":
        for label, images in _RESIZED.items():
            calls = [_resize(shape, size, mode) for shape, size in images]
            yield call_case("images", "Resize", "float32", f"{label}_{mode}", calls)


def _pool_cases(dtype: str) -> Iterator[CaseSpec]:
    for op in "MaxPool", "AveragePool":
        for label, layers in _POOLS.items():
            calls = [Call(RandomOperand(each.shape), outputs=1, **each.window()) for each in layers]
            yield call_case("images", op, dtype, label, calls)
        calls = [Call(RandomOperand(shape, lambda x: x + 1)) for shape in _GLOBAL_POOLS]
        yield call_case("images", f"Global{op}", dtype, "channels", calls)


def _convolution(op: str, layer: _Layer) -> Call:
    channels, kernel = layer.shape[1], (layer.kernel,) * (len(layer.shape) - 2)
    weights = (layer.outputs, channels // layer.group, *kernel)
    terms = math.prod(weights[1:])
    if op == "ConvTranspose":
        weights = (channels, layer.outputs // layer.group, *kernel)
    bias = RandomOperand((layer.outputs,))
    operands: list[object] = [RandomOperand(layer.shape), scaled_weights(weights, terms), bias]
    if op in ("QLinearConv", "ConvInteger"):
        operands = quantized_operands(op, layer.shape, weights, terms)
    return Call(*operands, group=layer.group, outputs=1, **layer.window())


def _resize(shape: Shape, size: Shape, mode: str) -> Call:
    """Resizes by powers of two, so that no rounding error picks the nearest pixel."""
    return Call(RandomOperand(shape), sizes=[*shape[:2], *size], mode=mode)
