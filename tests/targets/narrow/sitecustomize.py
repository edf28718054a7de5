"""Makes a real provider act like an NPU's: it takes only static shapes, and computes in float16."""

import numpy as np
import onnx
import onnxruntime as ort


class Narrow(ort.InferenceSession):
    def __init__(self, model, *arguments, **more):
        proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        dims = [dim for each in proto.graph.input for dim in each.type.tensor_type.shape.dim]
        if not all(dim.HasField("dim_value") for dim in dims):
            for number, node in enumerate(proto.graph.node):
                node.name = f"refused{number}"  # which the target's options leave to the CPU
        super().__init__(proto.SerializeToString(), *arguments, **more)
        self.graph_name = proto.graph.name

    def run(self, names, feeds, options=None):
        (y,) = super().run(names, feeds, options)
        if self.graph_name == "wrong_at_three" and len(y) == 3:
            y = y + 1
        return [y.astype(np.float16).astype(y.dtype) if self.graph_name == "half" else y]


ort.InferenceSession = Narrow
