"""Kernels for ONNX Runtime's fused floating-point operators, and for its small ones."""

from epcheck.oracle.kernels.fused import activations, matrices, norms, tensors, text
from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {
    **activations.KERNELS,
    **matrices.KERNELS,
    **norms.KERNELS,
    **tensors.KERNELS,
    **text.KERNELS,
}
