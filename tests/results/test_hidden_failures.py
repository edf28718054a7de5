"""A wrong result is not hidden by a test's own code, a file's name, or another failure."""

import shutil

import numpy as np
from small_models import BASELINE, COPIES, NO_COPY, PARITY, RANDOM, RIGHT, write, wrong

from support import needs_dry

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


@needs_dry
def test_caught_budget_failure_stands(epcheck):
    write(epcheck, none=NO_COPY, some=COPIES)
    test = """
        import contextlib, epcheck, pytest

        @pytest.mark.ep(check="memcpy")
        def test_budget(target, model):
            for name in "none.onnxtxt", "some.onnxtxt":
                with contextlib.suppress(epcheck.CheckFailed):
                    target.check_memcpy(model(name), budget=0)
    """
    epcheck.write("test_own.py", test)
    ran = epcheck.pytest("--ep-target=cuda-dry")
    assert (ran.status, ran.one()["kind"]) == (1, "budget")


def test_known_assertion_excuses_no_other_line_and_no_far_larger_error(epcheck):
    def run(first, second, *words):
        test = f"""
            import numpy as np, pytest

            @pytest.mark.ep(check="custom")
            def test_own():
                first, second = {first}, {second}
                np.testing.assert_allclose(1 + first, 1)
                np.testing.assert_allclose(2 + second, 2)
        """
        epcheck.write("test_own.py", test)
        return epcheck.pytest(*words).status

    known = "--ep-baseline=epcheck-baseline.toml"
    assert run(0.001, 0) == 1
    epcheck("baseline")
    assert run(0.00213, 0, known) == 0
    assert run(1000.0, 0, known) == 1
    assert run(0, 0.001, known) == 1


def test_lost_folder_of_a_model_is_missed(epcheck):
    write(epcheck, models__a__m=RIGHT, models__b__m=RIGHT, models__c__m=RIGHT)
    epcheck.run("models/a", "models/b", "models/c", *PARITY)
    epcheck("baseline")
    assert epcheck.run("models/a", "models/b", *PARITY, *BASELINE).status == 0
    shutil.rmtree(epcheck.folder / "models/c")
    assert epcheck.run("models/a", "models/b", *PARITY, *BASELINE).status == 3


@needs_dry
def test_one_stored_shape_keeps_no_rebuild_budget(epcheck):
    epcheck.test_folder("m", RIGHT.replace("2,3", "N,3"), GOOD)
    words = "m", "--target", "tensorrt-dry", "--check", "rebuilds", "--max-rebuilds", 0
    assert epcheck.run(*words).status == 3
    assert epcheck.run(*words, "--dim", "N=2,2").status == 0


def test_integer_output_beside_only_nans_proves_nothing(epcheck):
    body = "a = Abs(x)  e = Exp(a)  n = Neg(e)  y = Sqrt(n)  s = Shape(x)"
    write(epcheck, m=f"g (float[2,3] x) => (float[2,3] y, int64[2] s) {{ {body} }}")
    assert epcheck.run("m.onnxtxt", *PARITY).one()["status"] == "inconclusive"
