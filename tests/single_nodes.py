"""Builds models of one node, to hold epcheck's kernels against real providers."""

import numpy as np
import onnx

from epcheck.model.types import Step
from epcheck.oracle.compare import compare


def draws(seed, dtype=np.float32):
    """A function that takes a shape, and returns seeded normal numbers."""
    rng = np.random.default_rng(seed)
    return lambda *shape: np.asarray(rng.standard_normal(shape), dtype)


class SingleNode:
    """A node with its inputs, of which None is an omitted one.

    `outputs` has a letter for each output, and "-" for an omitted one. The inputs from position
    `constant_from` on are initializers.
    """

    def __init__(self, name, /, *inputs, outputs="y", opset=21, ml=3, constant_from=99, **settings):
        domain, _, op_type = name.rpartition(".")
        names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
        given = [(name, value) for name, value in zip(names, inputs, strict=True) if name]
        self.feeds = {name: value for name, value in given if int(name[1:]) < constant_from}
        written = [letter.strip("-") for letter in outputs]
        graph = onnx.helper.make_graph(
            [onnx.helper.make_node(op_type, names, written, domain=domain, **settings)],
            op_type,
            [onnx.helper.make_value_info(k, _type_of(v)) for k, v in self.feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in written if name],
            [onnx.numpy_helper.from_array(v, k) for k, v in given if k not in self.feeds],
        )
        versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": ml}
        imports = [onnx.helper.make_opsetid(each, versions[each]) for each in {"": 0, domain: 0}]
        self.proto = onnx.helper.make_model(graph, opset_imports=imports, ir_version=10)
        self.label = op_type

    def __repr__(self):
        return self.label

    def verdict(self, run_context, target="cpu"):
        """The parity verdict on a real provider."""
        return run_context.check(target, "check_parity", self.proto, self.feeds)

    def expected(self, run_context):
        """The oracle's expectation for each output, by name."""
        model = run_context.model(self.proto)
        return run_context.oracle.answer(model, [Step(self.feeds, {})], "fp32")[0]

    def assert_passes(self, run_context, target="cpu"):
        """Asserts that the provider passes with room to spare, and that a small error wouldn't."""
        verdict = self.verdict(run_context, target)
        assert verdict.status == "pass", verdict.message
        assert verdict.metrics["tolerance_used"] < 0.7, verdict.message
        for name, expected in self.expected(run_context).items():
            value = expected.value
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.any():
                wrong = value * value.dtype.type(1.1 if value.dtype == np.float16 else 1.01)
                assert compare(wrong, expected).difference, name


def _type_of(value):
    if isinstance(value, dict):
        key, item = next(iter(value.items()))
        codes = {int: onnx.TensorProto.INT64, float: onnx.TensorProto.FLOAT}
        key_type, item_type = (codes.get(type(x), onnx.TensorProto.STRING) for x in (key, item))
        items = onnx.helper.make_tensor_type_proto(item_type, [])
        return onnx.helper.make_map_type_proto(key_type, items)
    element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_type_proto(element, value.shape)
