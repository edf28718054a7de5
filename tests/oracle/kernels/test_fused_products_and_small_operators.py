"""The fused products and ONNX Runtime's small operators, against the CPU provider."""

import numpy as np
import pytest
from single_nodes import SingleNode, draws

draw = draws(0)
IMAGE, FILTERS = draw(2, 4, 7, 6), draw(6, 2, 3, 3) / 4
TEXTS = np.array([["the cat, a dog", "über  x"], ["", "one"]], object)
TOKENIZER = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
BOXES = np.array([[0, 0, 1, 1], [0.13, -0.2, 0.77, 0.61]], np.float32), np.array([1, 0], np.int32)


def ms(name, *inputs, **settings):
    return SingleNode(f"com.microsoft.{name}", *inputs, **settings)


def gemm(activation, **parameters):
    settings = {f"activation_{name}": value for name, value in parameters.items()}
    inputs = draw(5, 64) / 4, draw(9, 64), draw(9)
    return ms("FusedGemm", *inputs, transB=1, beta=0.5, activation=activation, **settings)


def conv(activation, *parameters):
    settings = {"activation_params": list(parameters)} if parameters else {}
    return ms("FusedConv", IMAGE, FILTERS, draw(6), group=2, activation=activation, **settings)


PRODUCTS = [
    ms("FusedMatMul", draw(2, 5, 512), draw(7, 512), transB=1, alpha=-0.125),
    ms("FusedMatMul", draw(6), draw(2, 6, 3), transA=1),
    ms("FusedMatMul", draw(6, 2, 3, 5), draw(6, 2, 3, 4), transA=1, transBatchA=1, transBatchB=1),
    ms("TransposeMatMul", draw(6, 5), draw(6, 4), transA=1),
    *map(gemm, ["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"]),
    *(gemm(name, alpha=0.3) for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
    *(gemm(name, alpha=0.3, beta=0.6) for name in ("HardSigmoid", "ScaledTanh")),
    gemm("Selu", alpha=1.5, gamma=1.1),
    *map(conv, ["Relu", "Sigmoid"]),
    conv("Clip", 0.0, 1.5),
    conv("LeakyRelu", 0.1),
    conv("HardSigmoid", 0.3, 0.4),
    ms(
        "FusedConv",
        IMAGE,
        FILTERS,
        None,
        draw(2, 6, 7, 6),
        group=2,
        pads=[1] * 4,
        activation="Relu",
    ),
]
SMALL = [
    ms("CDist", IMAGE[0, 0], IMAGE[0, 0, ::-1].copy(), metric="euclidean"),
    ms("CDist", draw(5, 40) + 3, draw(6, 40) + 3, metric="sqeuclidean"),
    ms("Inverse", draw(3, 12, 12)),
    ms("Trilu", IMAGE, np.array(-1), upper=0),
    ms("Range", *np.array([[0.3], [20], [0.7]], np.float32)),
    ms("Range", np.array(2), np.array(7)),
    ms("Pad", IMAGE[0, 0], np.array([[1, -1, 0, 2]]), draw(1)),
    ms("Pad", IMAGE[0, 0], np.array([1, 0, 0, 2]), mode="reflect"),
    ms("GatherND", IMAGE, np.array([[1, 2], [0, 3]], np.int32)),
    ms("ExpandDims", IMAGE, np.array(-2, np.int32)),
    ms("Unique", np.round(2 * draw(20)), outputs="yic"),
    ms("UnfoldTensor", IMAGE, dim=2, size=3, step=2),
    ms("NGramRepeatBlock", np.array([[1, 2, 1, 3, 1], [0, 1, 2, 3, 4]]), draw(2, 5), ngram_size=2),
    ms("GridSample", IMAGE, draw(2, 3, 5, 2)),
    ms("CropAndResize", IMAGE, *BOXES, np.array([4, 3], np.int32), extrapolation_value=2.0),
    ms("CropAndResize", IMAGE, *BOXES, np.array([1, 4], np.int32), mode="nearest"),
    ms("MurmurHash3", TEXTS, seed=7),
    ms("MurmurHash3", np.array([-1, 3, 1 << 40]), positive=0),
    ms("Tokenizer", TEXTS, **TOKENIZER, separators=[" ", ","]),
    ms("Tokenizer", TEXTS, **TOKENIZER, separators=[""]),
    ms("Tokenizer", TEXTS[0], mark=1, mincharnum=2, pad_value="", tokenexp=r"\w+"),
    SingleNode("ImageScaler", IMAGE, opset=8, scale=0.5, bias=[1.0, -2.0, 0.0, 0.1]),
    SingleNode("Crop", IMAGE, opset=8, border=[1, 2, 0, 1]),
    SingleNode("Crop", IMAGE, opset=8, border=[1, 2, 0, 0], scale=[3, 2]),
    SingleNode("Scale", IMAGE, opset=8, scale=0.3),
    SingleNode("DynamicSlice", IMAGE, np.array([1]), np.array([-1]), np.array([2]), opset=9),
    *(
        SingleNode(name, 3 * IMAGE, opset=8, alpha=0.7, beta=1.3)
        for name in ("Affine", "ScaledTanh", "ParametricSoftplus")
    ),
]


@pytest.mark.parametrize("node", PRODUCTS + SMALL, ids=repr)
def test_the_cpu_provider_passes_and_a_small_error_does_not(run_context, node):
    node.assert_passes(run_context)


CHANNELS_LAST = "a = Transpose<perm=[0,3,1,2]>(x) {} y = Transpose<perm=[0,2,3,1]>(c)"


@pytest.mark.parametrize(
    ("fused", "unfused", "shapes"),
    [
        (
            "GemmFastGelu(x, w, b)",
            'p = MatMul(x, w) s = Add(p, b) y = Gelu<approximate="tanh">(s)',
            [(2, 3, 8), (8, 5), (5,)],
        ),
        (
            'FusedMatMulActivation<activation="Softmax", activation_axis=1>(x, w)',
            "p = MatMul(x, w) y = Softmax<axis=1>(p)",
            [(2, 3, 8), (8, 5)],
        ),
        (
            "NhwcConv<strides=[2,1]>(x, w, b)",
            CHANNELS_LAST.format("v = Transpose<perm=[0,3,1,2]>(w) c = Conv<strides=[2,1]>(a,v,b)"),
            [(1, 7, 6, 4), (5, 3, 2, 4), (5,)],
        ),
        (
            'NhwcFusedConv<activation="Relu">(x, w, b)',
            CHANNELS_LAST.format("s = Conv(a, w, b) c = Relu(s)"),
            [(1, 7, 6, 4), (5, 4, 3, 2), (5,)],
        ),
    ],
)
def test_a_product_without_a_cpu_kernel_equals_its_unfused_graph(ask, fused, unfused, shapes):
    feeds = {name: draws(1)(*shape) for name, shape in zip("xwb", shapes, strict=False)}
    right = ask(f"{{ {unfused} }}", **feeds).expected.value
    question = ask(f"{{ y = com.microsoft.{fused} }}", **feeds)
    assert question.status(right) == "pass"
    assert question.status(right * np.float32(1.01)) == "fail"
