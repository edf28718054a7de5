"""Libraries of custom operators, with the real one of onnxruntime-extensions."""

import importlib.machinery
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from epcheck.errors import InputError
from epcheck.oracle.cache import AnswerCache

TEXT = """<ir_version: 9, opset_import: ["": 17, "ai.onnx.contrib": 1]>
g (float[2] x) => (float[2] below, float[2] above) {
    n = Neg(x) below, above = ai.onnx.contrib.NegPos(n) }"""
CONFIG = 'custom_op_libraries = "ops.so"\n'
X = {"x": np.float32([1, -2])}
RIGHT = {"below": np.float32([-1, 0]), "above": np.float32([0, 2])}


@pytest.fixture
def library(tmp_path):
    package = importlib.util.find_spec("onnxruntime_extensions")
    if package is None:
        pytest.skip("onnxruntime-extensions is not installed")
    folder = [str(Path(package.origin).parent)]
    source = importlib.machinery.PathFinder.find_spec("_extensions_pydll", folder).origin
    return Path(shutil.copyfile(source, tmp_path / "ops.so"))


@pytest.mark.slow
def test_only_a_run_with_the_library_can_run_and_evaluate_it(library, run_context_with):
    with_it, without = run_context_with(CONFIG), run_context_with()
    model = with_it.model(TEXT)
    verdict = with_it.check("cpu", "check_parity", model)
    assert verdict.status == "inconclusive"
    assert "only the CPU provider evaluates NegPos" in verdict.message
    steps = with_it.steps(model, {}, with_stored=True)
    assert not with_it.oracle.answer(model, steps, "fp32")[0]["above"].doubt
    assert without.oracle.answer(model, steps, "fp32")[0]["above"].doubt
    verdict = without.check("cpu", "check_parity", model)
    assert verdict.status == "unsupported"
    assert "the library that has NegPos to `custom_op_libraries`" in verdict.message


def test_a_rebuilt_library_gets_other_cached_answers(library):
    before = AnswerCache([str(library)]).path_for("question")
    library.write_bytes(library.read_bytes() + b"\0")
    assert AnswerCache([str(library)]).path_for("question") != before


def test_stored_outputs_give_a_verdict_and_the_script_registers_it(library, epcheck):
    epcheck.configure(CONFIG)
    epcheck.test_folder("models/right", TEXT, (X, RIGHT))
    epcheck.test_folder("models/wrong", TEXT, (X, RIGHT | {"above": np.float32([0, 3])}))
    flags = "--target", "cpu", "--check", "parity", "--save", "saved", "--blame-time", "0"
    outcome = epcheck.run("models", *flags)
    assert outcome.one(case="models/right")["status"] == "pass"
    script = epcheck.folder / outcome.one(case="models/wrong")["metrics"]["saved"] / "repro.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert "got 2.0, wanted 3.0" in done.stdout


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (CONFIG, r"`custom_op_libraries`: .*ops\.so: No such file"),
        ('custom_op_libraries = ["epcheck.toml"]', "not a shared library"),
        (f"[targets.cpu]\n{CONFIG}", "for the whole run: put it above every table"),
    ],
)
def test_a_bad_configuration(run_context_with, config, cause):
    with pytest.raises(InputError, match=cause):
        run_context_with(config)


@pytest.mark.slow
def test_a_library_of_something_else_keeps_the_target_from_opening(run_context_with):
    other = np._core._multiarray_umath.__file__
    pool = run_context_with(f"custom_op_libraries = [{other!r}]").target_pool
    pool.probe(["cpu"])
    assert "`custom_op_libraries`" in pool.infos["cpu"].cause
    assert "RegisterCustomOps" in pool.infos["cpu"].cure
