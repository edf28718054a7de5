"""A baseline entry excuses the failure that it records, and a recorded pass must pass again."""

import tomllib

import pytest
from small_models import (
    BASELINE,
    COPIES,
    MEMCPY,
    NO_COPY,
    PARITY,
    RANDOM,
    RIGHT,
    write,
    wrong,
)
from stored_runs import command, result, run, save

from epcheck.baselines import file as baseline
from epcheck.baselines.judge import Baseline
from epcheck.baselines.recorded_failures import record_of
from epcheck.errors import InputError
from epcheck.records.results import Result
from support import needs_dry


def scaled(k):
    end = "q = Sin(p)  s = Mul(q, k)  y = Add(v, s)"
    return wrong(end=end, constants=f"<float k = {{{k}}}>")


def test_far_larger_error_is_new_and_a_like_one_is_not(epcheck):
    words = "m.onnxtxt", *PARITY, "--blame-time", 0
    write(epcheck, m=scaled(0.0001))
    assert epcheck.run(*words).status == 1
    epcheck("baseline")
    write(epcheck, m=scaled(0.00015))
    assert epcheck.run(*words, *BASELINE).status == 0
    write(epcheck, m=scaled(100))
    red = epcheck.run(*words, *BASELINE)
    assert red.status == 1
    assert "output 'y' is worse than recorded: error" in red.output
    epcheck("baseline")
    assert epcheck.run(*words, *BASELINE).status == 0


def test_id_follows_from_the_path_and_an_entry_is_for_its_model(epcheck):
    more = wrong(end="y = Identity(p)  z = Neg(v)", outputs=", float[3] z")
    write(epcheck, a__model=wrong(), b__model=more)
    words = *PARITY, "--blame-time", 0
    assert epcheck.run("a/model.onnxtxt", *words).one()["case"] == "a/model"
    epcheck("baseline")
    both = epcheck.run(epcheck.folder, *words, *BASELINE)
    assert {r["case"]: r["known"] for r in both.results()} == {"a/model": True, "b/model": False}
    write(epcheck, a__model=more)
    red = epcheck.run("a", *words, *BASELINE)
    assert red.status == 1
    assert "recorded for another model of this name" in red.output


def failure(kind="mismatch", message="", case="m", **metrics):
    return Result(case, "cpu", "parity", "fail", kind=kind, message=message, metrics=metrics)


def mismatch(**outputs):
    return failure(wrong_outputs=outputs)


def session_error(text, prefix="in run 0: "):
    return failure("error", prefix + text, error=text, phase="run")


SMALL = {"elements": 3, "error": 0.01}


@pytest.mark.parametrize(
    ("before", "now", "known"),
    [
        (mismatch(y=SMALL), mismatch(y={"elements": 7, "error": 0.03}), True),
        (mismatch(y=SMALL, z=SMALL), mismatch(z=SMALL), True),
        (mismatch(y={"error": 0.01}), mismatch(y={"elements": 2, "error": 0.02}), True),
        (mismatch(y=SMALL), mismatch(y=SMALL, z=SMALL), False),
        (mismatch(y=SMALL), mismatch(y=SMALL | {"error": 0.1}), False),
        (mismatch(y=SMALL), mismatch(y=SMALL | {"elements": 300}), False),
        (mismatch(y=SMALL), mismatch(y=SMALL | {"not_finite": 1}), False),
        (mismatch(y=SMALL), mismatch(y={"wrong_form": 1}), False),
        (mismatch(y={"elements": 3, "not_finite": 3}), mismatch(y=SMALL), False),
        (failure("crash", signal="SIGFPE"), failure("crash", signal="SIGFPE"), True),
        (failure("crash", signal="SIGFPE"), failure("crash", signal="SIGSEGV"), False),
        (failure("invariant", faults=["a", "b"]), failure("invariant", faults=["b"]), True),
        (failure("invariant", faults=["a"]), failure("invariant", faults=["a", "b"]), False),
        (failure("timeout", phase="load"), failure("timeout", phase="run"), False),
        (
            session_error("12 is no size for 'a'"),
            session_error("13 is no size for 'a'"),
            True,
        ),
        (
            session_error("12 is no size for 'a'"),
            session_error("the device is lost"),
            False,
        ),
        (session_error("it broke"), session_error("it broke", "after session 1: in run 2: "), True),
        (failure("invariant", "too slow\nblame: x"), failure("invariant", "too slow"), True),
        (failure("invariant", "too slow"), failure("invariant", "too large"), False),
        (mismatch(y=SMALL), failure(case="more", wrong_outputs={"y": SMALL}), False),
    ],
)
def test_what_counts_as_the_same_failure(before, now, known):
    entry = {"case": "m*", "target": "cpu", "check": "parity", "kind": before.kind, "reason": "r"}
    file = baseline.BaselineFile.model_validate(
        {"known": [entry | {"recorded": [record_of(before)]}]}
    )
    assert Baseline([file]).judge(now, {}, {}).known == known


def test_changed_failure_does_not_inherit_a_persons_reason(tmp_path, capsys):
    path = tmp_path / "baseline.toml"

    def update(error):
        metrics = {"wrong_outputs": {"y": {"elements": 1, "error": error}}}
        stored = save(tmp_path / "run", run(result(status="fail", metrics=metrics)))
        command(capsys, "baseline", stored, "--baseline", path)
        (entry,) = tomllib.loads(path.read_text())["known"]
        (record,) = entry["recorded"]
        return entry["reason"], record["outputs"]["y"]["error"]

    update(1.0)
    path.write_text(path.read_text().replace("Not reviewed: wrong output of Relu", "Bug 7."))
    assert update(2.0) == ("Bug 7.", 1.0)
    assert update(0.001) == ("Bug 7.", 0.001)  # so that the gain can't be lost unseen
    reason, error = update(1.0)
    assert (reason.startswith("Not reviewed"), "Bug 7." in reason, error) == (True, True, 1.0)


def test_recorded_pass_that_is_missing_or_lost_is_red(epcheck):
    write(epcheck, models__a=RIGHT, models__b=NO_COPY, models__c=RIGHT, other__d=RIGHT)
    assert epcheck.run("models", "other", *PARITY).status == 0
    epcheck("baseline")
    (epcheck.folder / "models/b.onnxtxt").rename(epcheck.folder / "models/b.bak")
    assert epcheck.run("models/a.onnxtxt", "other", *PARITY, *BASELINE).status == 0
    assert epcheck.run("models/a.onnxtxt", "models/c.onnxtxt", *PARITY, *BASELINE).status == 3
    red = epcheck.run("models", *PARITY, *BASELINE)
    assert red.status == 3
    assert "parity of models/b on cpu is missing" in red.output

    epcheck("baseline")
    write(epcheck, models__c=RANDOM)
    red = epcheck.run("models", *PARITY, *BASELINE)
    assert red.status == 3
    assert "parity of models/c on cpu passed before, and is now inconclusive" in red.output
    assert "models/b" not in red.output
    epcheck("baseline")
    assert epcheck.run("models", *PARITY, *BASELINE).status == 0
    assert "other/d" in (epcheck.folder / BASELINE[1]).read_text()


def passes(target, *cases):
    return {"file": "b.toml", "entry": 1, "target": target, "check": "parity", "case": list(cases)}


@pytest.mark.parametrize(
    ("table", "asked", "status"),
    [
        (passes("cuda", "onnx/a", "onnx/gone"), {}, 3),
        (passes("cuda", "onnx/a", "onnx/gone"), {"filtered": True}, 0),
        (passes("cuda", "onnx/a", "edge/other"), {}, 0),
        (passes("webgpu", "onnx/a"), {}, 3),
        (passes("webgpu", "onnx/a"), {"selection": ["target cuda"]}, 0),
        (passes("cuda-dry", "onnx/a"), {}, 0),
        (passes("cuda", "t.py::gone"), {"test_paths": ["t.py::"]}, 3),
        (passes("cuda", "u.py::a"), {"test_paths": ["t.py::"]}, 0),
    ],
)
def test_which_missing_passes_a_run_answers_for(tmp_path, capsys, table, asked, status):
    stored = save(tmp_path / "in", run(result("onnx/a"), asked=asked | {"passed": [table]}))
    assert command(capsys, "merge", stored, "--out", tmp_path / "out")[0] == status


@needs_dry
def test_recorded_count_holds_without_a_budget(epcheck):
    write(epcheck, m=COPIES)
    epcheck.run("m.onnxtxt", *MEMCPY, "--max-memcpy", 0)
    epcheck("baseline")
    assert epcheck.run("m.onnxtxt", *MEMCPY, *BASELINE).status == 0
    write(epcheck, m=COPIES.replace("y = Neg(h)", "n = Neg(h)  k = Hardmax(n)  y = Neg(k)"))
    red = epcheck.run("m.onnxtxt", *MEMCPY, *BASELINE)
    assert (red.status, red.one()["kind"]) == (1, "budget")


@pytest.mark.parametrize("text", ["", "# a comment\n", "format = 1\n"])
def test_empty_baseline_is_refused(tmp_path, text):
    (tmp_path / "b.toml").write_text(text)
    with pytest.raises(InputError, match="the baseline is empty"):
        baseline.read_for_run(tmp_path / "b.toml")


def test_guards_that_cannot_apply_are_errors(epcheck):
    write(epcheck, models__ranker=RIGHT, models__other=RIGHT)
    epcheck.write("empty.toml", "")
    assert epcheck.run("models", *PARITY, "--baseline", "empty.toml").status == 2
    epcheck.write("b.toml", '[[passed]]\ntarget = "cpus"\ncheck = "parity"\ncase = ["ranker"]')
    assert epcheck.run("models", *PARITY, "--baseline", "b.toml").status == 2

    epcheck.configure("[cases.other]\nmax_memcpy = 0\n[cases.convnet]\nmax_memcpy = 0\n")
    assert epcheck.run("models/ranker.onnxtxt", *PARITY).status == 0
    epcheck.configure("[cases.rankr]\nmax_memcpy = 0\n")
    red = epcheck.run("models", *PARITY)
    assert red.status == 2
    assert "cases.\"rankr\" matches no model: did you mean 'ranker'?" in red.output
