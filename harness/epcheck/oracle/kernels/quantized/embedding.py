"""The kernel for QEmbedLayerNormalization: EmbedLayerNormalization with dequantized weights."""

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels import fused
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Unspecified, Values
from epcheck.oracle.kernels.products import remembered

_IN_FLOATS = fused.KERNELS["com.microsoft.EmbedLayerNormalization"]


def _compute(node: Node, *inputs: Array | None) -> Values:
    return _IN_FLOATS.compute(node, *_float_inputs(inputs))[:2]


def _errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    assert _IN_FLOATS.errors is not None
    return _IN_FLOATS.errors(node, _float_inputs(inputs), outputs, roundoffs)


def _unspecified(node: Node, inputs: Values, outputs: Values) -> Unspecified | None:
    assert _IN_FLOATS.unspecified is not None
    return _IN_FLOATS.unspecified(node, _float_inputs(inputs), outputs)


def _float_inputs(inputs: Values) -> Values:
    """The ids, the three tables, gamma and beta as floats, and the mask."""
    return [*inputs[:2], *_weights(*inputs[2:7], *inputs[8:]), inputs[7]]


@remembered
def _weights(*inputs: Array) -> Values:
    """Dequantizes five tensors, which are followed by their scales and then their zero points."""
    return [
        None if codes is None else (codes.astype(float) - zero.item()) * scale.item()
        for codes, scale, zero in zip(inputs[:5], inputs[5:10], inputs[10:], strict=True)
    ]


KERNELS = {
    "QEmbedLayerNormalization": Kernel(
        _compute, "epsilon", errors=_errors, unspecified=_unspecified
    )
}
