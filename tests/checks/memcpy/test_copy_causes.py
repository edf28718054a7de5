"""What is said of each copy, on real providers."""

import json
import os

import onnx
import pytest

from epcheck import shipped
from epcheck.checks.memcpy import cuda_graph
from epcheck.execution import evidence
from epcheck.processes.worker import Worker, request
from support import HEADER, needs_dry, parse

pytestmark = needs_dry


def island(op, dtype="float", opset=17):
    header = HEADER.replace("17", str(opset))
    return f"{header} g ({dtype}[N,4] x) => ({dtype}[N,4] y) {{ a = Abs(x) b = {op} y = Neg(b) }}"


def told(report):
    return {(c.copy.tensor, c.copy.direction, c.node, c.cause.reason) for c in report.copies}


def around(node, reason):
    return {("a", "to_host", node, reason), ("b", "from_host", node, reason)}


@pytest.mark.parametrize(
    ("source", "wanted"),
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
def test_cause(copies_run_context, source, wanted):
    assert told(copies_run_context.explain("cuda-dry", source)) == wanted


@pytest.mark.parametrize(
    ("source", "reason", "change"),
    [
        (island("Min(a, x)", "int8"), "dtype", "int32 for int8"),
        (island("Elu(a)", opset=22), "opset", "opset 21"),
    ],
)
def test_remedy_was_tried(copies_run_context, source, reason, change):
    report = copies_run_context.explain("cuda-dry", source)
    assert {each.cause.reason for each in report.copies} == {reason}
    (remedy,) = report.remedies
    assert remedy.change.startswith(change)
    assert remedy.copies.total == 0


def test_bytes_at_the_given_sizes_and_in_subgraphs(copies_run_context):
    report = copies_run_context.explain("cuda-dry", "loop_implicit_both_sides", N=[3, 10])
    assert report.dims == {"N": 10}
    assert {(c.copy.scope, c.shape, c.bytes) for c in report.copies} == {
        (("Loop(y).body",), (10, 4), 160)
    }


def test_size_that_depends_on_values_is_measured(copies_run_context):
    text = """g (float[N,4] x) => (float[2,K] y) {
        all = Equal(x, x) where = NonZero(all) a = Cast<to = 1>(where)
        b = Hardmax(a) y = Neg(b) }"""
    assert {c.bytes for c in copies_run_context.explain("cuda-dry", text, N=5).copies} == {
        2 * 20 * 4
    }


def test_unnamed_nodes_of_one_type_on_both_sides_with_external_weights(
    copies_run_context, tmp_path
):
    proto = parse("""g (float[N,4] x) => (float[N,4] y) <int64[1] first = {0}> {
        s = Shape(x) n = Gather(s, first) m = Add(n, n) f = Cast<to = 1>(m)
        a = Add(x, w) y = Add(a, f) }""")
    weight = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [4], bytes(15) + b"?", raw=True)
    proto.graph.initializer.append(weight)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    report = copies_run_context.explain("cuda-dry", tmp_path / "m.onnx")
    assert not report.gaps
    assert told(report) == {("f", "from_host", "Cast(f)", "shape_arithmetic")}


def test_compiled_partitions_are_explained_without_a_build(copies_run_context, monkeypatch):
    text = """g (float[N,4] x) => (float[N,4] y) {
        p = Relu(x) a = Neg(p) b = Hardmax(a) c = Exp(b) s = Shape(c) y = Reshape(c, s) }"""
    copies_run_context.target("tensorrt-dry")
    builds, ask = [], Worker.ask

    def counting(self, *args):
        answer = ask(self, *args)
        builds.append(answer.driver.builds if answer.driver else 0)
        return answer

    monkeypatch.setattr(Worker, "ask", counting)
    report = copies_run_context.explain("tensorrt-dry", text)
    host_input = ("s", "to_host", "Reshape(y)", "host_input")
    assert told(report) == around("Hardmax(b)", "operator") | {host_input}
    assert set(report.prediction.copies) == {each.copy for each in report.copies}
    assert sum(builds) == 0
    static = copies_run_context.explain(
        "tensorrt-dry", text.replace("N,", "2,").replace("Shape(c)", "Shape(x)")
    )
    assert told(static) == around("Hardmax(b)", "operator")
    assert sum(builds) == 2, "those of the first session, and no more"


def test_float16_island_between_partitions(copies_run_context):
    text = """g (float[N,4] x) => (float16[N,4] y) {
        r = Relu(x) a = Cast<to = 10>(r) b = Hardmax(a) y = Abs(b) }"""
    assert told(copies_run_context.explain("tensorrt-dry", text)) == around(
        "Hardmax(b)", "operator"
    )


@pytest.mark.parametrize("name", ["cuda-dry", "tensorrt-dry"])
def test_capture_is_foreseen_as_the_provider_decides(copies_run_context, name):
    outcomes = set()
    for path in sorted((shipped.MODELS / "copies").glob("*.onnxtxt")):
        if name == "tensorrt-dry" and path.stem.startswith(("if_", "loop_")):
            continue  # the provider can't load a subgraph that holds an excluded operator
        capture = copies_run_context.explain(name, path).capture
        assert "refuses" not in "".join(capture.blockers), "it was not foreseen"
        worker = copies_run_context.target_pool.workers[name]
        options = worker.options(None) | cuda_graph.SWITCHES[worker.provider.name]
        stack = worker.provider.stack(worker.spec, options)
        message = request(
            "worker.graphs.create", str(copies_run_context.model(path).path), stack, None
        )
        answer = worker.ask(message, "load", 60)
        assert not answer.failure
        assert bool(capture.blockers) == bool(answer.value), (path.stem, capture, answer.value)
        outcomes.add(bool(capture.blockers))
    assert outcomes == {True, False}


def test_cpu_node_that_a_replay_would_skip_is_named(copies_run_context):
    capture = copies_run_context.explain("cuda-dry", "shared_initializer").capture
    assert capture.confirmed
    assert "a replay skips the nodes on the CPU (Mean)" in capture.caveats
    shapes = copies_run_context.explain("cuda-dry", "shape_subgraph").capture
    assert "skips" not in "".join(shapes.caveats)


@pytest.mark.parametrize("lost", ["Add MemcpyToHost", "Add Memcpy", "MemcpyTransformer"])
@pytest.mark.parametrize("source", ["cpu_island", "gpu_value_to_cpu_input"])
def test_reworded_log_never_reads_as_zero(copies_run_context, monkeypatch, lost, source):
    copies_run_context.target("cuda-dry")
    read = evidence.copies
    reworded = {lost: "other words", "transformer_memcpy.cc": "other.cc"}

    def reading(log):
        for old, new in reworded.items():
            log = log.replace(old, new)
        return read(log)

    monkeypatch.setattr(evidence, "copies", reading)
    verdict = copies_run_context.check(
        "cuda-dry", "check_memcpy", copies_run_context.model(source).path
    )
    assert (verdict.status, verdict.metrics["to_host"]) == ("inconclusive", None)


def test_cuda_12_release(run_context_with):
    python = os.environ.get("EPCHECK_TEST_CUDA12_PYTHON") or pytest.skip("no CUDA 12 interpreter")
    run_context = run_context_with(f"[targets.cuda-dry]\npython = {json.dumps(python)}")
    assert told(run_context.explain("cuda-dry", "cpu_island")) == around("Hardmax(b)", "operator")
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
    assert "CUDA graph: blocked by 3 Memcpy node(s) (Hardmax, Cast)" in run.output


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
def test_real_models(copies_run_context, repository, file, counts, worst):
    if not os.environ.get("EPCHECK_TEST_DOWNLOADS"):
        pytest.skip("EPCHECK_TEST_DOWNLOADS is not set")
    from huggingface_hub import hf_hub_download

    verdict = copies_run_context.check(
        "cuda-dry", "check_memcpy", hf_hub_download(repository, file)
    )
    assert verdict.status == "pass"
    metrics = verdict.metrics
    for counted in (metrics, metrics["predicted"]):
        assert (counted["to_host"], counted["from_host"]) == counts
    assert len([c for c in metrics["copies"] if c["node"] and c["bytes"]]) == sum(counts)
    assert metrics["causes"][0]["op"] == worst
