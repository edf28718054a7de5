"""Models in ONNX Runtime's own format, which the installed release writes for these tests."""

import random
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from epcheck.config.case_ids import with_ids
from epcheck.errors import InputError
from epcheck.loading.discover import Case, data_folder_of, discover
from epcheck.loading.load import checker_complaint, load
from epcheck.loading.ort_format import to_onnx
from epcheck.records.messages import CPU
from support import parse

BRANCHING = """<ir_version: 9, opset_import: ["ai.onnx": 17],
    metadata_props: ["epcheck.dims": "N=3"]>
g (float[N,2] x, bool c) => (float[N,2] y, seq(float[N,2]) s)
<float[2,2] w = {1, 2, 3, 4}, float[2] b = {5, 6}> {
    p = MatMul(x, w) q = Add(p, b) r = LeakyRelu<alpha = 0.25>(q)
    y = If(c) <then_branch = t () => (float[N,2] u) { u = Neg(r) },
               else_branch = e () => (float[N,2] v) { v = Mul(r, b) }>
    s = SequenceConstruct(y, r)
}"""
LABELS = """<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 1]>
g (float[1,2] x) => (seq(map(string, float)) y) {
    y = ai.onnx.ml.ZipMap<classlabels_strings = ["é", "b"]>(x) }"""
X = np.float32([[1, -9]])


def convert(text, path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(parse(text).SerializeToString(), options, providers=[CPU])
    return path


@pytest.mark.parametrize(
    ("text", "feeds"), [(BRANCHING, {"x": X, "c": np.array(False)}), (LABELS, {"x": X})]
)
def test_the_copy_is_valid_and_computes_the_same(tmp_path, text, feeds):
    model = load(Case("m", convert(text, tmp_path / "m.ort")), tmp_path / "scratch")
    assert model.session_path == tmp_path / "m.ort"
    assert checker_complaint(model) is None
    original, copy = (
        ort.InferenceSession(path, providers=[CPU]).run(None, feeds)
        for path in (model.session_path, model.path)
    )
    np.testing.assert_equal(copy, original)


def test_the_signature_and_metadata_are_kept(tmp_path):
    model = load(Case("m", convert(BRANCHING, tmp_path / "m.ort")), tmp_path)
    assert [spec.shape for spec in model.inputs] == [("N", 2), ()]
    assert (model.default_dims, model.outputs[1].containers) == ({"N": (3,)}, ("sequence",))
    assert "Gemm" in model.ops  # the optimizer added it last, and it must come first


def test_ids_and_data_sets_do_not_depend_on_the_other_format(tmp_path):
    def found():
        cases = with_ids(discover([tmp_path]), tmp_path)
        return {case.id: data_folder_of(case.path) is not None for case in cases}

    for folder in "a", "b":
        (tmp_path / folder / "test_data_set_0").mkdir(parents=True)
    for name in "a/x.ort", "b/model.ort":
        (tmp_path / name).touch()
    assert found() == {"a/x.ort": True, "b/model.ort": True}
    for name in "a/x.onnx", "a/y.ort", "b/model.onnx":
        (tmp_path / name).touch()
    assert found() == dict.fromkeys(["a/x", "a/x.ort", "b", "b/model.ort"], True) | {
        "a/y.ort": False
    }


def test_a_file_with_the_other_format_s_suffix(tmp_path):
    convert(LABELS, tmp_path / "m.ort").rename(tmp_path / "m.onnx")
    onnx.save(parse(LABELS), tmp_path / "m.ort")
    for name, cure in ("m.onnx", "name it .ort"), ("m.ort", "name it .onnx"):
        with pytest.raises(InputError, match=cure):
            load(Case("m", tmp_path / name), tmp_path)


def test_a_damaged_file_opens_or_is_refused_clearly(tmp_path):
    content, rng = convert(BRANCHING, tmp_path / "m.ort").read_bytes(), random.Random(0)
    for size in range(8, len(content), 97):
        with pytest.raises(InputError, match="truncated"):
            to_onnx(content[:size])
    refused = 0
    for _ in range(200):
        damaged = bytearray(content)
        for _ in range(4):
            damaged[rng.randrange(len(content))] = rng.randrange(256)
        try:
            to_onnx(bytes(damaged))
        except InputError:
            refused += 1
    assert refused > 50


@pytest.mark.slow
def test_sessions_get_the_file_itself(tmp_path, run_context_with):
    run_context = run_context_with()
    model = run_context.model(convert(BRANCHING, tmp_path / "m.ort"))
    assert run_context.check("cpu", "check_parity", model).status == "pass"
    verdict = run_context.check("cpu", "check_memcpy", model)
    assert (verdict.status, "inserts no Memcpy" in verdict.message) == ("not_run", True)
    # A weight is changed in the file alone, after the copy was made.
    content = model.session_path.read_bytes()
    weights = np.float32([1, 2, 3, 4])
    model.session_path.write_bytes(content.replace(weights.tobytes(), (-weights).tobytes()))
    assert run_context.check("cpu", "check_parity", model, N=2).kind == "mismatch"


def test_a_saved_failure_keeps_the_format(epcheck):
    text = "g (float[1,2] x) => (float[1,2] y) { y = Neg(x) }"
    folder = epcheck.test_folder("m", text, ({"x": X}, {"y": X}))
    (folder / "model.onnx").unlink()
    convert(text, folder / "model.ort")
    flags = "--target", "cpu", "--check", "parity", "--save", "saved"
    saved = epcheck.folder / epcheck.run("m", *flags).one(case="m/model.ort")["metrics"]["saved"]
    assert [case.path.name for case in discover([saved])] == ["model.ort"]
    script = subprocess.run([sys.executable, saved / "repro.py"], capture_output=True, check=False)
    assert script.stdout.endswith(b"wrong\n")
