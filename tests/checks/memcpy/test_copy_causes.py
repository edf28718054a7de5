"""The cause and size of each copy, the remedies, and CUDA graph capture, on real providers."""

import json
import os

import onnx
import pytest

from epcheck import shipped
from epcheck.checks.memcpy import cuda_graph
from epcheck.execution import evidence
from epcheck.processes.worker import Worker, request
from support import HEADER, needs_dry, parse

pytestmark = [needs_dry, pytest.mark.slow]


def island(op, dtype="float", opset=17):
    """A model in which `op` reads `a` and writes `b`, between two nodes on the device."""
    header = HEADER.replace("17", str(opset))
    return f"{header} g ({dtype}[N,4] x) => ({dtype}[N,4] y) {{ a = Abs(x) b = {op} y = Neg(b) }}"


def causes_in(report):
    return {(c.copy.tensor, c.copy.direction, c.node, c.cause.reason) for c in report.copies}


def around(node, reason):
    """What `causes_in` gives for an island's node that runs on the CPU."""
    return {("a", "to_host", node, reason), ("b", "from_host", node, reason)}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("cpu_island", around("Hardmax(b)", "operator")),
        (island("Hardmax(a)", "float16"), around("Hardmax(b)", "operator")),
        ("gpu_value_to_cpu_input", {("s", "to_host", "Reshape(y)", "host_input")}),
        ("shape_to_gpu_math", {("f", "from_host", "Cast(f)", "shape_arithmetic")}),
        ("input_both_sides", {("x", "from_host", "Hardmax(z)", "operator")}),
        (
            "g (float[N,4] x, int64[2] k) => (int64[2] y) { s=Shape(x) a=Neg(k) y=Add(s, a) }",
            {("s", "from_host", "Shape(s)", "host_output")},
        ),
    ],
)
def test_cause(run_context, source, expected):
    assert causes_in(run_context.explain("cuda-dry", source)) == expected


@pytest.mark.parametrize(
    ("source", "reason", "change"),
    [
        (island("Min(a, x)", "int8"), "dtype", "int32 for int8"),
        (island("Elu(a)", opset=22), "opset", "opset 21"),
    ],
)
def test_remedy_was_tried(run_context, source, reason, change):
    report = run_context.explain("cuda-dry", source)
    assert {each.cause.reason for each in report.copies} == {reason}
    (remedy,) = report.remedies
    assert remedy.change.startswith(change)
    assert remedy.copies.total == 0


def test_bytes_at_the_given_sizes_and_in_subgraphs(run_context):
    report = run_context.explain("cuda-dry", "loop_implicit_both_sides", N=[3, 10])
    assert report.dims == {"N": 10}
    assert {(c.copy.scope, c.shape, c.bytes) for c in report.copies} == {
        (("Loop(y).body",), (10, 4), 160)
    }


def test_size_that_depends_on_values_is_measured(run_context):
    text = """g (float[N,4] x) => (float[2,K] y) {
        all = Equal(x, x) where = NonZero(all) a = Cast<to = 1>(where)
        b = Hardmax(a) y = Neg(b) }"""
    assert {c.bytes for c in run_context.explain("cuda-dry", text, N=5).copies} == {2 * 20 * 4}


def test_unnamed_nodes_of_one_type_on_both_sides_with_external_weights(run_context, tmp_path):
    proto = parse("""g (float[N,4] x) => (float[N,4] y) <int64[1] first = {0}> {
        s = Shape(x) n = Gather(s, first) m = Add(n, n) f = Cast<to = 1>(m)
        a = Add(x, w) y = Add(a, f) }""")
    weight = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [4], bytes(15) + b"?", raw=True)
    proto.graph.initializer.append(weight)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    report = run_context.explain("cuda-dry", tmp_path / "m.onnx")
    assert not report.gaps
    assert causes_in(report) == {("f", "from_host", "Cast(f)", "shape_arithmetic")}


def test_compiled_partitions_are_explained_without_a_build(run_context, monkeypatch):
    text = """g (float[N,4] x) => (float[N,4] y) {
        p = Relu(x) a = Neg(p) b = Hardmax(a) c = Exp(b) s = Shape(c) y = Reshape(c, s) }"""
    run_context.target("tensorrt-dry")
    builds, ask = [], Worker.ask

    def counting(self, *args):
        response = ask(self, *args)
        builds.append(response.driver.builds if response.driver else 0)
        return response

    monkeypatch.setattr(Worker, "ask", counting)
    report = run_context.explain("tensorrt-dry", text)
    host_input = ("s", "to_host", "Reshape(y)", "host_input")
    assert causes_in(report) == around("Hardmax(b)", "operator") | {host_input}
    assert set(report.prediction.copies) == {each.copy for each in report.copies}
    assert sum(builds) == 0
    static = run_context.explain(
        "tensorrt-dry", text.replace("N,", "2,").replace("Shape(c)", "Shape(x)")
    )
    assert causes_in(static) == around("Hardmax(b)", "operator")
    assert sum(builds) == 2, "those of the first session, and no more"


def test_float16_island_between_partitions(run_context):
    text = """g (float[N,4] x) => (float16[N,4] y) {
        r = Relu(x) a = Cast<to = 10>(r) b = Hardmax(a) y = Abs(b) }"""
    assert causes_in(run_context.explain("tensorrt-dry", text)) == around("Hardmax(b)", "operator")


@pytest.mark.parametrize("name", ["cuda-dry", "tensorrt-dry"])
def test_capture_is_predicted_as_the_provider_decides(run_context, name):
    outcomes = set()
    for path in sorted((shipped.MODELS / "copies").glob("*.onnxtxt")):
        if name == "tensorrt-dry" and path.stem.startswith(("if_", "loop_")):
            continue  # the provider can't load a subgraph that holds an excluded operator
        capture = run_context.explain(name, path).capture
        assert "refuses" not in "".join(capture.blockers), "it was not predicted"
        worker = run_context.target_pool.workers[name]
        options = worker.options(None) | cuda_graph.CAPTURE_OPTIONS[worker.provider.name]
        stack = worker.provider.stack(worker.spec, options)
        message = request("worker.graphs.create", str(run_context.model(path).path), stack, None)
        response = worker.ask(message, "load", 60)
        assert not response.failure
        assert bool(capture.blockers) == bool(response.value), (path.stem, capture, response.value)
        outcomes.add(bool(capture.blockers))
    assert outcomes == {True, False}


def test_cpu_node_that_a_replay_would_skip_is_named(run_context):
    capture = run_context.explain("cuda-dry", "shared_initializer").capture
    assert capture.confirmed
    assert "a replay skips the nodes on the CPU (Mean)" in capture.caveats
    shapes = run_context.explain("cuda-dry", "shape_subgraph").capture
    assert "skips" not in "".join(shapes.caveats)


@pytest.mark.parametrize("lost", ["Add MemcpyToHost", "Add Memcpy", "MemcpyTransformer"])
@pytest.mark.parametrize("source", ["cpu_island", "gpu_value_to_cpu_input"])
def test_reworded_log_never_reads_as_zero(run_context, monkeypatch, lost, source):
    run_context.target("cuda-dry")
    read = evidence.copies
    reworded = {lost: "other words", "transformer_memcpy.cc": "other.cc"}

    def reading(log):
        for old, new in reworded.items():
            log = log.replace(old, new)
        return read(log)

    monkeypatch.setattr(evidence, "copies", reading)
    verdict = run_context.check("cuda-dry", "check_memcpy", run_context.model(source).path)
    assert (verdict.status, verdict.metrics["to_host"]) == ("inconclusive", None)


def test_cuda_12_release(run_context_with):
    python = os.environ.get("EPCHECK_TEST_CUDA12_PYTHON") or pytest.skip("no CUDA 12 interpreter")
    run_context = run_context_with(f"[targets.cuda-dry]\npython = {json.dumps(python)}")
    assert causes_in(run_context.explain("cuda-dry", "cpu_island")) == around(
        "Hardmax(b)", "operator"
    )
    (copy,) = run_context.explain("cuda-dry", "shape_to_gpu_math").copies
    assert copy.cause.reason == "shape_arithmetic"


def test_command_shows_the_causes_of_a_budget_failure(epcheck):
    path = epcheck.model(
        "mixed",
        """g (float[N,4] x) => (float[N,4] y) <int64 first = {0}> {
        s = Shape(x) n = Gather(s, first) f = Cast<to = 1>(n)
        r = Relu(x) a = Div(r, f) b = Hardmax(a) y = Neg(b) }""",
    )
    run = epcheck.run(
        path, "--target", "cuda-dry", "--check", "memcpy", "--dim", "N=512", "--max-memcpy", 2
    )
    assert run.status == 1, run.output
    metrics = run.one(kind="budget")["metrics"]
    assert [(c["op"], c["bytes"]) for c in metrics["causes"]] == [("Hardmax", 16384), ("Cast", 4)]
    assert [copy["bytes"] for copy in metrics["copies"]] == [8192, 8192, 4]
    assert metrics["predicted"] == {"to_host": 1, "from_host": 2, "undecided": 0, "violations": []}
    assert "16.0 KiB  Hardmax: no kernel for the operator" in run.output
    assert (
        "CUDA graph: blocked by 3 Memcpy node(s) (Hardmax, Cast)" in epcheck("report", "-v").output
    )


@pytest.mark.parametrize(
    ("repository", "file", "counts", "worst"),
    [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", (24, 60), "MatMulInteger"),
        (
            "rhasspy/piper-voices",
            "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
            (1, 27),
            "Sub",
        ),
    ],
    ids=["minilm", "piper"],
)
def test_real_models(run_context, repository, file, counts, worst):
    if not os.environ.get("EPCHECK_TEST_DOWNLOADS"):
        pytest.skip("EPCHECK_TEST_DOWNLOADS is not set")
    from huggingface_hub import hf_hub_download

    verdict = run_context.check("cuda-dry", "check_memcpy", hf_hub_download(repository, file))
    assert verdict.status == "pass"
    metrics = verdict.metrics
    for counted in (metrics, metrics["predicted"]):
        assert (counted["to_host"], counted["from_host"]) == counts
    assert len([c for c in metrics["copies"] if c["node"] and c["bytes"]]) == sum(counts)
    assert metrics["causes"][0]["op"] == worst
