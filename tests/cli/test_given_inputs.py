"""`--input`, as a user types it."""

import shlex

import numpy as np

from support import NEGATE

# An endless loop, unless `trips` is small.
COUNTED = """
    g (float[2] v, int64 trips) => (float[2] y) <bool go = {1}> {
      y = Loop(trips, go, v) <body = b (int64 i, bool c, float[2] u) => (bool d, float[2] w) {
        d = Identity(c) w = Neg(u) }>
    }
"""


def test_a_failure_repeats_with_the_inputs_of_its_own_model(epcheck):
    epcheck.model("counted", COUNTED)
    epcheck.model("negate", NEGATE)
    np.savez(epcheck.folder / "d.npz", x=np.ones((3, 4), np.float32), trips=np.int64(2**60))
    flags = ["--input", "d.npz", "--input", "v=1..2", "--dim", "N=3", "--timeout", "1"]
    flags += ["--build-timeout", "120"]

    outcome = epcheck.run(".", "--target", "cpu", "--check", "parity", *flags)

    failure = outcome.one(case="counted")
    words = shlex.split(failure["repeat"])
    assert failure["kind"] == "timeout"
    assert [words[i + 1] for i, word in enumerate(words) if word in ("--input", "--dim")] == [
        "trips=d.npz",
        "v=1..2",
    ]


def test_a_name_that_no_model_has_stops_the_run(epcheck):
    outcome = epcheck.run(epcheck.model("counted", COUNTED), "--input", "trip=1")
    assert outcome.status == 2
    assert "--input: unknown input 'trip': did you mean 'trips'?" in outcome.output


def test_plain_pytest_gives_a_tests_own_model_the_input(epcheck):
    epcheck.model("counted", COUNTED)
    test = """
        def test_it(target, model):
            assert target.run(model("counted.onnx"))["y"].tolist() == [-1, -2]
    """
    flags = ["--ep-target=cpu", "--ep-input=v=1,2", "--ep-input=trips=3"]
    outcome = epcheck.pytest(epcheck.write("test_own.py", test), *flags)
    assert outcome.one()["status"] == "pass", outcome.output
