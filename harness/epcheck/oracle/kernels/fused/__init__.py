"""Kernels for ONNX Runtime's fused floating-point operators."""

from epcheck.oracle.kernels.fused import activations, norms
from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {**activations.KERNELS, **norms.KERNELS}
