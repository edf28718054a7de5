import errno
import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from epcheck.cli import main
from epcheck.config.settings import read_settings
from epcheck.errors import InputError
from epcheck.output import Output
from epcheck.results import status, store
from support import open_run_context

RESULT = {"case": "a", "target": "cpu", "check": "parity", "status": "pass"}
RUN = {"format": 1, "results": [RESULT]}


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("good.json").write_text(json.dumps(RUN))

    def refused(*words):
        assert main(words) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refused


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "--targt", "cpu"], "unknown option '--targt': did you mean '--target'?"),
        (["run", "--max_memcpy=0"], "did you mean '--max-memcpy'?"),
        (["comapre"], "invalid choice: 'comapre'"),
        (["run", "--dim"], "expected one argument"),
        (["run", "-n", "100000"], "over the limit of 1024"),
    ],
)
def test_mistake_on_the_command_line(refused, words, cause):
    assert cause in refused(*words)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"dim": ["N=99999999999"]}, "--dim N: the size 99,999,999,999 is over"),
        ({"dim": ["N=" + "1," * 10_000 + "1"]}, "--dim N: 10,001 sizes, over"),
        ({"threads": "9" * 5000}, "--threads is over"),
    ],
)
def test_option_beyond_a_limit(tmp_path, given, cause):
    with pytest.raises(InputError, match=cause):
        read_settings(given, tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "empty"),
        (json.dumps(RUN)[:40], "not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (json.dumps(RUN | {"environment": {"workers": 7}}), "environment.workers"),
        (json.dumps(RUN | {"shard": {"index": 1}}), "shard.count"),
        (json.dumps(RUN | {"coverage": {"cpu": 5}}), "coverage.cpu"),
    ],
    ids=range(7),
)
def test_damaged_results_in_every_subcommand(refused, content, cause):
    if content is None:
        os.mkfifo("bad.json")
    else:
        Path("bad.json").write_text(content)
    for words in (
        ("report", "bad.json"),
        ("compare", "good.json", "bad.json"),
        ("merge", "good.json", "bad.json"),
        ("baseline", "bad.json"),
        ("history", "nights", "--add", "bad.json"),
    ):
        line = refused(*words)
        assert "bad.json: " in line
        assert cause in line
    assert not Path("reports/results.json").exists()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('python = "gone/python"', "gone/python is not: .*No such file"),
        ('python = "junk"', "junk is not: .*Permission denied"),
        ('python = "false"', "false is not: .*status 1"),
        ('python = "yes"', "yes is not: .*printed without end"),
        ('library = "gone.so"', "gone.so: No such file"),
        ('library = "junk"', "junk: not a shared library"),
    ],
)
def test_wrong_interpreter_or_library(tmp_path, table, cause):
    (tmp_path / "junk").write_text("junk")
    run_context = open_run_context(tmp_path, f"[targets.cpu]\n{table}")
    with pytest.raises(InputError, match=f"target cpu: .*{cause}"):
        run_context.target_pool.refuse_wrong_files(["cpu"])


def test_results_outlive_a_disk_that_fills_up(refused, tmp_path, monkeypatch):
    run, file = store.read(Path("good.json")), tmp_path / "out/results.json"
    output, real_open = Output(file, None), Path.open
    output.save(replace(run, complete=False))

    def open_until_full(path, mode="r", *args, **kwargs):
        if "w" in mode and path.parent == file.parent:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", open_until_full)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    output.finish(run)
    (kept,) = tmp_path.glob("epcheck-results-*/results.json")
    assert output.exit_status(0) == 2
    assert [text for ((text, _),) in output.closing([], tmp_path)] == [
        f"{file}: can't be written: No space left on device",
        f"The results are in {kept} instead.",
    ]
    assert store.read(kept).results == run.results
    assert not store.read(file).complete


def test_full_disk_in_a_worker_is_not_the_providers_failure(epcheck):
    epcheck.write(
        "test_vendor.py",
        """
        def write_an_engine():
            with open("/dev/full", "wb", buffering=0) as file:
                file.write(b"engine")

        def test_engine(target):
            target.call(write_an_engine)
        """,
    )
    run = epcheck.pytest("test_vendor.py", "--ep-target=cpu", "--ep-format=none")
    assert run.status == 2
    assert run.one()["message"].startswith("a disk is full")


@pytest.mark.parametrize(
    ("statuses", "exit_status"),
    [(["unsupported", "not_run"], 3), (["unsupported", "pass"], 0), (["fallback"], 3)],
)
def test_only_refusals_is_nothing_checked(tmp_path, statuses, exit_status):
    results = [RESULT | {"case": f"onnx/{each}", "status": each} for each in statuses]
    (tmp_path / "results.json").write_text(json.dumps(RUN | {"results": results}))
    assert status.conclude(store.read(tmp_path))[0] == exit_status
