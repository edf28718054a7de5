"""Deep quantized and float16 models get a verdict, and a damaged layer in them is found."""

import os
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

from epcheck import shipped
from epcheck.model.types import Step
from epcheck.records.messages import CPU
from support import provider_table

pytestmark = pytest.mark.slow

WIDTH, LAYERS = 96, 6
DAMAGING = """
import os, onnx, onnxruntime
create = onnxruntime.InferenceSession.__init__

def create_damaged(session, model, *arguments, **keywords):
    proto = onnx.load(model) if isinstance(model, str) else onnx.load_from_string(model)
    for tensor in proto.graph.initializer:
        if tensor.name == os.environ["DAMAGED"]:
            array = onnx.numpy_helper.to_array(tensor)
            damaged = (array * float(os.environ["FACTOR"])).astype(array.dtype)
            tensor.CopyFrom(onnx.numpy_helper.from_array(damaged, tensor.name))
    if os.environ.get("NO_EXPOSURE") and len(proto.graph.output) > 1:
        raise RuntimeError("too many outputs")
    create(session, proto.SerializeToString(), *arguments, **keywords)

onnxruntime.InferenceSession.__init__ = create_damaged
"""


def residual_network(kind, factors=()):
    """Layers of a product, Tanh and a skip connection. `factors` scale some layers' `scaleN`."""
    rng, nodes, weights = np.random.default_rng(0), [], {}
    dtype = np.float16 if kind == "float16" else np.float32

    def node(op, inputs, *outputs):
        nodes.append(helper.make_node(op, inputs, outputs, outputs[0]))

    def quantized(name):
        node("QuantizeLinear", [name, "step", "zero"], f"{name}_q")
        node("DequantizeLinear", [f"{name}_q", "step", "zero"], f"{name}_dq")
        return f"{name}_dq"

    x = "x"
    for n in range(LAYERS):
        codes = rng.integers(-63, 64, (WIDTH, WIDTH), np.int8)  # 7 bits can't saturate
        scale = np.float32(dict(factors).get(n, 1) / 64 / np.sqrt(WIDTH))
        product, w, s = f"product{n}", f"w{n}", f"scale{n}"
        if kind in ("float32", "float16"):
            weights[s] = (codes * scale).astype(dtype)
            node("MatMul", [x, s], product)
        elif kind == "qdq":
            weights |= {w: codes, s: scale, "step": np.float32(0.05), "zero": np.uint8(128)}
            node("DequantizeLinear", [w, s], f"{w}_dq")
            node("MatMul", [quantized(x), f"{w}_dq"], product)
            product = quantized(product)
        else:
            weights |= {w: codes, s: scale}
            node("DynamicQuantizeLinear", [x], f"q{n}", f"qs{n}", f"qz{n}")
            node("MatMulInteger", [f"q{n}", w, f"qz{n}"], f"sum{n}")
            nodes.append(helper.make_node("Cast", [f"sum{n}"], [f"float{n}"], to=1))
            node("Mul", [f"qs{n}", s], f"scales{n}")
            node("Mul", [f"float{n}", f"scales{n}"], product)
        node("Tanh", [product], f"tanh{n}")
        node("Add", [x, f"tanh{n}"], x := f"x{n}")
    elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    first, last = (helper.make_tensor_value_info(n, elem_type, ["N", 8, WIDTH]) for n in ("x", x))
    tensors = [numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items()]
    graph = helper.make_graph(nodes, kind, [first], [last], tensors)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


@pytest.fixture
def damaging(tmp_path):
    """The table of a target that runs every model with one initializer scaled."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(DAMAGING)
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))

    def table(initializer, factor, more=""):
        env = f"PYTHONPATH = '{path}', DAMAGED = '{initializer}', FACTOR = '{factor}'{more}"
        return f"[targets.faulty]\nprovider = 'CPUExecutionProvider'\nenv = {{ {env} }}\n"

    return table


@pytest.mark.parametrize(
    ("kind", "layer", "node"),
    [("float16", 0, "product0"), ("qdq", 3, "product3"), ("dynamic", 5, "scales5")],
)
def test_a_healthy_model_passes_and_a_damaged_layer_is_named(
    run_context_with, damaging, kind, layer, node
):
    run = run_context_with(damaging(f"scale{layer}", 1.1))
    model = run.model(residual_network(kind))
    healthy, damaged = (run.check(name, "check_parity", model) for name in ("cpu", "faulty"))
    assert healthy.status == "pass"
    assert healthy.metrics["tensors_judged"] >= 3 * LAYERS
    assert (damaged.status, damaged.kind) == ("fail", "mismatch")
    assert damaged.metrics["first_wrong_node"] == node
    wrong = [row for row in damaged.metrics["layers"] if row["wrong"]]
    assert [row["node"] for row in wrong] == [node]
    assert 17 < wrong[0]["own_sqnr"] < 23  # an error of 10% is 20 dB


def test_an_error_that_the_outputs_hide_fails_and_is_blamed(epcheck, damaging):
    epcheck.configure(damaging("scale2", 1.1))
    onnx.save(residual_network("float16", {2: 0.01}), epcheck.folder / "net.onnx")
    outcome = epcheck.run("net.onnx", "--target=faulty", "--check=parity", "--save=saved")
    result = outcome.one()
    assert (outcome.status, result["kind"], result["blame"]) == (1, "mismatch", "provider")
    assert result["metrics"]["first_wrong_node"] == "product2"
    assert "which hides this error" in result["message"]
    assert "error by layer" in outcome.output
    saved = onnx.load(epcheck.folder / result["metrics"]["saved"] / "model.onnx")
    assert [node.name for node in saved.graph.node] == ["product2"]


def test_without_exposed_tensors_a_pass_says_so(run_context_with, damaging):
    run = run_context_with(damaging("nothing", 1, ", NO_EXPOSURE = '1'"))
    verdict = run.check("faulty", "check_parity", residual_network("float16"))
    assert verdict.status == "pass"
    assert "too many outputs" in verdict.metrics["warnings"][0]
    assert "tensors_judged" not in verdict.metrics


@pytest.mark.parametrize("kind", ["float16", "qdq"])
def test_stored_outputs_are_compared_as_they_are(run_context_with, kind):
    run = run_context_with()
    x = np.random.default_rng(1).normal(size=(4, 8, WIDTH))
    feeds = {"x": x.astype(np.float16 if kind == "float16" else np.float32)}

    def verdict_with_outputs_of(source):
        session = ort.InferenceSession(source.SerializeToString(), providers=[CPU])
        step = Step(feeds, {}, {f"x{LAYERS - 1}": session.run(None, feeds)[0]})
        model = replace(run.model(residual_network(kind)), stored=(step,))
        return run.check("cpu", "check_parity", model)

    own = verdict_with_outputs_of(residual_network(kind))
    assert (own.status, own.metrics["stored_distance"]) == ("pass", 0)
    assert "0% from the stored outputs" in own.message
    factor = 1.1 if kind == "float16" else 1.5
    other = verdict_with_outputs_of(residual_network(kind, {LAYERS - 1: factor}))
    assert (other.status, other.metrics["stored_disputed"]) == ("fail", True)


@pytest.mark.parametrize("target", ["webgpu", "openvino"])
def test_other_providers_round_within_the_distance(run_context_with, target):
    run = run_context_with(provider_table(target))
    verdict = run.check(target, "check_parity", residual_network("float16"))
    assert verdict.status == "pass"
    assert 0 < verdict.metrics["distance"] < verdict.metrics["allowed_distance"] < 0.1
    assert verdict.metrics["tensors_judged"] == 3 * LAYERS


def test_the_float_original_shows_where_accuracy_is_lost(epcheck):
    onnx.save(residual_network("qdq", {3: 1.5}), epcheck.folder / "int8.onnx")
    onnx.save(residual_network("float32"), epcheck.folder / "float.onnx")
    outcome = epcheck.run("int8.onnx", "--target=cpu", "--check=parity", "--original=float.onnx")
    rows = outcome.one(status="pass")["metrics"]["layers"]
    loss = {row["node"]: row["original_sqnr"] for row in rows if row["op"] == "MatMul"}
    assert loss["product2"] > 25
    assert loss["product3"] < 7  # an error of 50% is 6 dB
    assert "to the original" in outcome.output

    two = epcheck.run("int8.onnx", "float.onnx", "--original=float.onnx")
    assert (two.status, "belongs to one model" in two.output) == (2, True)


def make_runs_far_off(run, monkeypatch, far_runs):
    answer = run.oracle.answer

    def with_lucky_replicas(*arguments):
        runs = list(answer(*arguments))
        for index in far_runs:
            runs[index] = {name: replace(y, distance=1e-12) for name, y in runs[index].items()}
        return tuple(runs)

    monkeypatch.setattr(run.oracle, "answer", with_lucky_replicas)


@pytest.mark.parametrize(("far_runs", "status"), [([1], "pass"), ([1, 2], "fail")])
def test_one_run_may_be_far_off_if_its_very_numbers_came_from_right_nodes(
    run_context_with, monkeypatch, far_runs, status
):
    run = run_context_with()
    make_runs_far_off(run, monkeypatch, far_runs)
    verdict = run.check("cpu", "check_parity", residual_network("float16"))
    assert verdict.status == status
    assert ("in run 1 that only its nodes" in verdict.message) == (status == "pass")


def test_a_decoder_with_one_far_run_is_still_run_with_shared_buffers(run_context_with, monkeypatch):
    run = run_context_with()
    make_runs_far_off(run, monkeypatch, [1])
    verdict = run.check("cpu", "check_parity", shipped.MODELS / "deployed/int4_decoder.onnxtxt")
    assert verdict.status == "pass"
    assert "in run 1 that only its nodes" in verdict.message
    assert "also run with past and present in one host buffer" in verdict.message


@pytest.mark.parametrize(("rtol", "status"), [(1e-9, "fail"), (0.2, "pass")])
def test_an_override_widens_the_nodes_tolerance_and_no_more(
    run_context_with, damaging, rtol, status
):
    override = f"[cases.'*']\ntolerance = {{ rtol = {rtol}, reason = 'coarse scales' }}\n"
    run = run_context_with(damaging("scale5", 1.01) + override)
    assert run.check("faulty", "check_parity", residual_network("dynamic")).status == status


def test_the_nodes_of_a_large_subgraph_are_not_claimed_as_judged(run_context_with):
    model = residual_network("float16")
    inner = model.graph
    branch = helper.make_graph(inner.node, "branch", [], inner.output)
    nodes = [
        helper.make_node("Neg", ["first"], ["x"]),
        helper.make_node("If", ["yes"], ["y"], then_branch=branch, else_branch=branch),
    ]
    first, y = (helper.make_value_info(name, inner.input[0].type) for name in ("first", "y"))
    weights = [*inner.initializer, numpy_helper.from_array(np.array(True), "yes")]
    model.graph.CopyFrom(helper.make_graph(nodes, "outer", [first], [y], weights))
    verdict = run_context_with().check("cpu", "check_parity", model)
    assert verdict.status == "pass"
    assert "not every node is judged" in verdict.metrics["warnings"][0]
    assert "tensors_judged" not in verdict.metrics
