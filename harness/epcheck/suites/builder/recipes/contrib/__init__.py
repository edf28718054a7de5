"""Recipes for ONNX Runtime's own operators, most of which are in the domain `com.microsoft`."""

from epcheck.suites.builder.recipes.contrib import (  # noqa: F401
    activations,
    block_quantized,
    experts,
    gates,
    grouped_query,
    integer_products,
    linear_attention,
    matrices,
    multi_head,
    norms,
    positions,
    qlinear,
    rotary,
    signals,
    tensors,
    weight_formats,
)
