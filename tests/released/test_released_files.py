"""The files under 0.1.0/ were written by that release, from the models and settings beside them."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from small_models import (
    BASELINE,
    MEMCPY,
    PARITY,
)
from stored_runs import command

from epcheck.results import store
from support import needs_dry

RELEASED = Path(__file__).parent / "0.1.0"
NIGHT = "models", *PARITY, *MEMCPY, *BASELINE, "--blame-time", 0


@pytest.fixture(autouse=True)
def project(epcheck):
    shutil.copytree(RELEASED, epcheck.folder, dirs_exist_ok=True)


def is_part_of(old, new):
    if isinstance(old, dict):
        return all(key in new and is_part_of(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_part_of, old, new))
    return old == new


@pytest.mark.parametrize("name", ["night", "pytest", "shards/1"])
def test_results_open_whole(epcheck, capsys, name):
    folder = epcheck.folder / name
    old = json.loads((folder / "results.json").read_text())
    assert is_part_of(old, json.loads(store.as_text(store.read(folder))))
    assert command(capsys, "report", folder)[0] == 0
    assert (folder / "report.html").exists()
    assert command(capsys, "baseline", folder, "--baseline", folder / "new.toml")[0] == 0


def test_shards_merge_and_nights_are_listed(epcheck, capsys):
    assert (
        command(capsys, "merge", epcheck.folder / "shards", "--out", epcheck.folder / "m")[0] == 0
    )
    status, output = command(capsys, "history", epcheck.folder / "history")
    assert (status, "History: 2 nights" in output) == (0, True)


@needs_dry
def test_baseline_and_history_still_match_and_guard(epcheck):
    night = epcheck.run(*NIGHT, "--history", "history")
    assert night.status == 0
    assert {each["case"] for each in night.results(known=True)} == {
        "models/a/model",
        "models/legacy",
    }
    assert (night.file["changes"]["compared"], night.file["changes"]["changes"]) == (12, [])
    assert "doesn't record" in night.output

    assert epcheck.run("models/a", *NIGHT[1:]).status == 0
    shutil.move(epcheck.folder / "models/b", epcheck.folder / ".b")
    red = epcheck.run(*NIGHT)
    assert (red.status, "models/b/model on cpu is missing" in red.output) == (3, True)


@needs_dry
def test_updating_the_baseline_writes_ids_and_records(epcheck):
    epcheck.run(*NIGHT)
    epcheck("baseline")
    file = tomllib.loads((epcheck.folder / BASELINE[1]).read_text())
    assert [entry["case"] for entry in file["known"]] == [["models/a/model"], ["models/legacy"]]
    assert list(file["known"][0]["recorded"][0]["outputs"]) == ["y"]
    assert file["passed"][1]["case"] == ["models/b/model", "models/legacy", "models/ranker"]
    again = epcheck.run(*NIGHT)
    assert (again.status, "warning" in again.output) == (0, False)


def test_series_of_times_goes_on_under_the_new_id(epcheck, capsys):
    (path,) = (epcheck.folder / "timed_history").iterdir()
    data = json.loads(store.as_text(store.read(path)))
    data["environment"]["started"] = "2100-01-01T00:00:00+00:00"
    data["results"][0]["case"] = "models/ranker"
    (epcheck.folder / "new.json").write_text(json.dumps(data))
    words = "--add", epcheck.folder / "new.json", "--out", epcheck.folder / "out"
    assert command(capsys, "history", path.parent, *words)[0] == 0
    (series,) = store.read(epcheck.folder / "out").trends.series
    assert (series.case, all(series.seconds), len(series.seconds)) == ("models/ranker", True, 2)


def test_case_file_still_runs(epcheck):
    ran = epcheck.pytest("case_file.py", "--ep-target=cpu")
    assert (ran.status, ran.one()["metrics"]["tile"]) == (0, 16)
    assert epcheck("compare", "pytest", "reports").status == 0
