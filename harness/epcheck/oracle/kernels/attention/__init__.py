"""Kernels for the attention operators of ONNX Runtime and of ONNX."""

from epcheck.oracle.kernels.attention import (
    causal_conv,
    grouped_query,
    linear,
    model_specific,
    multi_head,
    packed,
    paged,
    rotary,
    self_attention,
    standard_attention,
)
from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {
    **causal_conv.KERNELS,
    **grouped_query.KERNELS,
    **linear.KERNELS,
    **model_specific.KERNELS,
    **multi_head.KERNELS,
    **packed.KERNELS,
    **paged.KERNELS,
    **rotary.KERNELS,
    **self_attention.KERNELS,
    **standard_attention.KERNELS,
}
