"""Status 0 needs a verdict for each of the user's models, or a baseline that accepts its lack."""

import pytest
from small_models import (
    BASELINE,
    HARDMAX,
    MEMCPY,
    PARITY,
    RANDOM,
    RIGHT,
    UNSUPPORTED,
    write,
)
from stored_runs import command, result, run, save

from support import needs_dry


def test_fallback_on_a_named_target_is_red_until_a_baseline_accepts_it(epcheck, needs):
    needs("webgpu")
    write(epcheck, models__right=RIGHT, models__hardmax=HARDMAX)
    words = "models", "--target", "webgpu"
    red = epcheck.run(*words)
    assert red.status == 3
    assert "not proven: parity of models/hardmax on webgpu is a fallback" in red.output
    assert "accept it with `epcheck baseline`" in red.output
    assert "models/hardmax" in (red.folder / "report.md").read_text().partition("Not proven")[2]
    assert 'errors="0"' not in (red.folder / "report.junit.xml").read_text().splitlines()[1]

    epcheck("baseline")
    accepted = epcheck.run(*words, *BASELINE)
    assert accepted.status == 0
    assert accepted.one(case="models/hardmax", check="parity")["accepted"]

    # The entry is for that model, and for that status.
    write(epcheck, models__hardmax=HARDMAX.replace("2,3", "4,3"))
    assert epcheck.run(*words, *BASELINE).status == 3
    path = epcheck.folder / BASELINE[1]
    path.write_text(path.read_text().replace('"fallback"', '"inconclusive"'))
    write(epcheck, models__hardmax=HARDMAX)
    assert epcheck.run(*words, *BASELINE).status == 3


@needs_dry
def test_fallback_keeps_no_budget(epcheck):
    write(epcheck, hardmax=HARDMAX, right=RIGHT)
    assert epcheck.run("right.onnxtxt", *MEMCPY, "--max-memcpy", 0).status == 0
    red = epcheck.run(".", "--check", "memcpy", "--max-memcpy", 0, "-k", "cuda-dry or cpu")
    assert red.status == 3
    assert "--max-memcpy was not checked for hardmax on cuda-dry" in red.output


@needs_dry
def test_named_check_needs_a_verdict_on_some_target(epcheck):
    write(epcheck, right=RIGHT)
    red = epcheck.run("right.onnxtxt", *MEMCPY, "--check", "parity")
    assert red.status == 3
    assert "parity of right has no verdict on any target" in red.output
    assert epcheck.run("right.onnxtxt", *MEMCPY, *PARITY).status == 0


def test_each_model_counts_however_many_others_pass(epcheck):
    # A folder called onnx must not pass for the shipped suite of that name.
    write(epcheck, right=RIGHT, onnx__random=RANDOM, mlp=UNSUPPORTED)
    red = epcheck.run(".", *PARITY)
    assert red.status == 3
    assert "parity of ./onnx/random on cpu is inconclusive" in red.output
    assert "parity of ./mlp on cpu is unsupported" in red.output


def test_outputs_that_hold_nothing_prove_nothing(epcheck):
    nan = "g (float[2,3] x) => (float[2,3] y) { a = Exp(x)  n = Neg(a)  y = Sqrt(n) }"
    empty = "g (float[2,3] x) => (int64[2,N] y) { z = Sub(x, x)  y = NonZero(z) }"
    write(epcheck, nan=nan, empty=empty, right=RIGHT)
    red = epcheck.run(".", *PARITY)
    statuses = {each["case"]: each["status"] for each in red.results()}
    assert (red.status, statuses) == (
        3,
        {"nan": "inconclusive", "empty": "inconclusive", "right": "pass"},
    )


def test_suite_case_is_no_pass_when_only_its_neighbours_ran(epcheck, needs):
    needs("webgpu")
    words = "--suite", "edge", "--target", "webgpu", "-k"
    ran = epcheck.run(*words, "neighbours and float32 and (Hardmax or Sigmoid)")
    hardmax = [each for each in ran.results() if "Hardmax" in each["case"]]
    assert ran.status == 0
    assert {each["status"] for each in hardmax} == {"fallback"}
    assert any("took only the neighbours of Hardmax" in each["message"] for each in hardmax)
    assert ran.results(status="pass")


def each_target(case, check="parity", **statuses):
    return [result(case, target, check, status) for target, status in statuses.items()]


STALLS = {"metrics": {"suspected_stalls": []}}
FAILED_SESSION = [
    result(status="fail", kind="crash", known=True),
    result(check="memcpy", status="not_run", metrics={"failed_in": "parity"}),
]


@pytest.mark.parametrize(
    ("selection", "results", "status"),
    [
        ([], each_target("m", cpu="pass", cuda="fallback"), 0),
        (["target cpu", "target cuda"], each_target("m", cpu="pass", cuda="fallback"), 3),
        ([], [result("a"), *each_target("m", cpu="inconclusive", cuda="fallback")], 3),
        ([], [result(status="inconclusive"), result(check="memcpy")], 3),
        (["check memcpy"], [result(check="memcpy")], 0),
        (
            ["check rebuilds"],
            [result("a", check="rebuilds"), result("m", "cpu", "rebuilds", "not_run")],
            3,
        ),
        # CUDA logs no builds, which matters only to someone who asks for them.
        (["target cuda"], [result(), result(check="rebuilds", status="inconclusive", **STALLS)], 0),
        (
            ["target cuda", "check rebuilds"],
            [result(check="rebuilds", status="inconclusive", **STALLS)],
            3,
        ),
        (["target cuda"], [result(), result(check="rebuilds", status="inconclusive")], 3),
        (["target cuda", "check parity", "check memcpy"], FAILED_SESSION, 0),
        # The shipped suites measure coverage, but a named target must show something.
        (["target cuda"], [result("onnx/a"), result("onnx/b", status="fallback")], 0),
        (["target cpu", "target cuda"], each_target("onnx/a", cpu="pass", cuda="fallback"), 3),
        (["check parity"], [result("mlp", status="not_run"), result("mlp", check="memcpy")], 3),
        (
            [],
            [
                result("onnx/a"),
                result("onnx/b", status="inconclusive", metrics={"evaluation_failed": True}),
            ],
            3,
        ),
        (["target cuda"], [result("t.py::a"), result("t.py::b", status="fallback")], 3),
        (["target cuda"], [result("t.py::a"), result("t.py::b", status="not_run")], 0),
    ],
)
def test_rule(tmp_path, capsys, selection, results, status):
    stored = save(tmp_path / "in", run(*results, asked={"selection": selection}))
    assert command(capsys, "merge", stored, "--out", tmp_path / "out")[0] == status
