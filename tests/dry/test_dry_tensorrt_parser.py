"""The dry driver's model of TensorRT's ONNX parser: declined nodes, shapes and weights."""

import numpy as np
import onnx
import pytest

from epcheck.dry import why_unavailable

if reason := why_unavailable():
    pytest.skip(reason, allow_module_level=True)

from epcheck.dry.errors import LimitError
from epcheck.dry.tensorrt.operators import declined_nodes
from epcheck.dry.tensorrt.shapes import data_dependent_outputs, shape_tensor_inputs
from epcheck.dry.weights import embed_weights


def graph(body, inputs="float[N,4] x", outputs="float[N,4] y"):
    return onnx.parser.parse_graph(f"g ({inputs}) => ({outputs}) {{ {body} }}")


@pytest.mark.parametrize(
    ("body", "declined"),
    [
        ("a = Relu(x) y = Hardmax(a)", set()),
        ("a = Relu(x) y = Det(a)", {1}),
        ("a = Invented(x) y = Relu(a)", {0}),
        ("y = com.microsoft.Gelu(x)", set()),
        ("y = com.microsoft.QuickGelu(x)", {0}),
        ("y = com.microsoft.Attention(x, x, x)", {0}),
        ("y = MaxPool<dilations = [1, 1]>(x)", set()),
        ("y = MaxPool<dilations = [2, 1]>(x)", {0}),
        ("y, indices = MaxPool(x)", {0}),
        ('y = ScatterND<reduction = "add">(x, x, x)', {0}),
        ("axes = Constant<value_ints = [0]>() y = ReduceSum(x, axes)", set()),
        ("axes = Cast<to = 7>(x) y = ReduceSum(x, axes)", {1}),
        (
            """a = Relu(x) y = If(a) <then_branch = t () => (float p) { p = Det(a) },
                                      else_branch = e () => (float q) { q = Abs(a) }>""",
            {1},
        ),
    ],
)
def test_declined_operators(body, declined):
    assert declined_nodes(graph(body)) == declined


@pytest.mark.parametrize(
    ("value", "operator", "declined"),
    [
        ("int16[4]", "Abs", True),
        ("string[4]", "Identity", True),
        ("seq(float[4])", "Identity", True),
        ("float[1,1,1,1,1,1,1,1,1]", "Abs", True),
        ("uint8[4]", "Abs", True),
        ("uint8[4]", "Cast<to = 1>", False),
        ("double[4]", "Abs", False),
    ],
)
def test_declined_types(value, operator, declined):
    assert bool(declined_nodes(graph(f"y = {operator}(x)", f"{value} x"))) == declined


def test_only_values_that_decide_a_shape_are_shape_tensors():
    inputs = "float[N,4] x, int64[1] rows, int64[2] like, int64[K] lengths, int64[1] index"
    body = """twice = Add(rows, rows) size = Shape(like) most = ReduceMax(lengths)
        shape = Concat<axis = 0>(twice, size, most) a = Expand(x, shape) y = Gather(a, index)"""
    assert shape_tensor_inputs(graph(body, inputs)) == ["rows"]


def test_only_axes_that_no_input_explains_depend_on_data():
    body = "a = NonZero(x) y = Transpose(a) z = GatherND(x, y) v = Neg(x)"
    outputs = "int64[K,2] y, float[N] z, float[M,4] v"
    assert data_dependent_outputs(graph(body, outputs=outputs)) == {"y": [0]}


def test_weights_come_from_linked_files_or_memory(dry, tmp_path):
    weights = {name: np.full(4, value, np.float32) for value, name in enumerate("uvw")}
    path = tmp_path / "model.onnx"
    model = dry.parse("g () => (float[4] y) { y = Sum(u, v, w) }", **weights)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").rename(tmp_path / "blob")
    with pytest.raises(LimitError, match="can't read the weights of 'u'"):
        embed_weights(onnx.load(path, load_external_data=False), tmp_path, {})

    (tmp_path / "weights").symlink_to("blob")
    in_memory = {"w": memoryview(np.full(4, 7, np.float32))}
    data = embed_weights(onnx.load(path, load_external_data=False), tmp_path, in_memory)
    tensors = onnx.load_from_string(data).graph.initializer
    assert [onnx.numpy_helper.to_array(tensor)[0] for tensor in tensors] == [0, 1, 7]


def test_weights_loaded_into_the_parser_reach_the_engine(dry):
    """Only ONNX Runtime's C API can turn this path on, so the test makes the provider's calls."""
    model = dry.parse("g () => (float[2] y) { y = Neg(w) }", w=np.zeros(2, np.float32))
    child = dry.script(f"""
        from ctypes import CDLL, c_char_p, c_uint64, c_void_p, string_at
        from epcheck import dry
        from epcheck.dry.tensorrt.objects import virtual_method
        dry.install("tensorrt", None)
        library, model, weights = CDLL(None), {model.SerializeToString()!r}, b"ABCDEFGH"
        library.createInferBuilder_INTERNAL.restype = c_uint64
        library.createNvOnnxParser_INTERNAL.restype = c_uint64

        def call(this, slot, *arguments):
            types = [c_char_p if isinstance(a, bytes) else c_uint64 for a in arguments]
            return virtual_method(this, slot, c_uint64, *types)(*arguments)

        builder = library.createInferBuilder_INTERNAL(None)
        config, network = call(builder, 7), call(builder, 8)
        parser = library.createNvOnnxParser_INTERNAL(c_void_p(network))
        assert call(parser, 21, model, len(model), 0)
        assert call(parser, 22, b"w", weights, len(weights))
        assert call(parser, 23)
        engine = call(builder, 14, network, config)
        assert weights in string_at(call(engine, 2), call(engine, 3))
    """)
    assert child.returncode == 0, child.stderr
