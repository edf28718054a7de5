"""Kernels for ONNX Runtime's attention operators."""

from epcheck.oracle.kernels.attention import grouped_query, multi_head, rotary, self_attention
from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {
    **grouped_query.KERNELS,
    **multi_head.KERNELS,
    **rotary.KERNELS,
    **self_attention.KERNELS,
}
