"""The kernels of the operators that only CUDA runs, against equivalent graphs on the CPU."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from single_nodes import SingleNode, draws

from epcheck.oracle.compare import compare
from epcheck.worker.sessions import compile_silently

DRAW, RNG = draws(0), np.random.default_rng(0)
X, HALF = DRAW(2, 6, 16), DRAW(2, 6, 16).astype(np.float16)
CODES = RNG.integers(-128, 128, (2, 6, 64), np.int8)
SCALE, OTHER_SCALE = np.array(0.031, np.float32), np.array(0.053, np.float32)
ZERO = {"zero": np.array(0, np.int8)}
CASES = {}


def case(name, inputs, body, outputs="y", constants=(), **settings):
    """Adds an operator, with a graph that makes the same outputs of its inputs x0, x1 and so on."""
    node = SingleNode(f"com.microsoft.{name.split()[0]}", *inputs, outputs=outputs, **settings)
    CASES[name] = node, body, dict(constants)


def on_the_cpu(node, body, constants):
    model = onnx.ModelProto.FromString(node.proto.SerializeToString())
    model.graph.ClearField("node")
    model.graph.node.extend(onnx.parser.parse_graph(f"g () => () {{ {body} }}").node)
    for name, value in constants.items():
        value = np.float32(value) if isinstance(value, float) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return compile_silently(model.SerializeToString())(node.feeds)


DROPPED = "s = Add(x0, x1) d, z = Dropout(s) y = Add(d, x2)"
case("BiasDropout", [X, DRAW(16), -X], DROPPED, "yz")
case("BitmaskBiasDropout", [X, X, DRAW(2, 6, 16), SCALE, np.array(False)], DROPPED)
case("BitmaskDropout", [X], "y = Dropout(x0)")

PARTS = "a, b = Split<axis=-1, num_outputs=2>(x0) c, d = Split<axis=-1, num_outputs=2>(x1)"
PARTS += " ac = Mul(a, c) bd = Mul(b, d) bc = Mul(b, c) ad = Mul(a, d)"
for name, real, imaginary in ("ComplexMul", "Sub", "Add"), ("ComplexMulConj", "Add", "Sub"):
    body = f"{PARTS} r = {real}(ac, bd) i = {imaginary}(bc, ad) y = Concat<axis=-1>(r, i)"
    case(name, [DRAW(9, 2), DRAW(9, 2)], body)
case(
    "Rfft",
    [X[0]],
    "u = Unsqueeze(x0, last) y = DFT<onesided=1>(u)",
    constants={"last": [-1]},
)
SPECTRA = DRAW(3, 9, 2)
SPECTRA[:, [0, -1], 1] = 0
case(
    "Irfft",
    [SPECTRA],
    """m = Gather<axis=1>(x0, mirrored) c = Mul(m, conjugate) s = Concat<axis=1>(x0, c)
    t = DFT<inverse=1>(s) y = Gather<axis=2>(t, real)""",
    constants={"mirrored": np.arange(7, 0, -1), "conjugate": np.float32([1, -1]), "real": 0},
    signal_ndim=1,
)

SWIGLU = """g = Min(gate, limit) low = Neg(limit) u = Clip(up, low, limit) l = Add(u, beta)
    s = com.microsoft.QuickGelu<alpha=1.5>(g) z = Mul(s, l)"""
GATING = {"limit": 1.0, "activation_alpha": 1.5, "activation_beta": 0.5}
LIMITS = {"limit": 1.0, "beta": 0.5}
case("SwiGLU", [X], f"gate, up = Split<axis=2, num_outputs=2>(x0) {SWIGLU}", "z", LIMITS, **GATING)
case(
    "RouterGateUpProj",
    [HALF, DRAW(16, 11).astype(np.float16) / 4],
    f"""p = MatMul(x0, x1) y, a, b = Split<axis=2>(p, sizes) gate = Cast<to=1>(a) up = Cast<to=1>(b)
    {SWIGLU.replace("z =", "f =")} z = Cast<to=10>(f)""",
    "yz",
    {**LIMITS, "sizes": [3, 4, 4]},
    router_size=3,
    **GATING,
)
case(
    "HyperConnectionLowRankMix",
    [X, DRAW(16), DRAW(16, 3) / 4, DRAW(3, 16), DRAW(16, 4) / 4, DRAW(2, 6, 4), DRAW(2, 6, 4)],
    """w = com.microsoft.HyperConnectionPostMix<num_branches=4>(x0, x5, x6)
    n = com.microsoft.BranchwiseRMSNorm<num_branches=4>(w, x1)
    d = MatMul(n, x2) h = com.microsoft.ScaledSiLU<alpha=0.5>(d) u = MatMul(h, x3) g = Sigmoid(u)
    y = com.microsoft.HyperConnectionPreMix<num_branches=4, reduction_scale=0.25>(n, g)
    i = MatMul(n, x4) j = Div(i, divisor) k = Sigmoid(j) z = Mul(k, factor)""",
    "yzw",
    {"divisor": 3.0, "factor": 2.0},
    num_branches=4,
    silu_alpha=0.5,
    reduction_scale=0.25,
    gate_div=3.0,
    gate_mul=2.0,
)

# T5 has 8 buckets for each direction here, of which 4 hold one distance each.
BUCKET_STARTS = [1, 2, 3, 4, 7, 10, 15]
AHEAD = np.arange(30) - np.arange(30)[:, None]
for name, table, buckets in (
    ("both ways", DRAW(16, 3), np.digitize(abs(AHEAD), BUCKET_STARTS) + 8 * (AHEAD > 0)),
    ("causal", DRAW(8, 3), np.digitize(-AHEAD, BUCKET_STARTS)),
):
    case(
        f"RelativePositionBias {name}",
        [table, np.array([30]), np.array([30])],
        "t = Reshape(x0, by_head) y = Gather<axis=2>(t, buckets)",
        constants={"by_head": [1, 3, -1], "buckets": buckets},
        max_distance=23,
        is_bidirectional=int(name == "both ways"),
    )
case(
    "GatedRelativePositionBias",
    [X, DRAW(16), DRAW(1, 2, 6, 6), DRAW(8, 4) / 4, DRAW(4), DRAW(1, 2, 1, 1)],
    """b = Add(x0, x1) h = Reshape(b, heads) q = Transpose<perm=[0, 2, 1, 3]>(h)
    p = MatMul(q, x3) l = Add(p, x4) t = Reshape(l, halves) s = ReduceSum<keepdims=0>(t, last)
    g = Sigmoid(s) u, r = Split<axis=3, num_outputs=2>(g) e = Mul(r, x5) f = Sub(e, one)
    m = Mul(u, f) a = Sum(m, one, one) y = Mul(a, x2)""",
    constants={"heads": [2, 6, 2, 8], "halves": [2, 2, 6, 2, 2], "last": [-1], "one": 1.0},
    num_heads=2,
)
case(
    "RMSNormRotary",
    [HALF.reshape(2, 3, 2, 16), DRAW(8), np.array([2]), DRAW(9, 2), DRAW(9, 2)],
    """f = Cast<to=1>(x0) s = Gather<axis=3>(f, used)
    n = SimplifiedLayerNormalization<epsilon=1e-6>(s, x1) m = Reshape(n, merged)
    r = com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(m, x2, x3, x4)
    y = Cast<to=10>(r)""",
    constants={"used": np.arange(4, 12), "merged": [2, 3, 16]},
    input_start=4,
    input_width=8,
    rotary_embedding_dim=4,
    output_fp16=1,
)

ATTEND = "com.microsoft.MultiHeadAttention<num_heads=2>"
for name, source, keys, past in ("self", "x0", 5, "x6, x7"), ("cross", "x1", 3, '"", ""'):
    is_self, padding = name == "self", np.arange(keys) == np.array([[1], [2]])
    flags = [np.array([flag]) for flag in (not is_self, is_self, True, True)]
    weights = DRAW(16, 16) / 4, DRAW(16, 32) / 4, DRAW(48)
    caches = DRAW(2, 2, 3, 8), DRAW(2, 2, 3, 8)
    case(
        f"DecoderAttention {name}",
        [DRAW(2, 2, 16), DRAW(3, 2, 16), *weights, padding, *caches, *flags],
        f"""a = Transpose<perm=[1, 0, 2]>(x0) b = Transpose<perm=[1, 0, 2]>({source})
        q = MatMul(a, x2) kv = MatMul(b, x3) k, v = Split<axis=2, num_outputs=2>(kv)
        n = Not(x5) mask = Cast<to=6>(n) o, z, w = {ATTEND}(q, k, v, x4, mask, "", {past})
        y = Transpose<perm=[1, 0, 2]>(o)""",
        "yzw",
        num_heads=2,
    )
TOKENS = np.arange(8)
SEEN = (abs(TOKENS - TOKENS[:, None]) <= 2) | (TOKENS == 0)
MASK = np.where(TOKENS == 7, -10000, 0).astype(np.float32)[None]
PROJECTIONS = [(DRAW(16, 48) / 4, DRAW(48)) for _ in range(2)]
case(
    "LongformerAttention",
    [DRAW(1, 8, 16), *PROJECTIONS[0], MASK, *PROJECTIONS[1], np.int32([TOKENS == 0])],
    """near = com.microsoft.Attention<num_heads=2>(x0, x1, x2, tokens, "", window)
    all = com.microsoft.Attention<num_heads=2>(x0, x4, x5, tokens) y = Where(first, all, near)""",
    constants={
        "tokens": np.int32(MASK == 0),
        "window": np.float32(np.where(SEEN, 0, -10000))[None, None],
        "first": TOKENS[:, None] == 0,
    },
    num_heads=2,
    window=2,
)

GEMM = {"alpha": 0.5, "beta": 2.0, "transB": 1}
case(
    "GemmFloat8",
    [X[0], X[1], DRAW(6, 6)],
    "y = Gemm<alpha=0.5, beta=2.0, transB=1>(x0, x1, x2)",
    **GEMM,
)
PRODUCT = "h = Cast<to=10>(w) t = Transpose(h) p = MatMul(x0, t) y = Add(p, BIAS)"
E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
NIBBLES, E4M3 = RNG.integers(0, 16, (5, 16)), np.float32(RNG.integers(4, 16, (5, 2)) / 8)
PACKED = np.uint8(NIBBLES[:, ::2] + 16 * NIBBLES[:, 1::2])
case(
    "MatMulBlockQuantizedFp4Weight",
    [
        HALF,
        PACKED,
        E4M3.astype(ml_dtypes.float8_e4m3fn).view(np.uint8),
        SCALE,
        None,
        HALF[0, 0, :5],
    ],
    f"s = Mul(values, scales) w = Mul(s, x3) {PRODUCT.replace('BIAS', 'x5')}",
    constants={"values": E2M1[NIBBLES], "scales": E4M3.repeat(8, 1)},
    block_size=8,
)
case(
    "MatMulBlockQuantizedFp8Weight",
    [HALF, DRAW(5, 16).astype(ml_dtypes.float8_e4m3fn), DRAW(5, 2), None, HALF[0, 0, :5]],
    f"""f = Cast<to=1>(x1) s = Gather<axis=1>(x2, blocks) w = Mul(f, s)
    {PRODUCT.replace("BIAS", "x4")}""",
    constants={"blocks": np.arange(16) // 12},
    block_size=12,
)
BLOCKS = RNG.integers(0, 256, (5, 18), np.uint8)
BLOCKS[:, 1] = 0x2C
case(
    "MatMulPacked",
    [HALF.reshape(6, 32), BLOCKS],
    """h = com.microsoft.GatherPacked<packed_type=2, K=32, output_dtype=10>(x1, rows)
    t = Transpose(h) y = MatMul(x0, t)""",
    constants={"rows": np.arange(5)},
    packed_type=2,
    K=32,
    N=5,
)

for order, panel in (0, 1), (1, 64), (2, 32):
    case(
        f"QuantizeWithOrder {order}",
        [DRAW(2, 6, 64), SCALE],
        """q = QuantizeLinear(x0, x1, zero) p = Reshape(q, panels)
        t = Transpose<perm=[0, 2, 1, 3]>(p) y = Reshape(t, shape)""",
        constants={**ZERO, "panels": [2, 6, -1, panel], "shape": CODES.shape},
        order_input=1,
        order_output=order,
    )
case(
    "DequantizeWithOrder",
    [CODES, SCALE],
    """p = Reshape(x0, panels) t = Transpose<perm=[0, 2, 1, 3]>(p) q = Reshape(t, shape)
    y = DequantizeLinear(q, x1)""",
    constants={"panels": [2, 2, 6, 32], "shape": CODES.shape},
    order_input=2,
    order_output=1,
    to=1,
)
REAL = "f = DequantizeLinear(x0, x1)"
case(
    "QOrderedGelu",
    [CODES, SCALE, OTHER_SCALE],
    f"{REAL} g = Gelu(f) y = QuantizeLinear(g, x2, zero)",
    constants=ZERO,
)
case(
    "QOrderedLayerNormalization",
    [CODES, SCALE, DRAW(64), DRAW(64), OTHER_SCALE],
    f"{REAL} n = LayerNormalization(f, x2, x3) y = QuantizeLinear(n, x4, zero)",
    constants=ZERO,
)
case(
    "QOrderedMatMul",
    [
        *(CODES, SCALE, CODES[0].reshape(64, 6), abs(DRAW(6)) / 900, OTHER_SCALE, DRAW(6)),
        *(CODES[..., :6].copy(), SCALE),
    ],
    f"""{REAL} r = Reshape(x2, by_column) t = Transpose(r) u = Cast<to=1>(t) w = Mul(u, x3)
    p = MatMul(f, w) c = DequantizeLinear(x6, x7) s = Sum(p, x5, c)
    y = QuantizeLinear(s, x4, zero)""",
    constants={**ZERO, "by_column": [6, 64]},
    order_A=1,
    order_B=0,
    order_Y=1,
)


@pytest.mark.parametrize("name", CASES)
def test_the_equivalent_graph_passes_and_a_small_error_does_not(run_context, name):
    node = CASES[name][0]
    expected = node.expected(run_context)
    for output, y in zip(node.proto.graph.output, on_the_cpu(*CASES[name]), strict=True):
        assert not compare(y, expected[output.name]).difference, output.name
        wrong = ~y if y.dtype == bool else (y * (1.1 if y.itemsize < 4 else 1.001)).astype(y.dtype)
        assert compare(wrong, expected[output.name]).difference, output.name


def test_a_bit_mask_is_all_ones_and_its_partial_word_is_open(run_context):
    mask = SingleNode("com.microsoft.BitmaskDropout", DRAW(70), outputs="yz").expected(run_context)
    assert not compare(np.uint32([2**32 - 1, 2**32 - 1, 63]), mask["z"]).difference
    assert compare(np.uint32([2**32 - 1, 2**31, 63]), mask["z"]).difference
