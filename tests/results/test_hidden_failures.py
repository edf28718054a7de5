"""A wrong result is not hidden by a test's own code, a file's name, or another failure."""

import shutil

import numpy as np
from small_models import BASELINE, PARITY, RANDOM, RIGHT, write, wrong

X = np.float32([[-1, 0, 1], [2, 3, 4]])
GOOD, BAD = ({"x": X}, {"y": X.clip(0)}), ({"x": X}, {"y": X.clip(0) + 7})

CATCHING = """
    import epcheck, pytest

    @pytest.mark.ep(check="parity")
    @pytest.mark.parametrize("then", ["passes", "skips"])
    def test_catches(target, model, then):
        target.check_parity(model("right.onnxtxt"))
        try:
            target.check_parity(model("wrong.onnxtxt"))
        except epcheck.CheckFailed:
            if then == "skips":
                pytest.skip("later")

    def test_expects_it(target, model):
        with pytest.raises(epcheck.CheckFailed):
            target.check_parity(model("wrong.onnxtxt"))
"""


def test_parity_test_that_catches_a_failure_still_fails(epcheck):
    write(epcheck, right=RIGHT, wrong=wrong())
    epcheck.write("test_own.py", CATCHING)
    ran = epcheck.pytest("--ep-target=cpu", "--ep-blame-time=0")
    assert ran.status == 1
    assert [r["kind"] for r in ran.results(check="parity")] == ["mismatch", "mismatch"]
    assert ran.one(check="custom")["status"] == "pass"


def test_data_sets_beside_a_model_file_are_used(epcheck):
    for name, data in ("good", GOOD), ("bad", BAD), ("named", BAD), ("two", BAD):
        folder = epcheck.test_folder(f"zoo/{name}", RIGHT, data)
        if name != "named":
            (folder / "model.onnx").rename(folder / "net.onnx")
    shutil.copy(folder / "net.onnx", folder / "other.onnx")
    ran = epcheck.run("zoo/good", "zoo/bad", "zoo/named/model.onnx", "zoo/two", *PARITY)
    assert {r["case"]: r["status"] for r in ran.results()} == {
        "zoo/good/net": "pass",
        "zoo/bad/net": "fail",
        "zoo/named/model": "fail",
        "zoo/two/net": "pass",  # nothing says whose data they are
        "zoo/two/other": "pass",
    }


def test_output_with_another_file_name_is_refused(epcheck):
    for name in "output.pb", "Output_0.pb", "output_0.npy":
        data = epcheck.test_folder(f"m/{name}_", RIGHT, BAD) / "test_data_set_0"
        (data / "output_0.pb").rename(data / name)
    data = epcheck.test_folder("m/good", RIGHT, GOOD) / "test_data_set_0"
    np.save(data / "output_0.npy", X)
    ran = epcheck.run("m", *PARITY)
    assert (ran.status, ran.one(status="pass")["case"]) == (2, "m/good")
    assert ["would not be compared" in r["message"] for r in ran.results(status="fail")] == [
        True
    ] * 3


def test_stored_zeros_are_not_taken_for_rounded_decimals(epcheck):
    tiny = np.full((2, 3), 4e-7, np.float32)
    epcheck.test_folder("m", RIGHT, ({"x": tiny}, {"y": np.zeros_like(tiny)}))
    assert epcheck.run("m", *PARITY).one()["kind"] == "mismatch"


def test_baseline_of_a_renamed_folder_is_refused(epcheck):
    write(epcheck, models__a=RIGHT, models__b=RIGHT, others__c=RIGHT)
    epcheck.run("models", *PARITY)
    epcheck("baseline")
    assert epcheck.run("others", *PARITY, *BASELINE).status == 0
    (epcheck.folder / "models").rename(epcheck.folder / "nets")
    red = epcheck.run("nets", *PARITY, *BASELINE)
    assert (red.status, "whose folder is gone" in red.output) == (2, True)


def test_known_error_does_not_hide_a_wrong_earlier_run(epcheck, needs):
    needs("webgpu")
    model = "g (float[N,4] x) => (float[N,4] y) { y = Softmax(x) }"
    x, empty = np.zeros((4, 4), np.float32), np.zeros((0, 4), np.float32)
    words = "m", "--target", "webgpu", "--check", "parity", "--blame-time", 0
    epcheck.test_folder("m", model, ({"x": x}, {"y": x + 0.25}), ({"x": empty}, {"y": empty}))
    assert epcheck.run(*words).one()["kind"] == "error"
    epcheck("baseline")
    assert epcheck.run(*words, *BASELINE).status == 0
    shutil.rmtree(epcheck.folder / "m")
    epcheck.test_folder("m", model, ({"x": x}, {"y": x + 9}), ({"x": empty}, {"y": empty}))
    red = epcheck.run(*words, *BASELINE)
    assert (red.status, red.one()["kind"]) == (1, "mismatch")


def test_known_mismatch_does_not_excuse_another_data_set(epcheck):
    words = "m", *PARITY, "--blame-time", 0
    epcheck.test_folder("m", RIGHT, BAD, GOOD)
    epcheck.run(*words)
    epcheck("baseline")
    assert epcheck.run(*words, *BASELINE).status == 0
    shutil.rmtree(epcheck.folder / "m")
    epcheck.test_folder("m", RIGHT, BAD, BAD)
    red = epcheck.run(*words, *BASELINE)
    assert (red.status, "data set 1 was not wrong" in red.output) == (1, True)


def test_compare_sees_a_mismatch_that_has_grown(epcheck):
    for out, error in ("small", 0.001), ("large", 100):
        shutil.rmtree(epcheck.folder / "m", ignore_errors=True)
        epcheck.test_folder("m", RIGHT, ({"x": X}, {"y": X.clip(0) + np.float32(error)}))
        epcheck.run("m", *PARITY, "--blame-time", 0, "--out", out)
    assert epcheck("compare", "small", "large").status == 1
    assert epcheck("compare", "large", "small").status == 0


def test_compare_is_not_green_for_a_new_model_without_a_verdict(epcheck):
    write(epcheck, m__a=RIGHT)
    epcheck.run("m", *PARITY, "--out", "old")
    write(epcheck, m__b=RANDOM)
    assert epcheck.run("m", *PARITY, "--out", "new").status == 3
    red = epcheck("compare", "old", "new")
    assert (red.status, "m/b" in red.output) == (3, True)
    assert epcheck("compare", "new", "new").status == 0
