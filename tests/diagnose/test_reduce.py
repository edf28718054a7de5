"""Tests `epcheck reduce`, and the folders and scripts that it and `run --save` write."""

import ast
import json
import os
import subprocess
import sys

import diagnose_defects as defects
import numpy as np
import onnx
import pytest

from epcheck.diagnose.ddmin import minimize
from support import NEGATE, needs_dry


def saved(epcheck, name):
    return epcheck.folder / "reports" / "reduced" / name


def ops(folder):
    return [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]


def run_script(folder, python=sys.executable):
    command = [python, folder / "repro.py"]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)


def run_script_unoptimized(folder):
    """Runs the script with optimizations off, which makes an optimizer's fault go away."""
    path = folder / "repro.py"
    off = "options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL\n"
    path.write_text(path.read_text().replace("\nsession = ", f"\n{off}session = "))
    return run_script(folder)


def test_a_fusion_buried_in_100_nodes_comes_down_to_two(epcheck):
    epcheck.model("buried", defects.buried_matvec(61))
    run, folder = epcheck("reduce", "buried.onnx", "--target", "cpu"), saved(epcheck, "buried-cpu")
    assert run.status == 1, run.output
    assert "Nodes: 100 -> 2; runs: 2 -> 1." in run.output
    assert "exposing every tensor hides the fault" in run.output
    assert "warning" not in run.output
    assert ops(folder) == ["Transpose", "MatMul"]
    assert run_script(folder).stdout.endswith("wrong\n")
    assert run_script_unoptimized(folder).returncode == 0


def test_an_error_shrinks_to_itself_and_not_to_a_fault_beside_it(epcheck):
    both = defects.RELU_CLIP.replace("double[3] x", "float[3] f, double[3] x")
    both = both.replace("double[3] y", "double[3] y, float[3] z").replace("<", "<float one = {1}, ")
    # This other error comes later in the load, so the first one hides it.
    both = both.replace("n = Neg", "t = Cast<to=1>(f) u = Div(one, one) z = Mul(t, u) n = Neg")
    epcheck.model("both", both)
    run, folder = epcheck("reduce", "both.onnx", "--target", "cpu"), saved(epcheck, "both-cpu")
    assert ops(folder) == ["Relu", "Clip"], run.output
    assert "Unexpected data type for Clip" in run_script(folder).stderr
    assert run_script_unoptimized(folder).returncode == 0
    onnx.checker.check_model(folder / "model.onnx", full_check=True)


def test_the_first_wrong_node_is_found_and_what_only_inherits_is_not(epcheck, needs):
    needs("openvino")
    epcheck.model(
        "overflow",
        """g (float[2,4] x) => (float[2,1] y) {
          a = Tanh(x) k = Constant<value = float {-100}>() big = Neg(k)
          b = Add(a, big) c = ReduceLogSumExp<axes=[1]>(b) d = Neg(c) y = Add(d, big) }
        """,
    )
    run = epcheck("reduce", "overflow.onnx", "--target", "openvino")
    folder = saved(epcheck, "overflow-openvino")
    assert "first wrong: node 4, ReduceLogSumExp" in run.output
    assert ops(folder) == ["ReduceLogSumExp"]
    done = run_script(folder, os.environ["EPCHECK_TEST_OPENVINO_PYTHON"])
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "wrong")


def test_a_crash_in_a_plugin_shrinks_and_the_targets_env_stays_out(epcheck, needs):
    needs("webgpu")
    import onnxruntime_ep_webgpu

    epcheck.configure(f"""
        [targets.acme]
        library = {json.dumps(onnxruntime_ep_webgpu.get_library_path())}
        options = {{ preferredLayout = "NHWC" }}
        env = {{ ACME_TOKEN = "hush" }}
    """)
    epcheck.model("empty", defects.EMPTY_MATMUL)
    run = epcheck("reduce", "empty.onnx", "--target", "acme", "--dim", "K=3,0,2", "--out", "out")
    folder = epcheck.folder / "out" / "empty-acme"
    assert "Nodes: 4 -> 1; runs: 3 -> 1." in run.output
    assert "blame: provider" in run.output
    assert "earlier run" not in run.output
    assert run_script(folder).returncode < 0
    text = (folder / "repro.py").read_text()
    assert "'preferredLayout': 'NHWC'" in text
    assert "ACME_TOKEN" in text
    assert "hush" not in text + run.output


def test_a_run_that_the_failure_needs_is_kept(epcheck, needs):
    needs("webgpu")
    x = np.float32([[[1, 2, 3, 5]]])
    sets = [({"c": np.array(c), "x": x}, {}) for c in (True, True, False, True)]
    epcheck.test_folder("stale", defects.TWO_EPSILONS, *sets)
    run = epcheck("reduce", "stale", "--target", "webgpu")
    assert "run 2 is right alone, so it needs an earlier run" in run.output
    assert "runs: 4 -> 2." in run.output
    assert run_script(saved(epcheck, "stale-webgpu")).stdout.endswith("wrong\n")


def test_run_saves_failures_of_any_type_as_they_are(epcheck):
    fault = "t = Transpose<perm=[1,0]>(a) p = MatMul(t, v)"
    inputs = "float[3,3] a, float[3] v"
    models = {
        "narrow": f"""g ({inputs}, bfloat16[2] h) => (bfloat16[3] y, float[2] z) {{
            {fault} y = Cast<to=16>(p) z = Cast<to=1>(h) }}""",
        "containers": f"""g ({inputs}, string[2] s, seq(float[3]) q) => (string[2] r, seq(float) y)
            {{ {fault} r = Identity(s) y = SequenceInsert(q, p) }}""".replace(
            "(float)", "(float[3])"
        ),
    }
    for name, text in models.items():
        epcheck.model(f"m/{name}", text)
    path = epcheck.model("m/external", defects.buried_matvec(2, nodes=12))
    proto = onnx.load(path)
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    onnx.save(proto, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    options = ("--target", "cpu", "--check", "parity", "--blame-time", "0")
    first = epcheck.run("m", *options, "--save", "out").results()
    again = epcheck.run("out", *options).results()
    assert [r["kind"] for r in first] == [r["kind"] for r in again] == ["mismatch"] * 3
    for before, after in zip(first, again, strict=True):
        folder = epcheck.folder / before["metrics"]["saved"]
        assert before["ops"] == after["ops"]
        assert "reruns" not in before["metrics"]
        tree = ast.parse((folder / "repro.py").read_text())
        imported = {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
        assert imported - sys.stdlib_module_names == {"numpy", "onnxruntime"}
        assert run_script(folder).stdout.endswith("wrong\n"), folder
        assert run_script_unoptimized(folder).stdout == "right\n", folder


@needs_dry
def test_a_dry_target_has_errors_to_reduce_but_no_numbers(epcheck):
    epcheck.model("matvec", defects.TRANSPOSED_MATVEC)
    epcheck.model("clip", defects.RELU_CLIP)
    assert epcheck("reduce", "matvec.onnx", "--target", "cuda-dry").status == 3
    run = epcheck("reduce", "clip.onnx", "--target", "cuda-dry", "--no-shrink")
    assert "blame: optimizer" in run.output
    assert len(ops(saved(epcheck, "clip-cuda-dry"))) == 4


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["mlp", "--target", "cpu"], 0, "mlp doesn't fail on cpu"),
        ([".", "--target", "cpu"], 2, "holds 2 models"),
        (["a.onnx", "--target", "cpu", "--out", "."], 2, "is in the way"),
        (["a.onnx", "--target", "acme"], 3, "acme can't be opened"),
    ],
)
def test_with_nothing_to_reduce_it_says_why(epcheck, words, status, text):
    epcheck.model("a", NEGATE)
    epcheck.model("b", NEGATE)
    epcheck.write("a-cpu/mine.txt", "kept")
    epcheck.configure('[targets.acme]\nprovider = "AcmeExecutionProvider"')
    run = epcheck("reduce", *words)
    assert (run.status, text in run.output) == (status, True), run.output
    assert not (epcheck.folder / "reports").exists()


@pytest.mark.parametrize("needed", [set(), {0}, {99}, {3, 50, 51, 98}, set(range(100))])
def test_minimize_keeps_exactly_what_is_needed(needed):
    assert minimize(range(100), lambda kept: needed <= set(kept)) == sorted(needed)
