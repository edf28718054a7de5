import csv
import io
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import jsonschema
import pytest
import write_schema
from markdown_it import MarkdownIt
from stored_runs import HOSTILE, command, result, run, save, timed

from epcheck.checks.registry import CHECKS, Check
from epcheck.output import Output
from epcheck.plugin.partial_results import PartialResults
from epcheck.records.results import Results
from support import MLP, needs_dry, wait_until

REPORTS = ["report.csv", "report.html", "report.junit.xml", "report.md"]


@pytest.fixture
def report(tmp_path, capsys):
    def written(data, name):
        assert command(capsys, "report", save(tmp_path, data))[0] == 0
        return (tmp_path / name).read_bytes().decode()

    return written


class Page(HTMLParser):
    """Markdown as GitHub's dialect renders it: the tags, and the text in and outside code."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.code, self.prose, self._in_code = [], [], "", False
        self.feed(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, _):
        self.tags.append(tag)
        self._in_code = self._in_code or tag == "code"

    def handle_endtag(self, tag):
        self._in_code = self._in_code and tag != "code"

    def handle_data(self, data):
        if self._in_code:
            self.code.append(data)
        else:
            self.prose += data


def everywhere(text):
    failure = result(text, text, status="fail", message=text, repeat=text)
    data = run(failure, timed(1e-3, text, text, shape=text), gaps=[text], complete=False)
    change = dict.fromkeys(("case", "target", "check", "before", "after", "detail"), text)
    changes = {"changes": [change | {"kind": "slower"}], "notes": [text]}
    return data | {"changes": {"old": text, "new": text, **changes}}


@pytest.mark.parametrize("text", [HOSTILE.replace("\n", ""), "_a_ **b** @team :x: $c$ www.e.test"])
def test_markdown_keeps_text_as_text(report, text):
    page, plain = (Page(report(everywhere(each), "report.md")) for each in (text, "plain"))
    assert (page.tags, page.prose) == (plain.tags, plain.prose)
    escaped = re.sub("[\r\x00\x1b\u202e]", lambda found: ascii(found[0])[1:-1], text)
    assert page.code == [each.replace("plain", escaped) for each in plain.code]


def test_a_line_break_starts_no_markdown(report):
    page = Page(report(everywhere("a\n\n# b\n@c"), "report.md"))
    assert "h1" not in page.tags
    assert "@" not in page.prose


def test_markdown_fits_a_comment_and_says_what_it_left_out(report):
    wide = "<界>" * 400
    failures = [
        result(f"{n}{wide}", f"t{n % 50}{wide}", status="fail", message=f"{n}{wide}\n" * 9)
        for n in range(300)
    ]
    text = report(run(*failures), "report.md")
    assert 30_000 < len(text.encode()) < 65_536
    assert "FAILED: 300 new failures" in text
    assert "### Results" in text
    assert f"Left out: {300 - text.count('- **mismatch**')} more" in text


def test_junit_passes_only_a_pass(report):
    statuses = "pass", "fail", "fallback", "unsupported", "inconclusive", "not_run"
    message = HOSTILE + "\ud800\uffff"
    results = [result(f"onnx/{status}", status=status, message=message) for status in statuses]
    known, dry = result("known", status="fail", known=True), result(HOSTILE, "cuda-dry")
    root = ElementTree.fromstring(report(run(*results, known, dry), "report.junit.xml"))
    *real, on_dry = root.iter("testcase")
    names = [case.get("name").removeprefix("onnx/") for case in real]
    assert {
        name: [inner.tag for inner in case] for name, case in zip(names, real, strict=True)
    } == {
        **{name: ["skipped"] for name in (*statuses, "known")},
        "pass": [],
        "fail": ["failure"],
    }
    assert [root.get(key) for key in ("tests", "failures", "skipped")] == ["8", "1", "5"]
    assert "[dry]" in on_dry.get("classname")
    assert on_dry.get("name").startswith(HOSTILE.partition("\r")[0])


@pytest.mark.parametrize(
    "data",
    [
        run(result(), complete=False),
        run(result(), targets={"rocm": {"available": False, "required": True}}),
        run(result(status="not_run")),
        run(result(), asked={"checks": ["latency"]}),
        run(),
        run(result(), changes=everywhere("x")["changes"]),
    ],
)
def test_a_red_run_without_a_failed_result_is_red_in_junit_and_markdown(report, data):
    root = ElementTree.fromstring(report(data, "report.junit.xml"))
    assert int(root.get("failures")) + int(root.get("errors")) == 1
    assert "epcheck OK" not in report(data, "report.md")


def test_csv_starts_no_formula(report):
    formulas = "=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "\t=A1", "\r=A1", "x;=A1", "x\n=A1"
    results = [result(text, message=text, ops=[text], repeat=text) for text in formulas]
    text = report(run(*results, result('é界,"', "cuda-dry", message="\x00")), "report.csv")
    assert text.startswith("\ufeff")
    for separator in ",;":
        cells = [c for row in csv.reader(io.StringIO(text), delimiter=separator) for c in row]
        assert not [cell for cell in cells if re.match(r"\s*[=+\-@]", cell)]
    rows = list(csv.DictReader(io.StringIO(text[1:], newline="")))
    assert (len(rows), rows[0]["case"]) == (len(formulas) + 1, "'=1+1")
    assert [rows[-1][key] for key in ("case", "dry", "message")] == ['é界,"', "true", "\\x00"]


def test_a_newly_registered_check_is_in_every_report(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(CHECKS, "toy", Check("toy", "no_model"))
    status, terminal = command(capsys, "report", save(tmp_path, run(result(check="toy"))))
    assert (status, bool(re.search(r"target +toy", terminal))) == (0, True)
    assert [name for name in REPORTS if "toy" not in (tmp_path / name).read_text()] == []


def test_no_report_outlives_its_results_and_no_other_file_is_touched(tmp_path, capsys):
    part, out = save(tmp_path / "part", run(result())), tmp_path / "out"

    def merge(*words):
        status, text = command(capsys, "merge", part, "--out", out, *words)
        return status, sorted(path.name for path in out.glob("report.*")), text

    assert merge()[:2] == (0, REPORTS)
    assert merge("--format", "pdf")[:2] == (2, [])
    assert merge("--format", "csv,markdown")[:2] == (0, ["report.csv", "report.md"])
    assert merge("--format", "none")[:2] == (0, [])
    (out / "report.md").write_text("My notes")
    assert "another program's file" in merge()[2]
    assert (out / "report.md").read_text() == "My notes"
    other = save(tmp_path / "other.json", run(result(status="fail")))
    assert command(capsys, "report", other, "--out", out)[0] == 2
    assert command(capsys, "report", other, "--format", "csv")[0] == 0
    assert "fail" in (tmp_path / "other.csv").read_text()


def test_a_run_that_has_begun_is_stored_as_incomplete(tmp_path):
    file = tmp_path / "results.json"
    PartialResults(Results(1, {}, {}, (), complete=False), Output(file, None)).begin()
    wait_until(file.exists)
    assert json.loads(file.read_text())["complete"] is False


def test_the_shipped_schema_is_that_of_the_records(capsys):
    status, text = command(capsys, "schema")
    assert (status, text) == (0, write_schema.text()), "run tools/write_schema.py"
    jsonschema.Draft202012Validator.check_schema(json.loads(text))
    valid = jsonschema.Draft202012Validator(json.loads(text)).is_valid
    assert valid(run(result(), timed(1e-3)))
    assert not valid(run(result(), format=2))
    assert not valid(run(result(status="passed")))
    assert not valid(run(result(check="memcpy", metrics={"to_host": "1"})))


@needs_dry
def test_real_nights(epcheck, capsys):
    epcheck.env["EPCHECK_LOCK_DIR"] = str(epcheck.folder / "locks")
    words = MLP, "--target", "cpu", "--history", "history"
    latency = "--check", "default", "--check", "latency", "--latency-time", 0.02, "--dim", "N=2"
    first = epcheck.run(*words, "--target", "tensorrt-dry", *latency)
    assert first.status == 0, first.output
    assert {r["check"] for r in first.results()} == {"parity", "memcpy", "rebuilds", "latency"}
    assert sorted(path.name for path in first.folder.glob("report.*")) == REPORTS
    assert all("dry]" in (first.folder / name).read_text() for name in REPORTS[2:])
    files = [first.file]

    second = epcheck.run(*words, "--check", "parity", "--check", "memcpy", "--format", "junit")
    assert second.status == 1, second.output
    assert "all of tensorrt-dry [dry]: 2 results -> gone" in second.output
    assert [path.name for path in second.folder.glob("report.*")] == ["report.junit.xml"]
    assert [s["seconds"][1] for s in second.file["trends"]["series"]] == [None]
    for file in *files, second.file:
        jsonschema.validate(file, json.loads(command(capsys, "schema")[1]))
