"""Finds out whether a mismatch comes from int8 kernels that saturate.

An x86 processor without VNNI multiplies uint8 by int8 with an instruction that adds each pair of
products in 16 bits. Large weights overflow that sum. Weights of 7 bits can't.
"""

from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.temp_models import temporary_model
from epcheck.execution.executor import NO_OPTIMIZER, SessionRequest
from epcheck.loading.load import load_text
from epcheck.model.graph import nested_nodes, tensors
from epcheck.model.types import Step
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord

_OPTION = "session.x64quantprecision"
CAUSE = "int8 kernels saturate on this processor, an x86 without VNNI"
BOTH_CURES = (
    f"the session option {_OPTION}=1 avoids it, and so does quantizing with reduce_range=True"
)
REDUCE_RANGE_ONLY = "it is right with weights of 7 bits, so quantize with reduce_range=True"

_PRODUCTS = ("MatMul", "Conv", "Gemm", "Attention", "LSTM")
_QUANTIZED = ("Quantize", "Dequantize", "Integer", "QLinear", "QGemm", "QAttention")
_SEVEN_BITS = (-64, 63)
_PROBE = """<ir_version: 8, opset_import: ["": 13]>
probe (uint8[4,16] x, int8[16,4] w) => (int32[4,4] y) { y = MatMulInteger(x, w) }"""


def is_possible(rerunner: Rerunner, failure: ModelFailure) -> bool:
    """True for a mismatch of quantized products, if the CPU provider saturates on this machine."""
    ops = " ".join(failure.model.ops)
    if failure.verdict.kind != "mismatch" or not any(word in ops for word in _QUANTIZED):
        return False
    if not any(word in ops for word in _PRODUCTS):
        return False
    x, w = np.full((4, 16), 255, np.uint8), np.full((16, 4), 127, np.int8)
    probe = SessionRequest(load_text(_PROBE, rerunner.scratch), [Step({"x": x, "w": w}, {})], "run")
    record = rerunner.observe(probe, "cpu", NO_OPTIMIZER)
    return bool(record and record.runs and (record.runs[0].outputs["y"] < 16 * 255 * 127).any())


def left_products_to_the_cpu(record: SessionRecord) -> bool:
    """True if another provider had the CPU provider compute a matrix product or convolution."""
    on_cpu = " ".join(record.placement.ops.get(CPU, ())) if record.placement else ""
    return record.fell_back or any(word in on_cpu for word in _PRODUCTS)


def goes_with_the_option(rerunner: Rerunner, failure: ModelFailure) -> bool:
    """True if the mismatch goes when ONNX Runtime converts the int8 weights to uint8."""
    with rerunner.with_session_options({_OPTION: "1"}) as with_option:
        return with_option.rerun(failure).gone


def goes_with_7_bit_weights(rerunner: Rerunner, failure: ModelFailure) -> bool:
    """True if a copy passes whose int8 weights are clipped to 7 bits.

    The option misses some operators, weights that are inputs, and other providers' kernels.
    Clipping leaves most weights and every scale as they are, so other faults still show.
    """
    proto = onnx.load(failure.model.path)
    changed = False
    for tensor in tensors(proto):
        if tensor.data_type == onnx.TensorProto.INT8:
            values = numpy_helper.to_array(tensor)
            if _may_saturate(values):
                tensor.CopyFrom(numpy_helper.from_array(values.clip(*_SEVEN_BITS), tensor.name))
                changed = True
    # A node's first input is its activations, and the weights come later.
    weights = {name for node in nested_nodes(proto.graph.node) for name in node.input[1:]}
    steps = []
    for step in failure.steps:
        fed = {name: step.feeds[name] for name in weights & step.feeds.keys()}
        clipped = {name: w.clip(*_SEVEN_BITS) for name, w in fed.items() if _may_saturate(w)}
        steps.append(replace(step, feeds={**step.feeds, **clipped}, expected=None))
        changed |= bool(clipped)
    if not changed:
        return False
    with temporary_model(proto, rerunner.scratch) as model:
        record = rerunner.observe(SessionRequest(model, steps, "run"))
        if record is None or record.failure:
            return False
        verdict = rerunner.compare_outputs(record, steps, rerunner.answer(model, steps))
    return verdict.status == ("fallback" if failure.record.fell_back else "pass")


def _may_saturate(value: object) -> bool:
    """True for int8 weights beyond 7 bits. A vector or a scalar is a zero point."""
    if not isinstance(value, np.ndarray) or value.dtype != np.int8 or value.ndim < 2:
        return False
    return bool((value != value.clip(*_SEVEN_BITS)).any())
