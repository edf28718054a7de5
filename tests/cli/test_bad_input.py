import numpy as np
import pytest

from support import MLP, NEGATE


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.onnx"], "missing.onnx: no such file"),
        (["empty.onnx"], "empty.onnx: the file is empty"),
        ([MLP, "--config", "acme.toml", "--target", "acme"], "taken: not a shared library"),
        ([MLP, "--target", "cudda"], "did you mean 'cuda'"),
        ([MLP, "--check", "partiy"], "did you mean 'parity'"),
        ([MLP, "--dim", "batch=2"], "unknown dimension 'batch'"),
        ([MLP, "--max-memcpy", "-1"], "--max-memcpy needs a whole number"),
        ([MLP, "--timeout", "nan"], "--timeout needs a number"),
        ([MLP, "--baseline", "none.toml"], "none.toml: No such file"),
        ([MLP, "--out", "taken/sub"], "results.json: can't be written"),
        ([MLP, "--target", "cpu", "-k", "a and"], "-k"),
    ],
)
def test_one_message_and_status_2(epcheck, words, cause):
    epcheck.write("taken", "a file")
    epcheck.write("empty.onnx", "")
    epcheck.write("acme.toml", '[targets.acme]\nlibrary = "taken"')
    run = epcheck.run(*words)
    assert run.status == 2
    assert cause in run.output
    assert len(run.output.splitlines()) == 1


def test_bad_models_do_not_stop_the_others(epcheck):
    epcheck.write("in/a_junk.onnx", "junk")
    epcheck.model("in/b_misspelt", "g (float[2] x) => (float[2] y) { y = Reluu(x) }")
    epcheck.model(
        "in/c_bad_shape",
        "g (float[N,2] x) => (float[7] y) <int64[1] s = {7}> { y = Reshape(x, s) }",
    )
    epcheck.model("in/d_good", NEGATE)
    add = "g (float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }"
    two, three = np.float32([1, 2]), np.float32([1, 2, 3])
    epcheck.test_folder("in/e_clash", add, ({"a": two, "b": three}, {"y": two}))
    run = epcheck.run("in", "--target", "cpu", "--check", "parity")
    assert run.status == 2
    assert "Traceback" not in run.output
    assert [r["blame"] for r in run.results()] == ["model", "model", "model", None, "model"]
    assert "dimension 'N' is 2, but 3 in 'b'" in run.one(case="in/e_clash")["message"]
    assert "b_misspelt.onnx: not a valid model" in run.one(case="in/b_misspelt")["message"]
    assert "--dim" in run.one(case="in/c_bad_shape")["message"]
    assert run.one(case="in/d_good")["status"] == "pass"


def test_names_stay_text(epcheck):
    name = "größe [red]\x1b[2J"
    run = epcheck.run(epcheck.model(name, NEGATE), "--target", "cpu", "--check", "parity")
    assert run.one()["case"] == name
    assert "größe [red]\\x1b[2J" in run.output


def test_check_that_no_case_has_is_not_green(epcheck):
    run = epcheck.run(MLP, "--target", "cpu", "--check", "parity", "--check", "schemas")
    assert run.status == 3
    assert "Nothing was checked for schemas" in run.output


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "not JSON"), ('{"format": 2}', "newer epcheck"), ("[]", "not a results file")],
)
def test_damaged_results_file(epcheck, text, cause):
    shown = epcheck("report", epcheck.write("old.json", text))
    assert shown.status == 2
    assert cause in shown.output
