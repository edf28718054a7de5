"""Rewrites each ConvTranspose with uneven pads as one with even pads and a Slice.

The pads of a ConvTranspose crop its output, so the rewritten model computes the same values.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.checks.memcpy.analysis.variants import opset_of
from epcheck.model.graph import nested_graphs

_TO_THE_END = 2**63 - 1
_SLICE_TAKES_INPUTS = 10


def with_even_pads(source: onnx.ModelProto) -> onnx.ModelProto:
    """The rewritten model. A node whose pads depend on its input's size stays as it is."""
    proto = deepcopy(source)
    graphs = list(nested_graphs(proto.graph))
    shapes = {tensor.name: list(tensor.dims) for graph in graphs for tensor in graph.initializer}
    # Inner graphs come first, since rebuilding a graph copies its nodes with their subgraphs.
    for graph in reversed(graphs):
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            nodes.append(node)
            if node.op_type == "ConvTranspose" and (pads := _pads_of(node, shapes)):
                nodes += _crop_afterwards(node, pads, opset_of(proto))
        graph.ClearField("node")
        graph.node.extend(nodes)
    return proto


def _pads_of(node: onnx.NodeProto, shapes: Mapping[str, Sequence[int]]) -> list[int]:
    """The node's pads, given or automatic: the beginnings, then the ends. Empty if unknown."""
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if "output_shape" in values:
        return []
    if values.get("auto_pad") not in (b"SAME_UPPER", b"SAME_LOWER"):
        return list(values.get("pads", ()))
    kernel = np.array(values.get("kernel_shape") or shapes.get(node.input[1], ())[2:], np.int64)
    reach = (kernel - 1) * values.get("dilations", 1) + 1
    total = reach + values.get("output_padding", 0) - values.get("strides", 1)
    if (total < 0).any():
        return []
    less, more = (total // 2).tolist(), (total - total // 2).tolist()
    return list(less + more if values["auto_pad"] == b"SAME_UPPER" else more + less)


def _crop_afterwards(node: onnx.NodeProto, pads: Sequence[int], opset: int) -> list[onnx.NodeProto]:
    """Gives the node even pads, and returns the nodes that crop the rest."""
    rank = len(pads) // 2
    begins, ends = pads[:rank], pads[rank:]
    even = list(map(min, begins, ends))
    kept = [each for each in node.attribute if each.name not in ("pads", "auto_pad")]
    node.ClearField("attribute")
    node.attribute.extend([*kept, helper.make_attribute("pads", even + even)])
    if begins == ends:
        return []
    output = node.output[0]
    node.output[0] = uncropped = f"{output}/uncropped"
    bounds = {
        "starts": [begin - pad for begin, pad in zip(begins, even, strict=True)],
        "ends": [pad - end or _TO_THE_END for end, pad in zip(ends, even, strict=True)],
        "axes": list(range(2, 2 + rank)),
    }
    if opset < _SLICE_TAKES_INPUTS:
        crop = helper.make_node("Slice", [uncropped], [output])
        crop.attribute.extend(helper.make_attribute(*each) for each in bounds.items())
        return [crop]
    constants = []
    for name, values in bounds.items():
        value = numpy_helper.from_array(np.array(values, np.int64))
        constants.append(helper.make_node("Constant", [], [f"{output}/{name}"], value=value))
    inputs = [uncropped, *(constant.output[0] for constant in constants)]
    return [*constants, helper.make_node("Slice", inputs, [output])]
