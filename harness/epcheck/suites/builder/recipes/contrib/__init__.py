"""Recipes for ONNX Runtime's own operators, most of which are in the domain `com.microsoft`."""

from epcheck.suites.builder.recipes.contrib import (  # noqa: F401
    activations,
    block_quantized,
    experts,
    integer_products,
    matrices,
    norms,
    qlinear,
    tensors,
)
