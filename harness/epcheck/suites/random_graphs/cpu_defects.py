"""Recognizes the nodes that ONNX Runtime's CPU provider is known to get wrong (docs/defects.md).

Random graphs leave them out, since one would hide the rest of its graph. The edge suite has them.
"""

from collections.abc import Sequence

from epcheck.suites.builder.nodes import GeneratedNode

_PRODUCTS = ("MatMul", "FusedMatMul", "FusedMatMulActivation", "TransposeMatMul")


def meets_a_cpu_defect(node: GeneratedNode) -> bool:
    op, attributes = node.choices.op.rpartition(".")[2], node.attributes
    present = {
        node.choices.schema.input(index).name: operand
        for index, operand in enumerate(node.operands)
        if operand is not None
    }
    if op.endswith("Pool") or ("Conv" in op and "Transpose" not in op):
        return "dilations" in attributes and attributes.get("auto_pad", "").startswith("SAME")
    if op == "Resize":
        return "roi" in present or "keep_aspect_ratio_policy" in attributes
    if op == "CenterCropPad":
        return present["shape"].dtype == "int32"
    if op == "Slice":  # the optimizer drops a slice of everything, and overlooks its steps
        return "steps" in present and "axes" not in present
    if op in _PRODUCTS:  # with a vector, one that has a Transpose fused into it is wrong
        return any(len(operand.shape) == 1 for operand in present.values())
    if op == "DequantizeLinear":  # before a Transpose, the optimizer takes it for uint8
        return "x_zero_point" not in present and node.choices.dtype != "uint8"
    if op == "MatMulNBits":
        return "g_idx" in present
    if op == "MatMulBnb4":
        return attributes.get("transB") == 0
    return op in ("QLinearSoftmax", "TreeEnsemble")


def invites_quantized_weights(op: str, earlier: Sequence[str]) -> bool:
    """True if a layer may end up between quantizers, where the optimizer rounds its weights."""
    if op != "QuantizeLinear" or "DequantizeLinear" not in earlier:
        return False
    later = earlier[earlier.index("DequantizeLinear") :]
    return not {"Conv", "ConvTranspose", "Gemm"}.isdisjoint(later)
