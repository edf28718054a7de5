"""What to do about a valid model that a provider can't load, where the way out is known.

TensorRT's provider raises each of these itself, while it rebuilds the graph for its parser.
"""

import re

from epcheck.providers.tensorrt import TENSORRT

_CURES = {
    TENSORRT: {
        r"TensorRT input: .* has no shape specified": (
            "TensorRT leaves some nodes to another provider, and needs the shapes where they meet: "
            "python -m onnxruntime.tools.symbolic_shape_infer --auto_merge --input IN --output OUT "
            "(needs sympy), or declare that tensor's shape in value_info"
        ),
        r"must be topologically sorted|must be either specified in graph inputs": (
            "the provider breaks this model's subgraphs as it rebuilds them; remove the control "
            "flow, or run the model on CUDA"
        ),
        r"Failed to find kernel for .*ep:'Tensorrt": (
            "the provider keeps the nodes of a subgraph but not their If, Loop or Scan; exclude "
            "neither that nor an operator inside it, or run the model on CUDA"
        ),
        r"TRTKernel_\S+ is not a registered function": (
            "an operator with no kernel, such as Mish or SequenceMap, is expanded after the "
            "provider has taken its neighbours; expand it beforehand, with "
            "onnx.inliner.inline_selected_functions(..., inline_schema_functions=True)"
        ),
        r"Fatal error: \S+ is not a registered function": (
            "if that is a function of the model's own, the provider has lost it: inline it with "
            "onnx.inliner.inline_local_functions"
        ),
    }
}


def line_for(provider: str, error: str) -> str:
    """A further line for the message, or nothing."""
    cures = _CURES.get(provider, {})
    return next((f"\ncure: {cure}" for sign, cure in cures.items() if re.search(sign, error)), "")
