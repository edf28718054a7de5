"""Nodes that are declined for an attribute, the changes that are tried, and hard-to-find sizes."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from epcheck.checks.memcpy.analysis import variants
from epcheck.checks.memcpy.analysis.even_pads import with_even_pads
from epcheck.inputs.static_shapes import static_forms
from epcheck.model.fixed_shapes import with_fixed_shapes
from epcheck.model.graph import spec_of
from support import needs_dry, parse

pytestmark = [needs_dry, pytest.mark.slow]

IMAGE = "float[N,2,4,4] x, float[2,2,3,3] w"
LSTM = "float[5,1,2] x, float[1,8,2] w, float[1,6] p"
GRU = "float[5,1,2] x, float[1,6,2] w"


def island(inputs, node):
    return f"g ({inputs}) => (float[] y) {{ a = Abs(x) b = {node} c = Cast<to = 1>(b) y = Neg(c) }}"


@pytest.mark.parametrize(
    ("inputs", "node", "obstacles"),
    [
        (IMAGE, "ConvTranspose<pads = [0, 0, 1, 1], strides = [2, 2]>(a, w)", ("pads",)),
        (IMAGE, 'ConvTranspose<auto_pad = "SAME_UPPER">(a, w)', ("auto_pad",)),
        (IMAGE, "ArgMin<select_last_index = 1, keepdims = 0>(a)", ("select_last_index",)),
        (LSTM, "LSTM<hidden_size = 2, input_forget = 0>(a, w, w, , , , , p)", ("P",)),
        (LSTM, "LSTM<hidden_size = 2, input_forget = 1>(a, w, w)", ("input_forget",)),
        (
            GRU,
            "GRU<hidden_size = 2, clip = 1.0, linear_before_reset = 0>(a, w, w)",
            ("clip", "linear_before_reset"),
        ),
        (
            "float[5,1,2] x, float[1,2,2] w",
            'RNN<hidden_size = 2, activations = ["Relu"]>(a, w, w)',
            ("activations",),
        ),
    ],
)
def test_the_attributes_that_a_node_is_declined_for(run_context, inputs, node, obstacles):
    report = run_context.explain("cuda-dry", island(inputs, node))
    assert {(c.cause.reason, c.cause.obstacles) for c in report.copies} == {
        ("attribute", obstacles)
    }
    if obstacles == ("pads",):
        assert [remedy.copies.total for remedy in report.remedies] == [0]


@pytest.mark.parametrize(
    "attributes",
    [
        "pads = [0, 2, 1, 0], output_padding = [1, 0]",
        'auto_pad = "SAME_UPPER", kernel_shape = [3, 3]',
        'auto_pad = "SAME_LOWER", kernel_shape = [3, 3]',
    ],
)
def test_even_pads_and_a_slice_give_the_same_values(attributes):
    node = f"ConvTranspose<strides = [2, 2], {attributes}>(x, w)"
    model = parse(f"g ({IMAGE}) => (float[] y) {{ y = {node} }}")
    rng = np.random.default_rng(0)
    feeds = {"x": rng.random((1, 2, 4, 4), "f"), "w": rng.random((2, 2, 3, 3), "f")}
    changed = with_even_pads(model)
    assert changed.graph.node[-1].op_type == "Slice"
    expected, found = (ReferenceEvaluator(each).run(None, feeds)[0] for each in (model, changed))
    np.testing.assert_array_equal(found, expected)


def test_an_int4_decoder_has_no_copies_in_float16(run_context):
    report = run_context.explain("cuda-dry", "int4_decoder")
    assert {each.dtype for each in report.copies} == {"float", "int32"}
    assert all(each.bytes for each in report.copies)
    assert [(each.change, each.copies.total) for each in report.remedies] == [
        ("float16 for float throughout", 0)
    ]


def test_a_rewrite_that_moves_no_node_doesnt_make_a_change_useless(run_context, monkeypatch):
    monkeypatch.setattr(variants, "at_opset", lambda proto, _: (proto, True))
    text = '<ir_version: 10, opset_import: ["": 22]>' + island("float[N,4] x", "Elu(a)")
    report = run_context.explain("cuda-dry", text)
    assert not report.remedies
    assert "Elu still ran on the CPU" in report.gaps[0]


def test_fixed_shapes_are_tried_for_shape_arithmetic(run_context):
    (remedy,) = run_context.explain("cuda-dry", "shape_to_gpu_math").remedies
    assert (remedy.change, remedy.copies.total) == ("fixed input shapes", 0)


def test_sizes_follow_from_shape_arithmetic_in_a_loop(run_context):
    text = """g (float[N,6] x) => (float[] y) <int64 n = {2}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[] v) => (bool again, float[] next)
            <int64 zero = {0}, int64 one = {1}, int64[2] by = {1, 2}> {
            again = Identity(c) shape = Shape(v) half = Div(shape, by) e = ConstantOfShape(half)
            rows = Gather(shape, zero) range = Range(zero, rows, one) f = Cast<to = 1>(range)
            a = Exp(e) m = Hardmax(a) t = Hardmax(f) u = ReduceSum(m) k = ReduceSum(t)
            p = Add(v, u) next = Add(p, k) }> }"""
    assert {c.shape for c in run_context.explain("cuda-dry", text, N=5).copies} == {(5, 3), (5,)}


@pytest.mark.parametrize(
    ("declared", "expected"), [("N,4", [(3, 4), (6, 2)]), ("1,4", [None, None])]
)
def test_declared_shapes_are_fixed_too_unless_they_are_stale(declared, expected):
    proto = parse(f"""g (float[N,4] x) => (float[M,2] y) <float[{declared}] a, float[K,2] b> {{
        a = Abs(x) b = acme.Fold(a) y = Neg(b) }}""")
    proto.opset_import.add(domain="acme", version=1)
    proto.graph.value_info[1].type.tensor_type.shape.dim[0].dim_param = "2*N"
    fixed = with_fixed_shapes(proto, {"x": (3, 4)}, {"N": 3})
    assert [spec_of(value).shape for value in fixed.graph.value_info] == expected


def test_a_model_with_external_data_gets_fixed_shapes(run_context, tmp_path):
    proto = parse("g (float[N,4] x) => (float[N,4] y) { y = Add(x, w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, "f"), "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    model = run_context.model(tmp_path / "m.onnx")
    forms = list(static_forms(model, run_context.steps(model, {}, False), tmp_path / "scratch"))
    assert [form.model.inputs[0].shape for form in forms] == [(2, 4), (4, 4), (1, 4)]
    record = run_context.executors["cpu"].observe(forms[1].model, forms[1].steps, "run")
    np.testing.assert_array_equal(record.runs[0].outputs["y"], forms[1].steps[0].feeds["x"] + 1)
