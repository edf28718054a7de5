"""Annotations on GitHub Actions, read as its runner reads a step's output."""

import io
import re
from urllib.parse import unquote

import pytest
from small_models import write, wrong
from stored_runs import HOSTILE, command, result, run, save

from epcheck.report.exports import github

TEXT = f"100%0A\n::warning::a\n  ::add-mask::b\r::c ##[error]d {HOSTILE}"


def annotations_in(output):
    """Each annotation's properties and message. No other line may be a command."""
    found = []
    for line in re.split("[\r\n]", output):
        if line.lstrip().startswith("::") or "##[" in line:
            properties, message = re.fullmatch("::error (.*?)::(.*)", line).groups()
            pairs = (each.split("=", 1) for each in properties.split(","))
            found.append({key: unquote(value) for key, value in (*pairs, ("message", message))})
    return found


@pytest.fixture
def merged(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def merge(*results, **fields):
        output = command(capsys, "merge", save(tmp_path / "part", run(*results, **fields)))[1]
        return annotations_in("\n".join(re.findall("^::error [ft].*", output, re.MULTILINE)))

    return merge


def test_each_new_failure_once_on_its_file(merged, tmp_path):
    (tmp_path / "project/a,b%.onnx").touch()
    failure = {"status": "fail", "kind": "error", "message": TEXT}
    (annotation,) = merged(
        result("a,b%", **failure),
        result("a,b%", check="latency", **failure),
        result("known", status="fail", known=True),
    )
    assert annotation["file"] == "project/a,b%.onnx"
    assert annotation["title"] == "epcheck: parity of a,b% on cuda failed"
    assert annotation["message"].startswith("100%0A\n::warning::a\n")


def test_what_is_unproven_and_a_green_run(merged):
    assert merged(result()) == []
    (annotation,) = merged(result(status="fallback"), asked={"selection": ["target cuda"]})
    assert "not proven: parity of m on cuda is a fallback" in annotation["title"]


def test_the_tenth_lists_the_rest(merged):
    found = merged(*(result(f"m{n}", status="fail", message=f"defect {n}") for n in range(12)))
    assert (len(found), found[-1]["title"]) == (10, "epcheck: 3 more problems")


@pytest.mark.parametrize("size", [1, 2, 3, 1000])
def test_other_output_is_no_command_however_it_is_split(size):
    stream, text = io.StringIO(), TEXT + "\n:::\n###[a] std::vector"
    github.escape_commands(stream)
    for start in range(0, len(text), size):
        stream.write(text[start : start + size])
    assert annotations_in(stream.getvalue()) == []
    assert stream.getvalue().endswith("\n:\\::\n###\\[a] std::vector")


@pytest.mark.parametrize("under_pytest", [False, True])
def test_a_real_run(epcheck, under_pytest):
    epcheck.env |= {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(epcheck.folder)}
    write(epcheck, **{"##[error]a": wrong()})
    if under_pytest:
        done = epcheck.pytest("--ep-path=.", "--ep-target=cpu", "--ep-blame-time=0", "-v")
    else:
        done = epcheck.run(".", "--target=cpu", "--blame-time=0")
    (annotation,) = annotations_in(done.output)
    assert (done.status, annotation["file"]) == (1, "##[error]a.onnxtxt")
