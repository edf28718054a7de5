"""Core suite: a provider writes outputs into the caller's buffers, as servers and decoders need.

The `check_*` methods of `target` bind the buffers, run the model and fail the test themselves. A
keyword such as `N=[3, 5]` gives a symbolic size for each run.
"""

import numpy as np
import pytest

pytestmark = pytest.mark.ep(check="outputs")

STATIC = "static (float[3,5] x) => (float[3,5] y) { a = Abs(x) y = Sqrt(a) }"
DYNAMIC = "dynamic (float[N,K] x) => (float[N,K] y) { a = Abs(x) y = Sqrt(a) }"
DATA_DEPENDENT = "found (float[3,5] x) => (int64[2,K] y) { a = Relu(x) y = NonZero(a) }"
ODD_SIZES = """
    odd (float[3] x) => (float16[3] half, bool[3] flag) <float zero = {0}>
    { half = Cast<to = 10>(x) flag = Greater(x, zero) }
"""
PACKED = """
    packed (float[3,3] x) => (int4[3,3] y) <float scale = {0.5}>
    { a = Relu(x) y = QuantizeLinear<output_dtype = 22>(a, scale) }
"""
PASS_THROUGH = "through (float[3,5] x) => (float[3,5] x, float[3,5] y) { y = Relu(x) }"
VIEWS = """
    views (float[3,5] x) => (float[3,5] y, float[3,5] same, float[1,15] flat)
    { y = Relu(x) same = Identity(x) flat = Flatten<axis = 0>(y) }
"""
CONSTANTS = {
    "initializer": """
        stored (float[4] x) => (float[4] y, float[4] c) <float[4] c = {1, 2, 3, 4}> { y = Relu(x) }
    """,
    "folded": """
        folded (float[4] x) => (float[4] y, float[4] c) <float[4] w = {1, 2, 3, 4}>
        { y = Relu(x) c = Add(w, w) }
    """,
}
# 16 MiB out of two small inputs, with no large tensor on the way.
LARGE = """
    large (float[{0},1] x, float[1,4096] w) => (float[{0},4096] y) {{ a = Abs(x) y = Add(a, w) }}
"""
ROWS = 1024
KV_CACHE = {"past_key": "present_key", "past_value": "present_value"}
SHARED_ATTENTION = """
    attention (
      float[1,1,16] q, float[1,1,16] k, float[1,1,16] v,
      float[1,2,8,8] past_key, float[1,2,8,8] past_value, int32[1] last, int32 length
    ) => (float[1,1,16] y, float[1,2,P,8] present_key, float[1,2,P,8] present_value) {
      y, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 2>(q, k, v, past_key, past_value, last, length)
    }
"""


@pytest.fixture
def graph(model):
    """Makes a model from a graph in ONNX's text format, at opset 17."""
    header = '<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>'
    return lambda text: model(header + text)


def test_static_shape(target, graph):
    target.check_outputs(graph(STATIC))


def test_rebinding_as_shapes_change(target, graph):
    target.check_outputs(graph(DYNAMIC), N=[3, 5, 8, 1], K=[5, 3, 5, 5])


def test_data_dependent_shape(target, graph):
    ramp = np.arange(15, dtype=np.float32).reshape(3, 5)
    target.check_outputs(graph(DATA_DEPENDENT), *({"x": ramp - cut} for cut in (5, 20, 10)))


def test_sizes_that_are_no_whole_word(target, graph):
    """A kernel that writes four bytes at a time would overrun these outputs."""
    target.check_outputs(graph(ODD_SIZES))


def test_two_elements_to_a_byte(target, model):
    target.check_outputs(model('<ir_version: 10, opset_import: ["": 21]>' + PACKED))


def test_only_some_outputs_bound(target, model):
    target.check_outputs(model("decoder_step"), only="present_key", N=2, past=3)


def test_wrong_buffers_for_a_static_shape(target, graph):
    target.check_refusals(graph(STATIC))


def test_wrong_buffers_for_a_dynamic_shape(target, graph):
    """No declared size exposes the wrong buffers, so they get as far as the provider."""
    target.check_refusals(graph(DYNAMIC), N=3, K=5)


def test_output_that_is_an_input(target, graph):
    target.check_outputs(graph(PASS_THROUGH))


def test_output_beside_one_that_is_an_input(target, graph):
    """ONNX Runtime fails the case above on any provider, which must not excuse a fault in `y`."""
    target.check_outputs(graph(PASS_THROUGH), only="y")


def test_outputs_that_could_be_views(target, graph):
    target.check_outputs(graph(VIEWS))


@pytest.mark.parametrize("constant", CONSTANTS)
def test_output_that_is_a_constant(target, graph, constant):
    target.check_outputs(graph(CONSTANTS[constant]))


def test_growing_cache(target, model):
    target.check_decode(model("decoder_step"), KV_CACHE, N=2, past=range(1, 7))


@pytest.mark.ep(needs="real_numbers")
def test_cache_updated_in_place(target, graph):
    random, empty = np.random.default_rng(0), np.zeros((1, 2, 8, 8), np.float32)
    steps = [
        {name: random.standard_normal((1, 1, 16), np.float32) for name in "qkv"}
        | dict.fromkeys(KV_CACHE, empty)
        | {"last": np.array([position], np.int32), "length": np.array(position + 1, np.int32)}
        for position in range(6)
    ]
    target.check_decode(graph(SHARED_ATTENTION), KV_CACHE, *steps, in_place=True)


def test_copies_of_a_static_output(target, graph):
    """Only measures: a provider with no device memory to offer may have no choice but to copy."""
    target.output_copies(graph(LARGE.format(ROWS)))


def test_dynamic_shape_adds_no_copy(target, graph):
    """A provider can find the caller's buffer with KernelContext_GetPreallocatedOutput."""
    dynamic = target.output_copies(graph(LARGE.format("N")), N=[4, ROWS])
    static = target.output_copies(graph(LARGE.format(ROWS))) if dynamic >= 0.5 else 0
    if dynamic - static >= 0.5:
        pytest.fail(f"extra bytes over output bytes: {dynamic} when dynamic, {static} when static")
