"""Kernels for ONNX Runtime's fused floating-point operators, and for its small ones."""

from epcheck.oracle.kernels.fused import (
    activations,
    dropouts,
    gates,
    hyper_connections,
    matrices,
    ngram_hashes,
    norms,
    positions,
    signals,
    tensors,
    text,
)
from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {
    **activations.KERNELS,
    **dropouts.KERNELS,
    **gates.KERNELS,
    **hyper_connections.KERNELS,
    **matrices.KERNELS,
    **ngram_hashes.KERNELS,
    **norms.KERNELS,
    **positions.KERNELS,
    **signals.KERNELS,
    **tensors.KERNELS,
    **text.KERNELS,
}
