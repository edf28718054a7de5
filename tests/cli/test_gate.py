"""The `[run]` table: a bare `epcheck run` is the whole gate, and flags outrank it."""

import json
import shlex
from pathlib import Path

import pytest
from stored_runs import command, result, run, save

from epcheck import cli
from epcheck.cli import gate
from epcheck.config.file import load_config
from epcheck.config.settings import read_settings
from epcheck.errors import InputError
from support import NEGATE, with_header

GATE = """
[run]
paths = "models"
targets = ["cpu"]
checks = ["parity", "memcpy"]
dims = { N = [3, 5] }
max_memcpy = 2
timeout = 30
verify_advice = false
out = "out"
formats = ["csv"]
history = "nights"
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in "models/a", "models/b", "other/a":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.onnxtxt").write_text(with_header(NEGATE))
    (tmp_path / "epcheck.toml").write_text(GATE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def filled_in(line):
    arguments = cli._parser().parse_args(shlex.split(line))
    gate.fill_in(arguments)
    return arguments


def test_keys_become_flags_that_are_relative_to_the_file(project, monkeypatch):
    monkeypatch.chdir("other")
    got = filled_in("run")
    assert (got.path, got.target) == ([str(project / "models")], ["cpu"])
    assert (Path(got.out), Path(got.history)) == (Path("../out"), Path("../nights"))
    assert (got.timeout, got.verify_advice, got.format) == ("30.0", "no", ["csv"])


def test_flags_win_key_by_key(project):
    got = filled_in("run --target webgpu --out elsewhere")
    assert (got.target, got.out, got.check) == (["webgpu"], "elsewhere", ["parity", "memcpy"])
    assert filled_in("run other").path == ["other"]
    assert filled_in("run --suite edge").path == []


@pytest.mark.parametrize("words", ["models", "-k a", "--shard 1/2", "--lf", "--check parity"])
def test_a_part_of_the_gate_is_no_night(project, capsys, words):
    assert filled_in(f"run {words}").history is None
    assert "run.history" in capsys.readouterr().err


def test_other_commands_use_the_table(project):
    (project / "epcheck.toml").write_text(GATE + 'baseline = "known.toml"')
    assert filled_in("report").results == "out"
    assert filled_in("report theirs").results == "theirs"
    assert (filled_in("baseline").results, filled_in("baseline").baseline) == ("out", "known.toml")
    assert (filled_in("merge parts").out, filled_in("merge parts").history) == ("out", "nights")
    reduce = filled_in("reduce models/a.onnxtxt")
    assert (reduce.target, Path(reduce.out)) == (["cpu"], Path("out/reduced"))
    (project / "known.toml").touch()
    validate = filled_in("validate")
    assert (validate.target, validate.path, validate.check) == (["cpu"], [], None)


def test_sizes_and_budgets_are_only_for_the_tables_models(project):
    (project / "epcheck.toml").write_text(GATE + '[cases."b"]\nmax_memcpy = 7')
    settings = read_settings({"path": ["models", "other"], "suite": ["core"]}, project)
    cases = "models/a", "models/b", "other/a", "mlp"
    assert [settings.budget_for("memcpy", case, "cuda") for case in cases] == [2, 7, None, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[run]\ntarget = ["cpu"]', "run: unknown key 'target': did you mean 'targets'"),
        ('[run]\ntargets = ["cuad"]', "run.targets: unknown target 'cuad'.*'cuda'"),
        ('[run]\nchecks = "party"', "run.checks: unknown check 'party': did you mean 'parity'"),
        ('[run]\nformats = "htm"', "run.formats: .* did you mean 'html'"),
        ("[run]\ntargets = []", "run.targets: the list is empty"),
        ('[run]\ntimeout = "long"', "run.timeout: .* number"),
        ("[run]\ntimeout = 0", "run.timeout: .* above 0"),
        ("[run]\nworkers = true", "run.workers: expected a number"),
        ('[run]\npaths = ["modles"]', "run.paths: there is no 'modles': did you mean 'models'"),
        ('[run]\nbaseline = "b.toml"', "run.baseline: there is no 'b.toml': to start one"),
        ("[run]\nmax_memcpy = 0", "run.max_memcpy is for your models"),
        ('[run]\nshape_log = "a.csv"', r"run: `shape_log`: .* \[cases"),
        ('targets = ["cpu"]', r"`targets = ...` goes in the \[run\] table"),
        ('paths = ["models"]', r"`paths = ...` goes in the \[run\] table"),
    ],
)
def test_mistakes_name_the_key_and_the_cure(project, text, cause):
    (project / "epcheck.toml").write_text(text)
    with pytest.raises(InputError, match=f"epcheck.toml: {cause}"):
        filled_in("run")


def test_a_refused_run_clears_the_configured_folder(project, capsys):
    stored = save(project / "out", run(result()))
    (project / "epcheck.toml").write_text(GATE + "tagrets = 1")
    assert command(capsys, "run")[0] == 2
    assert not stored.exists()


def test_an_empty_file_gives_way_to_pyproject(project):
    (project / "epcheck.toml").write_text("# nothing yet\n")
    (project / "pyproject.toml").write_text('[tool.epcheck.run]\npaths = "models"')
    assert load_config(None, project).run == {"paths": ["models"]}


def test_the_gate_runs_from_a_subfolder(project, epcheck):
    epcheck.folder = project / "other"
    (project / "other/.git").mkdir()
    (project / "models/b.onnxtxt").write_text(with_header(NEGATE.replace("N,", "M,")))
    done = epcheck.run()
    assert done.status == 0, done.output
    stored = json.loads((project / "out/results.json").read_text())
    counts = {r["case"]: r["metrics"] for r in stored["results"] if r["check"] == "memcpy"}
    assert counts.keys() == {"models/a", "models/b"}
    assert "target cpu" in stored["asked"]["selection"]
    assert list((project / "nights").glob("*.json.gz"))

    (project / "epcheck.toml").write_text(GATE.replace("N =", "n ="))
    assert "run.dims: unknown dimension 'n': did you mean 'N'" in epcheck.run().output
