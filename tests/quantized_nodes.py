"""Builds models of one quantized node, and has the oracle judge real providers on them."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.checks.parity import judge as parity
from epcheck.model.types import Step
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import widen
from epcheck.oracle.kernels import KERNELS
from epcheck.records.observations import CallRecord, Placement, SessionRecord

OPSETS = {"": 21, "com.microsoft": 1}


@dataclass
class QuantizedNode:
    """A node with values for its inputs. Those at the positions in `fed` are the model's inputs."""

    proto: onnx.NodeProto
    inputs: list
    fed: tuple

    @property
    def feeds(self):
        return {self.proto.input[index]: self.inputs[index] for index in self.fed}

    def computed(self):
        """The outputs of epcheck's kernel."""
        op = Operator(self.proto, OPSETS)
        return KERNELS[op.name].compute(op, *map(widen, self.inputs))

    def model(self):
        def typed(name, dtype, shape):
            elem_type = helper.np_dtype_to_tensor_dtype(dtype)
            return helper.make_tensor_value_info(name, elem_type, shape)

        given = [x for x in self.inputs if x is not None]
        real = next((x.dtype for x in given if x.dtype.kind == "f"), None)
        outputs = [
            typed(name, real if y.dtype.kind == "f" else y.dtype, y.shape)
            for name, y in zip(self.proto.output, self.computed(), strict=False)
        ]
        weights = [
            numpy_helper.from_array(x, name)
            for name, x in zip(self.proto.input, self.inputs, strict=True)
            if name and name not in self.feeds
        ]
        inputs = [typed(name, x.dtype, x.shape) for name, x in self.feeds.items()]
        graph = helper.make_graph([self.proto], "node", inputs, outputs, weights)
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def verdict(self, run_context, target="cpu"):
        """The parity verdict on a real provider."""
        return run_context.check(target, "check_parity", self.model(), self.feeds)

    def status_of(self, run_context, *outputs):
        """The parity status of a provider that gave these outputs."""
        steps = [Step(self.feeds, {}, None)]
        answer = run_context.oracle.answer(run_context.model(self.model()), steps, "fp32")
        typed = {
            name: y.astype(answer[0][name].value.dtype)
            for name, y in zip(self.proto.output, outputs, strict=True)
        }
        run = CallRecord(0, outputs=typed)
        record = SessionRecord("Acme", False, CallRecord(0), (run,), Placement({"Acme": 1}))
        return parity.compare_outputs(record, steps, answer, "fp32").status


def node(op_type, *inputs, fed=(0,), outputs=1, domain="com.microsoft", **attributes):
    """Makes a `QuantizedNode`. A Python float becomes a float32 scalar, and None is omitted."""
    arrays = [
        None if x is None else np.asarray(np.float32(x) if type(x) is float else x) for x in inputs
    ]
    names = ["" if x is None else f"x{index}" for index, x in enumerate(arrays)]
    results = [f"y{index}" for index in range(outputs)]
    proto = helper.make_node(op_type, names, results, domain=domain, **attributes)
    return QuantizedNode(proto, arrays, fed)


def assert_passes(run_context, case, target="cpu", most=0.5):
    """Asserts that the provider passes, and uses at most the given share of the tolerance."""
    verdict = case.verdict(run_context, target)
    assert verdict.status == "pass", verdict.message
    assert verdict.metrics["tolerance_used"] <= most, verdict.message


def integers(rng, dtype, *shape, bits=None):
    """Draws integers from the type's whole range, or from that of fewer bits."""
    bits = bits or 8 * np.dtype(dtype).itemsize
    low = 0 if np.dtype(dtype).name.startswith("u") else -(1 << bits - 1)
    return np.asarray(rng.integers(low, low + (1 << bits), shape)).astype(dtype)
