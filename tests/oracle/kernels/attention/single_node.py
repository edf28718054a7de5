"""Describes one node with its inputs, to run it on the CPU provider and to ask the oracle."""

import json

import numpy as np
import onnx

from epcheck.worker.sessions import compile_silently

_TYPES = {"float32": "float"}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def int32(*values):
    return np.array(values, np.int32)


def rotary_caches(positions, pairs, base=10000.0):
    angles = np.outer(np.arange(positions), base ** (-np.arange(pairs) / pairs))
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


class SingleNode:
    """A node of com.microsoft, or with `opset` a standard one. None is an omitted input."""

    def __init__(self, op, *inputs, outputs="y", opset=None, **attributes):
        self.op, self.inputs, self.outputs = op, inputs, outputs.split(",")
        self.opset, self.attributes = opset, attributes

    def changed(self, inputs=(), **attributes):
        """The node with other attributes, and other inputs at the given positions."""
        values = dict(enumerate(self.inputs)) | dict(inputs)
        return SingleNode(
            self.op,
            *map(values.get, range(max(values) + 1)),
            outputs=",".join(self.outputs),
            opset=self.opset,
            **self.attributes | attributes,
        )

    def in_float16(self, but=()):
        floats = {i: x for i, x in enumerate(self.inputs) if x is not None and x.dtype.kind == "f"}
        return self.changed({i: x.astype(np.float16) for i, x in floats.items() if i not in but})

    @property
    def feeds(self):
        return {f"x{i}": x for i, x in enumerate(self.inputs) if x is not None}

    def model(self):
        inputs = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for name, x in self.feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs if name]
        if self.outputs[-1] == "s":  # the type of attention's scores can't be inferred
            outputs[-1].type.tensor_type.elem_type = inputs[0].type.tensor_type.elem_type
        graph = onnx.helper.make_graph([onnx.parser.parse_node(self._text)], "g", inputs, outputs)
        opsets = [("", self.opset or 21), ("com.microsoft", 1)]
        imports = [onnx.helper.make_opsetid(*opset) for opset in opsets]
        return onnx.helper.make_model(graph, opset_imports=imports, ir_version=10)

    def on_cpu(self):
        outputs = compile_silently(self.model().SerializeToString())(self.feeds)
        return dict(zip(filter(None, self.outputs), outputs, strict=True))

    def verdict(self, ask, outputs, precision="fp32"):
        """The verdict on a CPU target that gave these outputs for this node."""
        declared = ", ".join(
            f"{_TYPES.get(y.dtype.name, y.dtype.name)}[] {name}" for name, y in outputs.items()
        )
        question = ask(f"{{ {self._text} }}", declared, self.opset or 21, precision, **self.feeds)
        return question.verdict(provider="CPUExecutionProvider", **outputs)

    def assert_passes(self, ask, outputs):
        verdict = self.verdict(ask, outputs)
        assert verdict.status == "pass", verdict.message
        assert verdict.metrics["tolerance_used"] < 0.5, verdict.message

    def assert_is_judged_sharply(self, ask, outputs):
        """The outputs pass easily, but not if the first is 1% off, or 10% in float16."""
        self.assert_passes(ask, outputs)
        y = outputs["y"]
        wrong = y * y.dtype.type(1.1 if y.dtype == np.float16 else 1.01)
        assert self.verdict(ask, outputs | {"y": wrong}).status == "fail"

    @property
    def _text(self):
        settings = ", ".join(f"{k} = {json.dumps(v)}" for k, v in self.attributes.items())
        inputs = ", ".join('""' if x is None else f"x{i}" for i, x in enumerate(self.inputs))
        outputs = ", ".join(name or '""' for name in self.outputs)
        op = self.op if self.opset else f"com.microsoft.{self.op}"
        return f"{outputs} = {op} {f'<{settings}>' if settings else ''} ({inputs})"
