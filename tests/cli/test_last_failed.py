"""`--lf` reruns only the last failures, and nothing takes that for a whole run."""

from small_models import RIGHT, write, wrong
from stored_runs import command, result, run, save

from epcheck.results import last_failed, store


def cases_of(done):
    return sorted(each["case"] for each in done.results())


def test_failures_stay_until_they_are_fixed(epcheck):
    write(epcheck, a=wrong(), b=wrong(), c=RIGHT)
    words = "--target", "cpu", "--check", "parity", "--blame-time", "0"
    assert epcheck.run(".", *words).status == 1
    assert epcheck.run("a.onnxtxt", *words).status == 1  # which must not forget b

    write(epcheck, a=RIGHT)
    again = epcheck.run("--lf", "--blame-time", "0")
    assert (again.status, cases_of(again)) == (1, ["a", "b"]), again.output
    assert again.file["asked"]["last_failed"]

    write(epcheck, b=RIGHT)
    fixed = epcheck.run("--last-failed")
    assert (fixed.status, cases_of(fixed)) == (0, ["b"]), fixed.output
    nothing = epcheck.run("--lf")
    assert (nothing.status, "no failure is recorded" in nothing.output) == (3, True)
    assert cases_of(nothing) == ["b"]


def test_pytests_own_option(epcheck):
    write(epcheck, a=wrong(), c=RIGHT)
    words = "--ep-path=.", "--ep-target=cpu", "--ep-blame-time=0", "--ep-out=reports"
    assert epcheck._run("pytest", *words).status == 1
    again = epcheck._run("pytest", *words, "--lf")
    assert (again.status, cases_of(again)) == (1, ["a"]), again.output
    assert again.file["asked"]["last_failed"]


def test_a_failure_is_rerun_only_with_its_own_sizes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for case, options in ("a", {"dim": ["N=8"]}), ("b", {"dim": ["N=2"]}), ("c", {"dim": ["N=2"]}):
        failed = store.read(save(tmp_path / case, run(result(case, status="fail"))))
        last_failed.update(tmp_path, failed, {"path": [case], **options})
    commands = last_failed.read(tmp_path)
    repeated = last_failed.to_repeat(commands)
    assert repeated.options == {"path": ["b", "c"], "dim": ["N=2"]}
    assert [case for case, _, _ in repeated.failures] == ["b", "c"]
    assert commands[0].failures == [("a", "cuda", "parity")]


def test_a_deleted_model_is_forgotten(tmp_path):
    failures = (result(case, status="fail") for case in ("models/gone", "other/kept"))
    last_failed.update(tmp_path, store.read(save(tmp_path, run(*failures))), {})
    later = run(result("models/new"), asked={"folders": ["models/"]})
    left = last_failed.update(tmp_path, store.read(save(tmp_path, later)), {"target": ["cuda"]})
    assert left == [("other/kept", "cuda", "parity")]


def test_it_is_no_night_and_no_whole_merge(tmp_path, capsys):
    part = save(tmp_path / "part", run(result(), asked={"last_failed": True, "filtered": True}))
    assert command(capsys, "merge", part, "--out", tmp_path / "merged")[0] == 3
    assert command(capsys, "history", tmp_path / "nights", "--add", part)[0] == 2
