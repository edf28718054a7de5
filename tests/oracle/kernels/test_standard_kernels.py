"""The kernels of the standard operators that onnx.reference lacks, or is too slow for."""

import numpy as np
import pytest
from single_nodes import SingleNode, draws

from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.float_types import widen
from epcheck.oracle.kernels import KERNELS
from epcheck.worker.sessions import compile_silently

draw = draws(0)
IMAGE = draw(2, 4, 9, 12)
CORNERS = 4 * np.abs(draw(6, 2)) - 1
REGIONS = np.hstack([CORNERS, CORNERS + 5 * np.abs(draw(6, 2))])
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(name, size=5, steps=6, lengths=None, **settings):
    ways, rows = 2 if settings.get("direction") == "bidirectional" else 1, GATES[name] * size
    weights = draw(ways, rows, size) / size**0.5, draw(ways, rows, size) / size**0.5
    lengths = None if lengths is None else np.array(lengths, np.int32)
    inputs = [draw(steps, 3, size), *weights, draw(ways, 2 * rows), lengths, draw(ways, 3, size)]
    if name == "LSTM":
        inputs += [draw(ways, 3, size), draw(ways, 3 * size) / 4]
    outputs = "yhc" if name == "LSTM" else "yh"
    return SingleNode(name, *inputs, outputs=outputs, hidden_size=size, **settings)


RECURRENT = [
    *(recurrent(name, direction="bidirectional", lengths=[6, 2, 0]) for name in GATES),
    *(recurrent(name, size=128, steps=20, direction="reverse") for name in GATES),
    recurrent("RNN", clip=0.8, activations=["Relu"]),
    recurrent("GRU", clip=0.8, linear_before_reset=1),
    recurrent("LSTM", input_forget=1),
    recurrent(
        "LSTM",
        activations=["HardSigmoid", "Softsign", "LeakyRelu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
]


@pytest.mark.parametrize("node", RECURRENT, ids=repr)
def test_the_cpu_provider_passes_and_a_small_error_does_not(run_context, node):
    node.assert_passes(run_context)


def test_an_lstm_clips_the_cell_state_before_its_last_activation(run_context):
    """With every input clipped to 1, the output is at most sigmoid(1) * tanh(1)."""
    w = np.full((1, 4, 1), 9, np.float32)
    node = SingleNode("LSTM", np.ones((8, 1, 1), np.float32), w, w, hidden_size=1, clip=1.0)
    last = node.expected(run_context)["y"].value[-1].item()
    assert last == pytest.approx(np.tanh(1) / (1 + np.exp(-1)))


def resize(scales=None, sizes=None, transform="half_pixel", x=IMAGE, **settings):
    scales = None if scales is None else np.array([1, 1, *scales], np.float32)
    sizes = None if sizes is None else np.array([2, 4, *sizes])
    settings["coordinate_transformation_mode"] = transform
    return SingleNode("Resize", x, None, scales, sizes, **settings)


VOTED = [
    resize([2, 3], transform="asymmetric", nearest_mode="floor"),
    resize(sizes=[20, 6], x=(9 * IMAGE).astype(np.int32)),
    resize([0.5, 1.7], transform="half_pixel_symmetric", mode="linear"),
    resize(sizes=[4, 5], mode="linear", antialias=1),
    resize(sizes=[4, 17], mode="cubic", antialias=1, exclude_outside=1),
    SingleNode("Resize", IMAGE, np.array([1, 1, 0.5, 1.5], np.float32), opset=10, mode="linear"),
    SingleNode("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    SingleNode("Upsample", IMAGE, np.array([1, 1, 2, 3], np.float32), opset=9, mode="linear"),
    *(
        SingleNode("GridSample", IMAGE, grid, mode=mode, padding_mode=padding, align_corners=align)
        for mode, grid in [
            ("linear", 2 * draw(2, 5, 6, 2)),
            ("nearest", np.tanh(draw(2, 5, 6, 2))),
            ("cubic", np.tanh(2 * draw(2, 5, 6, 2))),
        ]
        for padding in ("zeros", "border", "reflection")
        for align in (0, 1)
    ),
    SingleNode("GridSample", draw(1, 2, 3, 4, 5), draw(1, 2, 3, 2, 3)),
    *(
        SingleNode("RoiAlign", IMAGE, REGIONS, np.arange(6) % 2, output_width=3, **settings)
        for settings in ({}, {"opset": 10, "spatial_scale": 0.25}, {"sampling_ratio": 2})
    ),
    SingleNode("MaxRoiPool", IMAGE, np.insert(REGIONS, 0, 1, 1), pooled_shape=[3, 2]),
    SingleNode(
        "DeformConv",
        *(IMAGE, draw(6, 2, 3, 2), draw(2, 24, 5, 10), draw(6), draw(2, 12, 5, 10)),
        group=2,
        offset_group=2,
        pads=[1, 0, 1, 0],
        strides=[2, 1],
        dilations=[1, 2],
    ),
    SingleNode(
        "Col2Im",
        draw(2, 12, 12),
        np.array([5, 5]),
        np.array([3, 2]),
        pads=[1, 0, 1, 0],
        strides=[2, 1],
    ),
    SingleNode(
        "MaxUnpool",
        draw(1, 1, 2, 2),
        np.array([[[[5, 2], [8, 15]]]]),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    SingleNode("GatherND", IMAGE, np.array([[[1, -2]], [[0, 3]]]), batch_dims=1),
    SingleNode("Scatter", IMAGE[0, 0], np.array([[1, 0, 4]]), draw(1, 3), opset=9),
    *(
        SingleNode(
            "NonMaxSuppression",
            *(np.abs(draw(2, 40, 4)), draw(2, 3, 40), np.array([9]), *np.float32([[0.2], [0.1]])),
            center_point_box=centred,
        )
        for centred in (0, 1)
    ),
]


@pytest.mark.parametrize("node", VOTED, ids=repr)
def test_a_kernel_in_the_vote_agrees_with_the_cpu_provider(node):
    op = Operator(node.proto.graph.node[0], {"": node.proto.opset_import[0].version})
    inputs = [widen(node.feeds.get(name)) for name in op.inputs]
    (wanted,) = compile_silently(node.proto.SerializeToString())(node.feeds)
    (got,) = KERNELS[op.name].compute(op, *inputs)
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, atol=2e-5)


def test_a_large_nearest_resize_gets_a_verdict_on_the_cpu(run_context):
    resize([4, 4], x=draw(2, 4, 32, 32)).assert_passes(run_context)


@pytest.mark.parametrize(("opset", "status"), [(10, "inconclusive"), (12, "fail")])
def test_a_dropout_mask_of_zeros_is_wrong_only_since_opset_12(ask, opset, status):
    question = ask("{ y, mask = Dropout(x) }", "float[] y, bool[] mask", opset, x=[1, 2])
    assert question.status([1, 2], mask=np.zeros(2, bool)) == status
    assert question.status([1, 3], mask=np.ones(2, bool)) == "fail"
