"""Large weights and inputs are evaluated in parts, which must give the answer of the whole."""

import tracemalloc

import numpy as np
import onnx
import pytest
import workloads
from onnx import numpy_helper

from epcheck.oracle import engine
from epcheck.oracle.engine import large_weights, slices
from epcheck.oracle.engine.graphs import Interpreter
from epcheck.oracle.expected import from_plain
from epcheck.records.arithmetic import Arithmetic
from support import parse


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def save(folder, body, weights, opset=21, inputs="float[] x"):
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    model = parse(f"{header} g ({inputs}) => (float[] y) {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def expected_y(path, precision="fp32", **feeds):
    arguments = str(path), [feeds], precision, Arithmetic(), True, True
    result = engine.start("expected_outputs", *arguments)[1]
    while result is None:
        result = engine.resume()[1]
    return from_plain(result[0]["y"])


def assert_alike(in_parts, whole):
    np.testing.assert_allclose(in_parts.value, whole.value, rtol=2e-7, atol=1e-12)
    quartiles = [np.quantile(each.allowed, [0.25, 0.5, 0.75]) for each in (in_parts, whole)]
    np.testing.assert_allclose(*quartiles, rtol=0.1)


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("y = MatMul(x, w)", {"w": (256, 700)}),
        ("y = Gemm <transB = 1, alpha = 0.5> (x, w, c)", {"w": (700, 256), "c": (700,)}),
        ("y = Gemm(x, w, c)", {"w": (256, 700), "c": (8, 1)}),
    ],
)
def test_a_product_in_blocks_equals_the_whole_one(tmp_path, monkeypatch, body, shapes):
    path = save(tmp_path, body, {name: draw(*shape) for name, shape in shapes.items()})
    whole = expected_y(path, x=draw(8, 256))
    monkeypatch.setattr(large_weights, "_BLOCK_ELEMENTS", 1)
    assert Interpreter(path, ["x"], True).node_count == 4
    assert_alike(expected_y(path, x=draw(8, 256)), whole)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("indices", [[[3, -1], [299, 3]], -300])
def test_a_gather_gets_the_rows_that_it_picks(tmp_path, indices, precision):
    table, x = draw(300, 4, 32), np.array(indices, np.int32)
    path = save(tmp_path, "y = Gather(w, x)", {"w": table}, inputs="int32[] x")
    expected, whole = expected_y(path, precision, x=x), expected_y(path, precision, x=x, w=table)
    np.testing.assert_array_equal(expected.value, table[x], strict=True)
    assert (expected.allowed is None) == (precision == "fp32")
    np.testing.assert_array_equal(expected.allowed, whole.allowed)


def test_an_index_past_a_large_table_has_no_right_answer(tmp_path):
    path = save(tmp_path, "y = Gather(w, x)", {"w": draw(300, 128)}, inputs="int64[] x")
    assert expected_y(path, x=np.array([300])).doubt


@pytest.mark.parametrize(
    "body", ["y = MatMul(x, w)", "i = Constant <value_int = 1> () y = Gather(w, i)"]
)
def test_an_input_overrides_a_large_weight(tmp_path, monkeypatch, body):
    monkeypatch.setattr(large_weights, "_BLOCK_ELEMENTS", 1)
    path = save(tmp_path, body, {"w": draw(256, 700)}, inputs="float[] x, float[] w")
    assert not expected_y(path, x=draw(2, 256), w=np.zeros((256, 700), np.float32)).value.any()


@pytest.mark.parametrize(
    ("body", "shape", "weights", "axis"),
    [
        ("y = Relu(x)", (2, 3, 64), {}, 2),
        ("y = Add(x, w)", (8, 64), {"w": (64,)}, 0),
        ("y = Add(x, w)", (8, 64), {"w": (8, 1)}, 1),
        ("y = Add(x, w)", (8, 64), {"w": (1, 1, 1)}, None),
        ("k = Constant <value = float {2}> () y = Mul(k, x)", (8, 64), {}, 1),
        ("y = MatMul(x, w)", (8, 64), {"w": (64, 2)}, 0),
        ("y = MatMul(w, x)", (8, 64), {"w": (2, 8)}, None),
        ("y = MatMul(x, x)", (16, 16), {}, None),
        ("y = Gemm <transA = 1> (x, w)", (8, 64), {"w": (8, 2)}, None),
        ("y = Gemm(x, w, c)", (8, 64), {"w": (64, 2), "c": (8, 2)}, None),
        ("y = Softmax(x)", (8, 64), {}, 0),
        ("y = Softmax <axis = 0> (x)", (64, 8), {}, None),
        ("y = LayerNormalization <axis = 1> (x, w)", (4, 64, 2), {"w": (64, 2)}, 0),
        ("y = Conv(x, w)", (4, 2, 64), {"w": (2, 2, 3)}, 0),
        ("y = Conv(x, w)", (1, 2, 256), {"w": (2, 2, 3)}, None),
        ("t = Transpose(x) y = Add(t, x)", (16, 16), {}, None),
        ("y = Relu(t) t = Transpose(x)", (16, 16), {}, None),
        ("y = Relu(w)", (8, 64), {"w": (8,)}, None),
    ],
)
def test_an_input_is_sliced_only_where_the_graph_keeps_the_slices_apart(
    tmp_path, monkeypatch, body, shape, weights, axis
):
    path = save(tmp_path, body, {name: draw(*size) for name, size in weights.items()})
    x = draw(*shape)
    monkeypatch.setattr("epcheck.oracle.engine.jobs.LARGE_BYTES", 0)
    whole = expected_y(path, x=x)
    monkeypatch.setattr(slices, "LARGE_BYTES", 0)
    monkeypatch.setattr(slices, "_SLICE_BYTES", x.nbytes // 4)
    sliced = slices.slices_of(Interpreter(path, ["x"], True), {"x": x})
    assert (sliced.axis if sliced else None) == axis
    in_slices = expected_y(path, x=x)
    np.testing.assert_allclose(in_slices.value, whole.value, rtol=2e-7, atol=1e-12)


def test_slices_have_the_tolerance_of_the_whole(tmp_path, monkeypatch):
    path, x = workloads.large_tensor(tmp_path, 1), draw(1000, 250)
    whole = expected_y(path, x=x)
    monkeypatch.setattr(slices, "LARGE_BYTES", 0)
    monkeypatch.setattr(slices, "_SLICE_BYTES", 0)
    assert len(slices.slices_of(Interpreter(path, ["x"], True), {"x": x}).feeds) == 3
    assert_alike(expected_y(path, x=x), whole)


def test_what_the_spec_leaves_open_in_one_slice_stays_open(tmp_path, monkeypatch):
    path, x = save(tmp_path, "y = Sign(x)", {}), draw(64)
    x[-1] = np.nan
    monkeypatch.setattr("epcheck.oracle.engine.jobs.LARGE_BYTES", 0)
    monkeypatch.setattr(slices, "LARGE_BYTES", 0)
    monkeypatch.setattr(slices, "_SLICE_BYTES", 64)
    expected = expected_y(path, x=x)
    assert expected.open_because == "how Sign orders NaN"
    assert np.flatnonzero(np.isinf(expected.allowed)).tolist() == [63]


@pytest.mark.parametrize(
    ("operator", "x"), [("MatMul", draw(2, 4000)), ("Gather", np.array([0, 7]))]
)
def test_a_large_weight_is_never_held_in_float64(tmp_path, operator, x):
    path = workloads.large_weight(tmp_path, operator, megabytes=32)
    tracemalloc.start()
    try:
        assert expected_y(path, x=x).value.any()
        assert tracemalloc.get_traced_memory()[1] < 2 * path.stat().st_size
    finally:
        tracemalloc.stop()


def test_nodes_of_one_type_keep_their_own_attributes_and_shapes(ask):
    x = draw(2, 3)
    body = """{
        a = Softmax <axis = 0> (x)  b = Softmax <axis = 1> (x)
        c = Div(a, a)  d = Div(a, b)  e = Sub(d, c)
        f = Reshape(e, tall)  y = Reshape(f, flat) }"""
    question = ask(body, x=x, tall=np.array([3, 2]), flat=np.array([1, 6]))
    right = np.exp(x).sum(1, keepdims=True) / np.exp(x).sum(0) - 1
    np.testing.assert_allclose(question.expected.value, right.reshape(1, 6), atol=1e-5)
