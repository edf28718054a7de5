"""A GPU's algorithms pass on a provider that may use them, and fail with an error of 1%."""

import gpu_arithmetic as gpu
import gpu_tolerance
import numpy as np
import pytest
import scipy.special

from epcheck import providers
from epcheck.checks.parity import judge as parity
from epcheck.model.types import Step
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.observations import CallRecord, SessionRecord
from epcheck.records.targets import TargetSpec

CONV = "{ y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
OPERANDS = [
    ("fp32", gpu.as_float32),
    ("tf32", gpu.rounded),
    ("tf32", gpu.truncated),
    ("fp16", gpu.as_float16),
]
in_each_precision = pytest.mark.parametrize(("precision", "operand"), OPERANDS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_only_honest_passes(question, y):
    """A float16 sum may be 1% off by honest rounding, so there only the pass is checked."""
    verdict = question.verdict(gpu.as_float16(y) if question.precision == "fp16" else y)
    assert verdict.status == "pass", verdict.message
    if question.precision != "fp16":
        assert question.status(y * np.float32(1.01)) == "fail"
        assert question.status(y * np.float32(0.99)) == "fail"


@pytest.mark.parametrize("precision", gpu_tolerance.PRECISIONS)
@pytest.mark.parametrize(
    ("data", "channels", "size"),
    [*((data, 16, 3) for data in gpu_tolerance.DATA), ("relu", 256, 3), ("normal", 16, 5)],
)
def test_each_convolution_passes_and_its_faults_fail(
    run_context, rng, precision, data, channels, size
):
    x, w = gpu_tolerance.operands(data, (1, channels, 18, 20), 8, size, rng)
    judge = gpu_tolerance.judge_for(run_context, x, w, precision)
    for name, convolve in gpu_tolerance.algorithms(precision, size).items():
        assert judge(convolve(x, w)).status == "pass", name
        if precision == "fp16":
            continue
        for fault, y in gpu_tolerance.faults(convolve, x, w, rng.choice([0.99, 1.01])):
            # One tap of a positive sum moves it by 0.11%, and truncation moves it nearly as far.
            if (fault, data, precision) != ("tap", "positive", "tf32"):
                assert judge(y).status == "fail", (name, fault)


def test_a_systematic_error_is_named(run_context, rng):
    x, w = gpu_tolerance.operands("normal", (1, 16, 16, 16), 8, 3, rng)
    judge = gpu_tolerance.judge_for(run_context, x, w, "tf32")
    convolve = gpu_tolerance.algorithms("tf32", 3)["F(4,3) rounded"]
    assert "Winograd" in judge(convolve(x, w)).message
    messages = {name: judge(y).message for name, y in gpu_tolerance.faults(convolve, x, w, 1.01)}
    assert "systematic error: the values are off by +" in messages["all"]
    assert "systematic error: the values of channel 7 are off by +" in messages["channel"]
    assert "systematic error: the terms of the filter's tap 1 are off by +" in messages["tap"]
    assert "systematic error: the values along one border are off by +" in messages["border"]
    assert "is shifted by +" in judge(convolve(x, w) + np.float32(0.01)).message


@pytest.mark.parametrize("side", [1, 2, 3, 4])
def test_a_small_output_neither_fails_by_chance_nor_passes_a_fault(ask, rng, side):
    for _ in range(4):
        x, w = gpu_tolerance.operands("normal", (1, 8, side, side), 2, 3, rng)
        question = ask(CONV, precision="tf32", gpu=True, x=x, w=w)
        y = gpu.winograd(x, w, 4, gpu.rounded)
        assert question.status(gpu.direct(x, w, gpu.truncated)) == "pass"
        assert question.status(y) != "fail"
        assert "pass" not in {question.status(y * np.float32(f)) for f in (0.99, 1.01)}


@pytest.mark.parametrize(("precision", "size"), [("fp32", 3), ("fp32", 5), ("tf32", 3)])
def test_one_wrong_element_does_not_pass_for_noise(run_context, rng, precision, size):
    x, w = gpu_tolerance.operands("normal", (1, 16, 16, 16), 8, size, rng)
    y = gpu.direct(x, w, gpu.rounded if precision == "tf32" else gpu.as_float32)
    y.flat[y.argmax()] *= 1.01
    assert gpu_tolerance.judge_for(run_context, x, w, precision)(y).status != "pass"


def test_only_a_provider_that_may_use_them_gets_their_tolerance(ask, rng):
    def strict(**options):
        spec = TargetSpec("any", options=options)
        return {p.target_name for p in providers.BUILT_IN if not p.arithmetic(spec).fast_algorithms}

    assert strict() == {"cpu", "webgpu", "openvino"}
    assert strict(device_type="GPU") == {"cpu", "webgpu"}
    x, w = gpu_tolerance.operands("normal", (1, 16, 16, 16), 8, 3, rng)
    assert ask(CONV, x=x, w=w).status(gpu.winograd(x, w, 4)) == "fail"
    assert ask("{ y = Tanh(x) }", x=x).status(gpu.Intrinsics(rng).tanh(x)) == "fail"
    a, b = np.abs(x.reshape(16, -1)), np.abs(x.reshape(-1, 16))
    product = ask("{ y = MatMul(a, b) }", precision="tf32", a=a, b=b)
    assert product.status(gpu.truncated(a) @ gpu.truncated(b)) == "fail"


def test_a_dilated_convolution_keeps_the_plain_tolerance(ask, rng):
    x, w = gpu_tolerance.operands("normal", (1, 16, 16, 16), 8, 3, rng)
    question = ask("{ y = Conv<dilations = [2, 2]>(x, w) }", gpu=True, x=x, w=w)
    noise = gpu.as_float32(rng.normal(0, 1e-5, question.expected.value.shape))
    assert question.status(question.expected.value + noise) == "fail"


def test_targets_share_the_answer_for_a_model_without_such_operators(run_context):
    model = run_context.model("g (float[2] x) => (float[2] y) { y = Exp(x) }")
    steps = [Step({"x": np.float32([1, 2])}, {})]
    plain = run_context.oracle.answer(model, steps, "fp32")
    assert run_context.oracle.answer(model, steps, "fp32", Arithmetic(False, True)) is plain


@in_each_precision
def test_other_forms_of_convolution(ask, rng, precision, operand):
    x, w = gpu_tolerance.operands("half_zero", (1, 8, 16, 16), 8, 3, rng)

    def check(node, y, x=x, w=w):
        question = ask(f"{{ y = {node}(x, w) }}", precision=precision, gpu=True, x=x, w=w)
        assert_only_honest_passes(question, y)

    y, padded = gpu.winograd(x, w, 4, operand), "pads = [1, 1, 1, 1]"
    check("Conv", y[..., 1:-1, 1:-1])
    check(f"ConvTranspose<{padded}>", y, w=w.swapaxes(0, 1)[..., ::-1, ::-1].copy())
    check(f'com.microsoft.FusedConv<{padded}, activation = "Relu">', np.maximum(y, 0))
    x_last, w_last, y_last = (np.moveaxis(each, 1, -1).copy() for each in (x, w, y))
    check(f"com.microsoft.NhwcConv<{padded}>", y_last, x_last, w_last)
    check(f"Conv<{padded}, strides = [2, 2]>", gpu.winograd(x, w, 2, operand)[..., ::2, ::2])
    each_channel = [gpu.winograd(x[:, [c]], w[[c], :1], 4, operand) for c in range(8)]
    check(f"Conv<{padded}, group = 8>", np.concatenate(each_channel, 1), w=w[:, :1].copy())
    check("Conv<pads = [1, 1]>", gpu.fft(x[:, :, :1], w)[:, :, 0], x[:, :, 0], w[:, :, 1].copy())
    volume = gpu.fft(x, w)[:, :, None]
    check("Conv<pads = [0, 1, 1, 0, 1, 1]>", volume, x[:, :, None], w[:, :, None])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_transform_may_spread_what_is_not_finite_within_one_image(ask, rng, value):
    x, w = gpu_tolerance.operands("normal", (2, 4, 16, 16), 4, 3, rng)
    x[0, 0, 5, 5] = value
    question = ask(CONV, gpu=True, x=x, w=w)
    with np.errstate(invalid="ignore"):
        y = gpu.winograd(x, w, 4)
        assert question.status(gpu.fft(x, w)) == "pass"
    assert_only_honest_passes(question, y)
    assert question.status(np.nan_to_num(y)) == "fail"
    y[1, 0, 0, 0] = value
    assert question.status(y) == "fail"


@in_each_precision
@pytest.mark.parametrize("data", ["relu", "half_zero"])
def test_noise_that_later_nodes_make_systematic_passes(ask, rng, precision, operand, data):
    x, w = gpu_tolerance.operands(data, (1, 16, 16, 16), 16, 3, rng)
    body = """{ c = Conv<pads = [1, 1, 1, 1]>(x, w) r = Relu(c) d = Conv<pads = [1, 1, 1, 1]>(r, w)
        s = Relu(d) m = GlobalAveragePool(s) y = Mul(s, m) }"""
    s = np.maximum(gpu.winograd(np.maximum(gpu.winograd(x, w, 4, operand), 0), w, 4, operand), 0)
    question = ask(body, precision=precision, gpu=True, x=x, w=w)
    y = s * s.mean((2, 3), keepdims=True)
    assert question.status(y) == "pass"
    if precision != "fp16":
        assert question.status(y * np.float32(1.01**2)) == "fail"


@in_each_precision
def test_a_residual_network_is_judged_node_by_node(run_context, rng, precision, operand):
    x, w = gpu_tolerance.operands("relu", (1, 64, 14, 14), 64, 3, rng)
    blocks = [
        f"c{i} = Conv<pads = [1, 1, 1, 1]>(r{i}, w) a{i} = Add(c{i}, r{i}) r{i + 1} = Relu(a{i})"
        for i in range(4)
    ]
    model = run_context.model(
        f"g (float[1,64,14,14] r0, float[64,64,3,3] w) => (float[] r4) {{ {' '.join(blocks)} }}"
    )
    steps, arithmetic = [Step({"r0": x, "w": w}, {})], Arithmetic(fast_algorithms=True)
    stored = gpu.as_float16 if precision == "fp16" else gpu.as_float32

    def tensors(factor):
        found, r = {}, x
        for i in range(4):
            c = stored(gpu.winograd(r, w, 4, operand) * (factor if i == 2 else 1))
            a = stored(c + r)
            r = np.maximum(a, 0)
            found |= {f"c{i}": c, f"a{i}": a, f"r{i + 1}": r}
        return found

    def wrong_nodes(factor):
        oracle = run_context.oracle
        (nodes,) = oracle.judge_nodes(model, steps, [tensors(factor)], precision, arithmetic)
        assert all(node.judged for node in nodes.values())
        return [name for name, node in nodes.items() if node.difference]

    (answer,) = run_context.oracle.answer(model, steps, precision, arithmetic)
    assert parity.compare(tensors(1)["r4"], answer["r4"]).difference is None
    assert wrong_nodes(1) == []
    if precision != "fp16":
        assert wrong_nodes(1.01) == ["c2"]


@in_each_precision
@pytest.mark.parametrize("data", [np.asarray, np.abs, lambda x: np.full_like(x, 1.00097)])
def test_split_k(ask, rng, precision, operand, data):
    a, b = data(rng.standard_normal((8, 2048), "f")), data(rng.standard_normal((2048, 16), "f"))
    for op in "MatMul", "Gemm":
        question = ask(f"{{ y = {op}(a, b) }}", precision=precision, gpu=True, a=a, b=b)
        for parts in 1, 4, 64:
            y = gpu.split_k(a, b, parts, rng, operand)
            assert_only_honest_passes(question, gpu.as_float32(y))


def test_the_bias_of_truncation_adds_up_over_nodes(ask, rng):
    a, b = rng.random((16, 256), "f"), rng.random((256, 256), "f") / 128
    body = "{ p = MatMul(a, b) q = MatMul(p, b) r = MatMul(q, b) y = ReduceMean<axes = [1]>(r) }"
    question = ask(body, opset=17, precision="tf32", gpu=True, a=a, b=b)
    for _ in range(3):
        a = gpu.truncated(a) @ gpu.truncated(b)
    assert_only_honest_passes(question, a.mean(1, keepdims=True))


@pytest.mark.parametrize("data", [np.asarray, np.abs])
def test_atomic_sums(ask, rng, data):
    x = data(rng.standard_normal((4096, 64), "f"))
    reduction = ask("{ y = ReduceSum(x, axes) }", gpu=True, x=x, axes=np.array([0]))
    zeros, rows = np.zeros((1, 64), "f"), np.zeros((4096, 1), np.int64)
    scatter = ask('{ y = ScatterND<reduction = "add">(d, i, x) }', gpu=True, d=zeros, i=rows, x=x)
    for _ in range(3):
        assert_only_honest_passes(reduction, gpu.atomic_sum(x, rng)[None])
        assert_only_honest_passes(scatter, gpu.atomic_sum(x, rng)[None])


@in_each_precision
@pytest.mark.parametrize("spread", [1, 3])
def test_flash_attention(ask, rng, precision, operand, spread):
    q, k, v = rng.standard_normal((3, 1, 2, 80, 64), "f")
    q, v = q * spread, v + 1

    def joined(x):
        return x.swapaxes(1, 2).reshape(1, 80, 128)

    def check(body, y, outputs="float[] y", **feeds):
        question = ask(body, outputs, 23, precision, gpu=True, **feeds)
        return assert_only_honest_passes(question, y)

    y = gpu.flash_attention(q, k, v, operand)
    check("{ y = Attention(q, k, v) }", y, q=q, k=k, v=v)
    unfused = """<float c = {0.125}> { t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t)
        m = Mul(s, c) p = Softmax(m) y = MatMul(p, v) }"""
    check(unfused, y, q=q, k=k, v=v)
    feeds = {"q": joined(q), "k": joined(k), "v": joined(v)}
    check("{ y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v) }", joined(y), **feeds)
    grouped = """<int32[1] last = {79}, int32 total = {80}> { y, keys, values =
        com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(q, k, v, , , last, total)
    }"""
    check(grouped, joined(gpu.flash_attention(q, k, v, operand, causal=True)), **feeds)


@pytest.mark.parametrize(
    ("nodes", "function", "low", "high"),
    [
        ("y = Exp(x)", "exp", -100, 80),
        ("y = Log(x)", "log", 0.4, 3),
        ("y = Sin(x)", "sin", -np.pi, np.pi),
        ("y = Cos(x)", "cos", -np.pi, np.pi),
        ("y = Tanh(x)", "tanh", -5, 5),
        ("y = Sigmoid(x)", "sigmoid", -20, 20),
        ("y = Softmax(x)", "softmax", -10, 10),
        ('y = Gelu<approximate = "tanh">(x)', "gelu", -5, 5),
        ("y = com.microsoft.FastGelu(x)", "gelu", -5, 5),
        ("r = Sqrt(x) y = Reciprocal(r)", "rsqrt", 0.01, 100),
    ],
)
def test_approximate_functions(ask, rng, nodes, function, low, high):
    x = gpu.as_float32(rng.uniform(low, high, (16, 256)))
    y = getattr(gpu.Intrinsics(rng), function)(x)
    assert_only_honest_passes(ask(f"{{ {nodes} }}", gpu=True, x=x), y)


def test_approximate_division(ask, rng):
    a, b = rng.standard_normal((2, 4096), "f")
    y = gpu.Intrinsics(rng).divide(a, b)
    assert_only_honest_passes(ask("{ y = Div(a, b) }", gpu=True, a=a, b=b), y)


def test_the_exact_gelu_may_not_be_replaced_by_its_approximation(ask, rng):
    x = rng.standard_normal(4096, "f")
    question = ask("{ y = Gelu(x) }", gpu=True, x=x)
    assert question.status(x * scipy.special.ndtr(x)) == "pass"
    assert question.status(gpu.Intrinsics(rng).gelu(x)) == "fail"


def test_a_stored_output_may_come_from_a_gpu_but_may_not_be_wrong(ask, rng):
    x, w = gpu_tolerance.operands("normal", (1, 16, 16, 16), 8, 3, rng)
    y = gpu.winograd(x, w, 4, gpu.rounded)
    for factor, status in (1, "pass"), (1.01, "fail"):
        question = ask(CONV, precision="tf32", stored=y * np.float32(factor), gpu=True, x=x, w=w)
        assert question.status(gpu.direct(x, w)) == status


@pytest.mark.parametrize(("operand", "told"), [(gpu.truncated, "tf32"), (gpu.as_float16, "fp16")])
def test_tf32_is_told_from_float16(ask, rng, operand, told):
    a, b = rng.standard_normal((2, 64, 64), "f")
    y = operand(a) @ operand(b)
    y = gpu.as_float16(y) if told == "fp16" else y
    record = SessionRecord("Acme", False, CallRecord(0), (CallRecord(0, outputs={"y": y}),))
    assert parity.lower_precisions(record)[0] == told
    mismatch = ask("{ y = MatMul(a, b) }", gpu=True, a=a, b=b).verdict(y)
    assert mismatch.status == "fail"
    assert ask("{ y = MatMul(a, b) }", precision=told, gpu=True, a=a, b=b).status(y) == "pass"
    verdict = parity.judge(parity.ParityObservation(record, mismatch, right_in=told))
    assert f'`precision = "{told}"`' in verdict.message
    assert verdict.metrics[f"right_in_{told}"]
