"""The forms that an operator takes as the producer or the consumer of a pair.

The first form is the one that is most often fused. All sizes of the tensor between the two nodes
are equal, so that a wrong axis or operand order still fits. `patterns/__init__.py` explains the
notation.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from epcheck.suites.builder.values import Shape, positive
from epcheck.suites.edge.patterns.expression import Term, apply, fed, weight
from epcheck.suites.edge.patterns.layers import normalized

Consumer = Callable[[Term], Term]

MATRIX, IMAGE = (4, 4), (4, 4, 4, 4)
_PERMUTATIONS = ("0132", "0213", "0231", "0312", "1032", "2031", "1023", "3210")
# Scales are powers of two, so that quantizing adds no rounding error of its own.
_SCALE, _SCALES = np.array(1 / 16, np.float32), np.array([1 / 16, 1 / 4, 1 / 8, 1 / 32], np.float32)
_ZERO_POINTS = ((0, "uint8"), (100, "uint8"), (-128, "int8"), (0, "int8"), (-30, "int8"))
_SAME_SIZE: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1] * 4}


def producers(op: str, shape: Shape) -> list[Term]:
    """Nodes of the operator whose results have that shape."""
    x = fed(*shape, constrain=lambda values: 2 * values)  # large enough to pass a clamp at 6
    match op:
        case "MatMul":
            return [x @ weight(4, 4), x @ fed(*shape), fed(4, 1, 4, 4) @ fed(4, 4, 4)]
        case "Gemm":
            return [
                x.then(op, weight(4, 4), weight(4), transB=1),
                x.then(op, weight(4, 4)),
                x.then(op, weight(4, 4), weight(4, 1), alpha=-0.5, beta=2.0, transA=1),
            ]
        case "Conv" | "ConvTranspose":
            return [
                x.then(op, weight(4, 4, 3, 3), weight(4), **_SAME_SIZE),
                x.then(op, weight(4, 4, 1, 1)),
                x.then(op, weight(4, 1, 3, 3), weight(4), group=4, **_SAME_SIZE),
            ]
        case "com.microsoft.MatMulNBits":
            codes = weight(4, 1, 16, constrain=lambda digits: digits * 27, dtype="uint8")
            product = fed(*shape[:-1], 32).then(op, codes, weight(4, 1), K=32, N=4, block_size=32)
            product.named["bits"] = 4
            return [replace(product, declared_shape=shape)]
        case "Add" | "Mul" | "Div":
            return [read(x) for read in _arithmetic(op, shape)[:5]]
        case "Reshape":
            sources = [(4, 4 ** (len(shape) - 1)), (2, *shape[1:-1], 8), (8, 2, *shape[2:])]
            return [fed(*each).then(op, shape=shape) for each in sources if each != shape]
        case "Pad":
            return _paddings()
        case "DequantizeLinear":
            return _dequantizers(shape)
    return [read(x) for read in consumers(op, shape)]


def consumers(op: str, shape: Shape) -> list[Consumer]:
    """Functions that each add a node of the operator, which reads a tensor of that shape."""

    def node(*operands: Any, **named: Any) -> Consumer:
        """Each node gets its own copy of the operands."""
        return lambda x: x.then(
            op, *(replace(each) if isinstance(each, Term) else each for each in operands), **named
        )

    if op in ("Add", "Sub", "Mul", "Div"):
        return _arithmetic(op, shape)
    if op.startswith("com.microsoft."):
        return [lambda x: replace(x.then(op), declared_shape=shape)]
    orders = _PERMUTATIONS if shape == IMAGE else ("10", "01")
    pools = [node(**_SAME_SIZE), node(kernel_shape=[3, 3], pads=[0, 2, 2, 0])]
    by_operator: dict[str, list[Consumer]] = {
        # A residual may be added before the activation or after it.
        "Relu": [node(), lambda x: x.then(op) + fed(*shape)],
        # Only the first product is a SiLU.
        "Sigmoid": [node(), lambda x: x.then(op) * x, lambda x: x.then(op) * fed(*shape)],
        "Clip": [node(0, 6), node(-1, 1), node(0.5), node(None, -0.5), node(0, 2)],
        "LeakyRelu": [node(), node(alpha=0.3), node(alpha=-2.0)],
        "HardSigmoid": [node(), node(alpha=1 / 6), node(alpha=0.5, beta=0.25)],
        "PRelu": [node(weight(4, 1, 1)), node(weight(4)), node(weight(1))],
        "QuantizeLinear": [
            *(node(_SCALE, np.array(*zero)) for zero in _ZERO_POINTS),
            node(_SCALES, np.array([0, 90, 0, 200], np.uint8), axis=1),
        ],
        "Softmax": [node(axis=axis) for axis in (-1, 0, 1)[: len(shape)]],
        "ReduceSum": [node(axes=[-1]), node(axes=[1], keepdims=0), node(axes=[0, 2])],
        "Gather": [node(np.array([3, 0, -2, 1]), axis=axis) for axis in (0, 1)],
        "LayerNormalization": [
            node(weight(4), weight(4)),
            node(weight(4), epsilon=0.5),
            node(weight(4, 4), weight(4, 4), axis=-2),
        ],
        "InstanceNormalization": [node(weight(4), weight(4))],
        "BatchNormalization": [
            partial(normalized, channels=4, epsilon=each) for each in (None, 0.5)
        ],
        "Transpose": [node(perm=list(map(int, order))) for order in orders],
        "Reshape": [node(shape=[4, -1]), node(shape=[0, 0, -1])],
        "Pad": [node(pads=[0, 0, 1, 1] * 2), node(pads=[0, 0, 1, 2] * 2, mode="reflect")],
        "MatMul": [node(weight(4, 4)), lambda x: fed(*shape) @ x],
        "Gemm": [
            node(weight(4, 4), weight(4)),
            node(weight(4, 4), weight(4), transA=1, alpha=0.5),
            lambda x: fed(4, 4).then(op, x, transB=1),
            lambda x: fed(4, 4).then(op, weight(4, 4), x, beta=2.0),
        ],
        "Conv": [node(weight(4, 4, 3, 3), weight(4), **_SAME_SIZE), node(weight(4, 4, 1, 1))],
        "MaxPool": pools,
        "AveragePool": pools,
    }
    return by_operator.get(op, [node()])


def _arithmetic(op: str, shape: Shape) -> list[Consumer]:
    """A second operand along each axis, on either side, as a weight or an input."""
    constrain = positive if op == "Div" else None
    constant, variable = partial(weight, constrain=constrain), partial(fed, constrain=constrain)
    channels = (4, *[1] * (len(shape) - 2))
    forms: list[Consumer] = [
        lambda x: x.then(op, constant(4)),
        lambda x: x.then(op, variable(*shape)),
        lambda x: x.then(op, -0.75),
        lambda x: x.then(op, constant(4, 1)),
        lambda x: x.then(op, variable(*channels)),
        lambda x: x.then(op, constant(*channels)),
        lambda x: x.then(op, constant(*channels, 1)),
        lambda x: x.then(op, variable(2, *[1] * len(shape))),  # the result is larger than `x`
    ]
    if op != "Div":  # `x` may be near 0
        forms.append(lambda x: apply(op, weight(4), x))
    if op == "Add":
        forms.append(lambda x: (fed(*shape) + x).then("Relu"))
    return forms


def _paddings() -> list[Term]:
    """Of these, only the first is like the padding of a convolution, and none like a MaxPool's."""
    pad = partial(fed(4, 4, 2, 3).then, "Pad", pads=[0, 0, 1, 0, 0, 0, 1, 1])
    return [
        pad(),
        pad(constant_value=1.5),
        pad(mode="reflect"),
        pad(mode="edge"),
        fed(4, 3, 4, 3).then("Pad", pads=[0, 1, 0, 0, 0, 0, 0, 1]),
        fed(4, 4, 5, 3).then("Pad", pads=[0, 0, -1, 1, 0, 0, 0, 0]),
    ]


def _dequantizers(shape: Shape) -> list[Term]:
    """Bytes from their whole range, with zero points and with scales along different axes."""

    def dequantize(scale: Any, zero: Any, **named: Any) -> Term:
        codes = fed(*shape, dtype=zero.dtype.name)
        codes.data = replace(codes.data, usual_kind="full")
        return codes.then("DequantizeLinear", scale, zero, **named)

    zeros = np.array([0, 90, 128, 200], np.uint8)
    return [
        dequantize(np.array(1 / 32, np.float32), np.array(100, np.uint8)),
        dequantize(_SCALE, np.array(-30, np.int8)),
        dequantize(_SCALES, zeros, axis=1),
        dequantize(_SCALES, zeros, axis=-2),
    ]
