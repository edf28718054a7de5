"""What lies in `--out` is the last run's, and `merge` joins only the shards of one run."""

import json

import pytest
from small_models import (
    HEAD,
    PARITY,
    RIGHT,
    write,
    wrong,
)
from stored_runs import command, result, run, save

REPORTS = "results.json", "report.html", "report.md", "report.junit.xml", "report.csv"


@pytest.fixture
def green(epcheck, capsys):
    """A green run's files in reports/, and another program's beside them."""
    write(epcheck, right=RIGHT)
    stored = save(epcheck.folder / "earlier", run(result()))
    command(capsys, "merge", stored, "--out", epcheck.folder / "reports")
    epcheck.write("reports/notes.txt", "mine")
    assert all((epcheck.folder / "reports" / name).exists() for name in REPORTS)
    return epcheck.folder / "reports"


@pytest.mark.parametrize(
    "words",
    [
        ["run", "damaged.onnx", *PARITY],
        ["run", "right.onnxtxt", "--target", "acme"],
        ["run", "right.onnxtxt", "--tagret", "cpu"],
        ["run", "right.onnxtxt", "-n", "many"],
        ["merge", "absent"],
        ["compare", "absent", "earlier", "--out", "reports"],
    ],
)
def test_early_death_leaves_no_earlier_report(epcheck, green, words):
    epcheck.write("damaged.onnx", "not a model")
    epcheck.configure('[targets.acme]\nlibrary = "absent.so"\n')
    assert epcheck(*words).status == 2
    assert [path.name for path in green.iterdir()] == ["notes.txt"]


def test_conftest_that_cannot_be_imported_leaves_no_earlier_report(epcheck, green):
    epcheck.write("conftest.py", "import absent")
    assert epcheck.pytest("--ep-target=cpu").status != 0
    assert [path.name for path in green.iterdir()] == ["notes.txt"]


def test_commands_that_run_nothing_or_read_it_leave_the_results(epcheck, green):
    assert epcheck("run", "--help").status == 0
    epcheck.pytest("--collect-only", "--ep-path=right.onnxtxt", "--ep-target=cpu")
    assert all((green / name).exists() for name in REPORTS)
    assert epcheck("merge", "reports", "absent").status == 2
    assert {path.name for path in green.iterdir()} == {"notes.txt", "results.json"}


@pytest.mark.parametrize("text", ['{"results": [1, 2], "format": "mine"}', "not JSON"])
def test_another_programs_results_are_never_overwritten(epcheck, capsys, text):
    write(epcheck, right=RIGHT)
    path = epcheck.write("reports/results.json", text)
    refused = epcheck.run("right.onnxtxt", *PARITY)
    assert (refused.status, "another program's file" in refused.output) == (2, True)
    stored = save(epcheck.folder / "in", run(result()))
    assert command(capsys, "merge", stored, "--out", path.parent)[0] == 2
    assert path.read_text() == text


def test_merge_refuses_a_shard_that_saw_another_model(epcheck, capsys):
    write(epcheck, models__a=RIGHT, models__b=RIGHT)
    shards = epcheck.folder / "shards"

    def shard(index, *more):
        words = "--shard", f"{index}/2", "--out", shards / str(index)
        return epcheck.run("models", *PARITY, *words, *more).status

    def merge():
        return command(capsys, "merge", shards, "--out", epcheck.folder / "merged")

    assert (shard(1), shard(2), merge()[0]) == (0, 0, 0)
    (second,) = json.loads((shards / "2/results.json").read_text())["results"]
    epcheck.write(f"{second['case']}.onnxtxt", HEAD + wrong())
    assert shard(1) == 0
    status, output = merge()
    assert (status, "they saw other models" in output) == (2, True)
    assert not list((epcheck.folder / "merged").iterdir())

    write(epcheck, models__a=RIGHT, models__b=RIGHT)
    epcheck.configure('[cases.a]\ntolerance = { rtol = 1, reason = "r" }\n')
    assert shard(1) == 0
    assert "they saw other configuration" in merge()[1]
    assert shard(2, "--baseline", "absent.toml") == 2
    assert merge()[0] == 3


def test_merge_refuses_shards_of_other_versions_but_not_whole_sets(tmp_path, capsys):
    def shard(index, release):
        record = {"index": index, "count": 2, "plan": "p"}
        data = run(result(f"m{index}"), release=release, shard=record)
        return save(tmp_path / release / str(index), data)

    def merge(*parts):
        return command(capsys, "merge", *parts, "--out", tmp_path / "out")

    status, output = merge(shard(1, "1.0"), shard(2, "2.0"))
    assert (status, "they saw other versions on cuda" in output) == (2, True)
    assert merge(shard(1, "1.0"), shard(2, "1.0"), shard(1, "2.0"), shard(2, "2.0"))[0] == 0
