"""The `outputs` check on real providers: their defects show, and sound models raise no alarm."""

import pytest

from support import needs_dry

pytestmark = pytest.mark.slow

RELU = "(float[N,K] x) => (float[N,K] y) { a = Abs(x) y = Sqrt(a) }"
PASS_THROUGH = "(float[3] x) => (float[3] x, float[3] y) { y = Relu(x) }"
LARGE = "(float[{0},1] x, float[1,4096] w) => (float[{0},4096] y) {{ a = Abs(x) {1} }}"
DIRECT, WITH_INTERMEDIATE = "y = Add(a, w)", "b = Add(a, w) y = Softmax(b)"
RATIO = "extra_bytes_over_output_bytes"


@pytest.mark.parametrize(
    ("status", "text"),
    [
        ("pass", "(float x) => (float y, int64 n) { y = Neg(x) n = Size(x) }"),
        ("pass", "(float[0,4] x) => (float[0,4] y) { y = Neg(x) }"),
        ("pass", "(float[N,8] x) => (float[N,8] y) { y = Log(x) }"),
        ("pass", "(bfloat16[3] x) => (float8e4m3fn[3] y) { y = Cast<to = 17>(x) }"),
        ("pass", "(int4[3] x) => (int4[3] y) { y = Transpose(x) }"),
        ("pass", "(string[3] s, float[3] x) => (string[3] t, float[3] y) {t=Identity(s) y=Neg(x)}"),
        ("pass", "(seq(float[3]) s) => (float[K] y) { y = ConcatFromSequence<axis = 0>(s) }"),
        ("pass", "(optional(float[3]) o) => (bool y) { y = OptionalHasElement(o) }"),
        ("pass", "(float[9] x) => (float[9] r, float[9] y) { r = RandomNormalLike(x) y = Neg(x) }"),
        ("unsupported", "(float[3] x) => (seq(float[3]) s) { s = SequenceConstruct(x, x) }"),
        (
            "inconclusive",
            "(float[400,400] x) => (uint8[400,400] y) "
            "{ r = RandomUniformLike<high = 256.0>(x) y = Cast<to = 2>(r) }",
        ),
        (
            "inconclusive",
            "(float[99] x) => (int64[1,K] y) {r = RandomNormalLike(x) a = Relu(r) y = NonZero(a)}",
        ),
    ],
)
def test_a_sound_model_raises_no_alarm(run_context, status, text):
    verdict = run_context.check("cpu", "check_outputs", text, wrong_buffers=True)
    assert verdict.status == status, verdict.message


def test_webgpu_leaves_a_pass_through_unwritten_only_on_the_device(run_context_for):
    run_context = run_context_for("webgpu")
    assert (
        run_context.check("webgpu", "check_outputs", PASS_THROUGH, memory="host").status == "pass"
    )
    assert (
        "unwritten" in run_context.check("webgpu", "check_outputs", PASS_THROUGH).metrics["faults"]
    )
    doubles = "(double[3] x) => (double[3] y) { y = Abs(x) }"
    assert run_context.check("webgpu", "check_outputs", doubles).status == "fallback"
    # The meter is not blind to a software adapter's memory.
    detour = run_context.check("webgpu", "output_copies", LARGE.format(1024, WITH_INTERMEDIATE))
    assert detour.metrics[RATIO] > 0.9


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda-dry", marks=needs_dry)])
@pytest.mark.parametrize(("rows", "dims"), [(1024, {}), ("N", {"N": [1024, 4, 1024]})])
def test_an_intermediate_tensor_counts_as_one_copy(run_context, name, rows, dims):
    for body, copies in (DIRECT, 0), (WITH_INTERMEDIATE, 1):
        verdict = run_context.check(name, "output_copies", LARGE.format(rows, body), **dims)
        assert verdict.metrics[RATIO] == pytest.approx(copies, abs=0.2)


def test_openvino_copies_a_dynamic_output_and_not_a_static_one(run_context_for):
    run_context = run_context_for("openvino")
    static = run_context.check("openvino", "output_copies", LARGE.format(1024, DIRECT))
    dynamic = run_context.check("openvino", "check_outputs", LARGE.format("N", DIRECT), N=[4, 1024])
    assert dynamic.status == "pass"
    assert [v.metrics[RATIO] for v in (static, dynamic)] == pytest.approx([0, 1], abs=0.2)


@needs_dry
def test_a_dry_run_passes_refusals_but_no_numbers_and_builds_nothing_twice(run_context):
    sizes = {"N": [4, 8], "K": 5}
    run_context.target("tensorrt-dry")
    executor, records = run_context.executors["tensorrt-dry"], []
    observe = executor.observe
    executor.observe = lambda *a, **k: records.append(observe(*a, **k)) or records[-1]
    first = run_context.check("tensorrt-dry", "check_outputs", RELU, wrong_buffers=True, **sizes)
    second = run_context.check("tensorrt-dry", "check_refusals", RELU, **sizes)
    assert (first.status, second.status) == ("inconclusive", "pass")
    assert [sum(each.builds for each in record.driver) for record in records] == [2, 0]


@needs_dry
def test_an_older_release_overruns_a_small_host_buffer(run_context_for):
    verdict = run_context_for("cuda", "cuda12").check("cuda-dry", "check_refusals", RELU, N=3, K=5)
    assert "0 byte(s) before the buffer of output 'y' and 12 after it" in verdict.message
    assert "without comparing the shapes" in verdict.message


def test_a_model_gets_the_check_only_by_name(epcheck):
    through = epcheck.model("through", f"g {PASS_THROUGH}")
    unasked = epcheck.run(through, "--target", "cpu")
    assert (unasked.status, unasked.results(check="outputs")) == (0, [])
    asked = epcheck.run(through, "--suite", "core", "--target", "cpu", "--check", "outputs")
    assert asked.status == 1
    new = [r for r in asked.results(status="fail") if not r["known"]]
    assert [(r["case"], r["kind"], r["blame"]) for r in new] == [
        ("through", "invariant", "runtime")
    ]
    assert asked.one(case="preallocated_outputs/output_that_is_an_input")["known"]
