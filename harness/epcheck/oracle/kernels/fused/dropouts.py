"""Kernels for ONNX Runtime's fused dropouts, where they drop nothing."""

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Unspecified, Values

_WORD_BITS = 32


def _total(node: Node, x: Array, *others: Array | None) -> Array:
    """The data plus its bias and residual, if the operator has those."""
    count = 2 if "Bias" in node.name else 0
    ratio, training = (*others[count:], None, None)[:2]
    if training is not None and training.item() and (ratio is None or ratio.item()):
        raise NotImplementedError("the result is random in training")
    return np.asarray(sum((term for term in others[:count] if term is not None), x)).reshape(
        x.shape
    )


def _with_mask(node: Node, x: Array, *others: Array | None) -> Values:
    return _total(node, x, *others), np.ones(x.shape, bool)


def _with_bitmask(node: Node, x: Array, *others: Array | None) -> Values:
    words = np.full(-(-x.size // _WORD_BITS), 2**_WORD_BITS - 1, np.uint32)
    return _total(node, x, *others), words


def _partial_word(node: Node, inputs: Values, outputs: Values) -> Unspecified:
    size = inputs[0].size
    partial = np.arange(0, size, _WORD_BITS) + _WORD_BITS > size
    return Unspecified("the last word of a bit mask", [None, partial], padding=True)


def _sum_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    return roundoffs.values * sum(np.abs(term) for term in inputs[:3] if term is not None), None


KERNELS = {
    "com.microsoft.BiasDropout": Kernel(_with_mask, "seed", errors=_sum_errors),
    "com.microsoft.BitmaskBiasDropout": Kernel(
        _with_bitmask, "seed", errors=_sum_errors, unspecified=_partial_word
    ),
    "com.microsoft.BitmaskDropout": Kernel(_with_bitmask, "seed", "exact", None, _partial_word),
}
